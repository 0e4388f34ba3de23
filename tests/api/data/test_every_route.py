"""Awkward tables, names and places to write, on every route."""

import csv
import json
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cse
from cse import samples
from cse.cli import main
from cse.sklearn import ConvexClustering, GraphicalLasso, GraphicalLassoCV, Program, SparsePCA

GLASSO = cse.load("graphical_lasso")
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), columns=list("abcd"))
COMMAND = [sys.executable, "-m", "cse"]
FIT = ("fit", "graphical_lasso", "--set", "lam=0.1")
posix = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's devices and signals")

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*grid"),
    pytest.mark.filterwarnings("always:.*(variance comes|two values|not written):cse.errors.DataWarning"),
]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def command(*arguments):
    """As a route: an error is raised, and stderr becomes a warning."""

    def route(x=None, data=None, **options):
        (x if data is None else data).to_csv("table.csv", index=False)
        given = ["--input" if data is None else "--data", "table.csv"]
        given += [f"--set={name}={value}" for name, value in options.items()]
        result = run(arguments[0], "graphical_lasso", *arguments[1:], *given)
        if result.exit_code == 1:
            raise cse.InputError(result.stderr)
        warnings.warn(result.stderr, cse.DataWarning, 1)
        return result.stdout

    return route


CALLS = {
    "fit": lambda **given: GLASSO.fit(lam=0.6, **given),
    "path": lambda **given: GLASSO.path(lam=[0.7, 0.6], **given),
    "select": lambda **given: GLASSO.select(lam=[0.7, 0.6], **given),
    "bootstrap": lambda **given: GLASSO.bootstrap(lam=0.6, resamples=2, **given),
    "tree": GLASSO.tree,
    "reduce": lambda **given: GLASSO.reduce(lam=0.6, **given),
    "collection": lambda **given: cse.reduce([GLASSO], lam=0.6, **given),
}
COMMANDS = {
    "cse fit": command("fit", "--set=lam=0.6"),
    "cse path": command("path", "--set=lam=0.7,0.6"),
    "cse select": command("select", "--set=lam=0.7,0.6"),
    "cse bootstrap": command("bootstrap", "--set=lam=0.6", "--resamples=2"),
}
MODELS = {
    "Program": lambda data: Program(GLASSO, {"lam": 0.6}).fit(data),
    "GraphicalLasso": lambda data: GraphicalLasso(0.6).fit(data),
    "GraphicalLassoCV": lambda data: GraphicalLassoCV(alphas=[0.7, 0.6], cv=2).fit(data),
}
ROUTES = CALLS | COMMANDS | MODELS | {"statistic": cse.statistic}


@pytest.fixture(params=[*ROUTES, *(f"{name}, streamed" for name in CALLS)])
def route(request, monkeypatch):
    name, _, streamed = request.param.partition(", ")
    if streamed:
        monkeypatch.setattr(samples, "STREAMED_SIZE", 2)
    return ROUTES[name]


def test_dominant_samples_are_named(route):
    table = TABLE.copy()
    table.iloc[3] *= 30
    with pytest.warns(cse.DataWarning, match="1 of 40 rows: row 3.*spearman"):
        route(data=table)


def test_dominant_samples_of_chowdary(shared):
    with np.load(shared / "chowdary.npz") as stored:
        data = stored["data"].astype(float)
    shares = (((data - data.mean(axis=0)) / data.std(axis=0)) ** 2).sum(axis=1)
    rows = ", ".join(f"row {row}" for row in sorted(np.argsort(shares)[-5:]))
    with pytest.warns(cse.DataWarning, match=f"of 104 rows: .*{rows}.*spearman"):
        reduction = GLASSO.reduce(data=data, lam=0.95)
    assert np.bincount(reduction.labels).max() > 12_000


def test_two_valued_columns_point_to_ising(route):
    with pytest.warns(cse.DataWarning, match="'ising'"):
        route(data=(TABLE > 0) * 1)


def test_a_matrix_is_not_taken_for_samples(route):
    with pytest.raises(cse.InputError, match=r"square symmetric.*(--input|precomputed)"):
        route(data=TABLE.corr())


@pytest.mark.parametrize("name", CALLS | COMMANDS)
def test_samples_are_not_taken_for_a_matrix(name):
    with pytest.raises(cse.InputError, match=r"data= \(--data\)"):
        ROUTES[name](x=TABLE)


def test_a_constant_column_is_named(route):
    with pytest.raises(cse.Error, match=r"(column|variable) 2 \('?c'?\)"):
        route(data=TABLE.assign(c=1.5))


def test_a_text_column_is_named(route):
    with pytest.raises(cse.InputError, match=r"column 4 \('site'\).*set_index"):
        route(data=TABLE.assign(site=["north", "south"] * 20))


ROW_NAMES = {"id": range(100, 140), "Unnamed: 0": range(1, 41), "who": [f"s{i}" for i in range(40)]}


@pytest.mark.parametrize("column", ROW_NAMES)
def test_a_column_of_row_names_is_no_variable(column):
    table = pd.concat([pd.Series(ROW_NAMES[column], name=column), TABLE], axis=1)
    assert list(cse.statistic(table)) == list("abcd")
    for name in ("fit", "select", "tree", "reduce", "collection"):
        assert CALLS[name](data=table).names == tuple("abcd")
    assert CALLS["path"](data=table)[0].names == CALLS["bootstrap"](data=table).fit.names == tuple("abcd")
    for name in COMMANDS:
        with pytest.warns(cse.DataWarning):
            assert COMMANDS[name](data=table) == COMMANDS[name](data=TABLE)
    if table[column].dtype.kind != "i":  # scikit-learn takes numbers as given
        for fit in (*MODELS.values(), SparsePCA().fit, ConvexClustering().fit):
            with pytest.raises(cse.InputError, match=f"'{column}'.*names the rows"):
                fit(table)


