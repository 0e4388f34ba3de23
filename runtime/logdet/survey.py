"""The loss and the number of edges of one small problem at many values, for little more than the kernel."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cse.runtime.arrays import Array
from cse.runtime.logdet import small
from cse.runtime.logdet.form import Form
from cse.runtime.logdet.solver import SMALL_SWEEPS
from cse.runtime.logdet.warm import Trail
from cse.runtime.solvers.certificate import Model


class Survey:
    """The bounds on z, one after another, are `base + value * slope`."""

    def __init__(self, x: Array, form: Form, count: int, base: Array, slope: Array, tol: float) -> None:
        self.x, self.form, self.base, self.slope, self.size = x, form, base, slope, math.isqrt(len(x))
        self.tol, self.trail, self.bounds = (
            tol / max(form.weight, 1.0),
            Trail(np.array([self.size])),
            base.copy(),
        )
        self.parts = self.bounds[:count], self.bounds[count : 2 * count], self.bounds[2 * count :]
        self.constant = self.size * form.constant

    @classmethod
    def of(
        cls, x: Array, model_at: Callable[[float], Model], values: Sequence[float], tol: float
    ) -> "Survey | None":
        """None unless only the bounds change with the value, and in a straight line. x is one block."""
        probes = [values[0], values[-1], values[len(values) // 3], values[2 * len(values) // 3]]
        models = [model_at(value) for value in probes]
        form, *others = map(Form.of, models)
        if len(set(probes)) < 4 or set(others) != {form} or form.slope:
            return None
        bounds = np.array([np.concatenate([*form.entries(x, m)[1:], form.diagonal(m)]) for m in models])
        with np.errstate(invalid="ignore"):
            slope = np.where(bounds[0] == bounds[1], 0, (bounds[0] - bounds[1]) / (probes[0] - probes[1]))
            base = bounds[1] - probes[1] * slope
            expected = base + np.outer(probes, slope)
            is_straight = (expected == bounds) | (np.abs(expected - bounds) < 1e-12 * np.abs(bounds))
        x, lower, _ = form.entries(x, models[0])
        return cls(x, form, len(lower), base, slope, tol) if is_straight.all() else None

    def measure(self, value: float) -> tuple[float, int] | None:
        """A(theta) - <x, theta> and the number of edges, or None where the full solver is needed."""
        np.add(self.base, value * self.slope, out=self.bounds)
        (precision, z), report = self.trail.solve(value, self.x, *self.parts, self.tol, SMALL_SWEEPS)
        found = report[0].tolist()
        if found[small.GAP] == math.inf:
            self.trail.known = []
            return None
        loss = self.form.weight * (found[small.OBJECTIVE] + float(z.dot(precision))) + self.constant
        return loss, (int(np.count_nonzero(precision)) - self.size) // 2
