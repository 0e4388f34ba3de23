"""Splitting for a linear generator on a Fantope, or on its rectangular twin, with a product of intervals.

The prox has low rank, so each block follows a few vectors and never takes a full decomposition. Ritz
values only say when to look: the certificate comes from dense factorisations in double precision.
"""

import copy
from dataclasses import replace

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, as_vector, largest, read_only
from cse.runtime.core.layout import Blocks
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution, Nonzeros
from cse.runtime.generators.spectral import Spectral
from cse.runtime.linear import factors
from cse.runtime.linear.subspaces import DENSE_SIZE, KERNEL_SIZE, Subspace, connected
from cse.runtime.parallel.threads import one_blas_pool
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.doubt import relative_radius
from cse.runtime.solvers.fantope.face import WeightBounds
from cse.runtime.solvers.fantope.finish import Finish
from cse.runtime.solvers.fantope.kernels import fill, relax
from cse.runtime.solvers.protocols import Doubt, Iterate, Restart, Subproblem

RELAXATION = 1.7
# Up to this many entries, a slow problem does better with dense steps and Anderson acceleration.
SMALL_ENTRIES = 1 << 15
LOOK_EVERY = 10
# The step size is fixed for this many iterations, within which easy problems finish.
STEADY_STEPS = 60
# Where the structure is wanted, Newton's method takes over at this gap, or after so many iterations.
# It sheds faint components slowly, so a slow problem must not come to it early.
CLOSE, HAND_OVER = 1e-4, 600
# Between blocks that nearly tie, weight drifts for hundreds of steps. Newton's method gets an earlier try
# below this gap, once the objective and the dual bound move by less than these shares of it.
DRIFT_GAP, DRIFT_SHARES = 1e-3, np.array([0.1, 1e-4])
# From this size on, a Cholesky factorisation stands in for a block's eigenvalues.
COVERED_SIZE = 150
# In units of the data, a larger bound never binds, and would overflow single precision.
HUGE = 1e30


class LowRankBlock:
    """One block. Its state is theta + step * z, and `target` is what the prox of the generator gets."""

    def __init__(
        self, place: slice, x: Array, z: Array, bounds: tuple[Array, Array], symmetric: bool, wanted: int
    ) -> None:
        self.place, self.x, self.z, self.bounds = place, x, z, bounds
        self.state, self.target, self.point = np.empty_like(x), x - self.z, np.zeros_like(x)
        self.subspace, self.weights = Subspace.of(self.target, symmetric, wanted), np.zeros(wanted)
        self.theta = np.zeros_like(x)
        self.flat = [array.reshape(-1) for array in (self.x, self.point, self.state, self.target)]

    def restart(self, step: float) -> None:
        np.add(self.theta, self.z * self.z.dtype.type(step), out=self.state)
        np.add(self.theta, (self.x - self.z) * self.z.dtype.type(step), out=self.target)

    def advance(self, weights: Array, step: float) -> None:
        self.weights = weights = weights[weights > 0]
        # Equal sides round mirror entries alike. Any difference would add up in z, step after step.
        roots = np.sqrt(weights, dtype=self.x.dtype)
        left = self.subspace.left[:, : len(roots)] * roots
        right = left if self.subspace.symmetric else self.subspace.right[:, : len(roots)] * roots
        np.dot(left, right.T.copy(), out=self.point)
        relax(*self.flat, *self.bounds, step, RELAXATION)

    def split(self, step: float) -> None:
        """Bring theta and z up to date."""
        t = self.state.dtype.type(step)
        held = self.state.ravel().clip(t * self.bounds[0], t * self.bounds[1]).reshape(self.x.shape)
        self.theta, self.z = self.state - held, held / t

    def sides(self, sparse: bool = True) -> list[Array]:
        """The left and right vectors in double precision; if `sparse`, on theta's rows and columns."""
        sides: list[Array] = []
        for vectors, axis in ((self.subspace.left, 1), (self.subspace.right, 0)):
            if sides and self.subspace.symmetric:
                return sides * 2
            basis = vectors[:, : len(self.weights)].astype(float)
            kept = basis * np.reshape(self.theta.any(axis=axis), (-1, 1)) if sparse else basis
            values, turn = np.linalg.eigh(kept.T @ kept)
            if sparse and values.min(initial=1) < 0.5:
                return self.sides(False)
            sides.append(kept @ ((turn / np.sqrt(values)) @ turn.T))
        return sides

    def feasible(self) -> Nonzeros:
        """The generator's own point."""
        sides = self.sides()
        rows, columns = (np.flatnonzero(side.any(axis=1)) for side in sides)
        point = (sides[0][rows] * self.weights) @ sides[1][columns].T
        positions = self.place.start + np.add.outer(rows * self.x.shape[1], columns)
        return Nonzeros(
            positions.ravel(), ((point + point.T) / 2 if self.subspace.symmetric else point).ravel()
        )

    def cover(self, dual: Array, level: float, slack: float) -> float | None:
        """tr P for a positive semidefinite P with P + (level + slack) I - dual definite, if one is found."""
        subspace = copy.copy(self.subspace)
        rounded = dual.astype(self.x.dtype)
        for _ in range(8):
            subspace.refresh(rounded, 2 * len(self.weights))
        root = subspace.left * np.sqrt(np.maximum(subspace.values.astype(float) - level, 0))
        difference = root @ root.T - dual
        difference.flat[:: len(dual) + 1] += level + slack
        return float(np.vdot(root, root)) if factors.is_definite(difference) else None

    def dual_values(self) -> Array:
        """Lower bounds on the leading spectrum of x - z."""
        inner = self.subspace.left.T @ ((self.x - self.z) @ self.subspace.right)
        return np.linalg.eigvalsh(inner) if self.subspace.symmetric else np.linalg.svdvals(inner)


