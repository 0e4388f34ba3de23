"""One block's iterates: their start, their precision, and the settings of each sweep."""

import math

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, Values
from cse.runtime.core.memory import require_room
from cse.runtime.core.problem import Job
from cse.runtime.native.simd import LANES, aligned, padded
from cse.runtime.solvers.block_logdet import ascent, cells, panel
from cse.runtime.solvers.block_logdet.numbers import Grouping, Pieces

# The kernel returns to check the time limit after reading about this many entries.
STRETCH_ENTRIES = 1 << 29
# Blocks with more entries start in single precision, if their variances are within this factor of 1.
SINGLE_ENTRIES, SINGLE_RANGE = 1 << 15, 1e6
# Single precision is given up at this change for each variable, or after so many sweeps with no new low.
SINGLE_FLOOR, SINGLE_PATIENCE = 1e-10, 3
# Its last sweeps gain little, so a fit that must go further gives it up this many times sooner.
SOONER = 100
# For each variable, panels are solved to this share of the last sweep's change, and at first to this.
TIGHTNESS, FIRST_TOLERANCE, CAREFUL_TOLERANCE = 1e-3, 3e-4, 1e-10
# Over-relaxation rises by RISE, up to a cap, whenever a sweep's change is more than SLOW times the last.
FIRST_RELAXATION, RISE, SLOW, CAP = 1.2, 0.125, 0.07, 1.45
# Once panels too ill-conditioned to converge have cost this many matrix products, splitting is quicker.
# It has one step for all variables, so that holds only for variances within this factor of each other.
WASTE, EVEN = 100, 30


