"""Bounds on a conic problem's optimum, checked on its data and not taken from the solver."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cse.compiler.conic.cones import EPSILON, Cones
from cse.compiler.conic.repair import repair

NEAR_ZERO = 1e-6


@dataclass(frozen=True)
class Point:
    """A solver's iterate: the variables, the slacks and the multipliers."""

    x: np.ndarray
    s: np.ndarray
    y: np.ndarray


class ConicProblem:
    """Minimise `x'Px / 2 + c'x` subject to `Ax + s = b`, with s zero at first and then in the cones."""

    def __init__(self, data: dict[str, Any], solver: str) -> None:
        self.A, self.b, self.c = sparse.csc_array(data["A"]), data["b"], data["c"]
        self.P = sparse.csc_array(data.get("P", (len(self.c), len(self.c))))
        self.equalities, self.cones = data["dims"].zero, Cones(data["dims"], solver)
        # A registered form may bring a kind of cone that `Cones` lacks.
        self.is_known = self.equalities + self.cones.size == len(self.b)

    def upper_bound(self, point: Point, deadline: float, zeros: np.ndarray) -> tuple[Point, float]:
        """A feasible point nearby, with `x[zeros] == 0`, and its value. That is infinite on failure."""
        if not self.is_known:
            return point, np.inf
        moving = np.ones(len(self.c), bool)
        moving[zeros] = False
        slacks = sparse.eye_array(len(self.b), self.cones.size, k=-self.equalities)
        matrix = sparse.hstack([self.A[:, moving], slacks], "csr")
        start = np.r_[point.x[moving], point.s[self.equalities :]]
        found = repair(matrix, self.b, start, self.cones, np.abs(point.x).max(), deadline)
        if found is None and np.abs(start).max() < NEAR_ZERO:
            # At the tip of every cone the error is as large as the point, and steps only shrink both.
            found = repair(matrix, self.b, 0 * start, self.cones, 0.0, deadline)
        if found is None:
            return point, np.inf
        x, s = np.zeros(len(self.c)), np.zeros(len(self.b))
        x[moving], s[self.equalities :] = np.split(found[0], [moving.sum()])
        value = x @ (self.P @ x) / 2 + self.c @ x + found[1] @ np.abs(point.y)
        return Point(x, s, point.y), float(value)

    def lower_bound(self, point: Point, deadline: float) -> tuple[Point, float]:
        """Multipliers in the dual cones with `Pw + A'y + c = 0`, and the bound `-w'Pw / 2 - b'y`.

        What rounding leaves of the equations is charged at the size of x, so a runaway proves nothing.
        """
        if not self.is_known:
            return point, -np.inf
        onto, back = (
            sparse.block_diag([sparse.eye_array(self.equalities), each], "csr")
            for each in self.cones.duality()
        )
        curved = np.flatnonzero(np.diff(self.P.indptr))
        matrix = sparse.hstack([self.P[:, curved], self.A.T @ back], "csr")
        unit = max(np.abs(self.c).max(), np.abs(self.P @ point.x).max())
        found = repair(matrix, -self.c, np.r_[point.x[curved], onto @ point.y], self.cones, unit, deadline)
        if found is None:
            return point, -np.inf
        w, y = np.zeros(len(self.c)), back @ found[0][len(curved) :]
        w[curved] = found[0][: len(curved)]
        doubt = found[1] @ np.abs(point.x) + EPSILON * np.abs(self.b) @ np.abs(y)
        return Point(point.x, point.s, y), float(-w @ (self.P @ w) / 2 - self.b @ y - doubt)
