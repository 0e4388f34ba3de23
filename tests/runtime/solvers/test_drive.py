"""The driver, with solvers whose gaps follow a script."""

import numpy as np
import pytest

import cse
from cse.runtime.core.layout import whole
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution, Certificate
from cse.runtime.solvers.drive import drive
from cse.runtime.solvers.fantope import low_rank
from cse.runtime.solvers.protocols import Iterate, Restart, Solver

LAYOUT = whole((1,))


class Geometric(Iterate):
    """The gap is `rate ** iterations`, and the estimate is `optimism` times smaller."""

    def __init__(self, rate, optimism=1):
        self.rate, self.optimism, self.certified = rate, optimism, []

    def advance(self):
        self.iterations += 1
        self.residual = self.rate**self.iterations
        return self.residual / self.optimism

    def certify(self, stop):
        self.certified.append(self.iterations)
        certificate = Certificate(1.0, self.residual, 1.0, 1.0)
        return BlockSolution(LAYOUT, np.zeros(1), np.zeros(1), certificate, self.iterations)

    def patience(self, record_at, records):
        return 5

    def restart(self, last):
        return Restart(last.theta, 7.0)


def driven(*iterates, **limits):
    seen = []
    solvers = [Solver("", lambda problem, _, it=it: seen.append(problem.restart) or it) for it in iterates]
    return drive(solvers, None, None, LAYOUT, None, Job(1e-3, **limits)), seen


def test_an_estimate_never_ends_the_run_and_a_miss_calibrates_it():
    part, _ = driven(iterate := Geometric(0.5, optimism=100))
    assert (part.stop, iterate.certified) == (None, [4, 10])


@pytest.mark.parametrize(("limits", "stop"), [({"max_iter": 3}, "max_iter"), ({"deadline": 0}, "time_limit")])
def test_a_limit_does_not_hand_over(limits, stop):
    part, seen = driven(Geometric(0.5), Geometric(0.5), **limits)
    assert (part.stop, part.solver, len(seen)) == (stop, 0, 1)


def test_declining_and_stalling_hand_over():
    part, seen = driven(None, Geometric(1.0), Geometric(0.5))
    assert (part.stop, part.solver, seen[1], seen[2].step) == (None, 2, None, 7.0)
    assert driven(Geometric(1.0))[0].stop == "stalled"


def test_a_fit_names_the_solver_that_answered(monkeypatch):
    x, estimator = 0.5 * np.eye(4) + 0.5, cse.load("sparse_pca")
    assert estimator.fit(x, lam=0.1, k=1).solver == "low-rank splitting"
    monkeypatch.setattr(low_rank, "Fantope", lambda *_: None)
    assert estimator.fit(x, lam=0.1, k=1).solver == "splitting"


def test_blocks_may_have_different_solvers():
    # Each block is a batch of its own. The floor binds only in the second, which is too small for its solver.
    x = np.zeros((170, 170))
    x[:130, :130], x[130:, 130:] = 0.7 * np.eye(130) + 0.3, 1.0
    fit = cse.load("sparse_covariance").fit(x, lam=0.05, eps=0.3)
    assert (fit.solver, fit.status) == ("eigenvalue floor and splitting", "optimal")
