"""A quadratic plus terms of single entries on a working set: coordinate descent, and Newton steps on a face.

The *face* is the entries that lie at neither a kink nor a bound.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg

from cse.runtime.core.arrays import Array
from cse.runtime.linear.iterative import conjugate_gradients
from cse.runtime.solvers.smooth import kernels as at
from cse.runtime.solvers.smooth.kernels import Listing

# A larger face, or one of a matrix, is solved by conjugate gradients, with at most so many steps.
FACTORED, CONJUGATE_STEPS = 1500, 250


@dataclass
class WorkingSet:
    """`left` and `right` are the Gram matrices, and `pulls` is minus the quadratic's gradient at `theta`."""

    left: Array
    right: Array
    entries: Listing
    table: Array
    pulls: Array
    theta: Array

    @cached_property
    def counts(self) -> Array:
        """2 for an entry with a mirror image."""
        return 1.0 + self.entries.mirrored * (self.entries.rows != self.entries.columns)

    @cached_property
    def bends(self) -> Array:
        """The curvature along each entry, for one of the mirror images."""
        i, j, left, right = self.entries.rows, self.entries.columns, self.left, self.right
        lefts, rights = left.diagonal(), right.diagonal() if len(right) else np.ones(self.entries.width)
        bends = lefts[i] * rights[j]
        if not self.entries.mirrored:
            return bends
        others = lefts[j] * rights[i] + (2 * left[i, j] * right[i, j] if len(right) else 0.0)
        return np.where(i == j, bends, (bends + others) / 2)

    @property
    def own_bends(self) -> Array:
        """The curvature of each entry's own terms."""
        return self.table[at.RIDGE] - self.table[at.BARRIER] / np.where(self.theta != 0, self.theta**2, 1.0)

    def hessian(self) -> Array:
        """Of the quadratic. An entry moves with its mirror image."""
        i, j, left = self.entries.rows, self.entries.columns, self.left
        if self.entries.width == 1:
            return left[i].take(i, axis=1) * (self.right[0, 0] if len(self.right) else 1.0)
        sides, right = [(i, j), (j, i)][: 1 + self.entries.mirrored], self.right
        total = sum(
            left[np.ix_(a, c)] * (right[np.ix_(b, d)] if len(right) else b[:, None] == d)
            for a, b in sides
            for c, d in sides
        )
        return total * np.outer(self.counts, self.counts) / len(sides) ** 2

    def times(self, values: Array) -> Array:
        return at.apply(self.left, self.right, self.entries, values)

    def descend(self, passes: int) -> None:
        before = self.theta.copy()
        at.sweep(self.left, self.right, self.entries, self.table, self.bends, self.pulls, self.theta, passes)
        self.pulls = self.pulls - self.times(self.theta - before)

    def is_on_face(self) -> Array:
        table, theta = self.table, self.theta
        is_smooth = (theta != 0) | (table[at.LOW] == table[at.HIGH])
        is_curved = self.bends + table[at.RIDGE] - table[at.BARRIER] > 0
        return is_smooth & is_curved & (table[at.LOWER] < theta) & (theta < table[at.UPPER])

    def select(self, chosen: Array) -> "WorkingSet":
        entries = self.entries._replace(rows=self.entries.rows[chosen], columns=self.entries.columns[chosen])
        table, pulls = self.table.take(chosen, axis=1), self.pulls[chosen]
        return replace(self, entries=entries, table=table, pulls=pulls, theta=self.theta[chosen])

    def newton(self, damping: float, accuracy: float, relief: Array | None) -> Array:
        """The step on a face, with the Hessian less the square of `relief`.

        Conjugate gradients cut the miss by the factor `accuracy`.
        """
        table, theta, counts = self.table, self.theta, self.counts
        miss = at.share_out(table, self.pulls, theta)[2]
        own = self.own_bends + damping * self.bends
        if self.entries.width == 1 and len(theta) <= FACTORED:
            hessian = self.hessian()
            hessian -= 0.0 if relief is None else np.outer(relief, relief)
            hessian.flat[:: len(theta) + 1] += own
            _, step, failed = scipy.linalg.lapack.dposv(hessian.T, miss, lower=True, overwrite_a=True)
            return np.zeros(len(theta)) if failed else step
        scales = 1 / (counts * (self.bends + own))

        def apply(step: Array) -> Array:
            image = self.times(step) + own * step
            return counts * (image if relief is None else image - relief * ((counts * relief) @ step))

        return conjugate_gradients(apply, lambda b: scales * b, counts * miss, accuracy, CONJUGATE_STEPS)

    def ends(self) -> tuple[Array, Array]:
        """How far each entry of a face may go before it leaves. It goes only part of the way to a pole."""
        table, theta = self.table, self.theta
        near = np.where(table[at.BARRIER] != 0, theta / 10, 0.0)
        is_stopped = (table[at.LOW] < table[at.HIGH]) | (near != 0)
        lower = np.maximum(table[at.LOWER], np.where(is_stopped & (theta > 0), near, -np.inf))
        return lower, np.minimum(table[at.UPPER], np.where(is_stopped & (theta < 0), near, np.inf))

    def rise(self, step: Array) -> tuple[float, float]:
        """The change in the objective over a step within the `ends` of a face, and the step's curvature."""
        table, theta = self.table, self.theta
        bend = float((self.counts * step) @ self.times(step))
        slopes = np.where(theta < 0, table[at.LOW], table[at.HIGH]) - self.pulls
        changes = (slopes + table[at.RIDGE] * (theta + step / 2)) * step
        if table[at.BARRIER].any():
            changes += table[at.BARRIER] * np.log1p(step / np.where(table[at.BARRIER] != 0, theta, np.inf))
        return float(self.counts @ changes) + bend / 2, bend
