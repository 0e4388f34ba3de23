"""Weighted norms, higher differences and moved balls, on native solvers and against cvxpy."""

import pytest
from random_programs import case_of, check_case

SQUARES, BOX = "sum_squares(theta) / 2", "{ abs(z[i]) <= lam }"
TREND = "dual(lam * sum(abs(theta[i+2] - 2 * theta[i+1] + theta[i])))"
GROUPS = "dual(mu * sum(norm(w[g] * theta[g]) for g in groups))"


@pytest.mark.parametrize(
    ("kind", "generator", "group", "support"),
    [
        ("vector", SQUARES, "signs", "dual(lam * norm(w * theta))"),
        ("vector", SQUARES, "signs", "dual(lam * norm(mask * theta, inf))"),
        ("vector", SQUARES, "signs", "norm(w * z, 1) <= lam"),
        ("vector", SQUARES, "signs", f"{BOX} + {GROUPS}"),
        ("vector", "sum(theta[i]^4)", "signs", GROUPS),
        ("vector", f"{SQUARES} subject to norm(w * theta) <= 1 / 2", "signs", BOX),
        ("matrix", SQUARES, "signs", "dual(lam * sum(norm(w[i,:] * theta[i,:])))"),
        ("symmetric", SQUARES, "switching", "dual(lam * norm(w * theta))"),
        ("vector", SQUARES, "none", TREND),
        ("vector", "sum(cosh(theta[i]))", "signs", f"{TREND} + {BOX}"),
        ("vector", SQUARES, "none", "dual(sum(w[i] * abs(theta[i+1] - 2 * theta[i] + theta[i-1])) / 9)"),
        ("vector", SQUARES, "none", "dual(lam * sum(abs(theta[i+3] - theta[i])))"),
        ("vector", SQUARES, "none", "dual(lam * sum(abs(theta[i+1] - theta[i] / 2)))"),
        (
            "vector",
            SQUARES,
            "none",
            "dual(lam * sum(max(0, 2 * theta[i+1] - theta[i] - theta[i+2]) for i > 1))",
        ),
        (
            "stack",
            SQUARES,
            "switching",
            "dual(lam * sum(abs(theta[c+2,i,j] - 2 * theta[c+1,i,j] + theta[c,i,j]) for i != j))",
        ),
        ("vector", f"{SQUARES} subject to norm(theta - w) <= 2", "none", BOX),
        ("vector", f"{SQUARES} subject to norm(theta[g] - w[g], 1) <= 1 for g in groups", "none", BOX),
        ("vector", "0 subject to norm(w * (2 * theta - 1)) <= 3", "none", BOX),
    ],
)
def test_it_is_native_and_agrees_with_cvxpy(kind, generator, group, support):
    reduced, _ = check_case(case_of(kind, generator, group, support, lam=0.2, mu=0.6))
    assert reduced.solver != "cvxpy"
