"""Programs that are too hard to prove, too large for cvxpy, or that have no feasible point."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from random_programs import case_of

import cse
from cse.compiler import effort
from cse.compiler.conic import limits
from cse.errors import LimitError, NoSolutionError, SpecError
from cse.runtime.core import memory


def with_formula(formula):
    return case_of("vector", f"sum({formula.replace('@', 'theta[i]')})", "signs", "abs(z[i]) <= lam").text


def test_a_long_proof_is_refused_in_any_thread(monkeypatch):
    monkeypatch.setattr(effort, "MAX_PROOF_STEPS", 200_000)
    text = with_formula(" + ".join(f"1 / (@^2 + {k} * a + lam)" for k in range(1, 14)))
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(SpecError, match="limit of 200,000 steps"):
            pool.submit(cse.compile, text).result()
        assert pool.submit(sys.getprofile).result() is None
        assert pool.submit(cse.compile, with_formula("@^2 / 7")).result().name == "composed"


@pytest.mark.parametrize(
    "formula", ["@^2 + 9^(1e15 * a / a)", "@^2 + exp(1e18 * log(9 * a))", "2^(1e15 * @)"]
)
def test_a_power_that_only_the_algebra_sees_is_refused(formula):
    with pytest.raises(SpecError, match="too large to compute"):
        cse.compile(with_formula(formula))


def test_an_exponent_with_many_digits_is_accepted():
    case = case_of("vector", "sum(abs(12 * theta[i])^1.23456789)", "signs", "z[i] == 0")
    x, power = 40 * np.array([1.0, -2, 3, 1, 2, -1, 4]), 1.23456789
    expected = np.sign(x) * (np.abs(x) / (12 * power)) ** (1 / (power - 1)) / 12
    np.testing.assert_allclose(cse.compile(case.text).fit(x, **case.arguments).theta, expected, rtol=1e-8)


@pytest.mark.parametrize("reduce", [True, False])
@pytest.mark.parametrize(
    ("kind", "constraint", "group"),
    [
        ("vector", "norm(theta) <= a - 2", "signs"),
        ("vector", "norm(w * theta, 1) <= a - 2", "signs"),
        ("vector", "norm(theta[g]) <= g - 1 for g in groups", "signs"),
        ("vector", "sum(cosh(theta)) <= a", "signs"),
        ("symmetric", "norm(theta) <= a - 2", "switching"),
        ("matrix", "sv(theta) <= a - 2", "orthogonal"),
        ("matrix", "sv(theta) <= a - 2", "row_column_signs"),
        ("matrix", "sum(sv(theta)) <= a - 2", "row_column_signs"),
    ],
)
@pytest.mark.filterwarnings("ignore::cse.errors.FallbackWarning")
def test_impossible_constraints_are_found_when_nothing_is_kept(kind, constraint, group, reduce):
    support = "sv(z) <= lam" if group == "orthogonal" else "abs(z) <= lam"
    case = case_of(kind, f"sum_squares(theta) subject to {constraint}", group, support, lam=99.0)
    with pytest.raises(NoSolutionError):
        cse.compile(case.text).fit(case.x, reduce=reduce, **case.arguments)


FALLBACKS = {
    "blocks apart": ("stack(m, symmetric(p))", "sum(norm(theta[:,i,j], 3))", "switching", (2, 40, 40)),
    "blocks together": ("symmetric(p)", "norm(theta, 3)", "switching", (60, 60)),
    "log-det": ("symmetric(p)", "norm(theta, 3) - logdet(-theta)", "switching", (60, 60)),
    "entries": ("vector(n)", "norm(theta, 3)", "signs", (3000,)),
}


def fallback(space, term, group):
    return cse.compile(f"""estimator e {{ input x : {space} param lam >= 0
        generator sum_squares(theta) + {term} symmetry {group} support abs(z) <= lam }}""")


@pytest.mark.parametrize("name", FALLBACKS)
@pytest.mark.filterwarnings("ignore")
def test_cvxpy_is_refused_with_an_estimate_and_a_level_that_fits(name, monkeypatch):
    *program, shape = FALLBACKS[name]
    x = np.random.default_rng(0).normal(size=shape)
    x = x if x.ndim == 1 else x + x.mT
    monkeypatch.setattr(limits, "MEMORY_LIMIT", 2e6)
    with pytest.raises(LimitError, match=r"cvxpy would need about [\d.]+ GB") as caught:
        fallback(*program).fit(x, lam=0.01)
    level = float(re.search(r"With lam=([\d.]+) or more", str(caught.value))[1])
    assert fallback(*program).fit(x, lam=level).theta.any()


@pytest.mark.filterwarnings("ignore")
def test_cvxpy_is_refused_when_less_memory_is_free_than_its_limit(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 2e8)
    with pytest.raises(LimitError, match=r"0\.8 GB for 500,000 unknowns; the limit is 0\.2 GB"):
        fallback(*FALLBACKS["entries"][:3]).fit(np.ones(500_000), lam=0.5)


def test_an_empty_summand_empties_the_set():
    estimator = cse.compile("""estimator hidden {
      input x : vector(n)
      param lam >= 0
      generator sum_squares(theta) / 2
      symmetry  signs
      support   polar(theta >= 0) + { abs(z) <= lam, z >= 2 }
    }""")
    assert estimator.fit([5.0, 1.0], lam=3).theta.tolist() == [2, 0]
    with pytest.raises(cse.InputError, match="empty"):
        estimator.fit([5.0, 1.0], lam=1)
