"""The projection Q for one input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from cse.errors import InputError
from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.layout import Blocks, Layout, nowhere, whole
from cse.runtime.core.problem import Problem
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import BlockSolution
from cse.runtime.inputs.stored import COPIED_ENTRIES, Dense, Input
from cse.runtime.native.partitions import refines

# An emitted module's `support` and `keep`.
Support = Callable[[Layout, Params], ConvexSet]
CellTest = Callable[[Array, Layout, Params], Array]


class Reduction:
    """A mask: the solution is 0 outside `layout`. If `reduces_input`, x may be set to 0 there too."""

    # Where a solver would find clusters of rows, but nothing is left to solve, those clusters.
    clusters: Array | None = None

    def __init__(
        self, kind: str, source: Input, layout: Layout, labels: Array | None, reduces_input: bool = True
    ) -> None:
        self.kind, self.source, self.layout = kind, source, layout
        self._labels, self.reduces_input = labels, reduces_input

    @property
    def labels(self) -> Array:
        """The block of each variable; for a mask of entries, 0 where kept and -1 where dropped."""
        if self._labels is None:
            self._labels = np.full(self.source.shape, -1)
            self.layout.put(self._labels, np.zeros(self.layout.size, int))
        return self._labels

    @cached_property
    def x(self) -> Array:
        """Qx, or x itself where dual invariance fails."""
        x = self.source.dense()
        if not self.reduces_input:
            return x
        reduced = np.zeros(x.shape)
        self.layout.put(reduced, self.layout.take(x))
        return reduced

    def take(self, layout: Layout) -> Array:
        """The input of the reduced problem."""
        return self.source.take(layout)

    def lift(self, block: BlockSolution) -> BlockSolution:
        """A solution of the reduced problem as one of the original."""
        return block

    def __repr__(self) -> str:
        return (
            f"<Reduction: {self.kind}, keeps {self.layout.size:,} of {np.prod(self.source.shape):,} entries>"
        )


class BlockReduction(Reduction):
    """Blocks of variables, or of rows and columns, with nothing between them."""

    layout: Blocks


def no_reduction(x: Input) -> Reduction:
    count = x.shape[-1] if len(x.shape) == 3 else x.shape[0]
    return Reduction("none", x, whole(x.shape), np.zeros(count, int))


class Deferred(Reduction):
    """A mask that is worked out only if someone asks, for a solver whose own pass finds the same zeros."""

    def __init__(self, kind: str, source: Input, mask: Callable[[], Reduction], reduces_input: bool) -> None:
        super().__init__(kind, source, whole(source.shape), None, reduces_input)
        self._work_out = mask

    @cached_property
    def mask(self) -> Reduction:
        self.source.require_unchanged()
        return self._work_out()

    @property
    def labels(self) -> Array:
        return self.mask.labels

    @cached_property
    def x(self) -> Array:
        return self.mask.x

    def __repr__(self) -> str:
        return repr(self.mask)


@dataclass(frozen=True)
class Reducer:
    """A program's way to find Q, which `reads` these parameters and sizes. This one keeps everything."""

    kind: str = "none"
    reads: tuple[str, ...] = ()
    reduces_input: bool = True

    def reduce(self, problem: Problem) -> Reduction:
        return no_reduction(problem.x)

    def serves(self, shared: Reduction, own: Reduction, problem: Problem) -> bool:
        """Whether `shared` preserves all that `own` does. For averaging, its parts must be finer."""
        return refines(shared.labels, own.labels)

    def join(self, kind: str, members: Sequence["Member"]) -> Reduction:
        """The least reduction that serves all the members, whose reducers are of this class."""
        raise InputError(f"no one reduction serves all: on this x their {self.kind} averages different parts")


# A program's reducer, its problem, and the reduction of that.
Member = tuple[Reducer, Problem, Reduction]


@dataclass(frozen=True, kw_only=True)
class Thresholding(Reducer):
    """Under `signs` any entries may go, so the mask is the cell test itself.

    With `defer`, solving costs less than gathering what a large mask keeps. With `fuses`, a fit's labels
    are clusters of rows.
    """

    keep: CellTest
    defer: bool = False
    fuses: bool = False

    def reduce(self, problem: Problem) -> Reduction:
        x, everything = problem.x, whole(problem.x.shape)
        if self.defer and everything.size > COPIED_ENTRIES:
            later = partial(replace(self, defer=False).reduce, replace(problem, job=problem.job.clock()))
            return Deferred(self.kind, x, later, self.reduces_input)
        kept = self.keep(x.take(everything), everything, problem.params)
        mask = Reduction(self.kind, x, everything.select(np.flatnonzero(kept)), None, self.reduces_input)
        if self.fuses and not mask.layout.size:
            mask.clusters = np.zeros(x.shape[0], int)
        return mask

    def serves(self, shared: Reduction, own: Reduction, problem: Problem) -> bool:
        return bool(np.all(shared.labels[(own.labels == 0) | _kept_from(shared, self, problem)] == 0))

    def join(self, kind: str, members: Sequence[Member]) -> Reduction:
        x, kept = members[0][1].x, np.logical_or.reduce([own.labels == 0 for _, _, own in members])
        while True:
            joined = Reduction(kind, x, whole(x.shape).select(np.flatnonzero(kept)), None)
            needed = np.logical_or.reduce([_kept_from(joined, each, problem) for each, problem, _ in members])
            if not (needed & ~kept).any():
                return joined
            kept |= needed


def _kept_from(shared: Reduction, reducer: Reducer, problem: Problem) -> Array:
    """What the reducer keeps of Qx. A mask that cuts one of its cells can push x out of that cell."""
    return reducer.reduce(replace(problem, x=Dense(shared.x))).labels == 0


@np.errstate(all="ignore")  # the formula may be undefined at 0 on the entries that stay
def left_out(
    reduction: Reduction,
    value_at_zero: Callable[[Layout], Values],
    off_diagonal: Callable[[Layout], Values] | None = None,
) -> float:
    """What an entrywise formula adds on the entries that the mask sets to 0.

    `off_diagonal` gives the same values there, and may be one number where the diagonal has another.
    """
    layout = reduction.layout
    if layout.is_whole:
        return 0.0
    if off_diagonal and isinstance(layout, Blocks) and len(layout.rows) == layout.space[-1]:
        value_at_zero = off_diagonal
    if np.ndim(value := value_at_zero(nowhere(layout.space))) == 0:
        return float(value * (np.prod(layout.space) - layout.size))
    dropped = np.ones(layout.space, bool)
    layout.put(dropped, np.zeros(layout.size, bool))
    return float(np.sum(value_at_zero(whole(layout.space)), where=dropped.ravel()))
