"""Mehrotra's predictor-corrector steps for `c'u + sum of f(w)`, with `w = L u + b` and f separable."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, largest
from cse.runtime.generators.formula import Quadratic
from cse.runtime.graph.interior_rows import BoundedRows
from cse.runtime.graph.interior_systems import REGULARISATION, NewtonSystem

# How far a step goes toward the boundary, at the least.
FRACTION = 0.99
HALVINGS = 40
# After so many steps in a row that are shorter than this, the point moves away from its bounds.
SHORT, BLOCKED_STEPS = 0.1, 2
# On a face, a bound holds this much more stiffly than the barrier made it, or this much less.
DECISIVE = 1e6
FACE_STEPS = 3
# The damping of the equations once they have proved singular.
PROXIMAL = 1e-7


class Candidate(NamedTuple):
    """`held` marks the rows whose w is exactly at a kink or a bound."""

    u: Array
    w: Array
    y: Array
    held: Array


class InnerPoint(NamedTuple):
    """A point, or a step. Each finite bound has the `room` that t leaves it, and a price."""

    u: Array
    t: Array
    room: Array
    price: Array

    def moved(self, step: "InnerPoint", length: float) -> "InnerPoint":
        return InnerPoint(*(own + length * change for own, change in zip(self, step)))


class Mehrotra:
    """`pieces` has the primal rows first. `w` and `y` are the rows' own values, which `L u + b` tends to."""

    def __init__(self, cost: Array, pieces: Sequence[BoundedRows]) -> None:
        self.cost, self.offset = cost, np.concatenate([piece.offset for piece in pieces])
        sizes = [len(piece.offset) for piece in pieces]
        self.spans = [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes))]
        self.formulas = [(span, piece.formula) for span, piece in zip(self.spans, pieces) if piece.formula]
        self.bent = [(span, formula) for span, formula in self.formulas if not formula.is_parabola]
        self.split = sum(size for size, piece in zip(sizes, pieces) if not piece.is_dual)
        self.lower = np.concatenate([np.broadcast_to(p.lower, size) for p, size in zip(pieces, sizes)])
        self.upper = np.concatenate([np.broadcast_to(p.upper, size) for p, size in zip(pieces, sizes)])
        floored, capped = np.flatnonzero(self.lower > -np.inf), np.flatnonzero(self.upper < np.inf)
        self.at, self.bounds = np.r_[floored, capped], np.r_[self.lower[floored], self.upper[capped]]
        self.signs = np.r_[np.ones(len(floored)), -np.ones(len(capped))]
        self.unbounded = np.isinf(self.lower) & np.isinf(self.upper)
        self.has_formula = np.repeat([piece.formula is not None for piece in pieces], sizes)
        self.rigid = self.unbounded & ~self.has_formula & (np.arange(len(self.offset)) >= self.split)
        self.is_bent = np.repeat([bool(p.formula and not p.formula.is_parabola) for p in pieces], sizes)
        self.blocked, self.damping, self.proximal = 0, 1.0, 0.0
        self.system = NewtonSystem([piece.matrix for piece in pieces], self.rigid)
        self._start()

    def _per_row(self, values: Array) -> Array:
        return np.bincount(self.at, values, len(self.offset))

    def _swapped(self, first: Array, second: Array) -> Array:
        """The first on primal rows, and the second on dual rows."""
        return np.concatenate([first[: self.split], second[self.split :]])

    def _derivative(self, name: str, t: Array) -> Array:
        values = np.zeros(len(t))
        for span, formula in self.formulas:
            if isinstance(formula, Quadratic) and formula.is_parabola:
                values[span] = formula.a * t[span] + formula.b if name == "slope" else formula.a
            else:
                values[span] = getattr(formula, name)(t[span])
        return values

    def enter(self, state: InnerPoint) -> None:
        """Take up a point, and measure it."""
        self.state, self.slope = state, self._derivative("slope", state.t)
        response = self.slope - self._per_row(self.signs * state.price)
        self.w, self.y = self._swapped(state.t, response), self._swapped(response, state.t)
        self.primal_miss = self.system.apply(state.u) + self.offset - self.w
        self.dual_miss = self.cost + self.system.adjoint(self.y)
        self.gap = float(state.room @ state.price)

    @property
    def error(self) -> float:
        """An estimate of the duality gap."""
        misses = np.abs(self.primal_miss) @ np.abs(self.y) + np.abs(self.dual_miss) @ np.abs(self.state.u)
        return self.gap + float(misses)

    @property
    def misses(self) -> Array:
        return np.array([largest(self.primal_miss), largest(self.dual_miss)])

    def _factor(self, stiffness: Array) -> None:
        self.stiffness = stiffness
        self.system.factor(self._swapped(1 / stiffness, stiffness), self.usual, self.proximal)

    def _direction(self, push: Array, ratio: Array, refine: bool = False) -> InnerPoint:
        """The Newton step on which each room moves with t, and each price by `push - ratio * that`."""
        shift = -self._per_row(self.signs * push)
        target = self._swapped(-shift / self.stiffness, shift) - self.primal_miss
        du, dy = self.system.solve(-self.dual_miss, target, refine)
        dt = self._swapped((dy - shift) / self.stiffness, dy)
        widening = self.signs * dt[self.at]
        return InnerPoint(du, dt, widening, push - ratio * widening)

    def _longest(self, step: InnerPoint) -> float:
        """The length of step that reaches the boundary."""
        state = self.state
        fall = min((step.room / state.room).min(initial=0.0), (step.price / state.price).min(initial=0.0))
        return -1 / fall if fall else np.inf

    def step(self) -> None:
        _, _, room, price = state = self.state
        ratio, curvature = price / room, self._derivative("curvature", state.t)
        self._factor(np.maximum(curvature + self._per_row(ratio), self.damping * self.least))
        step, length = self._direction(-price, ratio, refine=not self.gap), 1.0
        if self.gap:
            reach = min(self._longest(step), 1.0)
            share = (room + reach * step.room) @ (price + reach * step.price) / self.gap
            aim = share**3 * self.gap / len(room)
            # A predictor that is blocked at once says little about second order.
            second = step.room * step.price * (1.0 if reach > 0.1 else reach)
            step = self._direction((aim - second) / room - price, ratio, refine=True)
            length = min(max(FRACTION, 1 - share) * self._longest(step), 1.0)
        is_blocked = length < SHORT
        if self.bent:
            length, full = self._trusted(step, length, curvature), length
            self.damping = float(
                np.clip(self.damping * (0.1 if length == full else 10), 1, 1 / REGULARISATION)
            )
        error, misses = self.error, self.misses
        self.enter(state.moved(step, length))
        # An exact step on linear equations shrinks their misses, so growth means that the factor has failed.
        if not (self.proximal or self.bent or self.error < 10 * error or (self.misses < 2 * misses).all()):
            self.proximal = PROXIMAL
            self.enter(state)
            return self.step()
        self.blocked = self.blocked + 1 if is_blocked else 0
        if self.blocked == BLOCKED_STEPS and self.error > 3 * self.gap:
            self._back_off()

    def _back_off(self) -> None:
        """A start too near the bounds leaves no room to meet the equations."""
        u, t, room, price = self.state
        wider = 10 * room * np.isinf(self.upper - self.lower)[self.at] * ~self.is_bent[self.at]
        self.blocked = 0
        self.enter(InnerPoint(u, t + self._per_row(self.signs * wider), room + wider, 10 * price))

    def _trusted(self, step: InnerPoint, length: float, curvature: Array) -> float:
        """Shorten the step until the formulas' slopes do not overshoot what Newton's method expects."""
        t, descent = self.state.t, float(step.t @ (self.stiffness * step.t))
        rounding = EPSILON * np.abs(self.slope) @ np.abs(step.t)
        for _ in range(HALVINGS):
            excess = 0.0
            for span, formula in self.bent:
                move = step.t[span]
                surprise = (
                    formula.slope(t[span] + length * move)
                    - self.slope[span]
                    - length * curvature[span] * move
                )
                excess += float(np.maximum(surprise * move, 0.0).sum())
            if excess <= (1.5 - length) * descent + self.gap / 2 + rounding:
                break
            length /= 2
        return length

    def face(self, before: InnerPoint, is_damped: bool) -> Candidate:
        """The optimum on the face that the step from `before` points to."""
        state, proximal = self.state, self.proximal
        self.proximal = PROXIMAL if is_damped else proximal
        # Of a bound's room and price, the one that is to vanish shrinks faster.
        holds = (state.room * before.price < state.price * before.room) & self._reachable
        ratio = state.price / state.room * np.where(holds, DECISIVE, 1 / DECISIVE)
        for step in range(FACE_STEPS):
            _, t, room, price = self.state
            if self.bent or not step:
                self._factor(np.maximum(self._derivative("curvature", t) + self._per_row(ratio), self.least))
            moved = self.state.moved(
                self._direction(np.where(holds, -ratio * room, -price), ratio, refine=True), 1.0
            )
            for span, _ in self.bent:  # a formula may be undefined outside its bounds
                moved.t[span] = np.clip(
                    moved.t[span], (t + 99 * self.lower)[span] / 100, (t + 99 * self.upper)[span] / 100
                )
            self.enter(moved)
        t = np.clip(self.state.t, self.lower, self.upper)
        t[self.at[holds]] = self.bounds[holds]
        self.enter(self.state._replace(t=t, price=np.maximum(self.state.price, 0.0) * holds))
        is_bound = self._per_row(holds) > 0
        found = self._candidate(self._swapped(is_bound, ~is_bound & ~self.has_formula))
        self.proximal = proximal
        self.enter(state)
        return found

    def inner(self) -> Candidate:
        """The point that meets the linear equations at the present gap."""
        state = self.state
        ratio = state.price / state.room
        self._factor(np.maximum(self._derivative("curvature", state.t) + self._per_row(ratio), self.least))
        step = self._direction(0 * ratio, ratio, refine=True)
        self.enter(state.moved(step, min(FRACTION * self._longest(step), 1.0)))
        found = self._candidate(self.rigid)
        self.enter(state)
        return found

    def _candidate(self, held: Array) -> Candidate:
        return Candidate(self.state.u, self.w, self.y - self.system.absorbing(self.dual_miss), held)

    @cached_property
    def _reachable(self) -> Array:
        """No optimum lies on a bound at which the formula's slope is infinite."""
        ends = [
            self._derivative("slope", np.where(np.isinf(end), self.state.t, end))
            for end in (self.lower, self.upper)
        ]
        return np.isfinite(np.where(self.signs > 0, ends[0][self.at], ends[1][self.at]))

    def _start(self) -> None:
        """One Newton step with every bound replaced by a spring, moved inside as Mehrotra does."""
        lower, upper = self.lower, self.upper
        reach = self._sizes()
        margin = np.fmin(reach, (upper - lower) / 2)
        t = np.clip(0.0, lower + margin, upper - margin)
        t = np.where(np.isfinite(self._derivative("curvature", t)), t, t + margin / 2)  # as for t^1.5 at 0
        curvature = self._derivative("curvature", t)
        spring = self._swapped(1 / self.usual, self.usual)
        # An equality or a flat formula has only this to keep the equations regular.
        self.least = REGULARISATION * spring * self.unbounded
        nothing = np.zeros(len(self.at))
        self.enter(InnerPoint(np.zeros(len(self.cost)), t, nothing, nothing))
        is_soft = ~self.unbounded | self.is_bent
        self._factor(np.maximum(curvature + spring * is_soft, spring * 1e-6 * (curvature == 0)))
        step = self._direction(nothing, nothing)
        aimed, needed = t + step.t, spring * is_soft * step.t
        for span in self.spans:
            outside = np.maximum(lower[span] - aimed[span], aimed[span] - upper[span])
            margin[span] = np.maximum(1.5 * outside.max(initial=0.0), margin[span])
        margin = np.where(np.isfinite(upper - lower), (upper - lower) / 4, margin)
        inside = np.clip(aimed, lower + margin, upper - margin)
        inside[self.is_bent] = t[self.is_bent]  # Newton's step may have gone where the formula overflows
        room = self.signs * (inside[self.at] - self.bounds)
        price = np.maximum(-self.signs * needed[self.at], 0.0)
        level = _typical(np.abs(needed[self.at]) * room) or _typical((spring * reach**2)[self.at])
        self.enter(InnerPoint(step.u, inside, room, price + level / room))
        if 0 < self.gap < (miss := float(np.abs(self.primal_miss) @ np.abs(self.y))):
            self.enter(self.state._replace(price=self.state.price + miss / len(room) / room))

    def _sizes(self) -> Array:
        """Guess the size of each t from the data, and set `usual`, the ratio of w to y."""
        units, norms = self.system.norms()
        cost = np.abs(self.cost) * units
        norms[norms == 0] = 1
        is_dual = np.arange(len(norms)) >= self.split
        ends = np.zeros(len(norms))
        np.maximum.at(ends, self.at, np.abs(self.bounds))
        middle = np.clip(0.0, self.lower + 1e-3, self.upper - 1e-3)
        curvature, slope = (
            np.nan_to_num(self._derivative(name, middle), posinf=0) for name in ("curvature", "slope")
        )
        curvature[self.is_bent] = slope[self.is_bent] = 0
        # In the units of u, and of its cost.
        length = _typical((np.abs(self.offset) + np.where(is_dual, np.abs(slope), ends)) / norms)
        force = _typical(np.r_[cost, np.where(is_dual, ends, np.abs(slope)) * norms])
        if stiffness := _typical((curvature * norms**2)[: self.split]):
            length, force = length or _typical(cost) / stiffness, force or length * stiffness
        w, y = (length or 1.0) * norms, (force or 1.0) / norms
        y = np.where(is_dual & np.isfinite(self.upper - self.lower), (self.upper - self.lower) / 2, y)
        self.usual = w / y
        return self._swapped(w, y)


def _typical(sizes: Array) -> float:
    """The mean of those that are not 0."""
    return float(sizes.sum()) / max(int(np.count_nonzero(sizes)), 1)