class Fantope(Iterate[BlockSolution]):
    def __init__(self, x: Array, model: Model, job: Job) -> None:
        generator, intervals, layout = model.generator, model.support, model.layout
        assert (
            isinstance(generator, Spectral)
            and isinstance(intervals, Intervals)
            and isinstance(layout, Blocks)
        )
        assert generator.total is not None
        self.x, self.model, self.layout, self.job, self.tol = x, model, layout, job, job.tol
        self.generator, self.intervals, self.symmetric = generator, intervals, not generator.spectra.singular
        self.precision: type = np.float32 if job.tol >= 1e-6 else np.float64
        self.cap, self.total = float(generator.formula.upper), tuple(map(float, generator.scalar.total or ()))
        self.spectrum = WeightBounds(min(self.cap, self.total[1]), *self.total)
        self.wanted = int(np.ceil(self.total[1] / min(self.cap, self.total[1])))
        self.resting_z = intervals.project(x)
        if self.symmetric and self.total[0] > 0:  # the diagonal of theta is never negative
            upper, diagonal = intervals.bounds[1], layout.diagonal.positions
            self.resting_z[diagonal] = upper[diagonal] if np.ndim(upper) else upper
        self.size = largest(x - self.resting_z) or 1.0
        # A block rests at theta = 0 for as long as the level lies above the top of its thresholded input.
        spectra_of = np.linalg.eigvalsh if self.symmetric else np.linalg.svdvals
        tops = [
            spectra_of(run[0]).max(axis=-1)
            if min(run.shape[2:]) <= DENSE_SIZE
            else np.full(run.shape[1], np.inf)
            for run in layout.matrices((x - self.resting_z) / self.size)
        ]
        self.tops = np.concatenate(tops)
        self.pieces: list[LowRankBlock] = []
        self.step, self.level = 1.0, 0.0
        self.has_finished = self.has_drifted = False
        self.exact: BlockSolution | None = None
        self.least_scale = largest(x) * min(generator.total[1], 1.0)
        # The objective and the dual estimate at the last look, when that was, and the factor for the step.
        self.bounds, self.looked_at, self.factor = np.zeros(2), 0, 1.0
        self.wake(np.sort(self.tops)[-min(self.wanted, len(self.tops))])
        top = float(max(piece.subspace.values[0] for piece in self.pieces))
        self.step = 0.5 * min(self.cap, self.total[1]) / max(top, 1.0)
        for piece in self.pieces:
            piece.restart(self.step)

    def wake(self, level: float) -> None:
        """Start the highest resting blocks that reach `level`."""
        for block in np.argsort(-self.tops)[: max(self.wanted, np.isposinf(self.tops).sum())]:
            if self.tops[block] >= level > -np.inf:
                place, self.tops[block] = slice(*self.layout.starts[0][block : block + 2]), -np.inf
                height = self.layout.heights[block]
                precision = np.float64 if self.symmetric and height <= KERNEL_SIZE else self.precision
                x, z = (
                    (values[place] / self.size).astype(precision).reshape(height, -1)
                    for values in (self.x, self.resting_z)
                )
                ends = (as_vector(b[place] if np.ndim(b) else b) / self.size for b in self.intervals.bounds)
                lower, upper = np.clip(np.broadcast_arrays(*ends), -HUGE, HUGE).astype(precision)
                self.pieces.append(LowRankBlock(place, x, z, (lower, upper), self.symmetric, self.wanted))
                self.pieces[-1].restart(self.step)

    def advance(self) -> float:
        if not 0.8 < self.factor < 1.25 and self.iterations > STEADY_STEPS:
            self.step *= self.factor
            for piece in self.pieces:
                piece.restart(self.step)
        self.iterations, self.factor = self.iterations + 1, 1.0
        for piece in self.pieces:
            piece.subspace.follow(piece.target, max(len(piece.weights), 1))
        weights = np.concatenate([piece.subspace.values for piece in self.pieces], dtype=float)
        fill(weights, self.cap, *self.total)
        start = 0
        for piece in self.pieces:
            stop = start + len(piece.subspace.values)
            piece.advance(weights[start:stop], self.step)
            start = stop
        if self.iterations < self.looked_at + LOOK_EVERY + self.looked_at // 20:
            return np.inf
        before, estimate = self.bounds, self.look()
        is_due = estimate <= max(CLOSE, self.tol) or self.iterations >= HAND_OVER
        if self.job.decides and is_due and not self.has_finished:
            self.has_finished, self.exact = True, self.finished()
        elif self.job.decides and estimate <= DRIFT_GAP and not (self.has_finished or self.has_drifted):
            self.has_drifted = bool(np.all(np.abs(self.bounds - before) < DRIFT_SHARES * self.residual))
            self.exact = self.finished() if self.has_drifted else None
        return 0.0 if self.exact else estimate

    def look(self) -> float:
        """Estimate the gap, and choose the next step."""
        for piece in self.pieces:
            piece.split(self.step)
        self.point, objective = self.primal()
        bounds = np.array([objective, self.dual_estimate()])
        self.residual, self.scale = objective - bounds[1], max(abs(objective), self.least_scale)
        # A long step helps the dual bound and a short one the objective, so favour the one that moved more.
        progress = np.abs(bounds - self.bounds) + 1e-2 * abs(self.residual) + 1e-300
        self.factor = float(np.clip(progress[1] / progress[0], 1 / 9, 9) ** 0.3)
        self.bounds, self.looked_at = bounds, self.iterations
        return self.residual / (self.scale or 1.0)

    def patience(self, record_at: int, records: int) -> float:
        if self.looked_at < self.iterations or (self.job.decides and not self.has_finished):
            return np.inf
        return 200 - record_at if len(self.x) <= SMALL_ENTRIES else record_at + 1000

    def wait(self) -> int:
        return max(self.iterations // 8, 1)

    def restart(self, last: BlockSolution) -> Restart:
        step = self.step / self.size
        return Restart(last.theta + step * last.z, step)

    def primal(self) -> tuple[Nonzeros, float]:
        points = [piece.feasible() for piece in self.pieces]
        places, values = (np.concatenate(each) for each in zip(*((p.positions, p.values) for p in points)))
        lower, upper = (bound[places] if np.ndim(bound) else bound for bound in self.intervals.bounds)
        return Nonzeros(places, values), float((np.where(values > 0, upper, lower) - self.x[places]) @ values)

    def dual_estimate(self) -> float:
        """An optimistic dual bound from Ritz values. Wakes the blocks that could change it."""
        values = -np.sort(-np.concatenate([piece.dual_values() for piece in self.pieces], dtype=float))
        weights = np.diff(
            np.minimum(np.minimum(self.cap, self.total[1]) * np.arange(len(values) + 1), self.total[1])
        )
        level = values[min(self.wanted, len(values)) - 1] if weights.sum() >= self.total[1] else -1e300
        if self.total[0] < self.total[1]:
            weights, level = weights * (values > 0), max(level, 0.0)
        self.level = float(level)
        self.wake(np.nextafter(level, np.inf))
        return -self.size * float(weights @ values)

    def covered(self, dual: Array, slack: float) -> float | None:
        """A bound on the conjugate, about `slack` above it, with no eigenvalues of a large block.

        It is `total * level + cap * tr P`, for any level and any P that covers what `dual` has above it.
        """
        if not self.symmetric or slack <= 0 or self.layout.heights[0] < COVERED_SIZE or self.level < -HUGE:
            return None
        lift, trace = slack / self.size / self.total[1], 0.0
        pieces = {piece.place.start: piece for piece in self.pieces}
        for run, (blocks,) in zip(self.layout.runs, self.layout.matrices(dual / self.size)):
            if blocks.shape[1] < COVERED_SIZE:
                trace += np.maximum(np.linalg.eigvalsh(blocks) - self.level - lift, 0).sum()
            for k, block in enumerate(blocks if blocks.shape[1] >= COVERED_SIZE else ()):
                if (own := pieces[run.start + k * block.size].cover(block, self.level, lift)) is None:
                    return None
                trace += own
        return self.size * (self.total[1] * (self.level + lift) + min(self.cap, self.total[1]) * trace)

    def dual(self) -> Array:
        z = self.resting_z.copy()
        for piece in self.pieces:
            own = piece.z.astype(float)
            z[piece.place] = self.size * ((own + own.T) / 2 if self.symmetric else own).ravel()
        return self.intervals.project(z)

    def certify(self, stop: str | None) -> BlockSolution:
        if self.exact:
            return self.exact
        if self.looked_at < self.iterations:
            self.look()
        point, slack = self.point, (self.tol * self.scale - self.residual) / 2
        theta, z = np.zeros(len(self.x)), self.dual()
        theta[point.positions] = point.values
        for piece in self.pieces:
            values = theta[piece.place]
            beyond_rounding = np.abs(values) > 16 * EPSILON * min(self.cap, self.total[1])
            values *= beyond_rounding & connected(piece.theta != 0, self.symmetric).ravel()
        # The weights are feasible by construction, where the generator is 0.
        fills = self.total[0] - 1e-9 * self.total[1] <= sum(piece.weights.sum() for piece in self.pieces)
        terms = 0.0 if fills else np.inf, self.intervals.value(theta)
        dual = self.x - z
        bound = -(self.covered(dual, slack) or self.spectrum.support(self.generator.spectra.values(dual)))
        certificate = self.model.certificate(self.x, theta, terms, bound)
        return BlockSolution(self.layout, theta, z, certificate, self.iterations)

    def doubt(self, answer: BlockSolution) -> Doubt:
        """Only the finish decides anything, and it has been tried. A radius of 0 asks for no more steps."""
        if answer is self.exact:
            return Doubt(answer.undecided_count, 0.0)
        sizes = np.abs(answer.nonzeros.values)
        faint = int(np.sum(sizes <= relative_radius(answer.certificate) * largest(sizes)))
        return Doubt(max((faint + 1) // 2 if self.symmetric else faint, 1), 0.0)

    def finished(self) -> BlockSolution | None:
        found = {
            int(np.searchsorted(self.layout.starts[0], piece.place.start)): (*piece.sides(), piece.weights)
            for piece in self.pieces
            if piece.weights.any()
        }
        finish = Finish(self.x, self.dual(), self.model, self.spectrum, self.size)
        with one_blas_pool():
            exact = finish.run(found, self.exhausted)
        if exact and exact.certificate.meets(min(self.tol, 1e-7)):
            return replace(exact, iterations=self.iterations)
        if not self.job.exhausted(self.iterations, self.usual_limit):
            self.iterations = self.looked_at  # or the driver would take the pause for a stall
        return None

    def exhausted(self) -> bool:
        """Count a step of the finish, unless a limit forbids it."""
        stop = self.job.exhausted(self.iterations, self.usual_limit)
        self.iterations += not stop
        return bool(stop)


def start(problem: Subproblem, job: Job) -> Fantope | None:
    x, model = problem.read()
    generator, intervals = model.generator, model.support
    assert (
        isinstance(generator, Spectral) and isinstance(intervals, Intervals) and generator.total is not None
    )
    # Sign constraints need the penalty's own point, which only general splitting can make feasible.
    if not all(np.isfinite(bound).all() for bound in intervals.bounds) or not 0 < generator.total[1] < np.inf:
        return None
    return Fantope(read_only(x), model, job)
