"""A log-determinant of `S - L`, where S pays for each entry and the semidefinite L for its trace.

With `S = C C'`, the best L for a given S comes from the eigenvalues above 1 of `C' (covariance - level) C`.
What is left is a smooth function of S, whose conditioning is that of S and not of `S - L`. An accelerated
proximal gradient step on it takes one Cholesky inverse and a few eigenvectors.
"""

from collections import deque
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from cse.runtime.core.arrays import SLACK, Array, largest
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution
from cse.runtime.linear.factors import factored
from cse.runtime.linear.subspaces import DENSE_SIZE
from cse.runtime.linear.thresholding import Thresholder
from cse.runtime.parallel.threads import single_threaded_blas
from cse.runtime.sets.intersections import SetIntersection, shrunk_into
from cse.runtime.sets.intervals import Intervals
from cse.runtime.sets.spectral import SpectralIntervals
from cse.runtime.solvers.anderson import Anderson
from cse.runtime.solvers.parts.doubt import covariance_at
from cse.runtime.solvers.parts.shares import Forecast, Members, Split
from cse.runtime.solvers.protocols import Iterate, Restart, Subproblem

# Steps are in units of the diagonal of S, which are renewed when it has moved by the factor DRIFT.
FIRST_STEP, SHORTEST_STEP, DRIFT = 0.25, 1e-3, 1.5
# A point is refused if its objective is above all of so many before it.
REMEMBERED = 5
# The eigenvectors may be wrong by this share of the last residual.
INEXACT = 0.3
# Splitting is the quicker if the residual takes so many iterations to reach a new low.
PATIENCE = 20
# It is also the quicker on a small problem, if the variances are within this factor of each other.
EVEN = 30


def start(problem: Subproblem, job: Job) -> "Profiled | None":
    """Declines a problem that may have no solution, and one in which L is added to S."""
    x, model = problem.read()
    members = Members(model)
    spectral, box = members.sets
    assert isinstance(spectral, SpectralIntervals) and isinstance(box, Intervals)
    if not model.layout.is_whole or (end := spectral.bounded_end) is None:
        return None
    covariance, unit = covariance_at(model, x)
    least, most = covariance.diagonal().min(), largest(covariance)
    if end[0] == np.sign(unit) or end[1] <= 0 or not 0 < 1e-8 * most <= least:
        return None
    is_easy = len(covariance) <= DENSE_SIZE and most < EVEN * least
    return None if is_easy else Profiled(x, members, box, covariance, end[1] / abs(unit), unit, job)


@dataclass
class Whitened:
    """`factor' @ matrix @ factor`, which is cheaper to apply than to form."""

    factor: Array
    matrix: Array

    def __post_init__(self) -> None:
        self.shape, self.dtype = self.matrix.shape, self.matrix.dtype

    def __matmul__(self, vectors: Array) -> Array:
        return self.factor.T @ (self.matrix @ (self.factor @ vectors))

    def __array__(self, *_: Any, **__: Any) -> Array:
        return self.factor.T @ self.matrix @ self.factor


class Point(NamedTuple):
    """At S, L is `root @ root.T`."""

    sparse: Array
    root: Array
    gradient: Array
    objective: float


