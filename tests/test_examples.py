import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
KINDS = {
    "hard_thresholding": "hard thresholding",
    "block_thresholding": "block thresholding",
    "positive_part": "positive part",
    "single_linkage": "SLT",
    "positive_single_linkage": "SLT+",
    "pooling": "pooling",
    "bipartite_linkage": "bipartite SLT",
    "spectral_thresholding": "spectral thresholding",
}


@pytest.mark.parametrize("name", KINDS)
def test_reduction_example(name):
    result = runpy.run_path(str(EXAMPLES / "reductions" / f"{name}.py"))
    assert result["reduction"].kind == KINDS[name]
    assert not np.allclose(result["reduction"].x, result["x"])
    assert np.allclose(result["fit"].theta, result["again"].theta, atol=1e-4) and result["fit"].theta.any()


def run_senate(votes, out, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(sys, "argv", ["senate.py", str(votes), "--out", str(out)])
    runpy.run_path(str(EXAMPLES / "senate.py"), run_name="__main__")
    assert sorted(path.name for path in out.iterdir()) == ["figure2.png", "figure3.png", "figure4.png"]


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_senate_on_invented_votes(tmp_path, monkeypatch, capsys):
    random = np.random.default_rng(0)
    lines = np.repeat(random.choice([-1, 1], (200, 2)), 6, axis=1)
    votes = np.where(random.random(lines.shape) < 0.03, -lines, lines)
    names = [f"M{k} ({'DR'[k // 6]} XX)" for k in range(12)]
    pd.DataFrame(votes, columns=names).to_csv(tmp_path / "votes.csv", index=False)
    run_senate(tmp_path / "votes.csv", tmp_path / "out", monkeypatch)
    output = capsys.readouterr().out
    assert "[6, 6]" in output and output.count("inside the blocks") == 2


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_senate(shared, tmp_path, monkeypatch, capsys):
    run_senate(shared / "senate114.csv", tmp_path, monkeypatch)
    output = capsys.readouterr().out
    assert "[44, 42, 2] and 12" in output and "148.399" in output and "-9.7545" in output
