"""The splitting solver in any units, on problems with no solution, and when it is stopped early."""

import warnings

import numpy as np
import pytest
from random_programs import case_of, given_of, parsed, random_arguments

import cse
from cse.compiler.conic.solve import solve

BOX_AND_BALL = "{ abs(z[i]) <= lam } + { norm(z[g]) <= mu / 2 for g in groups }"
OVERLAPPING = "{ norm(z[g]) <= lam for g in groups } + { norm(z[g]) <= mu for g in others }"
OFF_DIAGONAL = "abs(z[i,j]) <= lam for i != j, z[i,i] == 0"
FIBRES = "dual(lam * sum(abs(theta[c,i,j]) for i != j) + mu * sum(norm(theta[:,i,j]) for i != j))"
# Scaling x and C by s scales theta by s^power.
HOMOGENEOUS = [
    ("vector", "sum(theta[i]^4)", BOX_AND_BALL, 1 / 3),
    ("vector", "sum(abs(theta[i])^1.5)", OVERLAPPING, 2),
    ("vector", "sum_squares(theta) / 2", OVERLAPPING, 1),
    ("vector", "sum_squares(X @ theta) / 2", "abs(z[i]) <= lam", 1),
    ("vector", "sum((X @ theta)^4)", BOX_AND_BALL, 1 / 3),
    ("vector", "0 subject to norm(theta) <= 1", BOX_AND_BALL, 0),
    ("vector", "0 subject to theta[i] >= 0, sum(theta) == 1", BOX_AND_BALL, 0),
    ("vector", "0 subject to abs(theta[i]) <= 1", "dual(lam * sum(abs(theta[i+1] - theta[i])))", 0),
    ("symmetric", "sum_squares(theta) subject to eig(theta) >= 0", OFF_DIAGONAL, 1),
    ("symmetric", "0 subject to 0 <= eig(theta) <= 1, trace(theta) == 2", "abs(z[i,j]) <= lam", 0),
    ("symmetric", "-logdet(-theta)", OFF_DIAGONAL + ", eig(z) <= mu", -1),
    ("symmetric", "-logdet(-theta) subject to theta[i,j] <= 0", OFF_DIAGONAL, -1),
    ("stack", "sum(-logdet(-theta[c,:,:]))", FIBRES, -1),
    ("matrix", "sum(sv(theta)^3)", "abs(z[i,j]) <= lam", 1 / 2),
]


def well_posed(kind, generator, support):
    x, _ = random_arguments(np.random.default_rng(3), kind)
    x = x @ x + np.eye(x.shape[-1]) / 4 if "logdet" in generator else x
    return case_of(kind, generator, "none", support, x=x, lam=0.1, mu=0.15)


@pytest.mark.parametrize(("kind", "generator", "support", "power"), HOMOGENEOUS)
def test_units_do_not_matter(kind, generator, support, power):
    case = well_posed(kind, generator, support)
    estimator = cse.compile(case.text)
    expected = solve(parsed(case.text), case.x, vars(given_of(estimator, case.x, case.arguments))).theta
    for unit in (1e-9, 1e-3, 1.0, 1e4, 1e9):
        arguments = {**case.arguments, "lam": 0.1 * unit, "mu": 0.15 * unit}
        fit = estimator.fit(case.x * unit, tol=1e-9, max_iter=2000, **arguments)
        assert fit.status == "optimal"
        assert np.abs(fit.theta / unit**power - expected).max() <= 2e-3 * np.abs(expected).max(), unit


@pytest.mark.parametrize(("kind", "generator", "support", "power"), HOMOGENEOUS)
def test_an_early_gap_is_still_a_bound(kind, generator, support, power):
    case = well_posed(kind, generator, support)
    estimator = cse.compile(case.text)
    best = estimator.fit(case.x, **case.arguments)
    for iterations in (1, 3, 8):
        with warnings.catch_warnings(action="ignore"):
            early = estimator.fit(case.x, max_iter=iterations, **case.arguments)
        assert np.isfinite(early.theta).all()
        assert early.objective >= best.objective - best.gap - 1e-10
        assert early.gap == np.inf or early.objective - early.gap <= best.objective + 1e-10


@pytest.mark.parametrize("unit", [1e-6, 1e-2, 30.0, 1e4])
@pytest.mark.parametrize(
    ("kind", "generator", "support"),
    [
        ("vector", "sum(cosh(theta[i]) + theta[i]^4)", BOX_AND_BALL),
        ("vector", "sum(exp(theta[i]) + theta[i]^2)", OVERLAPPING),
        ("vector", "sum(-log(1 - theta[i]^2))", BOX_AND_BALL),
        ("vector", "sum(cosh(X @ theta))", "abs(z[i]) <= lam"),
        (
            "symmetric",
            "-logdet(-theta) + sum_squares(theta) / 10 subject to eig(-theta) <= 1.2",
            OFF_DIAGONAL,
        ),
        ("symmetric", "sum_squares(theta) subject to eig(theta) >= 1/10, diag(theta) == 1", OFF_DIAGONAL),
    ],
)
def test_generators_with_units_of_their_own_converge(kind, generator, support, unit):
    case = well_posed(kind, generator, support)
    arguments = {**case.arguments, "lam": 0.1 * unit, "mu": 0.15 * unit}
    assert cse.compile(case.text).fit(case.x * unit, max_iter=3000, **arguments).status == "optimal"


@pytest.mark.parametrize(
    ("kind", "generator", "support"),
    [
        ("vector", "0", BOX_AND_BALL),
        ("vector", "norm(theta) / 9", BOX_AND_BALL),
        ("vector", "sum(log(cosh(theta[i]))) / 9", BOX_AND_BALL),
        ("vector", "sum(exp(theta[i]))", OVERLAPPING),
        ("vector", "sum(-log(theta[i]))", BOX_AND_BALL),
        ("vector", "sum(theta[i]^2 for i > 0)", BOX_AND_BALL),
        ("vector", "sum_squares(theta) subject to theta[i] >= 1", "polar(theta[i] <= 0) + { norm(z) <= 1 }"),
        ("vector", "sum_squares(theta) subject to theta[i] >= 1, norm(theta) <= 1", BOX_AND_BALL),
        ("vector", "0 subject to theta[i] >= 1, sum(theta) == 1", BOX_AND_BALL),
        ("symmetric", "-logdet(theta)", "norm(z) <= lam"),
        ("symmetric", "0 subject to eig(theta) >= 0", OFF_DIAGONAL),
        ("symmetric", "sum_squares(theta) subject to eig(theta) >= 2, diag(theta) == 1", OFF_DIAGONAL),
    ],
)
def test_no_solution_is_an_error(kind, generator, support):
    case = well_posed(kind, generator, support)
    with pytest.raises(cse.NoSolutionError):
        cse.compile(case.text).fit(case.x, max_iter=3000, **case.arguments)
