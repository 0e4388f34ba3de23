"""What a case is, and the data that several of them share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import cvxpy as cp
import numpy as np
import scipy.sparse
from harness import samples
from scipy.spatial import KDTree

CASES, ALIASES = {}, {}


class Model:
    """A cvxpy problem with the program's own objective.

    `unknowns` are theta, or each matrix of a stack, then any intercept. A model in other terms is `lifted`.
    """

    def __init__(self, objective, unknowns, constraints=(), lifted=False):
        self.problem = cp.Problem(cp.Minimize(objective), list(constraints))
        self.unknowns, self.lifted = unknowns, lifted

    def score(self, values=None):
        """The objective and the largest violation of a constraint, at these values or else the solver's."""
        for unknown, value in zip(self.unknowns, () if values is None else values):
            unknown.project_and_assign(np.reshape(value, unknown.shape))
        with np.errstate(all="ignore"):
            violation = max((np.max(each.violation()) for each in self.problem.constraints), default=0.0)
            return float(self.problem.objective.value), float(violation)

    def score_fit(self, fit):
        values = list(fit.theta) if fit.theta.ndim == 3 else [fit.theta]
        return self.score(values if len(values) == len(self.unknowns) else [*values, fit.intercept])


@dataclass
class Case:
    """`specialists` take a tolerance and return the model's unknowns. `scale` is accuracy's least unit."""

    arguments: dict
    model: Callable[[], Model]
    specialists: dict = field(default_factory=dict)
    scale: float = 1.0


def case(alias=None):
    def register(maker):
        CASES[maker.__name__] = maker
        if alias:
            ALIASES[maker.__name__] = alias
        return maker

    return register


def standardised(rows):
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


@cache
def stocks():
    return samples("stocks")


def returns(full, p, small=6):
    """Standardised returns of `p` stocks, or of a few invented ones with a market and two sectors."""
    if full:
        return standardised(stocks()[:, :p])
    random = np.random.default_rng(0)
    factors = random.standard_normal((120, 3))
    common = 0.5 * factors[:, [2]] + factors[:, 2 * np.arange(small) // small]
    return standardised(common * random.uniform(0.3, 1.2, small) + random.standard_normal((120, small)))


def correlation(rows):
    matrix = np.corrcoef(rows, rowvar=False)
    return (matrix + matrix.T) / 2


def nearest(rows, k):
    """Gaussian weights between each row and its k nearest."""
    distances, others = (each[:, 1:] for each in KDTree(rows).query(rows, k + 1))
    weights = np.exp(-(distances**2) / (2 * np.mean(distances**2)))
    pairs = (np.repeat(np.arange(len(rows)), k), others.ravel())
    graph = scipy.sparse.csr_array((weights.ravel(), pairs), (len(rows),) * 2)
    return graph.maximum(graph.T)


def differences(graph):
    """The matrix with a weighted difference for each edge."""
    edges = scipy.sparse.triu(graph, 1).tocoo()
    identity = scipy.sparse.eye_array(graph.shape[0], format="csr")
    return scipy.sparse.diags_array(edges.data) @ (identity[edges.row] - identity[edges.col])


def inner(x, theta):
    return cp.sum(cp.multiply(x, theta))


def off_diagonal(theta):
    """The entries off the diagonal. Those of a symmetric variable come once, doubled."""
    if theta.is_symmetric():
        return 2 * theta[np.triu_indices(theta.shape[0], 1)]
    return theta[np.nonzero(1 - np.eye(theta.shape[0]))]


def squares(x, theta, natural):
    """Least squares as a `loss` states it, or else as a generator does, without the constant."""
    return cp.sum_squares(theta - x) / 2 - (0 if natural else np.sum(x**2) / 2)
