"""The theorem's conditions, checked by enumerating the group, for the Q that the compiler derives."""

import itertools
import warnings

import numpy as np
import pytest
from random_programs import SPACES, case_of, check_case, given_of, parsed, program, squared_distance
from scipy.optimize import nnls

import cse
from cse.compiler.conic.solve import solve

LEAST_SQUARES = "sum_squares(theta) / 2"
FIBRES = "dual(lam * sum(abs(theta[c,i,j]) for i != j) + mu * sum(norm(theta[:,i,j]) for i != j))"
BALLS = "{ norm(z[g]) <= mu for g in groups }"
CHAIN = "dual(mu * sum(abs(theta[i+1] - theta[i])))"
# Space, group, set, lam, mu, and whether 0 lies in the set.
REDUCIBLE = [
    ("vector", "signs", "abs(z[i]) <= lam * w[i]", 0.5, 0, True),
    ("vector", "signs", "z[i] <= 0", 0, 0, True),
    ("vector", "signs", BALLS, 0, 0.7, True),
    ("vector", "signs", "{ abs(z[i]) <= lam } + " + BALLS, 0.2, 0.4, True),
    (
        "vector",
        "signs",
        "{ abs(z[i]) <= lam } + { norm(z[g]) <= mu for g in others } + " + BALLS,
        0.2,
        0.1,
        True,
    ),
    ("vector", "signs", "lam <= z[i] <= mu", 0.01, 0.6, False),
    ("vector", "permutations", "polar(theta[i] <= theta[i+1])", 0, 0, True),
    ("symmetric", "switching", "abs(z[i,j]) <= lam for i != j, z[i,i] == 0", 0.8, 0, True),
    ("symmetric", "orthogonal", "z[i,j] <= lam", 0.3, 0, True),
    ("symmetric", "switching", "norm(z[g,h]) <= mu for g in groups and h in groups", 0, 1.6, True),
    ("matrix", "row_column_signs", "abs(z[i,j]) <= lam", 0.5, 0, True),
    ("matrix", "signs", "norm(z[i,:]) <= mu", 0, 0.7, True),
    ("stack", "switching", FIBRES, 0.9, 0.4, True),
]


def signs(count):
    return np.array(list(itertools.product((1, -1), repeat=count)))


def orbit(case, u):
    if case.group == "permutations":
        return np.array(list(itertools.permutations(u)))
    if case.group == "signs":
        return signs(u.size) * u.ravel()
    if case.group == "row_column_signs":
        flips = [np.outer(left, right) for left in signs(len(u)) for right in signs(u.shape[1])]
    else:
        flips = [np.outer(flip, flip) for flip in signs(u.shape[-1])]
    return np.array([(flip * u).ravel() for flip in flips])


def projection(case, reduction):
    if reduction.kind == "pooling":
        labels = reduction.labels
        return lambda u: (np.bincount(labels, u) / np.bincount(labels))[labels]
    mask = np.zeros(case.x.shape)
    reduction.layout.put(mask, np.ones(reduction.layout.size))
    return lambda u: mask * u


def random_point(case, random):
    u = random.normal(size=case.x.shape)
    return u + u.mT if SPACES[case.kind].mirrored else u


def member_of_set(case, given, random):
    """The projection on C of a random point, by Moreau's identity."""
    u = 2 * random_point(case, random)
    return u - solve(parsed(program(case.kind, LEAST_SQUARES, "none", case.support)), u, vars(given)).theta


@pytest.mark.parametrize(("kind", "group", "support", "lam", "mu", "holds_zero"), REDUCIBLE)
def test_the_derived_projection_meets_the_conditions(kind, group, support, lam, mu, holds_zero):
    random, reductions = np.random.default_rng(0), 0
    for seed in range(3):
        case = case_of(kind, LEAST_SQUARES, group, support, seed, lam=lam, mu=mu)
        estimator = cse.compile(case.text)
        x, given = case.x, given_of(estimator, case.x, case.arguments)
        reduction = estimator.reduce(x, **case.arguments)
        q, u = projection(case, reduction), random_point(case, random)
        reductions += not np.allclose(q(u), u)

        points = orbit(case, u)
        _, miss = nnls(np.vstack([points.T, np.ones(len(points))]), np.append(q(u), 1))
        assert miss < 1e-9, "averaging"
        z = member_of_set(case, given, random)
        assert squared_distance(case, given, x - q(x - z)) < 1e-6, "dual feasibility"
        if holds_zero:
            assert squared_distance(case, given, q(z)) < 1e-6, "dual invariance"
        np.testing.assert_allclose(reduction.x, q(x) if holds_zero else x, atol=1e-14)
    assert reductions


def test_an_entry_cannot_go_alone_when_differences_tie_it_to_others():
    x = np.array([0.0, 0.0, 5, 0.1, 5, 0.0, 0.0])
    case = case_of("vector", LEAST_SQUARES, "signs", "{ abs(z[i]) <= lam } + " + CHAIN, x=x, lam=0.2, mu=1)
    reduced, _ = check_case(case)
    assert reduced.theta[3] > 1


