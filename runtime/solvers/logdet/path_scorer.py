"""The loss and the number of edges of one small problem at many values, for little more than the kernel."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cse.runtime.core.arrays import Array, read_only
from cse.runtime.core.problem import Job
from cse.runtime.native.jit import kernel
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.logdet import small
from cse.runtime.solvers.logdet.form import StandardForm
from cse.runtime.solvers.logdet.solver import small_sweeps
from cse.runtime.solvers.logdet.warm_start import CLOSENESS, guess


class PathScorer:
    """The bounds on z, one after another, are `base + value * slope`."""

    def __init__(self, x: Array, form: StandardForm, count: int, base: Array, slope: Array) -> None:
        self.x, self.form, self.count, self.base, self.slope = x, form, count, base, slope

    @classmethod
    def of(cls, x: Array, model_at: Callable[[float], Model], values: Sequence[float]) -> "PathScorer | None":
        """For one block x, and a level that moves only the bounds, in a straight line."""
        first, last = values[0], values[-1]
        models = model_at(first), model_at(last)
        if first == last:
            return None
        form = StandardForm.of(models[0])
        start, end = (np.concatenate([*form.entries(x, m)[1:], form.diagonal(m)]) for m in models)
        with np.errstate(invalid="ignore"):
            slope = np.where(start == end, 0, (start - end) / (first - last))
        x, lower, _ = form.entries(x, models[0])
        return cls(x, form, len(lower), end - last * slope, slope)

    def measure(self, values: Sequence[float], job: Job) -> list[list[float]]:
        """tr(SK) - logdet K and the edges at each value. NaN where the full solver is needed."""
        form, sizes, steps = self.form, np.array([math.isqrt(len(self.x))]), np.array(values, float)
        bounds, found = read_only(self.base + np.outer(steps, self.slope)), np.full((len(steps), 2), np.nan)
        tol = job.tol / max(form.weight, 1.0)
        gathers = small.needs_active_sets(sizes, None)
        _walk(self.x, steps, bounds, self.count, sizes, tol, job.decides, small_sweeps(job), gathers, found)
        return found.tolist()


@kernel
def _walk(
    x: Array,
    values: Array,
    bounds: Array,
    count: int,
    sizes: Array,
    tol: float,
    decides: bool,
    limit: int,
    gathers: bool | None,
    found: Array,
) -> None:
    """All in one call, so that threads which survey other samples do not wait for the GIL."""
    older = newer = np.zeros((2, len(x)))
    before, last, report = np.nan, np.nan, np.zeros((1, small.REPORT_WIDTH))
    for step in range(len(values)):
        row, value, answer = bounds[step], values[step], newer
        lower, upper, diagonal = row[:count], row[count : 2 * count], row[2 * count :]
        for is_cold in range(int(np.isnan(last)), 2):
            answer = np.zeros((2, len(x))) if is_cold else guess(before, older, last, newer, value)
            closeness = 0.0 if is_cold else CLOSENESS
            small.solve_blocks(
                x,
                lower,
                upper,
                diagonal,
                sizes,
                tol,
                decides,
                limit,
                None,
                gathers,
                closeness,
                answer,
                report,
            )
            if report[0, small.GAP] < np.inf:
                break
        if not report[0, small.GAP] < np.inf:
            last = np.nan
            continue
        before, older, last, newer = last, newer, value, answer
        loss, entries = report[0, small.OBJECTIVE], 0
        for k in range(len(x)):
            loss, entries = loss + answer[0, k] * answer[1, k], entries + (answer[0, k] != 0)
        found[step, 0], found[step, 1] = loss, (entries - sizes[0]) // 2
