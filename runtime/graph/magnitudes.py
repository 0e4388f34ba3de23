"""Functions of norms, eigenvalues and singular values.

A symmetric function of these magnitudes inherits its prox, its conjugate and its domains from the function of
the magnitudes alone (Lewis, 1995), so one class lifts them all.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from cse.runtime.core.arrays import Array, Values, largest
from cse.runtime.core.convex import Unsure
from cse.runtime.core.layout import Blocks
from cse.runtime.graph.functions import Interval, Outer
from cse.runtime.linear import factors
from cse.runtime.linear.spectra import Spectra
from cse.runtime.native.union_find import connected

Rule = Callable[[Array], Array]
# Up to one eigenvector in this many is found more quickly than all of them.
FEW = 6


class Magnitudes(Protocol):
    size: int

    def values(self, w: Array) -> Array: ...

    def map(self, w: Array, rule: Rule) -> Array:
        """w with the same directions, and `rule` applied to its magnitudes."""


class Norms:
    """The Euclidean norm of each cell."""

    def __init__(self, cells: Array, size: int) -> None:
        self.cells, self.size = cells, size

    def values(self, w: Array) -> Array:
        return np.sqrt(np.bincount(self.cells, w * w, self.size))

    def map(self, w: Array, rule: Rule) -> Array:
        norms = self.values(w)
        return w * np.divide(rule(norms), norms, out=np.zeros(self.size), where=norms > 0)[self.cells]


class Spectrum:
    """The eigenvalues or singular values of matrices of one shape, with the blocks of `pattern` apart.

    Its vectors hold only the entries in `kept`, which lie within those blocks.
    """

    def __init__(self, pattern: Array, singular: bool) -> None:
        count, height, width = pattern.shape
        matrix, row, column = np.nonzero(pattern)
        nodes = height + width if singular else height
        labels = connected(count * nodes, matrix * nodes + row, (matrix + 1) * nodes - width + column)
        labels = labels.reshape(count, nodes)
        rows, columns = labels[:, :height].ravel(), labels[:, -width:].ravel()
        heights, widths = (np.bincount(side, minlength=labels.max() + 1) for side in (rows, columns))
        # Blocks of one shape go together, and those with no entries go.
        order = np.lexsort([widths, heights])
        order = order[(heights * widths)[order] > 0]
        place = np.full(len(heights), len(order))
        place[order] = np.arange(len(order))
        heights, widths = heights[order], widths[order]
        rows, columns = (
            np.argsort(place[side], kind="stable")[: sizes.sum()]
            for side, sizes in ((rows, heights), (columns, widths))
        )
        layout = Blocks((count * height, count * width), rows, heights, columns, widths)
        self.spectra = Spectra(layout, singular)
        self.kept = layout.index[0] * width + layout.index[1] % width
        # Each matrix has its full number of values. Those that no block fills are 0.
        owners = np.repeat(rows[layout.starts[1][:-1]] // height, np.minimum(heights, widths))
        by_owner = np.argsort(owners, kind="stable")
        ranks = np.arange(len(owners)) - np.searchsorted(owners[by_owner], owners[by_owner])
        self.slots = np.empty(len(owners), np.int64)
        self.slots[by_owner] = owners[by_owner] * min(height, width) + ranks
        self.size = count * min(height, width)

    def _placed(self, values: Array) -> Array:
        placed = np.zeros(self.size)
        placed[self.slots] = values
        return placed

    def values(self, w: Array) -> Array:
        return self._placed(self.spectra.values(w))

    def map(self, w: Array, rule: Rule) -> Array:
        return self.spectra.map(w, lambda values: rule(self._placed(values))[self.slots])


class OfMagnitudes(Outer):
    """`scalar` of the magnitudes. For norms and singular values it is even."""

    def __init__(self, scalar: Outer, magnitudes: Magnitudes) -> None:
        self.scalar, self.magnitudes, self.is_smooth = scalar, magnitudes, scalar.is_smooth
        self.is_bounded, self.has_corners = scalar.is_bounded, scalar.has_corners

    def prox(self, v: Array, step: Values) -> Array:
        return self.magnitudes.map(v, lambda sizes: self.scalar.prox(sizes, step))

    def value(self, w: Array, slack: Values) -> float:
        return self._measured(self.scalar.value, w, slack)

    def conjugate(self, y: Array, slack: Values) -> float:
        return self._measured(self.scalar.conjugate, y, slack)

    def _measured(self, measure: Callable[[Array, Values], float], w: Array, slack: Values) -> float:
        sizes = self.magnitudes.values(w)
        return measure(sizes, largest(slack) * max(largest(sizes) / (largest(w) or 1.0), 1.0))

    def inside(self, w: Array, margin: float) -> Array:
        return self.magnitudes.map(w, lambda sizes: self.scalar.inside(sizes, margin))

    def dual_inside(self, y: Array, margin: float) -> Array:
        return self.magnitudes.map(y, lambda sizes: self.scalar.dual_inside(sizes, margin))

    def unsure(self, v: Array, step: float, radius: float) -> Unsure:
        return self.scalar.unsure(self.magnitudes.values(v), step, radius)

    def typical(self, w: Array) -> float:
        return float(np.linalg.norm(w) / np.sqrt(self.magnitudes.size))

    def stuck(self, w: Array) -> Array:
        if not isinstance(self.magnitudes, Norms):
            return super().stuck(w)
        norms = self.magnitudes.values(w)
        return (self.scalar.stuck(norms) & (norms == 0))[self.magnitudes.cells]


class EigenvalueBound(OfMagnitudes):
    """One bound on the eigenvalues of one matrix. A projection needs only those on one side of the bound."""

    def __init__(self, interval: Interval, spectrum: Spectrum) -> None:
        super().__init__(interval, spectrum)
        self.sign = 1.0 if np.isinf(interval.upper) else -1.0
        self.bound = float(interval.lower if self.sign > 0 else interval.upper)
        # How many the last projection left as they were.
        self.inner = spectrum.size // 2

    def prox(self, v: Array, step: Values) -> Array:
        side = self.magnitudes.size
        matrix = self.sign * v.reshape(side, side)
        matrix.flat[:: side + 1] -= self.sign * self.bound
        if side / FEW < self.inner < side - side / FEW:
            values, vectors = factors.eigh(matrix)
            kept, self.inner = values > 0, int(np.sum(values > 0))
            excess = (vectors * values)[:, kept] @ vectors[:, kept].T
        else:
            are_inner_few = 2 * self.inner < side
            values, vectors = factors.eigh_between(matrix, *((0, np.inf) if are_inner_few else (-np.inf, 0)))
            excess = (vectors * values) @ vectors.T
            excess, self.inner = (
                (excess, len(values)) if are_inner_few else (matrix - excess, side - len(values))
            )
        projected = (excess + excess.T) * (self.sign / 2)
        projected.flat[:: side + 1] += self.bound
        return projected.ravel()