def test_the_cells_of_a_sum_are_joined():
    """Row 0 has one entry outside its interval, but the differences let that entry pull the others."""
    x = np.zeros((4, 3))
    x[0, 1] = 9
    support = "{ abs(z[i,j]) <= lam } + dual(mu * sum(abs(theta[i,j+1] - theta[i,j])))"
    case = case_of("matrix", "sum(cosh(theta))", "signs", support, x=x, lam=0.2, mu=1)
    reduced, _ = check_case(case)
    assert reduced.reduction.layout.size == 3
    assert reduced.theta[0].all()


def test_a_cell_is_kept_whole_even_if_one_entry_is_zero():
    x = np.zeros((4, 3))
    x[0, 1] = 9
    support = "{ abs(z[i,j]) <= lam } + polar(theta[i,j] == theta[i,j+1]) + { norm(z[i,:]) <= mu }"
    reduced, _ = check_case(case_of("matrix", LEAST_SQUARES, "row_column_signs", support, x=x, lam=0.2, mu=1))
    assert reduced.theta[0].all()


def test_a_term_that_ties_blocks_is_solved_jointly():
    """Enough variables that separate blocks would go to separate solves."""
    pair = np.array([[1.0, 0.8], [0.8, 1.0]])
    x = np.kron(np.eye(2), np.kron(np.ones((50, 50)), pair))
    text = (
        "estimator e {{ input x : symmetric(p) generator {} symmetry switching support abs(z[i,j]) <= 0.5 }}"
    )
    shrunk = np.sign(x) * np.maximum(np.abs(x) - 0.5, 0)
    fit = cse.compile(text.format(f"{LEAST_SQUARES} subject to norm(theta) <= 1")).fit(x)
    assert len(set(fit.labels)) == 2
    np.testing.assert_allclose(fit.theta, shrunk / np.linalg.norm(shrunk), atol=1e-6)
    fit = cse.compile(text.format(f"{LEAST_SQUARES} subject to trace(theta) == 1")).fit(x)
    assert np.trace(fit.theta) == pytest.approx(1)


def test_theta_is_minus_the_precision():
    x = np.array([[1, 0.5, -0.4], [0.5, 1, 0.1], [-0.4, 0.1, 1]])
    fit = cse.load("mtp2").fit(x)
    assert np.array_equal(fit.precision, -fit.theta)
    assert fit.theta[0, 1] > 0
    assert fit.theta[0, 2] == 0


def test_the_problem_is_solved_on_the_range_of_q():
    case = case_of("vector", "0 subject to abs(theta[i]) <= 1", "signs", "z[i] <= 0", x=-np.ones(7))
    fit = cse.compile(case.text).fit(case.x, **case.arguments)
    assert not fit.theta.any()
    assert fit.objective == 0


def test_links_are_strict_and_blocks_keep_their_small_entries():
    x = np.array([[1, 0.6, 0.1, 0.5], [0.6, 1, 0.6, 0], [0.1, 0.6, 1, 0], [0.5, 0, 0, 1]])
    reduction = cse.load("graphical_lasso").reduce(x, lam=0.5)
    assert list(reduction.labels) == [0, 0, 0, 1]
    assert (reduction.x[0, 2], reduction.x[0, 3], reduction.x[3, 3]) == (0.1, 0, 1)


def test_a_small_entry_inside_a_block_can_give_an_edge():
    x = np.array([[1, 0.65, 0], [0.65, 1, 0.65], [0, 0.65, 1]])
    assert abs(cse.load("graphical_lasso").fit(x, lam=0.1).theta[0, 2]) > 0.1


def test_existence_is_not_decided_by_a_checklist():
    singular = np.corrcoef(np.random.default_rng(1).normal(size=(3, 6)), rowvar=False)
    assert cse.load("mtp2").fit(singular).status == "optimal"
    with pytest.raises(cse.NoSolutionError), warnings.catch_warnings(action="ignore"):
        cse.load("mtp2").fit(np.ones((2, 2)))
    x = np.array([1.0, -2, 3, 4, 5, 6, 7])
    case = case_of("vector", "sum(exp(theta[i]))", "permutations", "polar(theta[i] <= theta[i+1])", x=x)
    estimator = cse.compile(case.text)
    with pytest.raises(cse.NoSolutionError):
        estimator.fit(x, **case.arguments)
    x[0] = 3
    assert estimator.fit(x, **case.arguments).theta[1] == pytest.approx(np.log(0.5))


def test_minimality_is_claimed_only_where_it_is_known():
    def verdict(name):
        return next(line for line in cse.load(name).explain().splitlines() if line.startswith("Minimal"))

    assert all("yes" in verdict(name) for name in ("lasso", "group_lasso", "nonnegative"))
    assert "open question" in verdict("graphical_lasso")
