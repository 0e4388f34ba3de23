"""A few linear constraints on a vector, by the method of multipliers.

Each constraint has one more entry, a *total*, which keeps to its bounds and is drawn to its row times theta.
"""

import numpy as np

from cse.errors import NoSolutionError
from cse.runtime.core.arrays import EPSILON, Array, largest
from cse.runtime.generators.entrywise import Entrywise
from cse.runtime.generators.smooth import AffineBounds
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.smooth import kernels as at
from cse.runtime.solvers.smooth.faces import WorkingSet
from cse.runtime.solvers.smooth.kernels import Listing

# The stiffness grows tenfold with each update that leaves more than this share of the violation.
SLOW = 1e-2


def bounds_of(model: Model) -> list[tuple[Array, Array, Array]]:
    """Rows, and the least and greatest values of their products with theta."""
    found = [(term.matrix, term.lower, term.upper) for term in model.extras if isinstance(term, AffineBounds)]
    for total in (term.total for term in model.extras if isinstance(term, Entrywise) and term.total):
        found.append((np.ones((1, model.layout.size)), np.array(total[:1]), np.array(total[1:])))
    return found


class Multipliers:
    def __init__(self, bounds: list[tuple[Array, Array, Array]], theta: Array, bend: float) -> None:
        """`bend` is the loss's usual curvature along an entry."""
        rows, lower, upper = map(np.concatenate, zip(*bounds))
        sizes = np.abs(rows).max(axis=1)
        sizes[sizes == 0] = 1.0
        self.rows, self.lower, self.upper = rows / sizes[:, None], lower / sizes, upper / sizes
        self.totals, self.held = np.clip(self.rows @ theta, self.lower, self.upper), np.zeros(len(rows))
        self.stiffness, self.stiffest, self.violation = bend, 1e8 * bend, np.inf
        self.table = np.zeros((6, len(rows)))
        self.table[at.LOWER], self.table[at.UPPER] = self.lower, self.upper

    def settle(self, theta: Array) -> None:
        """Take the best totals for this theta, and the `prices` of the rows that follow."""
        reached = self.rows @ theta
        drawn = reached + self.held / self.stiffness
        self.totals = np.clip(drawn, self.lower, self.upper)
        self.excess = reached - self.totals
        self.prices = np.where(drawn == self.totals, 0.0, self.held + self.stiffness * self.excess)

    def update(self, theta: Array, table: Array) -> None:
        violation = largest(self.excess)
        if violation > max(SLOW * self.violation, 1e3 * EPSILON * np.abs(theta).sum()):
            self._require_feasible(table)
            self.stiffness = min(10 * self.stiffness, self.stiffest)
        self.held, self.violation = self.prices, violation
        self.settle(theta)

    def _require_feasible(self, table: Array) -> None:
        """A combination of the rows that no theta within its bounds can meet proves that there is none."""
        weights = self.excess / largest(self.excess)
        combined = np.append(weights @ self.rows, -weights)
        lower = np.maximum(table[at.LOWER], np.where(np.isinf(table[at.LOW]), 0.0, -np.inf))
        upper = np.minimum(table[at.UPPER], np.where(np.isinf(table[at.HIGH]), 0.0, np.inf))
        ends = np.where(combined > 0, np.append(lower, self.lower), np.append(upper, self.upper))
        least = combined * np.where(np.isinf(ends) & (np.abs(combined) <= 1e-12), 0.0, ends)
        if least.sum() > 1e-6 * np.abs(least).sum():
            raise NoSolutionError("the problem is infeasible: no theta meets the generator's constraints.")

    def joined(self, working: WorkingSet, positions: Array) -> WorkingSet:
        """The working set followed by the totals."""
        rows, size = np.hstack([self.rows[:, positions], -np.eye(len(self.rows))]), len(positions)
        left, own = self.stiffness * rows.T @ rows, working.entries.rows
        left[:size, :size] += working.left[own].take(own, axis=1)
        entries = Listing(np.arange(len(left)), np.zeros(len(left), np.int64), 1, False)
        pulls, theta = np.append(working.pulls, self.prices), np.append(working.theta, self.totals)
        return WorkingSet(left, working.right, entries, np.hstack([working.table, self.table]), pulls, theta)

    def restored(self, theta: Array, is_free: Array) -> Array:
        """theta with its free entries moved least to meet the rows that have a price."""
        theta, rows = theta.copy(), self.prices != 0
        if is_free.any() and rows.any():
            theta[is_free] -= np.linalg.lstsq(self.rows[rows][:, is_free], self.excess[rows])[0]
        return theta

    def rounding(self, theta: Array) -> Array:
        """Of the prices' pull on each entry."""
        sizes = np.abs(self.rows)
        return 8 * EPSILON * self.stiffness * (sizes @ np.abs(theta)) @ sizes
