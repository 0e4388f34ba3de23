"""Splitting for a linear generator on a Fantope, or on its rectangular twin, with a product of intervals.

The prox has low rank, so each block follows a few vectors and never takes a full decomposition. Ritz
values only say when to look: the certificate comes from dense factorisations in double precision.
"""

import copy

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, as_vector, largest, read_only
from cse.runtime.core.layout import Blocks
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution, Nonzeros
from cse.runtime.generators.spectral import Spectral
from cse.runtime.linear import factors
from cse.runtime.linear.subspaces import DENSE_SIZE, Subspace, connected
from cse.runtime.native.jit import kernel, vector_kernel
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.protocols import Iterate, Restart, Subproblem

RELAXATION = 1.7
# Up to this many entries, a slow problem does better with dense steps and Anderson acceleration.
SMALL_ENTRIES = 1 << 15
LOOK_EVERY = 10
# The step size is fixed for this many iterations, within which easy problems finish.
STEADY_STEPS = 60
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

    def restart(self, step: float) -> None:
        np.add(self.theta, self.z * self.z.dtype.type(step), out=self.state)
        np.add(self.theta, (self.x - self.z) * self.z.dtype.type(step), out=self.target)

    def advance(self, weights: Array, step: float) -> None:
        self.weights = weights = weights[weights > 0]
        left, right = self.subspace.left[:, : len(weights)], self.subspace.right[:, : len(weights)]
        np.matmul(left * weights.astype(left.dtype), right.T, out=self.point)
        flat = (array.reshape(-1) for array in (self.x, self.point, self.state, self.target))
        _advance(*flat, *self.bounds, step, RELAXATION)

    def split(self, step: float) -> None:
        """Bring theta and z up to date."""
        t = self.state.dtype.type(step)
        held = np.clip(self.state.reshape(-1), t * self.bounds[0], t * self.bounds[1]).reshape(self.x.shape)
        self.theta, self.z = self.state - held, held / t

    def feasible(self, sparse: bool) -> Nonzeros:
        """The generator's own point in double precision; if `sparse`, on theta's rows and columns."""
        sides = []
        for vectors, axis in ((self.subspace.left, 1), (self.subspace.right, 0)):
            basis = vectors[:, : len(self.weights)].astype(float)
            kept = basis * np.reshape(self.theta.any(axis=axis), (-1, 1)) if sparse else basis
            values, turn = np.linalg.eigh(kept.T @ kept)
            if sparse and values.min(initial=1) < 0.5:
                return self.feasible(False)
            sides.append(kept @ ((turn / np.sqrt(values)) @ turn.T))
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
    def __init__(self, x: Array, model: Model, tol: float) -> None:
        generator, intervals, layout = model.generator, model.support, model.layout
        assert (
            isinstance(generator, Spectral)
            and isinstance(intervals, Intervals)
            and isinstance(layout, Blocks)
        )
        assert generator.total is not None
        self.x, self.model, self.layout, self.tol = x, model, layout, tol
        self.generator, self.intervals, self.symmetric = generator, intervals, not generator.spectra.singular
        self.precision: type = np.float32 if tol >= 1e-6 else np.float64
        self.cap, self.total = float(generator.formula.upper), tuple(map(float, generator.scalar.total or ()))
        self.wanted = int(np.ceil(self.total[1] / min(self.cap, self.total[1])))
        self.resting_z = intervals.project(x)
        if self.symmetric and self.total[0] > 0:  # the diagonal of theta is never negative
            upper, diagonal = intervals.bounds[1], layout.diagonal.positions
            self.resting_z[diagonal] = upper[diagonal] if np.ndim(upper) else upper
        self.size = largest(x - self.resting_z) or 1.0
        # A block rests at theta = 0 for as long as the level lies above the top of its thresholded input.
        tops = [
            generator.spectra.factor(run[0])[1].max(axis=-1)
            if min(run.shape[2:]) <= DENSE_SIZE
            else np.full(run.shape[1], np.inf)
            for run in layout.matrices((x - self.resting_z) / self.size)
        ]
        self.tops = np.concatenate(tops)
        self.pieces: list[LowRankBlock] = []
        self.step, self.level = 1.0, 0.0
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
                x, z = (
                    (values[place] / self.size).astype(self.precision).reshape(self.layout.heights[block], -1)
                    for values in (self.x, self.resting_z)
                )
                ends = (as_vector(b[place] if np.ndim(b) else b) / self.size for b in self.intervals.bounds)
                lower, upper = np.clip(np.broadcast_arrays(*ends), -HUGE, HUGE).astype(self.precision)
                self.pieces.append(LowRankBlock(place, x, z, (lower, upper), self.symmetric, self.wanted))
                self.pieces[-1].restart(self.step)

    def advance(self) -> float:
        if not 0.8 < self.factor < 1.25 and self.iterations > STEADY_STEPS:
            self.step *= self.factor
            for piece in self.pieces:
                piece.restart(self.step)
        self.iterations, self.factor = self.iterations + 1, 1.0
        for piece in self.pieces:
            piece.subspace.refresh(piece.target, max(len(piece.weights), 1))
        weights = np.concatenate([piece.subspace.values for piece in self.pieces], dtype=float)
        _fill(weights, self.cap, *self.total)
        start = 0
        for piece in self.pieces:
            stop = start + len(piece.subspace.values)
            piece.advance(weights[start:stop], self.step)
            start = stop
        return (
            self.look() if self.iterations >= self.looked_at + LOOK_EVERY + self.looked_at // 20 else np.inf
        )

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
        if self.looked_at < self.iterations:
            return np.inf
        return 200 - record_at if len(self.x) <= SMALL_ENTRIES else record_at + 1000

    def wait(self) -> int:
        return max(self.iterations // 8, 1)

    def restart(self, last: BlockSolution) -> Restart:
        step = self.step / self.size
        return Restart(last.theta + step * last.z, step)

    def primal(self) -> tuple[Nonzeros, float]:
        points = [piece.feasible(sparse=True) for piece in self.pieces]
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

    def certify(self, stop: str | None) -> BlockSolution:
        if self.looked_at < self.iterations:
            self.look()
        point, slack = self.point, (self.tol * self.scale - self.residual) / 2
        theta, z = np.zeros(len(self.x)), self.resting_z.copy()
        theta[point.positions] = point.values
        for piece in self.pieces:
            values = theta[piece.place]
            beyond_rounding = np.abs(values) > 16 * EPSILON * min(self.cap, self.total[1])
            values *= beyond_rounding & connected(piece.theta != 0, self.symmetric).ravel()
            own = piece.z.astype(float)
            z[piece.place] = self.size * ((own + own.T) / 2 if self.symmetric else own).ravel()
        z = self.intervals.project(z)
        # The weights are feasible by construction, where the generator is 0.
        fills = self.total[0] - 1e-9 * self.total[1] <= sum(piece.weights.sum() for piece in self.pieces)
        terms = 0.0 if fills else np.inf, self.intervals.value(theta)
        dual = self.x - z
        bound = -(self.covered(dual, slack) or self.generator.conjugate(dual))
        certificate = self.model.certificate(self.x, theta, terms, bound)
        return BlockSolution(self.layout, theta, z, certificate, self.iterations)


def start(problem: Subproblem, job: Job) -> Fantope | None:
    x, model = problem.read()
    generator, intervals = model.generator, model.support
    assert (
        isinstance(generator, Spectral) and isinstance(intervals, Intervals) and generator.total is not None
    )
    # Sign constraints need the penalty's own point, which only general splitting can make feasible.
    if not all(np.isfinite(bound).all() for bound in intervals.bounds) or not 0 < generator.total[1] < np.inf:
        return None
    return Fantope(read_only(x), model, job.tol)


@vector_kernel
def _advance(
    x: Array,
    point: Array,
    state: Array,
    target: Array,
    lower: Array,
    upper: Array,
    step: float,
    relaxation: float,
) -> None:
    t, alpha = x.dtype.type(step), x.dtype.type(relaxation)
    for k in range(len(x)):
        low, high = t * lower[k if len(lower) > 1 else 0], t * upper[k if len(lower) > 1 else 0]
        s = state[k] + alpha * (point[k] - state[k] + min(max(state[k], low), high))
        held = min(max(s, low), high)
        state[k], target[k] = s, s - held - held + t * x[k]


@kernel
def _fill(values: Array, cap: float, least: float, most: float) -> None:
    """Replace the values by `clip(value - level, 0, cap)`, at the level nearest 0 whose total is allowed."""
    low = high = level = 0.0
    for value in values:
        low, high = min(low, value - min(cap, most)), max(high, value)
    for _ in range(200):
        total = 0.0
        for value in values:
            total += min(max(value - level, 0.0), cap)
        if total > most or (level < 0 and total > least):
            low = level
        elif total < least or (level > 0 and total < most):
            high = level
        else:
            break
        level = (low + high) / 2
        if not low < level < high:
            break
    for k in range(len(values)):
        values[k] = min(max(values[k] - level, 0.0), cap)
