"""The dense arrays of one block's ascent, and the threads that work on them."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array
from cse.runtime.core.problem import Job
from cse.runtime.native.simd import LANES, aligned, mirror_rows
from cse.runtime.parallel import spin_workers
from cse.runtime.parallel.threads import ThreadPool
from cse.runtime.solvers.logdet import ascent, formula_steps, margins, sparse, steps
from cse.runtime.solvers.logdet.form import Block
from cse.runtime.solvers.logdet.history import Guess, Solved
from cse.runtime.solvers.logdet.rows import Matrices

STRIP_ENTRIES = 1 << 18
# A sweep comes back to Python about this often, for Ctrl-C and the time limit.
SECONDS_AWAY = 0.1
# Columns are solved no closer than this in single precision.
SINGLE_TOLERANCE = 7e-8
# Of the first sweep from a guess.
GUESS_TOLERANCE, GUESS_RELAXATION = 2e-5, 1.3


class Precision(NamedTuple):
    """The places and values of K below the diagonal, and the entries of W that go with them and the pivots.

    The last two are for formulas: what they add to the objective, and the unscaled x - W at `places`.
    """

    places: Array
    values: Array
    bounds: Array
    diagonal: Array
    extra: float = 0.0
    slopes: Array | None = None


class State:
    """`ascent` describes the arrays. `is_sound` is false once W has stopped being positive definite."""

    s: Array
    low: Array
    high: Array
    starts: Array
    counts: Array
    members: Array
    weights: Array
    control: Array
    pivots: Array
    sweeps: int
    is_sound: bool

    def __init__(
        self, block: Block, precision: type, start: "State | Guess | None", pool: ThreadPool, workers: int
    ) -> None:
        self.block, self.size, self.is_single = block, block.size, precision is np.float32
        self.pool, self.workers, self.rounds_per_call = pool, workers, 16
        earlier = start if isinstance(start, State) else None
        height = -(-self.size // LANES) * LANES
        self.w = _zeros(height + workers * LANES, height, precision)
        if earlier:  # its arrays go before ours are filled
            del earlier.s, earlier.low, earlier.high
            self.w[:height] = earlier.w[:height] if earlier.is_sound else 0
            del earlier.w
        self.s = _zeros(height, height, precision)
        self.low, self.high = (
            _zeros(1 if block.has_constant_bounds else height, height, precision) for _ in range(2)
        )
        self.factors = block.roots / block.roots[0] if block.has_constant_bounds else np.ones(self.size)
        for bound, own in zip((self.low, self.high), block.own[1:] if block.has_constant_bounds else ()):
            bound[0, : self.size] = own * block.roots[0] * block.roots
        excess = max(self.each_strip(self._scale))
        self.scratch = ascent.workspace(self.s, workers)
        self.forget_regressions()
        self.sweeps = earlier.sweeps if earlier else 0
        if earlier is not None and earlier.is_sound:
            self.starts, self.pivots, self.control = earlier.starts, earlier.pivots, earlier.control
            self.counts, self.members, self.weights = earlier.counts, earlier.members, earlier.weights
        elif isinstance(start, Guess):
            self.each_strip(partial(start.write_rows, self._arrays))
            self.starts, self.counts, self.members, self.weights = start.regressions(self.size)
            self.control[steps.TOLERANCE] = GUESS_TOLERANCE
            self.control[steps.RELAXATION] = min(start.newer[0].solved.relaxation, GUESS_RELAXATION)
        elif block.formulas:
            self.each_strip(partial(formula_steps.start_rows, self.w, self.s, excess))
        else:
            self.each_strip(partial(steps.start_rows, self._arrays, excess))

    @property
    def _arrays(self) -> Matrices:
        return self.w, self.s, self.low, self.high, self.factors

    @property
    def _regressions(self) -> tuple[Array, ...]:
        return self.starts, self.counts, self.members, self.weights, self.pivots, self.changes

    def each_strip(self, work: Callable[[int, int], Any]) -> list[Any]:
        """`work(top, bottom)` for strips that cover the rows, in order."""
        height = (1 + max(STRIP_ENTRIES // self.size, self.size // 48) // sparse.STRIP) * sparse.STRIP
        tops = range(0, self.size, height)
        bottoms = [min(top + height, self.size) for top in tops]
        return self.pool.map(work, tops, bottoms)

    def _scale(self, top: int, bottom: int) -> float:
        excess = steps.scale_strip(*self.block.strip(top, bottom), self.block.roots, top, self._arrays)
        for array in (self.s,) if self.block.has_constant_bounds else (self.s, self.low, self.high):
            mirror_rows(array, top, bottom)
        return excess

    def forget_regressions(self) -> None:
        self.starts, self.counts = np.zeros((2, self.size), np.int64)
        self.members, self.weights = np.empty(0, np.int64), np.empty(0)
        self.pivots, self.changes, self.is_sound = np.ones(self.size), np.zeros(self.size), True
        self.control = steps.new_control(steps.FIRST_TOLERANCE)

    def tighten(self, tolerance: float) -> None:
        self.control[steps.TOLERANCE] = min(self.control[steps.TOLERANCE], tolerance)

    def sweep(self, relaxed: bool, job: Job) -> float:
        """Returns the total change: NaN if W became indefinite, and infinite if the time ran out midway."""
        relaxation = self.control[steps.RELAXATION] if relaxed else 1.0
        scratch = *self.scratch[:-1], np.zeros_like(self.scratch[-1])
        settings = self.control[steps.TOLERANCE], relaxation, self.block.formulas
        arguments = self._arrays, self._regressions, scratch, *settings
        batches, filled = [(self.members, self.weights)], len(self.members)
        begin, rounds = 0, ascent.round_count(self.size, self.workers)
        with spin_workers.helpers_running(self.pool, partial(ascent.assist, *arguments), scratch[-1]):
            while begin < rounds and not np.isnan(self.changes).any() and not (begin and job.is_over):
                end, started = min(begin + self.rounds_per_call, rounds), time.perf_counter()
                batches.append(ascent.sweep(*arguments, begin, end, filled, self.sweeps))
                pace = min(SECONDS_AWAY / (time.perf_counter() - started + 1e-9), 16)
                self.rounds_per_call = 1 + int(pace * (end - begin))
                begin, filled = end, filled + len(batches[-1][0])
        if begin == rounds:
            self.starts -= len(batches.pop(0)[0])
        self.members, self.weights = map(np.concatenate, zip(*batches)) if batches[1:] else batches[0]
        self.sweeps += 1
        steps.adapt(self.control, self.changes, self.pivots, SINGLE_TOLERANCE if self.is_single else 1e-15)
        change = self.control[steps.CHANGE]
        if np.isnan(change):
            self.forget_regressions()
            self.is_sound = False
        return change if begin == rounds or np.isnan(change) else np.inf

    def solved(self) -> Solved:
        regressions = self.starts, self.counts, self.members, self.weights
        w = self.w.astype(np.float32, copy=False)
        return Solved(self.block.layout.rows, w, *regressions, self.control[steps.RELAXATION])

    @property
    def is_at_rest(self) -> bool:
        return not self.is_single and margins.is_at_rest(self.control, self.pivots)

    def edges(self) -> tuple[Array, Array]:
        found = steps.read_precision(self._regressions)
        return margins.without_ties(self._arrays, *found, self.pivots) if self.is_at_rest else found

    def faint_edges(self, places: Array, values: Array, pivots: Array, radius: float) -> int:
        return margins.faint_edges(self._arrays, places, values, pivots, radius)

    def tight_zeros(self, places: Array, radius: float) -> int:
        count = partial(margins.tight_zeros, self._arrays, places, radius, not self.block.formulas)
        return sum(self.each_strip(count))

    def precision(self) -> Precision:
        places, values = self.edges()
        (x, lower, upper), formulas = self.block.scaled_pairs(*places), self.block.formulas
        if formulas is None:
            return Precision(places, values, x - np.where(values < 0, upper, lower), np.ones(self.size))
        slopes, diagonal, extra = formula_steps.settle(formulas, self.w, self.s, places, values, self.pivots)
        bounds = x - slopes * self.block.roots[places[0]] * self.block.roots[places[1]]
        return Precision(places, values, bounds, diagonal, extra, slopes)

    def residual(self, precision: scipy.sparse.csr_array, found: Precision) -> float:
        """A bound on the norm of K W - I, once W is set as `found` says, and clipped elsewhere."""
        places, bounds = found.places, found.bounds
        by_rows = precision.indptr, precision.indices, precision.data
        squares = sum(self.each_strip(partial(sparse.residual_squares, self.w, *by_rows)))
        near = np.concatenate(self.each_strip(partial(sparse.near_bounds, self._arrays, *by_rows[:2]))).T
        moves = np.sum((self.w[tuple(places)] - bounds) ** 2)
        moves += np.sum((self.w.diagonal()[: self.size] - found.diagonal) ** 2) / 2
        if near.size:
            x, lower, upper = self.block.scaled_pairs(*near)
            z = x - self.w[tuple(near)]
            moves += np.sum((z - np.clip(z, lower, upper)) ** 2)
        norm = np.add.reduceat(np.abs(precision.data), precision.indptr[:-1]).max()
        return np.sqrt(squares) + np.sqrt(2 * moves) * norm


def _zeros(height: int, size: int, precision: type) -> Array:
    """Rows start an odd number of cache lines apart, so that a column's entries use different cache sets."""
    return aligned(np.zeros(height * (size | LANES) + LANES, precision), height, size | LANES)
