"""What `explain()` tells an author: rules in their own names, who owns an index, and why a fit is slow."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from random_programs import SETS, SPACES, program

import cse
from cse.compiler.driver import compile_source
from cse.dsl.diagnostics import Source
from cse.dsl.sources import library_names
from cse.errors import FallbackWarning

GALLERY = sorted((Path(__file__).parents[2] / "examples" / "gallery").glob("*.cse"))
SQUARES = "sum_squares(theta) / 2"
INTERNAL = re.compile(
    r"when\(|\[[^\[\]]* (<|<=|==|!=) [^\[\]]*\]"
    r"|\b(Abs|Max|Min|When|oo|zoo|nan|Dummy|None|rowtotal|fails|Qx)\b"
    r"|\*\*|_Dummy|\bleaf \d|\bindex [a-z]\b|outside the cell"
)


def said(text):
    return " ".join(compile_source(Source("<test>", text), None, None).proof.split())


def estimator(space, generator, symmetry, support, declarations=""):
    return f"""estimator e {{
      input S : {space}
      param a >= 0   param b >= 0   {declarations}
      generator {generator}
      symmetry {symmetry}
      support {support}
    }}"""


def assert_is_plain(proof):
    own_words = re.sub(r"`[^`]*`", "", " ".join(proof.split()))
    assert not INTERNAL.search(own_words), proof


@pytest.mark.parametrize("source", [*library_names(), *GALLERY], ids=lambda each: Path(each).stem)
def test_shipped_programs_leak_no_internal_notation(source):
    assert_is_plain(cse.load(source).explain())


@pytest.mark.parametrize("kind", SETS)
def test_no_set_leaks_internal_notation(kind):
    group = {"vector": "signs", "matrix": "row_column_signs"}.get(kind, "switching")
    for support in SETS[kind]:
        assert_is_plain(said(program(kind, SQUARES, group, support.replace("#", SPACES[kind].entry))))


GROUPS = "param teams : partition(p, m)"
STACK = "stack(m, symmetric(p))"
OVER_TIME = "a * sum(abs(theta[t,u,v]) for u != v)"


@pytest.mark.parametrize(
    ("space", "symmetry", "support", "declarations", "rule"),
    [
        ("vector(p)", "signs", "-a <= z[k] <= b", "", "keep theta[k] when S[k] < -a or S[k] > b"),
        (
            "vector(p)",
            "signs",
            "abs(z[k]) <= a / 3 for k < 2, abs(z[k]) <= sqrt(2) * b for k >= 2",
            "",
            "abs(S[k]) > sqrt(2) * b if k >= 2, and otherwise abs(S[k]) > a / 3",
        ),
        (
            "vector(p)",
            "signs",
            "dual(a * norm(theta, 1) + b * sum(sqrt(size(t)) * norm(theta[t]) for t in teams))",
            GROUPS,
            "keep theta[t] when norm(max(abs(S[t]) - a, 0)) > b * sqrt(size(t))",
        ),
        ("matrix(n, p)", "signs", "dual(a * sum(norm(theta[r,:], inf)))", "", "when norm(S[r,:], 1) > a"),
        (
            "matrix(n, p)",
            "signs",
            "dual(a * sum(norm(w[r,:] * theta[r,:])))",
            "param w : matrix(n, p) > 0",
            "keep theta[r,:] when norm(S[r,:] / w[r,:]) > a",
        ),
        (
            "symmetric(p)",
            "switching",
            "dual(a * sum(norm(theta[g,h]) for g in teams and h in teams and g < h))",
            GROUPS,
            "link groups g and h when norm(S[g,h]) > a / 2",
        ),
        (
            "symmetric(p)",
            "switching",
            "abs(z[u,v]) <= a * w[u,v] for u < v, z[u,u] == 0",
            "param w : matrix(p, p) >= 0",
            "link variables u and v when abs(S[u,v]) > a * w[u,v], taking u < v",
        ),
        (
            STACK,
            "switching",
            f"dual({OVER_TIME} + b * sum(norm(theta[t+1,:,:] - theta[t,:,:])))",
            "",
            "link variables u and v when abs(S[t,u,v]) > a for some t",
        ),
        ("matrix(n, p)", "orthogonal", "sv(z) <= a", "", "keep a singular value when sv(S) > a"),
    ],
)
def test_a_rule_is_a_formula_in_the_programs_names(space, symmetry, support, declarations, rule):
    assert rule in said(estimator(space, SQUARES, symmetry, support, declarations))


@pytest.mark.parametrize("is_chain", [True, False])
def test_the_printed_rule_for_differences_is_the_one_that_runs(is_chain):
    other = "theta[t+1,u,v])" if is_chain else "theta[s,u,v]) for t < s"
    text = estimator(STACK, SQUARES, "switching", f"dual({OVER_TIME} + b * sum(abs(theta[t,u,v] - {other}))")
    cut = "ends(T)" if is_chain else "size(T) * (m - size(T))"
    assert f"abs(sum(S[t,u,v] for t in T)) > a * size(T) + b * {cut} for some" in said(text)
    if is_chain:
        sets = [(range(s, t), (s > 0) + (t < 4)) for s, t in itertools.combinations(range(5), 2)]
    else:
        sets = [(each, k * (4 - k)) for k in range(1, 5) for each in itertools.combinations(range(4), k)]
    compiled, outcomes = cse.compile(text), set()
    for values in np.random.default_rng(0).normal(size=(60, 4)):
        is_linked = any(abs(values[list(T)].sum()) > 0.4 * len(T) + 0.3 * ends for T, ends in sets)
        x = values[:, None, None] * np.ones((2, 2))
        assert compiled.reduce(x, a=0.4, b=0.3).labels.max() == (not is_linked)
        outcomes.add(is_linked)
    assert len(outcomes) == 2


def test_nested_sums_say_which_owns_each_index():
    proof = said(estimator("matrix(n, p)", "sum(log(sum(exp(theta[i,j]))))", "none", "z == 0"))
    assert "`sum(log(sum(exp(theta[i,j]))))` has no index of its own" in proof
    assert "`sum(exp(theta[i,j]))` runs over i and j" in proof
    assert "Indices" not in said(estimator("matrix(n, p)", "sum(exp(theta[i,j]))", "none", "z == 0"))


@pytest.mark.parametrize(
    ("generator", "support", "term", "line"),
    [
        ("-logdet(-theta) + b * norm(theta)", "abs(z[i,j]) <= a", "b * norm(theta)", 4),
        ("-logdet(-theta) subject to trace(theta) >= -b", "abs(z[i,j]) <= a", "trace(theta) >= -b", 4),
        ("-logdet(-theta)", "dual(b * norm(theta[:,0]) + a * norm(theta, 1))", "b * norm(theta[:,0])", 6),
    ],
)
def test_a_slow_solver_names_its_cause_and_the_faster_one(generator, support, term, line):
    proof = said(estimator("symmetric(p)", generator, "none", support))
    assert f"no faster solver takes `{term}` (line {line})" in proof
    assert 'without it, the solver would be "log-det"' in proof


def test_only_one_pass_is_called_a_closed_form():
    def solver(penalty):
        return said(estimator("vector(p)", SQUARES, "none", f"dual(a * {penalty})")).partition("Solver ")[2]

    assert solver("sum(abs(theta[i+1] - theta[i]))").startswith("closed form")
    assert not solver("sum(abs(theta[i+2] - 2 * theta[i+1] + theta[i]))").startswith("closed form")


def test_a_fast_solver_has_no_cause():
    assert "Cause" not in cse.load("graphical_lasso").explain()


def test_the_fallback_warning_names_the_term():
    term = "sum(abs(theta)^3)^(1/3)"
    text = estimator("vector(p)", f"{SQUARES} + {term}", "none", "abs(z[i]) <= a + b")
    with pytest.warns(FallbackWarning, match=re.escape(f"`{term}` (line 4)")):
        cse.compile(text).fit(np.arange(3.0), a=1, b=0)
