"""The method of multipliers on a factor of theta, with semismooth Newton steps on the Fantope's face.

Each entry's step follows the lengths of its two rows of the factor, so faint rows converge as fast as others.
"""

import math

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array
from cse.runtime.linear import factors
from cse.runtime.solvers.fantope import kernels
from cse.runtime.solvers.fantope.face import FactorBlock, FactorPoint, Lagrangian, WeightBounds, times
from cse.runtime.solvers.fantope.hessian import Hessian

ROUNDING = 64 * EPSILON
# The typical curvature is at least this, and this share of a typical z.
LEAST_CURVATURE, Z_CURVATURE = 1e-14, 0.1
# The curvature of a vector grows by this share of its height above the level.
STIFFENING = 0.3
# A direction with less than this share of the typical curvature may be flat.
FLAT = 1e-3

# The step of the multipliers, relative to the curvature.
FIRST_STEP, LEAST_STEP, MOST_STEP = 0.03, 1e-12, 1.0
# Rows shorter than this share of the longest, squared, get the step of one that long.
SHORT = 3e-2
# The multipliers move once the gradient is this small beside their move, both squared. Conjugate gradients
# aim at a share of that.
INNER, CG_SHARE = 0.05, 1e-4
# They also move once the factor's error is this small, or after so many Newton steps.
SETTLED, MOST_TRIES = 1e-10, 25
# Their step grows after many Newton steps. It shrinks after few, if their move keeps this share of the last.
MANY_TRIES, FEW_TRIES, SLOW = 5, 2, 0.2
# After a move this small, their step grows back to this.
STILL, STILL_STEP = 1e-12, 1e-3
# They need not be known as closely as the factor.
DUAL_SHARE = 1e-2

# Damping, relative to the curvature, falls by the factor after a step of good length, and otherwise rises.
FIRST_DAMPING, LEAST_DAMPING, RAISED_DAMPING, MOST_DAMPING = 1e-2, 1e-9, 1e-6, 1e-1
DAMPING_FACTOR, GOOD_LENGTH = 4, 0.1

# A step is at most this share of a full column's length.
REACH = 0.5
# The line search ends once only this share of the slope is left, or at any descent after enough lengths.
SLOPE_LEFT, ENOUGH_LENGTHS, MOST_LENGTHS = 0.7, 6, 20
# Where it may cut its bracket, and the square of the cut when the slopes give no chord.
LEAST_CUT, MOST_CUT, BLIND_SHARE = 0.1, 0.7, 0.06
# A column is firm above this share of the longest, and dead with a weight below this share of the cap.
FIRM, DEAD = 1e-3, 1e-15
# Keeps a sum of weights positive.
TINY = 1e-100
# How many ever longer gradient steps a change of face tries.
MOST_FACES = 12


