"""From a rough solution to the exact support and rank.

Newton's method meets the optimality conditions for one rank, to rounding. The eigenvalues of x - z then show
whether another vector must come in, and otherwise confine every solution to the span of the leading ones.
"""

from collections.abc import Callable, Mapping

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, largest
from cse.runtime.core.layout import Blocks
from cse.runtime.core.solution import BlockSolution
from cse.runtime.generators.spectral import Spectral
from cse.runtime.linear import factors
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.fantope.face import FactorBlock, WeightBounds
from cse.runtime.solvers.fantope.multipliers import FactorMultipliers

# How closely the factor of theta is found, what then counts as 0, and what is too near that to tell.
ACCURACY, ZERO, FAINT = 1e-11, 1e-10, 1e-9
# Newton's steps end once they are this many, and have visited so many entries.
MOST_STEPS, SMALL_WORK = 300, 2000 * 30 * 30
# They also end after so much work, or so much for each entry, in which the error has not fallen by `GAIN`.
IDLE_WORK, IDLE_WORK_PER_ENTRY, GAIN = 8e9, 8000, 0.25
# With more weights below the cap than this, Newton's method seldom settles. It gets only this much work in
# all, or so much for each entry, until its error is `NEAR`.
MANY_PARTIAL, TRIAL_WORK, TRIAL_WORK_PER_ENTRY, NEAR = 8, 1.6e9, 2000, 2e-4
# The preconditioner holds a square of the rank for each row.
MOST_ENTRIES = 1 << 25
# More vectors than this at the level are taken to be tied, without a test.
MOST_TIED = 40


