"""Penalties on higher or lagged differences along the lines of one axis: trend filtering."""

from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse

from cse.runtime.core.arrays import EPSILON, SLACK, Array, Values, largest
from cse.runtime.core.convex import ConvexSet, Unsure
from cse.runtime.core.layout import Layout
from cse.runtime.sets.intervals import Intervals

# The most corrections to a guess of the knots. The barrier's steps cost about as much as this many.
PIVOTS = 20
# The most interior-point steps, and conjugate gradient steps on one face.
BARRIER_STEPS = 80
REFINEMENTS = 40


class Stencils(ConvexSet):
    """Each `taps @ theta[window]` costs `upper` per unit above 0 and `-lower` per unit below.

    The bounds are given at the first entry of the window. C is the image D'u of their box, so the prox
    is a banded quadratic program in the flows u. Any flows in the box give a true dual bound.
    """

    def __init__(
        self, layout: Layout, axis: str, taps: tuple[float, ...], lower: Values, upper: Values
    ) -> None:
        lines = layout.lines(axis)
        starts = np.arange(max(lines.shape[1] - len(taps) + 1, 0))
        windows = lines[:, starts[:, None] + np.arange(len(taps))].reshape(-1, len(taps))
        self.lower, self.upper = (
            np.broadcast_to(end, layout.size)[windows[:, 0]] + 0.0 for end in (lower, upper)
        )
        self.costs, self.width = Intervals(layout, self.lower, self.upper), len(taps)
        self.taps = np.array(taps, float)
        self.windows, self.size = windows, layout.size
        # For each flow in the last prox: -1 on its lower bound, 1 on its upper bound, 0 between them.
        self.sides = np.zeros(len(windows))

    @cached_property
    def matrix(self) -> scipy.sparse.csr_array:
        count, rows = len(self.windows), np.arange(0, self.windows.size + 1, self.width)
        entries = np.tile(self.taps, count), self.windows.ravel(), rows
        return scipy.sparse.csr_array(entries, (count, self.size))

    @cached_property
    def transposed(self) -> scipy.sparse.csr_array:
        return self.matrix.T.tocsr()

    @cached_property
    def bands(self) -> Array:
        """Of DD', below its diagonal."""
        gram, count = self.matrix @ self.transposed, len(self.windows)
        bands = np.zeros((min(self.width, count), count))
        for offset, band in enumerate(bands):
            band[: count - offset] = gram.diagonal(offset)
        return bands

    @property
    def is_idle(self) -> bool:
        return not (self.lower.any() or self.upper.any())

    def value(self, theta: Array) -> float:
        differences = self.matrix @ theta
        return self.costs.value(np.where(np.abs(differences) <= self._rounding(theta), 0.0, differences))

    def prox(self, v: Array, step: float) -> Array:
        if not len(self.sides):
            return v.copy()
        unit = largest(v) or 1.0
        v, lower, upper = v / unit, step / unit * self.lower, step / unit * self.upper
        if (theta := self._pivot(v, lower, upper)) is None:
            flows = self._barrier(v, lower, upper)
            if self.is_over() or (theta := self._pivot(v, lower, upper)) is None:
                theta = v - self.transposed @ flows
        return unit * theta

    def has_knots_of(self, theta: Array) -> bool:
        """Whether theta bends just where the flows of the last prox were on their bounds, and that way."""
        differences, rounding = self.matrix @ theta, self._rounding(theta)
        misses = np.where(self.sides == 0, np.abs(differences), -self.sides * differences)
        return bool(np.all((misses <= rounding) | (self.lower == self.upper)))

    def unsure(self, v: Array, step: float, radius: Values) -> Unsure:
        """Flows gather errors without bound along a run, so the faces of nearby levels are compared."""
        differences, sides = np.abs(self.matrix @ self.prox(v, step)), self.sides
        is_faint = (sides != 0) & (differences <= radius * np.abs(self.taps).sum())
        self.prox(v, step * (1 - min(radius / (largest(v) or 1.0), 0.5)))
        return Unsure.of(sides == 0, (is_faint | (self.sides != sides)) & (self.lower < self.upper))

    def _rounding(self, theta: Array) -> float:
        return 16 * EPSILON * float(np.abs(self.taps).sum()) * largest(theta)

    def _factor(self, free: Array, damping: Values = 0.0) -> tuple[Array, bool]:
        """Of DD' on the free flows; the others get rows of their own."""
        bands = self.bands.copy()
        for offset in range(1, len(bands)):
            bands[offset, :-offset] *= free[:-offset] & free[offset:]
        bands[0] += damping
        try:
            return scipy.linalg.cholesky_banded(bands, lower=True), True
        except np.linalg.LinAlgError:  # a long run of free flows is singular to rounding
            bands[0] *= 1 + 8 * EPSILON * self.width
            return scipy.linalg.cholesky_banded(bands, lower=True), True

    def _pivot(self, v: Array, lower: Array, upper: Array) -> Array | None:
        """The exact prox, if a few corrections to the last `sides` find it."""
        for _ in range(PIVOTS if self.sides.any() else 1):
            free = (self.sides == 0) & (lower < upper)
            flows = np.where(free, 0.0, np.where(self.sides > 0, upper, lower))
            flows, theta = self._flatten(free, flows, v - self.transposed @ flows)
            if self.is_over():
                break
            released = (self.sides * (self.matrix @ theta) < -self._rounding(v)) & (lower < upper)
            slack = SLACK * np.abs(flows)
            crossed = 1.0 * (flows - slack > upper) - (flows + slack < lower)
            if not (released.any() or crossed.any()):
                return theta
            # Flows are smooth, so one knot at the peak of a run of them brings the rest within bounds.
            excess = np.pad(np.maximum(flows - upper, lower - flows), 1, constant_values=-np.inf)
            is_peak = (excess[1:-1] >= excess[:-2]) & (excess[1:-1] > excess[2:])
            self.sides = np.where(released, 0.0, self.sides + crossed * is_peak)
        return None

    def _flatten(self, free: Array, flows: Array, theta: Array) -> tuple[Array, Array]:
        """Move the free flows until their differences vanish.

        On a long run the factor misjudges a few smooth directions, which conjugate gradients find.
        Correcting theta itself keeps large flows from rounding its differences.
        """
        factor, rounding = self._factor(free), self._rounding(theta) / 16
        move, shift, length = np.zeros(len(flows)), np.zeros(len(theta)), 1.0
        for _ in range(REFINEMENTS):
            differences = free * (self.matrix @ theta)
            if largest(differences) <= min(rounding, self._rounding(theta) / 4) or self.is_over():
                break
            guess = scipy.linalg.cho_solve_banded(factor, differences, check_finite=False)
            move = guess - (shift @ (self.transposed @ guess)) / length * move
            shift = self.transposed @ move
            if not (length := shift @ shift):
                break
            share = (differences @ move) / length
            flows, theta = flows + share * move, theta - share * shift
        return flows, theta

    def _barrier(self, v: Array, lower: Array, upper: Array) -> Array:
        """Flows in the box by a predictor-corrector interior-point method, and a new guess of `sides`."""
        free, signs = lower < upper, np.array([[1.0], [-1.0]])
        ends = np.array([lower, upper])
        bounded = np.isfinite(ends) & free
        margin = np.minimum((upper - lower) / 2, 1.0)
        flows = np.clip(0.0, lower + margin, upper - margin)
        rooms = np.where(bounded, signs * (flows - ends), 1.0)
        prices = bounded * np.minimum(rooms.min(axis=0), 1.0) / rooms
        for _ in range(BARRIER_STEPS):
            gap = float(np.vdot(rooms, prices))
            if gap <= EPSILON * min(float(v @ v), np.abs(flows).sum()) or self.is_over():
                break
            pull = self.matrix @ (v - self.transposed @ flows)
            factor, targets = self._factor(free, (prices / rooms).sum(axis=0)), np.zeros(rooms.shape)
            for _ in ("predictor", "corrector"):
                push = (signs * targets / rooms).sum(axis=0)
                move = scipy.linalg.cho_solve_banded(factor, free * (pull + push))
                widening = bounded * signs * move
                rise = (targets - prices * widening) / rooms - prices
                steepest = max(-(widening / rooms).min(), -(rise[bounded] / prices[bounded]).min())
                length = 0.99 / max(steepest, 0.99)
                reached = float(np.vdot(rooms + length * widening, prices + length * rise))
                targets = bounded * ((reached / gap) ** 3 * gap / bounded.sum() - widening * rise)
            flows, rooms, prices = flows + length * move, rooms + length * widening, prices + length * rise
        held = bounded & (prices * np.minimum(np.abs(flows), 1.0) > rooms)
        self.sides = 1.0 * held[1] - held[0]
        return np.clip(flows, lower, upper)
