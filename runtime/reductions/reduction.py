"""The projection Q for one input."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from cse.runtime.arrays import Array, Values
from cse.runtime.convex import Set
from cse.runtime.inputs.stored import COPIED_ENTRIES, Input
from cse.runtime.layout import Layout, nowhere, whole
from cse.runtime.signature import Given
from cse.runtime.solution import Part

# An emitted module's `support` and `keep`.
Support = Callable[[Layout, Given], Set]
CellTest = Callable[[Array, Layout, Given], Array]


class Reduction:
    """A mask: the solution is 0 outside `at`. If `forgets`, so much of the input may go too."""

    def __init__(
        self, kind: str, source: Input, at: Layout, labels: Array | None, forgets: bool = True
    ) -> None:
        self.kind, self.source, self.at, self._labels, self.forgets = kind, source, at, labels, forgets

    @property
    def labels(self) -> Array:
        """The block of each variable; for a mask of entries, 0 where kept and -1 where dropped."""
        if self._labels is None:
            self._labels = np.full(self.source.shape, -1)
            self.at.put(self._labels, np.zeros(self.at.size, int))
        return self._labels

    @cached_property
    def x(self) -> Array:
        """Qx, or x itself where dual invariance fails."""
        x = self.source.dense()
        if not self.forgets:
            return x
        reduced = np.zeros(x.shape)
        self.at.put(reduced, self.at.take(x))
        return reduced

    def take(self, at: Layout) -> Array:
        """The input of the reduced problem."""
        return self.source.take(at)

    def lift(self, part: Part) -> Part:
        """A solution of the reduced problem as one of the original."""
        return part

    def __repr__(self) -> str:
        return f"<Reduction: {self.kind}, keeps {self.at.size:,} of {np.prod(self.source.shape):,} entries>"


def no_reduction(x: Input) -> Reduction:
    count = x.shape[-1] if len(x.shape) == 3 else x.shape[0]
    return Reduction("none", x, whole(x.shape), np.zeros(count, int))


class Deferred(Reduction):
    """A mask that is worked out only if someone asks, for a solver whose own pass finds the same zeros."""

    def __init__(self, kind: str, source: Input, mask: Callable[[], Reduction], forgets: bool) -> None:
        super().__init__(kind, source, whole(source.shape), None, forgets)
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


def thresholding(
    kind: str, x: Input, given: Given, keep: CellTest, forgets: bool = True, defer: bool = False
) -> Reduction:
    """Under `signs` any entries may go, so the mask is the cell test itself.

    With `defer`, solving costs less than gathering what a large mask keeps.
    """
    everything = whole(x.shape)
    if defer and everything.size > COPIED_ENTRIES:
        return Deferred(kind, x, partial(thresholding, kind, x, given, keep, forgets), forgets)
    kept = keep(x.take(everything), everything, given)
    return Reduction(kind, x, everything.select(np.flatnonzero(kept)), None, forgets)


@np.errstate(all="ignore")  # the formula may be undefined at 0 on the entries that stay
def left_out(reduction: Reduction, value_at_zero: Callable[[Layout], Values]) -> float:
    """What an entrywise formula adds on the entries that the mask sets to 0."""
    at = reduction.at
    if at.is_whole:
        return 0.0
    if np.ndim(value := value_at_zero(nowhere(at.space))) == 0:
        return float(value * (np.prod(at.space) - at.size))
    dropped = np.ones(at.space, bool)
    at.put(dropped, np.zeros(at.size, bool))
    return float(np.sum(value_at_zero(whole(at.space).select(np.flatnonzero(dropped)))))