class Finish:
    """Works on the blocks that have had weight, in units of `size`. The others keep their z."""

    def __init__(self, x: Array, z: Array, model: Model, spectrum: WeightBounds, size: float) -> None:
        layout, generator, intervals = model.layout, model.generator, model.support
        assert (
            isinstance(layout, Blocks)
            and isinstance(generator, Spectral)
            and isinstance(intervals, Intervals)
        )
        self.x, self.z, self.model, self.size = x, z.copy(), model, size
        self.layout, self.generator, self.intervals = layout, generator, intervals
        self.spectrum, self.symmetric = spectrum, not generator.spectra.singular
        self.blocks: dict[int, FactorBlock] = {}
        self.length = 0

    def place(self, number: int) -> slice:
        return slice(*self.layout.starts[0][number : number + 2])

    def include(self, number: int) -> FactorBlock:
        if number not in self.blocks:
            place, height = self.place(number), int(self.layout.heights[number])
            x, z, lower, upper = (
                np.broadcast_to(each, self.x.shape)[place].reshape(height, -1) / self.size
                for each in (self.x, self.z, *self.intervals.bounds)
            )
            rows = slice(self.length, self.length + height)
            columns = rows if self.symmetric else slice(rows.stop, rows.stop + x.shape[1])
            if self.symmetric:  # the diagonal of theta is never negative
                np.fill_diagonal(lower, upper.diagonal())
                np.fill_diagonal(z, upper.diagonal())
            self.blocks[number], self.length = FactorBlock(rows, columns, x, z, lower, upper), columns.stop
        return self.blocks[number]

    def stacked(self, sides: Mapping[int, tuple[Array, ...]]) -> Array:
        """Each block's left and right vectors, as columns of one factor."""
        blocks, columns = [self.include(number) for number in sides], []
        for block, (left, right, *_) in zip(blocks, sides.values()):
            columns.append(np.zeros((self.length, left.shape[1])))
            columns[-1][block.rows], columns[-1][block.columns] = left, right
        return np.hstack([np.zeros((self.length, 0)), *columns]) / (1 if self.symmetric else np.sqrt(2))

    def run(
        self, found: Mapping[int, tuple[Array, ...]], exhausted: Callable[[], bool]
    ) -> BlockSolution | None:
        """`found` has the vectors and weights of each block with any. Returns None if it fails."""
        vectors, extra, steps = self.stacked(found), None, 0
        weights = np.concatenate([np.zeros(0), *(each[2] for each in found.values())])
        order = np.argsort(-weights, kind="stable")
        vectors, weights = vectors[:, order], weights[order]
        while True:
            method = FactorMultipliers(
                list(self.blocks.values()), self.spectrum, self.symmetric, vectors, weights
            )
            if extra is not None:
                method.change_face(extra)
            record, record_at = np.inf, 0.0
            patience = max(IDLE_WORK, IDLE_WORK_PER_ENTRY * len(self.x))
            trial = max(TRIAL_WORK, TRIAL_WORK_PER_ENTRY * len(self.x))
            while not method.error <= ACCURACY:
                steps += 1
                entries = self.length * len(method.point.weights) ** 2
                if (
                    steps > max(MOST_STEPS, min(SMALL_WORK // len(self.x), 2000))
                    or entries > MOST_ENTRIES
                    or np.isnan(method.error)
                    or exhausted()
                ):
                    return None
                is_on_trial = record > NEAR and np.sum(~method.point.is_full) > MANY_PARTIAL
                if is_on_trial and method.work > trial:
                    return None
                method.advance(trial if is_on_trial else np.inf)
                if method.error < GAIN * record:
                    record, record_at = method.error, method.work
                elif method.work > record_at + patience:
                    return None
            method.move_multipliers()
            answer, rising = self.check(method)
            if answer:
                return answer
            extra, weights = self.stacked(rising), method.point.weights
            vectors = np.pad(method.point.vectors, ((0, self.length - len(method.point.vectors)), (0, 0)))

    def check(self, method: FactorMultipliers) -> tuple[BlockSolution | None, dict[int, tuple[Array, ...]]]:
        """The answer, or else the vectors that x - z has above the level and that theta lacks."""
        for number, block in self.blocks.items():
            self.z[self.place(number)] = (
                self.size * ((block.z + block.z.T) / 2 if self.symmetric else block.z).ravel()
            )
        self.z = self.intervals.project(self.z)
        values = self.generator.spectra.values(self.x - self.z)
        point, level = method.point, method.point.level
        tie = 10 * FAINT * method.curvature + 64 * EPSILON * largest(values) / self.size
        owners = np.repeat(
            np.arange(len(self.layout.heights)), np.minimum(self.layout.heights, self.layout.widths)
        )
        reaching = np.bincount(owners[values / self.size >= level - tie], minlength=owners[-1] + 1)
        factor = point.factor[:, point.weights > ZERO * self.spectrum.cap]
        rising, freedom, faint = {}, 0, 0
        for number in sorted({*np.flatnonzero(reaching).tolist(), *self.blocks}):
            dual, used = self.matrix(self.x, number) - self.matrix(self.z, number), self.span(number, factor)
            left, right, weights = used
            faint += int(np.sum(weights <= FAINT * self.spectrum.cap))
            if reaching[number] > len(weights):
                left, own, right = _leading(dual, self.symmetric, level - tie)
                rest = [side - old @ (old.T @ side) for side, old in zip((left, right), used)]
                own, turn = factors.eigh((rest[0].T @ dual @ rest[1]) - (level + tie) * rest[0].T @ rest[0])
                if (is_new := own > tie * 1e-3).any():
                    rising[number] = tuple((side @ turn[:, is_new])[:, -len(weights) - 3 :] for side in rest)
                    continue
            inner = left.T @ dual @ right
            own, turn = factors.eigh((inner + inner.T) / 2)
            turn = turn[:, own <= level + tie]
            freedom += self.freedom(number, left @ turn, right @ turn)
        if rising:
            return None, rising
        theta, unsure = self.assemble(factor)
        terms, bound = (0.0, self.intervals.value(theta)), -self.spectrum.support(values)
        certificate = self.model.certificate(self.x, theta, terms, bound)
        # The total takes up one degree of freedom, or all if it needs the cap from every vector in reach.
        is_forced = point.is_tight and point.is_full.all() and reaching.sum() == len(point.weights)
        ties = 0 if is_forced else max(freedom - point.is_tight, 0)
        return BlockSolution(self.layout, theta, self.z, certificate, undecided=unsure + faint + ties), {}

    def matrix(self, values: Array, number: int) -> Array:
        return (
            np.broadcast_to(values, self.x.shape)[self.place(number)].reshape(self.layout.heights[number], -1)
            / self.size
        )

    def span(self, number: int, factor: Array) -> tuple[Array, Array, Array]:
        """A block's own left and right vectors, and their weights."""
        if (block := self.blocks.get(number)) is None:
            return (
                np.zeros((self.layout.heights[number], 0)),
                np.zeros((self.layout.widths[number], 0)),
                np.zeros(0),
            )
        vectors, roots, _ = factors.svd(factor[block.rows.start : block.columns.stop])
        kept = roots**2 > ZERO * self.spectrum.cap
        vectors, height = vectors[:, kept] * (1 if self.symmetric else np.sqrt(2)), len(block.x)
        return vectors[:height], vectors[0 if self.symmetric else height :], roots[kept] ** 2

    def freedom(self, number: int, left: Array, right: Array) -> int:
        """In how many ways the weights at the level can change, and keep the zeros that z forces."""
        count = left.shape[1]
        if not 0 < count <= MOST_TIED:
            return count
        z, lower, upper = (self.matrix(each, number) for each in (self.z, *self.intervals.bounds))
        inside = np.minimum(z - lower, upper - z) > FAINT * np.abs(z)
        squares = [(side[:, :, None] * side[:, None, :]).reshape(len(side), -1) for side in (left, right)]
        gram = (squares[0].T @ (inside @ squares[1])).reshape((count,) * 4).transpose(0, 2, 1, 3)
        gram = gram + gram.transpose(1, 0, 2, 3)
        upper_half = np.triu_indices(count)
        gram = (gram + gram.transpose(0, 1, 3, 2))[upper_half][(slice(None), *upper_half)]
        return int(np.sum(np.linalg.eigvalsh(gram) < 64 * EPSILON))

    def assemble(self, factor: Array) -> tuple[Array, int]:
        """theta with exact zeros, and how many of its entries are too faint to be sure of."""
        theta, count = np.zeros(len(self.x)), 0
        unit = np.sqrt(self.spectrum.cap)
        lengths = np.linalg.norm(factor, axis=1)
        for number, block in self.blocks.items():
            rows, columns = (
                np.flatnonzero(lengths[side] > ZERO * unit) for side in (block.rows, block.columns)
            )
            left, right = block.rows.start + rows, block.columns.start + columns
            values = factor[left] @ factor[right].T
            values = (values + values.T) / 2 if self.symmetric else 2 * values
            sizes = np.abs(values) / (unit * np.add.outer(lengths[left], lengths[right]))
            is_faint = (sizes > ZERO) & (sizes <= FAINT)
            if self.symmetric:  # a row that is not 0 has a diagonal entry
                np.fill_diagonal(sizes, 1.0)
                is_faint = np.triu(is_faint)
            count += int(is_faint.sum())
            theta[self.place(number)].reshape(block.x.shape)[np.ix_(rows, columns)] = np.where(
                sizes > ZERO, values, 0.0
            )
        return theta, count


def _leading(matrix: Array, symmetric: bool, least: float) -> tuple[Array, Array, Array]:
    if symmetric:
        values, left = factors.eigh(matrix)
        return left[:, values >= least], values[values >= least], left[:, values >= least]
    left, values, right = factors.svd(matrix)
    return left[:, values >= least], values[values >= least], right[values >= least].T
