"""The dense arrays of one block's ascent, and the threads that work on them."""

import time
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from cse.runtime import crew
from cse.runtime.arrays import Array
from cse.runtime.logdet import rows, sparse, steps
from cse.runtime.logdet.ascent import sweep, workspace
from cse.runtime.logdet.form import Block
from cse.runtime.problem import Job
from cse.runtime.simd import LANES, aligned, mirror_rows

STRIP_ENTRIES = 1 << 18
# A sweep comes back to Python about this often, for Ctrl-C and the time limit.
SECONDS_AWAY = 0.1


class State:
    """The arrays are those of `ascent`. `pool` has a thread for each share but the first."""

    counts: Array
    members: Array
    weights: Array
    course: Array
    pivots: Array
    sweeps: int
    is_sound: bool

    def __init__(
        self, block: Block, precision: type, earlier: "State | None", pool: Executor, shares: int
    ) -> None:
        self.block, self.size, self.is_single = block, block.size, precision is np.float32
        self.pool, self.shares, self.stride = pool, shares, 16 * LANES
        height = -(-self.size // LANES) * LANES
        self.w, self.s = (_zeros(height, height, precision) for _ in range(2))
        self.low, self.high = (
            _zeros(1 if block.has_constant_bounds else height, height, precision) for _ in range(2)
        )
        self.factors = block.roots if block.has_constant_bounds else np.ones(self.size)
        self.low[0, : self.size], self.high[0, : self.size] = (b[0] * block.roots for b in block.own[1:])
        excess = max(self.each_strip(self._scale))
        self.scratch = workspace(self.w, shares)
        self.forget_regressions()
        self.sweeps = earlier.sweeps if earlier else 0
        if earlier is not None and earlier.is_sound:
            self.w[:] = earlier.w
            self.counts, self.members, self.weights = earlier.counts, earlier.members, earlier.weights
            self.pivots, self.course = earlier.pivots, earlier.course
        else:
            self.each_strip(partial(steps.start_rows, *self._arrays, excess))

    @property
    def _arrays(self) -> tuple[Array, ...]:
        return self.w, self.s, self.low, self.high, self.factors

    def each_strip(self, work: Callable[[int, int], Any]) -> list[Any]:
        """`work(top, bottom)` for strips that cover the rows, in order."""
        height = (1 + max(STRIP_ENTRIES // self.size, self.size // 48) // sparse.STRIP) * sparse.STRIP
        tops = range(0, self.size, height)
        bottoms = [min(top + height, self.size) for top in tops]
        return list((self.pool.map if self.shares > 1 else map)(work, tops, bottoms))

    def _scale(self, top: int, bottom: int) -> float:
        excess = steps.scale_strip(*self.block.strip(top, bottom), self.block.roots, top, *self._arrays[1:4])
        for array in (self.s,) if self.block.has_constant_bounds else (self.s, self.low, self.high):
            mirror_rows(array, top, bottom)
        return excess

    def forget_regressions(self) -> None:
        self.counts, self.members, self.weights = np.zeros(self.size, int), np.empty(0, int), np.empty(0)
        self.pivots, self.is_sound = np.ones(self.size), True
        self.course = steps.new_course(steps.FIRST_TOLERANCE)

    def tighten(self, tolerance: float) -> None:
        self.course[steps.TOLERANCE] = min(self.course[steps.TOLERANCE], tolerance)

    def sweep(self, relaxed: bool, job: Job) -> float:
        """The change. It is NaN if W broke down, and infinite if the time ran out part of the way."""
        relaxation = self.course[steps.RELAXATION] if relaxed else 1.0
        arguments = *self._arrays, *self.scratch, self.course[steps.TOLERANCE], relaxation
        starts, changes = np.concatenate([[0], np.cumsum(self.counts)]), np.zeros(self.size)
        pieces: list[tuple[Array, Array]] = []
        begin = 0
        with crew.assisted(self.pool, partial(rows.assist, *arguments), self.scratch[-1]):
            while begin < self.size and not np.isnan(changes).any() and not (begin and job.is_over):
                end, started = min(begin + self.stride, self.size), time.perf_counter()
                old = self.members[starts[begin] : starts[end]], self.weights[starts[begin] : starts[end]]
                pieces.append(sweep(*arguments, begin, end, self.counts, *old, self.pivots, changes))
                pace = min(SECONDS_AWAY / (time.perf_counter() - started + 1e-9), 16)
                begin, self.stride = end, (1 + int(pace * (end - begin)) // LANES) * LANES
        pieces.append((self.members[starts[begin] :], self.weights[starts[begin] :]))
        self.members, self.weights = map(np.concatenate, zip(*pieces))
        self.sweeps += 1
        steps.steer(self.course, changes, self.pivots, 2e-7 if self.is_single else 1e-15)
        change = self.course[steps.CHANGE]
        if np.isnan(change):
            self.forget_regressions()
            self.is_sound = False
        return change if begin == self.size or np.isnan(change) else np.inf

    def precision(self) -> tuple[Array, Array, Array]:
        """The places and values of K below the diagonal, and the bound of W that goes with each."""
        places, values = steps.read_precision(self.counts, self.members, self.weights, self.pivots)
        x, lower, upper = self.block.scaled_pairs(*places)
        return places, values, x - np.where(values < 0, upper, lower)

    def residual(self, precision: scipy.sparse.csr_array, places: Array, bounds: Array) -> float:
        """At least the norm of K W - I, for W moved to `bounds` at `places` and into its bounds elsewhere."""
        by_rows = precision.indptr, precision.indices, precision.data
        squares = sum(self.each_strip(partial(sparse.residual_squares, self.w, *by_rows)))
        near = np.concatenate(
            self.each_strip(lambda *ends: sparse.near_bounds(*self._arrays, *ends).copy())
        ).T
        x, lower, upper = self.block.scaled_pairs(*near)
        z = x - self.w[tuple(near)]
        moves = np.sum((z - np.clip(z, lower, upper)) ** 2) + np.sum((self.w[tuple(places)] - bounds) ** 2)
        return np.sqrt(squares) + np.sqrt(2 * moves) * abs(precision).sum(axis=1).max()


def _zeros(height: int, size: int, precision: type) -> Array:
    """Rows start on cache lines, an odd number of them apart."""
    return aligned(np.zeros(height * (size | LANES) + LANES, precision), height, size | LANES)
