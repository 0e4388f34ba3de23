import cvxpy as cp
import numpy as np
import pytest
from conic_programs import VOCABULARY, correlation, minimum, normal, off_diagonal_l1

import cse
from cse.compiler.conic.evaluation import evaluate
from cse.compiler.conic.solve import solve
from cse.dsl.diagnostics import Source
from cse.dsl.loader import read_programs

S = correlation(5)
HUBS = """input x : symmetric(p) generator -logdet(-theta) symmetry none
  part direct support abs(z[i,j]) <= 0.2 for i != j, z[i,i] == 0
  part hub : matrix(p, p) support norm(z[:,j]) <= 0.25"""
ROBUST = """input x : matrix(n, p) loss sum_squares(theta - x) / 2
  part low support sv(z) <= 1 part spikes support abs(z) <= 0.5"""


def program(body):
    return read_programs(Source("test.cse", f"estimator e {{ {body} }}"), VOCABULARY, None)["e"]


def test_a_matrix_part_of_a_symmetric_theta_counts_as_its_symmetric_half():
    direct, hub = cp.Variable((5, 5), symmetric=True), cp.Variable((5, 5))
    theta = direct + (hub + hub.T) / 2
    penalty = 0.2 * off_diagonal_l1(direct) + 0.25 * cp.sum(cp.norm(hub, axis=0))
    least = minimum(-cp.log_det(-theta) - cp.trace(S @ theta) + penalty)
    answer = solve(program(HUBS), S, {"p": 5})
    found = answer.summands
    assert answer.objective == pytest.approx(least, abs=1e-6)
    assert np.abs(found["hub"] - found["hub"].T).max() > 0.01
    np.testing.assert_allclose(found["direct"] + (found["hub"] + found["hub"].T) / 2, answer.theta, atol=1e-7)
    np.testing.assert_allclose(found["hub"], hub.value, atol=1e-3)


def test_parts_are_zero_where_theta_is_dropped():
    keep = np.equal.outer(np.arange(5) < 2, np.arange(5) < 2)
    whole, kept = (
        solve(program(HUBS), S * keep, {"p": 5}),
        solve(program(HUBS), S * keep, {"p": 5}, keep=keep),
    )
    assert kept.objective == pytest.approx(whole.objective, abs=1e-6)
    assert not any(part[~keep].any() for part in kept.summands.values())


def test_the_objective_is_valued_at_given_parts_or_else_at_the_best():
    x, sizes = normal(4, 3), {"n": 4, "p": 3}
    low, spikes = normal(4, 3, seed=1), normal(4, 3, seed=2)
    theta, parts = low + spikes, {"low": low, "spikes": spikes}
    loss = ((theta - x) ** 2).sum() / 2
    given = loss + np.linalg.norm(low, "nuc") + 0.5 * np.abs(spikes).sum()
    assert evaluate(program(ROBUST), x, sizes, theta, summands=parts) == pytest.approx(given)
    assert evaluate(program(ROBUST), x, sizes, theta + 1, summands=parts) == np.inf
    share = cp.Variable((4, 3))
    best = loss + minimum(cp.normNuc(share) + 0.5 * cp.sum(cp.abs(theta - share)))
    assert evaluate(program(ROBUST), x, sizes, theta) == pytest.approx(best, abs=1e-6)


def test_parts_that_cancel_still_pay():
    x, part = np.zeros((2, 2)), np.eye(2)
    parts = {"low": part, "spikes": -part}
    assert evaluate(program(ROBUST), x, {"n": 2, "p": 2}, x, summands=parts) == pytest.approx(3)


@pytest.mark.parametrize("space", ["", ": matrix(p, p)"])
@pytest.mark.parametrize(
    ("support", "cause"),
    [
        ("abs(z[i,j]) >= 0.5", "is not convex"),
        ("dual(-norm(theta))", "is not convex"),
        ("dual(sum_squares(theta))", "not sublinear"),
        ("polar(theta[i,j] <= 1)", "not a cone"),
        ("a * { abs(z) <= 1 }", "may be negative"),
    ],
)
def test_the_set_of_each_part_must_be_proved_convex(space, support, cause):
    text = f"""estimator e {{ input x : symmetric(p) param a generator sum_squares(theta) symmetry none
      part first support abs(z) <= 1 part second {space} support {support} }}"""
    with pytest.raises(cse.errors.SpecError, match=cause):
        cse.compile(text)