class Profiled(Iterate[BlockSolution]):
    """Symmetric matrices are packed triangles. In its terms z is divided by `unit`, and theta by its sign."""

    def __init__(
        self,
        x: Array,
        members: Members,
        box: Intervals,
        covariance: Array,
        level: float,
        unit: float,
        job: Job,
    ) -> None:
        self.x, self.members, self.box, self.job, self.level, self.unit = x, members, box, job, level, unit
        self.size = size = len(covariance)
        self.shifted, self.covariance = covariance - level * np.eye(size), _packed(covariance)
        ends = [_packed(np.reshape(end, (size, size))) if np.ndim(end) else end for end in box.bounds]
        self.lower, self.upper = (end / unit for end in (ends if unit > 0 else ends[::-1]))
        self.diagonal = np.flatnonzero(identity := _packed(np.eye(size)))
        self.counts = 2 - identity
        self.kept = job.recalled("profiled", members.model.layout)
        self.trial: Array = self.kept.pop("sparse", _packed(np.diag(1 / covariance.diagonal())))
        self.thresholder = self.kept.pop("thresholder", Thresholder(symmetric=True))
        self.accelerator = Anderson.sized_for(self.trial, growth=np.inf)
        self.forecast, self.recent = Forecast(0.005), deque([np.inf], REMEMBERED)
        self.point: Point | None = None
        self.best: Point | None = None
        self.length, self.units = FIRST_STEP, np.zeros(size)

    def _evaluate(self, sparse: Array) -> Point | None:
        triangle = lapack.dtpttr(self.size, sparse, uplo="L")[0]
        factor, failed = factored(partial(lapack.dpotrf, lower=1, overwrite_a=1), triangle)
        if failed or not np.isfinite(logdet := 2 * np.log(factor.diagonal()).sum()):
            return None
        whitened: Any = Whitened(factor, self.shifted)
        values, vectors, _ = self.thresholder.above(whitened, 1.0, INEXACT * self.residual)
        root = factor @ (vectors * np.sqrt(1 - 1 / values))
        # The inverse of S - L is that of S plus one of low rank.
        loadings = blas.dtrsm(1.0, factor, vectors * np.sqrt(values - 1), lower=1, trans_a=1)
        inverse = factored(partial(lapack.dpotri, lower=1, overwrite_c=1), factor)[0]
        if len(values):
            inverse = blas.dsyrk(1.0, loadings, 1.0, inverse, lower=1, overwrite_c=1)
        prices = np.where(sparse > 0, self.upper, np.where(sparse < 0, self.lower, 0.0)) + self.covariance
        objective = (self.counts * sparse) @ prices - logdet + np.sum(1 + np.log(values) - values)
        return Point(sparse, root, self.covariance - _packed(inverse), float(objective))

    def advance(self) -> float:
        self.iterations += 1
        with single_threaded_blas():  # SciPy's threads and NumPy's would spin against each other
            point = self._evaluate(self.trial)
        if point is None or not point.objective <= max(self.recent) + SLACK * self.size:
            return self._back_off()
        self.recent.append(point.objective)
        if self.best is None or point.objective < self.best.objective:
            self.best = point
        self.point, diagonal = point, point.sparse[self.diagonal]
        if (diagonal > DRIFT * self.units).any() or (DRIFT * diagonal < self.units).any():
            self.units = diagonal
            self._set_steps(self.length)
        change = self._step_from(point)
        self.trial = self.accelerator.next(self.image, change)
        return self.forecast.gap(self.residual / np.sqrt(self.size))

    def _back_off(self) -> float:
        """Take the plain step from the best point, or if that is the one that failed, a shorter one."""
        if self.best is None:
            return np.nan
        if self.point is self.best and self.trial is self.image:
            self._set_steps(self.length / 2)
        self.point = self.best
        self._step_from(self.best)
        self.trial = self.image
        self.accelerator.reset()
        return np.inf if self.length > SHORTEST_STEP else np.nan

    def _set_steps(self, length: float) -> None:
        self.length, self.steps = length, _packed(length * np.outer(self.units, self.units))
        self.reach = self.steps * self.lower, self.steps * self.upper
        self.weights = np.sqrt(self.counts / (length * self.steps))
        self.accelerator.reset()

    def _step_from(self, point: Point) -> Array:
        self.image: Array = point.sparse - self.steps * point.gradient
        self.held = np.minimum(np.maximum(self.image, self.reach[0]), self.reach[1])
        self.image -= self.held
        change = (self.image - point.sparse) * self.weights
        self.residual = float(np.linalg.norm(change))
        return change

    def patience(self, record_at: int, records: int) -> float:
        return PATIENCE

    def wait(self) -> int:
        return 1

    def certify(self, stop: str | None) -> BlockSolution | None:
        if self.point is None:
            return None
        members, model, root, side = self.members, self.members.model, self.point.root, np.sign(self.unit)
        hidden = model.symmetrised((root @ root.T).ravel()) * -side
        for packed in (self.image, self.point.sparse):
            sparse = side * self._unpacked(packed)
            if np.isfinite(value := model.generator.value(theta := hidden + sparse)):
                break
        costs = [abs(self.unit) * self.level * float(np.vdot(root, root)), self.box.value(sparse)]
        z = self.box.project(self._unpacked(self.unit * self.held / self.steps))
        member = shrunk_into(members.sets, z)
        conjugate = None if member is None else model.generator.conjugate(self.x - member)
        bound = -np.inf if conjugate is None else -conjugate
        split = Split(theta, [hidden, sparse], value, costs)
        answer = members.answer(self.x, split, z if member is None else member, bound)
        if not self.forecast.learn(answer.certificate):
            self.thresholder.reset()
        if answer.certificate.meets(self.job.tol):
            self.kept |= {"sparse": self.point.sparse, "thresholder": self.thresholder}
        return replace(answer, iterations=self.iterations)

    def _unpacked(self, packed: Array) -> Array:
        triangle = np.tril(lapack.dtpttr(self.size, packed, uplo="L")[0])
        return (triangle + np.tril(triangle, -1).T).ravel()

    def restart(self, last: BlockSolution) -> Restart | None:
        support, step = self.members.model.support, float(np.median(self.units) ** 2 / abs(self.unit))
        assert isinstance(support, SetIntersection)
        return Restart(last.theta + step * last.z, step, support.shares)


def _packed(matrix: Array) -> Array:
    return lapack.dtrttp(matrix, uplo="L")[0]
