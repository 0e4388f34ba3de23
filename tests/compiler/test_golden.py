"""Proofs, refusals and emitted modules, word for word."""

from pathlib import Path

import pytest
from golden_files import check_golden

from cse.compiler.driver import compile_source
from cse.dsl.diagnostics import Source
from cse.errors import SpecError

GOLDEN = Path(__file__).parents[1] / "golden" / "compiler"


def programs(folder):
    return pytest.mark.parametrize(
        "path", sorted((GOLDEN / folder).glob("*.cse")), ids=lambda path: path.stem
    )


def compiled(path):
    return compile_source(Source(path.name, path.read_text(encoding="utf-8")), None, None)


@programs("proofs")
def test_proof(path):
    check_golden(path.with_suffix(".txt"), compiled(path).proof + "\n")


@programs("refusals")
def test_refusal(path):
    with pytest.raises(SpecError) as caught:
        compiled(path)
    check_golden(path.with_suffix(".txt"), f"{caught.value}\n")


@pytest.mark.parametrize("name", ["robust_groups", "bounded_precision", "multinomial"])
def test_module(name):
    check_golden(GOLDEN / "modules" / f"{name}.txt", compiled(GOLDEN / "proofs" / f"{name}.cse").module)