@pytest.mark.parametrize("name", CALLS | COMMANDS)
@pytest.mark.parametrize(("wrong", "right"), [("wieghts", "weights"), ("executer", "executor")])
def test_a_misspelt_name_gets_the_nearest(name, wrong, right):
    expected = f"Did you mean '{right}'" if name in CALLS or right == "weights" else f"'{wrong}'"
    with pytest.raises(cse.InputError, match=expected):
        ROUTES[name](data=TABLE, **{wrong: 1})


def test_a_misspelt_name_in_scikit_learn_or_a_flag():
    with pytest.raises(cse.InputError, match="Did you mean 'lam'"):
        Program(GLASSO, {"lamb": 0.6}).fit(TABLE)
    result = run("select", "graphical_lasso", "--ebic-gama", "1")
    assert result.exit_code == 2 and "--ebic-gamma" in result.stderr


@pytest.mark.parametrize(
    "name", ["=1+1", "@a", "-a", "a\r=1+1", 'a,"b"\nc', "<script>&", "\x1b[2Ja\x9b", "{0}%s", "größe"]
)
def test_names_stay_text(name):
    table = TABLE.assign(b=TABLE.a + TABLE.b).rename(columns={"a": name})
    table.to_parquet("table.parquet")
    arguments = ["--data", "table.parquet", "--set", "lam=0.3", "--resamples", "2", "--out", "out"]
    result = CliRunner().invoke(main, ["bootstrap", "graphical_lasso", *arguments], color=True)
    assert result.exit_code == 0 and not set(result.output) & set("\x1b\x9b\r")
    with open("out/edges.csv", encoding="utf-8", newline="") as file:
        assert list(csv.reader(file))[1][:2] == [
            f"'{name}" if name[0] in "=@-" else {"a\r=1+1": "'a\n'=1+1"}.get(name, name),
            "b",
        ]
    assert json.loads(Path("out/summary.json").read_text())["p"] == 4
    assert Path("out/network.graphml").exists() != ("graphml is not written" in result.stderr)
    assert "<script>" not in GLASSO.fit(data=table, lam=0.3)._repr_html_()


def test_paths_stay_text():
    folder = Path("{a} ''' b")
    folder.mkdir()
    text = GLASSO.artefact.sources[0].text
    (folder / "mine.cse").write_text(text)
    assert cse.load(str(folder / "mine.cse")).source == GLASSO.source
    result = CliRunner().invoke(main, [*FIT, "--data", "\x1b[2J.csv"], color=True)
    assert result.exit_code == 1 and "\\x1b[2J.csv" in result.stderr


@pytest.mark.parametrize("given", [("--input", "out/covariance.csv"), ("--input", "link.csv"), ()])
def test_results_never_replace_an_input(given):
    TABLE.to_csv("table.csv")
    assert run(*FIT, "--data", "table.csv", "--out", "out").exit_code == 0
    TABLE.corr().abs().to_csv("out/covariance.csv")
    os.link("out/covariance.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    result = run(*FIT, *given or ("--data", "table.csv", "--set=weights=@out/covariance.csv"), "--out", "out")
    assert result.exit_code == 1 and "is an input" in result.stderr
    assert before == {path: path.read_bytes() for path in Path("out").iterdir()}


def test_emit_never_replaces_the_program():
    Path("mine.cse").write_text(text := GLASSO.artefact.sources[0].text)
    assert run("emit", "mine.cse", "-o", "./mine.cse").exit_code == 1
    assert Path("mine.cse").read_text() == text


def test_a_bad_folder_is_refused_before_the_work():
    Path("file").touch()
    result = run(*FIT, "--data", "absent.csv", "--out", "file/out")
    assert result.exit_code == 1 and "not a folder" in result.stderr


def test_a_picture_may_go_in_the_new_folder():
    TABLE.to_csv("table.csv")
    assert run(*FIT, "--data", "table.csv", "--out", "out", "--plot", "out/graph.svg").exit_code == 0
    assert "<svg" in Path("out/graph.svg").read_text()


@posix
def test_a_full_or_closed_stdout():
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as full, open(writer, "w") as closed:
        for stdout, message in (full, "error: No space left on device\n"), (closed, ""):
            result = subprocess.run(
                [*COMMAND, "check", "lasso"], stdout=stdout, stderr=subprocess.PIPE, text=True
            )
            assert (result.returncode, result.stderr) == (1, message)


@posix
def test_a_disk_that_fills_leaves_the_earlier_results():
    import resource

    TABLE.to_csv("table.csv")
    assert run(*FIT, "--data", "table.csv", "--out", "out").exit_code == 0
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    result = subprocess.run(
        [*COMMAND, *FIT, "--data", "table.csv", "--statistic", "spearman", "--out", "out"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
    )
    assert (result.returncode, result.stderr) == (1, "error: Cannot write to out: File too large.\n")
    assert before == {path: path.read_bytes() for path in Path("out").iterdir()}


@posix
def test_ctrl_c():
    os.mkfifo("table.csv")
    process = subprocess.Popen(
        [*COMMAND, *FIT, "--data", "table.csv", "--out", "out"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with open("table.csv", "w"):  # returns once the command is reading
        process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("interrupted\n", 130)
    assert not Path("out").exists()
