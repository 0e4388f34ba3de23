"""A model as the kernels need it: matrices of numbers, with the variables in the order of their groups."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.layout import Blocks
from cse.runtime.linear import factors
from cse.runtime.sets.balls import Balls, EuclideanBalls
from cse.runtime.sets.differences import Chains, Cliques
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.block_logdet import cells

# Small blocks are solved together up to this many variables, since setting one up costs more than solving it.
BUNDLE_SIZE = 48


@dataclass(frozen=True)
class Pieces:
    """Each kind as one number, or with a row for each class or one for all. `labels` names the balls."""

    numbers: dict[int, Values]
    labels: Array | None
    is_euclidean: bool

    @classmethod
    def of(cls, layout: Blocks, support: ConvexSet) -> "Pieces":
        numbers: dict[int, Values] = {}
        labels, is_euclidean, classes = None, True, layout.classes
        for term in support.basic_sets():
            if isinstance(term, Intervals):
                for kind, bound in zip((cells.LOWER, cells.UPPER), term.bounds):
                    numbers[kind] = np.reshape(bound, (classes, -1)) if np.ndim(bound) else bound
            elif isinstance(term, Chains) and classes > 1:
                for kind, bound in zip((cells.FALL, cells.RISE), term.steps.bounds):
                    bound = np.clip(bound, -cells.FAR, cells.FAR)
                    numbers[kind] = bound.reshape(-1, classes - 1).T if np.ndim(bound) else bound
            elif isinstance(term, Cliques):
                numbers |= {cells.PAIRS: term.weights[None], cells.FALL: -cells.FAR, cells.RISE: 0.0}
            elif isinstance(term, Balls):
                labels, is_euclidean = term.cells.reshape(classes, -1), isinstance(term, EuclideanBalls)
                labels = labels[:1] if labels[0, 0] == labels[-1, 0] else labels
                numbers[cells.RADIUS] = term.radii[labels]
        return cls(numbers, labels, is_euclidean)

    def on(self, bundle: "Bundle") -> "Pieces":
        """With matrices in place of rows."""
        numbers = {
            kind: bundle.matrices(values) if isinstance(values, np.ndarray) and values.ndim else values
            for kind, values in self.numbers.items()
        }
        return Pieces(
            numbers, None if self.labels is None else bundle.matrices(self.labels), self.is_euclidean
        )


class Bundle:
    """The blocks from `first` up to `stop`, as one block-diagonal matrix for each class."""

    def __init__(self, layout: Blocks, first: int, stop: int) -> None:
        self.entries, self.rows = (slice(starts[first], starts[stop]) for starts in layout.starts[:2])
        self.owners = np.repeat(np.arange(first, stop), layout.heights[first:stop])
        self.mask = self.owners[:, None] == self.owners if stop > first + 1 else None

    @classmethod
    def all_of(cls, layout: Blocks) -> list["Bundle"]:
        ends, firsts = layout.starts[1], [0]
        while firsts[-1] < len(layout.heights):
            fitting = int(np.searchsorted(ends, ends[firsts[-1]] + BUNDLE_SIZE, side="right")) - 1
            firsts.append(max(fitting, firsts[-1] + 1))
        return [cls(layout, *ends) for ends in pairwise(firsts)]

    def matrices(self, rows: Array) -> Array:
        """From rows over the whole layout. It may be a view."""
        shape = len(rows), len(self.owners), len(self.owners)
        if self.mask is None:
            return rows[:, self.entries].reshape(shape)
        matrices = np.zeros(shape, rows.dtype)
        matrices[:, self.mask] = rows[:, self.entries]
        return matrices

    def flattened(self, matrices: Array) -> Array:
        return matrices.reshape(len(matrices), -1) if self.mask is None else matrices[:, self.mask]


class Grouping:
    """The variables in the order of their groups.

    If `rotates`, each group also takes the eigenvectors of its own part of x as its basis. That leaves the
    norm of a block of theta as it is, and makes the Hessian within the block nearly diagonal.
    """

    def __init__(self, x: Array, labels: Array | None, rotates: bool) -> None:
        size = x.shape[-1]
        groups = (
            np.arange(size) if labels is None else np.unique(labels[0].diagonal(), return_inverse=True)[1]
        )
        self.order = np.argsort(groups, kind="stable")
        self.owners = groups[self.order]
        self.starts = np.searchsorted(self.owners, np.arange(self.owners[-1] + 2))
        self.is_sorted = np.array_equal(self.order, np.arange(size))
        self.spans_groups = len(self.starts) <= size
        self.bases: list[tuple[Array, Array]] = []
        by_size: dict[int, list[Array]] = {}
        for low, high in pairwise(self.starts if rotates and self.spans_groups else ()):
            by_size.setdefault(high - low, []).append(np.arange(low, high))
        for places in map(np.array, by_size.values()):
            members = self.order[places]
            self.bases.append((places, factors.eigh(x[:, members[:, :, None], members[:, None, :]])[1]))

    def sorted(self, matrices: Array) -> Array:
        return matrices if self.is_sorted else matrices.take(self.order, 1).take(self.order, 2)

    def forward(self, matrices: Array) -> Array:
        """Symmetric matrices, in the new order and bases."""
        if not self.bases:
            return self.sorted(matrices)
        for _ in range(2):
            turned = np.empty(matrices.shape)
            for places, basis in self.bases:
                turned[:, places] = basis.mT @ matrices[:, self.order[places]]
            matrices = turned.mT
        return turned

    def backward(self, matrices: Array) -> Array:
        """The reverse. Rotations leave the result symmetric only to rounding."""
        if not self.bases:
            rank = np.argsort(self.order)
            return matrices if self.is_sorted else matrices.take(rank, 1).take(rank, 2)
        for _ in range(2):
            turned = np.empty(matrices.shape)
            for places, basis in self.bases:
                turned[:, self.order[places]] = basis @ matrices[:, places]
            matrices = turned.mT
        return turned
