"""The criteria that choose a parameter."""

from typing import Any

from cse.tuning.criteria.base import Criterion
from cse.tuning.criteria.ebic import Ebic
from cse.tuning.criteria.entries import HeldOutEntries
from cse.tuning.criteria.folds import HeldOutRows
from cse.tuning.criteria.stars import Stars
from cse.tuning.resampling import can_hold_out_entries
from cse.tuning.sweep import Sweep

CRITERIA: dict[str, Any] = {"ebic": Ebic, "cv": HeldOutRows, "stars": Stars}


def criterion_for(by: str, sweep: Sweep, values: list[float], executor: Any, **options: Any) -> Criterion:
    samples = sweep.request.samples
    if by == "cv" and samples and samples.statistic.keeps_rows and can_hold_out_entries(sweep.program):
        return HeldOutEntries(sweep, values, executor, **options)
    return CRITERIA[by](sweep, values, executor, **options)