class FactorMultipliers:
    """`error` estimates how far the factor is from a stationary one of its rank."""

    def __init__(
        self,
        blocks: list[FactorBlock],
        spectrum: WeightBounds,
        symmetric: bool,
        vectors: Array,
        weights: Array,
    ) -> None:
        self.blocks, self.spectrum, self.multiple = blocks, spectrum, 1.0 if symmetric else 2.0
        self.step, self.error, self.last_move, self.damping = FIRST_STEP, math.inf, math.inf, FIRST_DAMPING
        self.work = 0.0
        self.tries, self.most_products, self.is_stuck = 0, 0, False
        duals = [(block, block.x - block.z) for block in blocks]
        self.least_curvature = max(
            [LEAST_CURVATURE, *(Z_CURVATURE * np.abs(block.z).mean() for block in blocks)]
        )
        self.restart(vectors, weights, duals, np.einsum("ia,ia->a", vectors, times(duals, vectors)))

    def restart(
        self, vectors: Array, weights: Array, duals: list[tuple[FactorBlock, Array]], quotients: Array
    ) -> None:
        """Choose the steps. The curvature is that of a typical row, so one large variable does not set it."""
        diagonal = [dual.diagonal() for _, dual in duals if self.multiple == 1] or [np.zeros(1)]
        distances = np.sort(np.abs((quotients.min() if len(weights) else 0.0) - np.concatenate(diagonal)))
        self.curvature = max(float(distances[len(distances) // 2]), self.least_curvature)
        # How far each row yields to a change in z. A vector far above the level yields little.
        yields = vectors**2 / (self.curvature + STIFFENING * (quotients - quotients.min(initial=np.inf)))
        short = SHORT * self.spectrum.cap * yields.max(axis=0, initial=0.0).min(initial=1 / self.curvature)
        steps = self.step * (yields @ weights + short)
        self.lagrangian = Lagrangian(self.blocks, self.spectrum, self.multiple, steps)
        self.point = FactorPoint(self.lagrangian, vectors, weights)

    def advance(self, most_work: float) -> None:
        """A Newton step, and then the multipliers' if the point is close enough to the minimum."""
        if len(self.point.weights):
            self.change_face()
            self.point.align()
        if not len(self.point.weights):
            self.error = 0.0
            return
        start, hessian = self.point, Hessian(self.lagrangian, self.point, self.curvature, self.most_products)
        inner = INNER * (self.step / FIRST_STEP) ** 0.5
        direction = hessian.solve(
            self.damping * self.curvature, CG_SHARE * inner * start.move, most_work - self.work
        )
        direction = start.unturned(direction)
        length, turn = self.search(direction)
        self.is_stuck = not length
        self.work += hessian.work()
        self.most_products = max(self.most_products, hessian.products)
        point, self.tries = self.point, self.tries + 1
        if length > GOOD_LENGTH:
            self.damping = max(self.damping / DAMPING_FACTOR, LEAST_DAMPING)
        else:
            self.damping = min(max(DAMPING_FACTOR * self.damping, RAISED_DAMPING), MOST_DAMPING)
        gradient = point.gradient @ turn
        left = abs(np.vdot(gradient, hessian.preconditioned(gradient)))
        move = math.sqrt(point.move * self.step / self.curvature)
        rounding = (
            ROUNDING * (np.abs(point.quotients).max() + self.curvature) * math.sqrt(point.weights.sum())
        )
        before, after = (
            max(float(np.linalg.norm(g)) - rounding, 0) / self.curvature for g in (start.gradient, gradient)
        )
        # Where solutions tie, rounding in the gradient makes long steps that change nothing.
        primal = move + min(float(np.linalg.norm(direction)), before / FLAT)
        self.error = max(primal, DUAL_SHARE * after)
        if self.tries > 1:  # the face is yet to be tested
            self.error = max(self.error, SETTLED)
        if left <= inner * point.move or primal < SETTLED or self.tries > MOST_TRIES:
            self.move_multipliers()
            self.step = self.next_step(move)
            self.last_move, self.tries = move, 0
            point.align()
            self.restart(point.vectors, point.weights, point.duals, point.quotients.diagonal())

    def next_step(self, move: float) -> float:
        """A shorter step makes the multipliers converge faster, and the minimum harder to find."""
        if move < STILL:  # a short step magnifies rounding in the multipliers
            return max(self.step, min(10 * self.step, STILL_STEP))
        if self.tries > MANY_TRIES:
            return min(self.step * 2, MOST_STEP)
        if move > SLOW * self.last_move and self.tries <= FEW_TRIES:
            return max(self.step / 3, LEAST_STEP)
        return self.step

    def move_multipliers(self) -> None:
        for block, dual in self.point.duals:
            np.subtract(block.x, dual, out=block.z)

    def search(self, direction: Array) -> tuple[float, Array]:
        """Move to where the slope has mostly gone. Returns the length, and how the columns have turned."""
        start, reach = self.point, REACH * math.sqrt(self.spectrum.cap)
        length = min(1.0, reach / (float(np.linalg.norm(direction)) or 1.0))
        edge = start.room(direction, self.spectrum.cap)
        length, slope = min(length, edge), start.slope(direction)
        rounding = self.rounding()
        low, high, found = (0.0, slope), None, (0.0, np.eye(len(start.weights)))
        for attempt in range(MOST_LENGTHS):
            factor = start.factor + length * direction
            vectors, roots, turn = factors.svd(factor)
            weights = self.on_face(roots**2, start.is_full.sum() + (length == edge))
            # The product keeps the digits of faint rows, but not those of faint columns.
            is_firm, kept = roots > FIRM * roots[0], weights > DEAD * self.spectrum.cap
            vectors[:, is_firm], turn = factor @ turn[is_firm].T / roots[is_firm], turn[kept]
            point = FactorPoint(self.lagrangian, vectors[:, kept], weights[kept])
            change, new = point.value - start.value, point.slope(direction @ turn.T)
            if change < -rounding or (change <= rounding and new <= -slope):
                self.point, found = point, (length, turn)
                if high is None or new > SLOPE_LEFT * slope or attempt > ENOUGH_LENGTHS:
                    break
                low = length, new
            else:
                high = length, new
            # A kink makes the slope convex, so that its chord crosses 0 too early.
            share = low[1] / (low[1] - high[1]) if high[1] > 0 > low[1] else BLIND_SHARE
            length = low[0] + (high[0] - low[0]) * min(max(math.sqrt(share), LEAST_CUT), MOST_CUT)
        return found

    def on_face(self, weights: Array, least_full: int) -> Array:
        """Descending weights, scaled to the face of the point or to one of its edges."""
        point, (cap, least, most) = self.point, self.spectrum
        weights = np.maximum(weights, TINY)
        total = point.weights.sum() if point.is_tight else None
        for full in range(least_full, len(weights) + 1):
            weights[:full], rest = cap, weights[full:]
            if len(rest):
                wanted = total or min(max(weights.sum(), least), most)
                rest *= max(wanted - full * cap, TINY) / rest.sum()
            if not len(rest) or rest[0] <= cap:
                break
        return weights

    def change_face(self, extra: Array | None = None) -> None:
        """Take a projected gradient step in the span of the vectors, if it changes the face."""
        point = self.point
        vectors, quotients = point.vectors, point.quotients
        weights = np.diag(point.weights)
        if extra is not None:
            vectors = np.linalg.qr(np.hstack([vectors, extra]))[0]
            every = [(block, block.x - block.z) for block in self.blocks]
            quotients, old = vectors.T @ times(every, vectors), vectors.T @ point.factor
            weights = old @ old.T
        lengths = np.einsum("ia,ia->i", vectors, vectors)
        step = 4 / (self.multiple * lengths.sum() * (lengths / self.lagrangian.steps).sum())
        for attempt in range(MOST_FACES):
            values, turn = factors.eigh(weights + step * 4**attempt * (quotients + quotients.T) / 2)
            kernels.fill(values, *self.spectrum)
            kept = np.flatnonzero(values > DEAD * self.spectrum.cap)[::-1]
            if not attempt and extra is None and not self.is_stuck:
                is_full, is_tight = self.spectrum.face(values)
                is_released = is_full.sum() < point.is_full.sum() or is_tight < point.is_tight
                is_bound = (
                    len(kept) < len(values)
                    or is_full.sum() > point.is_full.sum()
                    or is_tight > point.is_tight
                )
                # Away from the face's minimum, the slopes may be wrong about which bound to let go.
                if not (is_bound or (is_released and not self.tries)):
                    return
            trial = FactorPoint(self.lagrangian, vectors @ turn[:, kept], values[kept])
            if attempt and not trial.value < self.point.value - self.rounding():
                return
            self.point = trial

    def rounding(self) -> float:
        """In the Lagrangian's value."""
        return ROUNDING * (np.abs(self.point.quotients.diagonal()) + self.curvature) @ self.point.weights
