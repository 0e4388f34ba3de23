"""Each set's prox, penalty and membership test against cvxpy."""

import cvxpy as cp
import numpy as np
import pytest

from cse.errors import InputError
from cse.runtime.core.layout import Vector, whole
from cse.runtime.sets.balls import CrossPolytopes, EuclideanBalls
from cse.runtime.sets.combined import MinkowskiSum
from cse.runtime.sets.differences import Chains, Cliques
from cse.runtime.sets.intersections import SetIntersection
from cse.runtime.sets.intervals import Intervals
from cse.runtime.sets.spectral import SpectralIntervals
from cse.runtime.sets.stencils import Stencils
from cse.runtime.sets.weighted import WeightedBalls

AT, CELLS = Vector(12), np.arange(12) % 3
WEIGHTS = np.linspace(0.1, 1.2, 12)


def on_cells(t, order):
    return sum(cp.norm(t[cell == CELLS], order) for cell in range(3))


def infimal_convolution(t):
    share = cp.Variable(12)
    return 0.5 * cp.norm1(share) + cp.norm(t - share), []


SETS = {
    "lopsided": (
        lambda: Intervals(AT, -WEIGHTS, 0.3),
        lambda t: (WEIGHTS @ cp.neg(t) + 0.3 * cp.sum(cp.pos(t)), []),
    ),
    "half-line": (lambda: Intervals(AT, -np.inf, 0.3), lambda t: (0.3 * cp.sum(t), [t >= 0])),
    "balls": (lambda: EuclideanBalls(CELLS, 0.9), lambda t: (0.9 * on_cells(t, 2), [])),
    "cross-polytopes": (lambda: CrossPolytopes(CELLS, 1.5), lambda t: (1.5 * on_cells(t, "inf"), [])),
    "chain": (
        lambda: Chains(AT, "i", -WEIGHTS, 0.2),
        lambda t: (WEIGHTS[:-1] @ cp.neg(cp.diff(t)) + 0.2 * cp.sum(cp.pos(cp.diff(t))), []),
    ),
    "order": (lambda: Chains(AT, "i", -np.inf, 0.0), lambda t: (cp.Constant(0), [cp.diff(t) >= 0])),
    "clique": (
        lambda: Cliques(AT, "i", 0.05),
        lambda t: (0.025 * cp.sum(cp.abs(t[:, None] - t[None, :])), []),
    ),
    "ellipsoids": (
        lambda: WeightedBalls(CELLS, 1.5, WEIGHTS - 0.1, 2),
        lambda t: (1.5 * on_cells(cp.multiply(WEIGHTS - 0.1, t), 2), []),
    ),
    "weighted cross-polytopes": (
        lambda: WeightedBalls(CELLS, 1.5, np.append(WEIGHTS[:-1], np.inf), 1),
        lambda t: (1.5 * on_cells(cp.multiply(WEIGHTS, t), "inf"), [t[-1] == 0]),
    ),
    "trend": (
        lambda: Stencils(AT, "i", (1, -2, 1), -WEIGHTS, 0.2),
        lambda t: (WEIGHTS[:-2] @ cp.neg(cp.diff(t, 2)) + 0.2 * cp.sum(cp.pos(cp.diff(t, 2))), []),
    ),
    "nuclear": (
        lambda: SpectralIntervals(whole((4, 3)), -1.0, 1.0, singular=True),
        lambda t: (cp.normNuc(cp.reshape(t, (4, 3), order="C")), []),
    ),
    "composed sum": (
        lambda: MinkowskiSum(Chains(AT, "i", -0.2, 0.2), Intervals(AT, -0.3, 0.1), composes=True),
        lambda t: (0.2 * cp.tv(t) + cp.sum(0.3 * cp.neg(t) + 0.1 * cp.pos(t)), []),
    ),
    "overlapping sum": (
        lambda: MinkowskiSum(Chains(AT, "i", -0.2, 0.2), EuclideanBalls(CELLS, 0.5)),
        lambda t: (0.2 * cp.tv(t) + 0.5 * on_cells(t, 2), []),
    ),
    "intersection": (
        lambda: SetIntersection(Intervals(AT, -0.5, 0.5), EuclideanBalls(CELLS * 0, 1.0)),
        infimal_convolution,
    ),
}


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize(("size", "step"), [(1.0, 1.0), (3.0, 0.4), (0.05, 1.0)])
def test_the_prox_and_the_penalty_agree_with_cvxpy(name, size, step):
    build, conic = SETS[name]
    region, v, t = build(), size * np.random.default_rng(2).normal(size=12), cp.Variable(12)
    penalty, constraints = conic(t)
    best = cp.Problem(cp.Minimize(step * penalty + cp.sum_squares(t - v) / 2), constraints).solve("CLARABEL")
    for _ in range(20):  # sums and intersections carry on from their last call
        theta = region.prox(v, step)
    assert step * region.value(theta) + np.sum((theta - v) ** 2) / 2 == pytest.approx(best, abs=1e-6)
    np.testing.assert_allclose(theta, t.value, atol=1e-3)
    if step == 1 and np.abs(t.value).max() > 1e-3:
        assert region.outside(v).any()


@pytest.mark.parametrize("weight", [1e3, 1e8, 1e16, 1e300, np.inf])
def test_a_huge_weight_fuses_to_the_mean(weight):
    v = np.random.default_rng(1).normal(size=12)
    for region in (Chains(AT, "i", -weight, weight), Cliques(AT, "i", weight)):
        theta = region.prox(v, 1.0)
        assert theta == pytest.approx(np.full(12, v.mean()), abs=1e-13)
        assert region.value(theta) == 0


def test_a_long_trend_meets_the_optimality_conditions():
    v = 3 * np.sin(np.linspace(0, 9, 2000)) + np.random.default_rng(1).normal(size=2000)
    theta = Stencils(Vector(2000), "i", (1, -2, 1), -500.0, 500.0).prox(v, 1.0)
    flows, bends = np.cumsum(np.cumsum(v - theta)), np.diff(theta, 2)
    knots = np.abs(bends) > 1e-12
    assert np.abs(flows).max() <= 500 + 1e-4 and np.abs(flows[-2:]).max() < 1e-4
    assert 0 < knots.sum() < 60 and flows[:-2][knots] == pytest.approx(500 * np.sign(bends[knots]))


def test_the_boundary_belongs_to_a_cell():
    assert not Intervals(Vector(2), -1.0, 2.0).outside(np.array([-1.0, 2.0])).any()
    assert not EuclideanBalls(np.zeros(2, int), 5.0).outside(np.array([3.0, 4.0])).any()
    assert not CrossPolytopes(np.zeros(2, int), 7.0).outside(np.array([3.0, -4.0])).any()


def test_an_empty_set_is_refused():
    with pytest.raises(InputError, match="empty"):
        Intervals(AT, WEIGHTS, 0.5)