class PanelBlock:
    """`forecast` is the change expected of the next sweep, which is about the gap.

    After a breakdown it starts again carefully: in double precision, with exact panels and no relaxation.
    """

    def __init__(self, x: Array, pieces: Pieces, class_weights: Array) -> None:
        self.pieces, self.class_weights = pieces, class_weights
        self.classes, self.size = x.shape[:2]
        rotates = pieces.is_euclidean and set(pieces.numbers) == {cells.RADIUS}
        self.grouping = Grouping(x, pieces.labels, rotates)
        self.x, own = self.grouping.forward(x), np.arange(self.size)
        self.own = slice(None), own, own
        self.given = {
            kind: self.grouping.sorted(np.asarray(values)) if np.ndim(values) else values
            for kind, values in pieces.numbers.items()
        } | {cells.X: self.x}
        self.variances = self.x[self.own] - _diagonal(self.given.get(cells.LOWER, 0.0))
        # A singular group has an eigenvalue of either sign.
        least = 16 * EPSILON * self.size * self.variances.max() if self.grouping.bases else 0.0
        self.is_sound = bool(np.all((self.variances > least) & (self.variances < np.inf)))
        self.is_careful, self.forecast, self.wasted = False, np.inf, 0.0
        if self.is_sound:
            extreme = np.abs(np.log([self.variances, self.variances / class_weights[:, None]])).max()
            self._start(x.size > SINGLE_ENTRIES and extreme < np.log(SINGLE_RANGE))

    def _start(self, is_single: bool) -> None:
        """V is x shrunk toward its diagonal as far as C allows, and theta is diagonal."""
        self._allocate(np.float32 if is_single else np.float64)
        between, within = ascent.largest_shares(self.numbers, self.iterates, self.penalty)
        v, owners = self.iterates.v[:, : self.size, : self.size], self.grouping.owners
        np.multiply(self.x, 1 - between, out=v, casting="same_kind")
        if self.grouping.spans_groups:
            np.multiply(self.x, 1 - within, out=v, where=owners[:, None] == owners, casting="same_kind")
        v[self.own], self.iterates.theta[self.own] = self.variances, self._diagonal_theta()
        self.iterates.precisions[:, : self.size] = 1 / self.variances
        self.tolerance = CAREFUL_TOLERANCE if self.is_careful else FIRST_TOLERANCE
        self.tolerance *= self.class_weights.mean()
        self.relaxation, self.changes = 1.0, list[float]()

    def _diagonal_theta(self) -> Array:
        return -self.class_weights[:, None] / self.variances

    def _allocate(self, dtype: type) -> None:
        classes, starts, labels = self.classes, self.grouping.starts, self.pieces.labels
        # An odd number of vectors keeps a column from falling in one set of the cache.
        width = padded(self.size) | LANES
        extent = classes * int(np.diff(starts).max()) * width + 3 * LANES
        require_room(panel.ROWS + ascent.WIDE_ROWS, extent, f"a block of {self.size:,} variables")

        def zeros(*shape: int) -> Array:
            buffer: Array = np.zeros(math.prod(shape) + LANES, dtype)
            return aligned(buffer, math.prod(shape[:-1]), shape[-1]).reshape(shape)

        self.iterates = ascent.Iterates(
            zeros(classes, width, width),
            zeros(classes, self.size, width),
            zeros(classes, width),
            np.zeros((len(starts) - 1,) * 2, bool),
            zeros(panel.ROWS, extent),
            zeros(ascent.WIDE_ROWS, extent),
            np.zeros((ascent.LISTS, width + LANES), np.int64),
        )
        self.iterates.wide[cells.METRIC] = 1
        self.penalty = cells.Penalty(
            sum(1 << kind for kind in self.given),
            self.pieces.is_euclidean,
            labels is None or len(labels) == 1,
            self.grouping.spans_groups,
            float(np.finfo(dtype).eps),
        )
        self._tabulate()

    def _tabulate(self) -> None:
        """A kind of number that is the same off the diagonal takes one row of the table."""
        size, v = self.size, self.iterates.v
        rows = {kind: _distinct_rows(values, kind == cells.X) for kind, values in self.given.items()}
        table = np.zeros((sum(each[..., 0].size for each in rows.values()), v.shape[2]), v.dtype)
        places = np.zeros((cells.KINDS, self.classes, size), np.int64)
        diagonals, top = np.zeros(places.shape, v.dtype), 0
        for kind, each in rows.items():
            numbers: Array = top + np.arange(each[..., 0].size).reshape(each.shape[:2])
            with np.errstate(over="ignore"):
                table[top : top + numbers.size].reshape(*numbers.shape, -1)[..., :size] = each
                # There is one step fewer than classes.
                diagonals[kind] = np.resize(_diagonal(self.given[kind]), (self.classes, size))
            places[kind], top = np.resize(numbers, (self.classes, numbers.shape[1])), top + numbers.size
        grouping = self.grouping
        self.numbers = ascent.Numbers(
            table, places, diagonals, self.class_weights, grouping.starts, grouping.owners
        )

    def set_quadratic(self, x: Array, ridge: Array) -> None:
        """Go on with this in place of x, and with `ridge * theta^2 / 2` added."""
        self.given |= {cells.X: self.grouping.sorted(x), cells.RIDGE: self.grouping.sorted(ridge)}
        self._tabulate()

    def sweep(self, job: Job) -> float:
        """The change. It is NaN on a breakdown, and infinite if the time ran out part of the way."""
        iterates, groups = self.iterates, len(self.iterates.marks)
        is_single = iterates.v.dtype == np.float32
        # Entries of V decay with distance in the graph, and subnormal numbers are slow.
        dust = self.variances.min() * (1e-10 if is_single else 1e-100)
        arguments = self.numbers, iterates, self.penalty, self.tolerance, self.relaxation, dust
        change, stride = 0.0, 1 + STRETCH_ENTRIES * groups // (self.x.size * self.size)
        for begin in range(0, groups, stride):
            if begin and job.is_over:
                return np.inf
            gained, wasted = ascent.sweep(*arguments, begin, min(begin + stride, groups))
            change, self.wasted = change + gained, self.wasted + wasted
            if self.wasted > WASTE * self.size**3 and self.variances.max() < EVEN * self.variances.min():
                return np.nan
            if not 0 <= change < np.inf:
                if self.is_careful:
                    return np.nan
                self.is_careful, self.forecast = True, np.inf
                self._start(False)
                return np.inf
        self._adapt(change)
        if is_single and (
            change < SINGLE_FLOOR * (SOONER if job.decides else 1) * self.size * self.class_weights.sum()
            or np.argmin(self.changes) < len(self.changes) - SINGLE_PATIENCE
        ):
            self._allocate(np.float64)
            for old, new in zip(iterates[:4], self.iterates):
                new[...] = old
        return change

    def _adapt(self, change: float) -> None:
        ratio = min(change / self.changes[-1], 1.0) if self.changes and self.changes[-1] else 1.0
        self.changes.append(change)
        self.tolerance = min(self.tolerance, TIGHTNESS * change / self.size)
        rise = RISE if ratio > SLOW and len(self.changes) > 2 else 0.0
        self.relaxation = 1.0 if self.is_careful else min(max(self.relaxation + rise, FIRST_RELAXATION), CAP)
        self.forecast = change * max(ratio, 0.02)

    def theta(self, share: float = 1.0) -> Array:
        """Each entry from the later panel. With a `share` below 1, pulled toward the start."""
        theta = np.empty(self.x.shape)
        ascent.symmetrise(self.iterates.theta, theta)
        if share < 1:
            theta = share * np.nan_to_num(theta)
            theta[self.own] += (1 - share) * self._diagonal_theta()
        return self._restored(theta)

    def v(self) -> Array:
        return self._restored(self.iterates.v[:, : self.size, : self.size])

    def _restored(self, matrices: Array) -> Array:
        matrices = self.grouping.backward(matrices)
        if self.grouping.bases:
            ascent.symmetrise(matrices, matrices)
        return matrices


def _diagonal(values: Values) -> Values:
    return np.diagonal(values, axis1=1, axis2=2) if np.ndim(values) else values


def _distinct_rows(values: Values, varies: bool) -> Array:
    """Matrices, or one number in their shape if that is all they hold off the diagonal."""
    values = np.asarray(values)
    if values.ndim and (size := values.shape[-1]) > 1 and not varies:
        off = values.reshape(len(values), -1)[:, 1:].reshape(-1, size - 1, size + 1)[..., :-1]
        values = values if (off != off[0, 0, 0]).any() else off[0, 0, 0]
    return values if values.ndim else values.reshape(1, 1, 1)
