"""The fits of a sweep, as many at a time as its solver gives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from cse.errors import LimitError, NoSolutionError
from cse.runtime.core.arrays import Array
from cse.runtime.core.parts import sparse_sum
from cse.runtime.core.solution import Solution
from cse.tuning.sweep import Sweep

if TYPE_CHECKING:
    from cse.runtime.solvers.regression.paths import Stretch

# Under max_edges a solver gets so many values at a time, so that it never goes far past the limit.
WATCHED_VALUES = 5


class Segment:
    """The fits at some consecutive `values`. `theta` is sparse, with a flat row for each."""

    values: Sequence[float]

    def solution(self, place: int) -> Solution:
        raise NotImplementedError

    @property
    def statuses(self) -> list[str]:
        raise NotImplementedError

    @property
    def edges(self) -> list[int]:
        raise NotImplementedError

    @property
    def theta(self) -> Any:
        raise NotImplementedError

    @property
    def sparse_theta(self) -> Any:
        """`theta` without its parts of low rank."""
        return self.theta

    @property
    def intercepts(self) -> Array | None:
        raise NotImplementedError

    @property
    def losses(self) -> Array | None:
        """For a design, each fit's loss less the saturated loss, if the solver has it."""
        return None


@dataclass
class SingleFit(Segment):
    sweep: Sweep
    values: Sequence[float]
    only: Solution

    def solution(self, place: int) -> Solution:
        return self.only

    @property
    def statuses(self) -> list[str]:
        return [self.only.status]

    @property
    def edges(self) -> list[int]:
        return [self.sweep.edge_count(self.values[0], self.only)]

    @property
    def theta(self) -> Any:
        shape, positions, values = self.only.x.shape, [np.empty(0, int)], [np.empty(0)]
        for part in self.only.blocks:
            nonzeros = part.nonzeros
            positions.append(np.ravel_multi_index(part.layout.coordinates(nonzeros.positions), shape))
            values.append(nonzeros.values)
        flat = np.concatenate(positions)
        return scipy.sparse.csr_array((np.concatenate(values), flat, [0, len(flat)]), (1, np.prod(shape)))

    @property
    def sparse_theta(self) -> Any:
        return SingleFit(self.sweep, self.values, sparse_sum(self.sweep.program.parts, self.only)).theta

    @property
    def intercepts(self) -> Array | None:
        return None if self.only.intercept is None else np.reshape(self.only.intercept, (1, -1))


@dataclass
class JointFits(Segment):
    """From one call of a solver's `along`. `values` may be fewer than the stretch has."""

    sweep: Sweep
    values: Sequence[float]
    stretch: Stretch

    def solution(self, place: int) -> Solution:
        return self.sweep.concluded(self.values[place], self.stretch.solution(place))

    @property
    def statuses(self) -> list[str]:
        return ["optimal"] * len(self.values)

    @cached_property
    def edges(self) -> list[int]:
        theta = self.theta
        if not self.sweep.is_symmetric:
            return np.diff(theta.indptr).tolist()
        rows, columns = np.divmod(theta.indices, self.sweep.request.problem.x.shape[-1])
        return np.diff(np.append(0, np.cumsum(rows < columns))[theta.indptr]).tolist()

    @property
    def theta(self) -> Any:
        return self._cut(self.stretch.theta)

    @property
    def intercepts(self) -> Array | None:
        return None if self.stretch.intercepts is None else self._cut(self.stretch.intercepts)

    @property
    def losses(self) -> Array:
        return self._cut(self.stretch.losses)

    def _cut(self, rows: Any) -> Any:
        return rows if rows.shape[0] == len(self.values) else rows[: len(self.values)]


def segments(sweep: Sweep, values: Sequence[float]) -> Iterator[Segment]:
    """The fits at `values`, which are in the order of the walk. Raises `Stopped` at a limit."""
    done, most = 0, sweep.limits.max_edges
    for segment in _joint_fits(sweep, values):
        if most is not None and max(segment.edges) > most:
            count = next(place for place, edges in enumerate(segment.edges) if edges > most)
            if count:
                yield JointFits(sweep, segment.values[:count], segment.stretch)
            raise sweep.too_dense(segment.values[count], segment.edges[count])
        done += len(segment.values)
        yield segment
    for value in values[done:]:
        yield SingleFit(sweep, [value], sweep.solve(value))


def _joint_fits(sweep: Sweep, values: Sequence[float]) -> Iterator[JointFits]:
    """These may end early. A fit on its own then says why, or does better."""
    if not sweep.path_solver or len(values) < 2 or not np.isfinite(values[0]):
        return
    done, length = 0, len(values) if sweep.limits.max_edges is None else WATCHED_VALUES
    with suppress(LimitError, NoSolutionError):
        for end in range(length, len(values) + length, length):
            job = sweep.job_at(values[done])
            if job.is_over:
                return
            for stretch in sweep.path_solver.along(sweep.model_at, values[done:end], job):
                if count := len(stretch.losses):
                    yield JointFits(sweep, values[done : done + count], stretch)
                    done += count
            if done < end:
                return
