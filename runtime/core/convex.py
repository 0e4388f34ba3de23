"""What solvers may ask of the two halves of a problem: the generator and the set."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import Array, Values, largest

# A step this long stands for the limit along a ray.
FAR = 1e60
# A prox whose slope misses the gradient by more than this share has failed.
MISSED = 1e-8


class Unsure(NamedTuple):
    """How many nonzeros of a prox may be zeros at the solution, and how many of its zeros may not be."""

    nonzeros: int = 0
    zeros: int = 0

    @classmethod
    def of(cls, is_zero: Array, is_unsure: Array) -> "Unsure":
        return cls(int(np.sum(is_unsure & ~is_zero)), int(np.sum(is_unsure & is_zero)))

    @classmethod
    def by_trial(cls, zeros_at: Callable[[Array], Array], v: Array, radius: Values) -> "Unsure":
        """Move every entry away from 0, toward it, and toward it without jumping over a kink there."""
        is_zero, move = zeros_at(v), np.copysign(radius, v)
        trials = v + move, v - move, v - np.clip(v, -radius, radius)
        return cls.of(is_zero, np.any([zeros_at(trial) != is_zero for trial in trials], axis=0))


class Function:
    """A closed convex function of a flat vector."""

    is_over: Callable[[], bool] = staticmethod(lambda: False)
    # Whether its structure is that of a spectrum, and not of entries.
    is_spectral = False

    @property
    def is_idle(self) -> bool:
        """Whether it is known to be 0 everywhere, as a term that a parameter has switched off is."""
        return False

    def value(self, theta: Array) -> float:
        """Infinite outside the domain, beyond rounding."""
        raise NotImplementedError

    def prox(self, v: Array, step: float) -> Array:
        """The minimiser of `step * value(theta) + |theta - v|^2 / 2`."""
        raise NotImplementedError

    def to_domain(self, theta: Array) -> Array:
        """A nearby point of the domain."""
        return theta

    def has_slope(self, theta: Array, slope: Array, size: float) -> bool:
        """Whether the slope that the last prox implies is a true one, to rounding in numbers of `size`."""
        return True

    def conjugate_at_slope(self, theta: Array, slope: Array, size: float) -> float:
        """By Fenchel's equality, for the last prox and its slope. Infinite if that is no true slope."""
        is_true = self.has_slope(theta, slope, size + largest(slope))
        return float(slope @ theta) - self.value(theta) if is_true else np.inf

    def unsure(self, v: Array, step: float, radius: Values) -> Unsure:
        """What the prox of a point within `radius` of v may zero or fuse otherwise.

        Unless the structure is spectral, each cell may have its own radius, given entry by entry.
        """
        return Unsure.by_trial(lambda point: self.prox(point, step) == 0, v, radius)

    def recession(self, direction: Array) -> float:
        """The slope far along a ray."""
        return self.value(FAR * direction) / FAR

    def escapes(self, theta: Array) -> Iterator[Array]:
        """Directions along which this function is strictly convex, but has all but levelled off at theta."""
        yield from ()

    def stop_when(self, is_over: Callable[[], bool]) -> None:
        """A prox that iterates gives up, with a rougher answer, once this is true."""
        self.is_over = is_over


class ConvexSet(Function):
    """A closed convex set C. As a function it is the penalty h_C."""

    # Whether it may be built with a level for each cell in place of one for all.
    takes_level_arrays = False

    def basic_sets(self) -> Iterator["ConvexSet"]:
        """The sets of which this one is a sum or an intersection."""
        yield self

    def project(self, v: Array) -> Array:
        return v - self.prox(v, 1.0)

    def outside(self, x: Array) -> Array:
        """A mask that is False on all of a cell only if that part of `x` lies in the cell."""
        return self.prox(x, 1.0) != 0

    def ties(self, theta: Array) -> Iterator[tuple[Array, Array]]:
        """Pairs of positions whose difference is penalised, and is 0 in theta."""
        yield from ()

    def feasible_dual(self, z: Array) -> Array | None:
        """Turn the dual point of the last prox into a true member of C, if it is not one already."""
        return z


class GeneratorTerm(Function):
    """The main term of A."""

    # Bounds on the sum of the entries, or of the spectrum.
    total: tuple[float, float] | None = None
    # If no theta has a slope on the edge of the conjugate's domain: what to tell a user whose x lies there.
    unattained_edge: str | None = None

    def conjugate(self, y: Array) -> float | None:
        """An upper bound on the conjugate that is tight near the solution, or None without a formula."""
        return None

    def curvatures(self, theta: Array, gap: float) -> tuple[float, float] | None:
        """Positive bounds below and above on its curvature, as far from theta as this gap reaches.

        The upper one is infinite if a constraint lies that near.
        """
        return None

    def unsure(self, v: Array, step: float, radius: Values) -> Unsure:
        return Unsure()

    def candidates(self, sparse: Array, own: Array, to_domain: Callable[[Array], Array]) -> Iterator[Array]:
        """Points to report, best first.

        `sparse` has the penalty's exact zeros but may lie just outside this function's domain; `own`
        came from this function's prox. `to_domain` moves a point into the domain of everything else.
        """
        yield self.to_domain(sparse)
        yield own

    def start(self, x: Array) -> tuple[Array, float]:
        """A first point and a first step, in the units of the data."""
        return np.zeros(len(x)), 1.0


def spread(mask: Array, cells: Array) -> Array:
    """Mark every entry of each cell that has a marked entry."""
    marked = np.zeros(cells.max(initial=0) + 1, bool)
    marked[cells[mask]] = True
    return marked[cells]
