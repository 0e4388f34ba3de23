"""Small programs and data for the tests of the cvxpy lowering."""

import cvxpy as cp
import numpy as np

from cse.dsl.diagnostics import Source
from cse.dsl.loader import read_programs
from cse.dsl.program import Vocabulary

VOCABULARY = Vocabulary(
    groups={"none": ("vector", "symmetric", "matrix", "stack")}, sets={"diamond": 1}, atoms={"huber": 2}
)
SQUARES = "sum_squares(theta) / 2"
LOGDET = "-logdet(-theta)"
OFF_DIAGONAL = "abs(z[i,j]) <= lam for i != j, z[i,i] == 0"


def program(space, generator, support, *parameters):
    declarations = " ".join(f"param {parameter}" for parameter in parameters)
    body = f"input x : {space} {declarations} generator {generator} symmetry none support {support}"
    text = f"estimator e {{ {body} }}"
    return read_programs(Source("test.cse", text), VOCABULARY, None)["e"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def correlation(p, seed=0):
    matrix = np.corrcoef((normal(4 * p, p, seed=seed) + 0.6 * normal(4 * p, 1, seed=seed + 100)).T)
    return (matrix + matrix.T) / 2


def soft(x, threshold):
    return np.sign(x) * np.maximum(np.abs(x) - threshold, 0)


def off_diagonal_l1(matrix):
    return cp.sum(cp.abs(cp.multiply(1 - np.eye(matrix.shape[0]), matrix)))


def minimum(objective, *constraints):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    # As a quadratic objective, older cvxpy loses the squares of a symmetric variable.
    return problem.solve(solver="SCS", eps=1e-9, use_quad_obj=False)


def assert_solves(answer, theta, objective=None, atol=2e-5):
    assert answer.converged
    np.testing.assert_allclose(answer.theta, theta, atol=atol, rtol=0)
    if objective is not None:
        np.testing.assert_allclose(answer.objective, objective, atol=1e-6, rtol=1e-7)
