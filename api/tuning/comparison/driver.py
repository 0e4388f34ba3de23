"""From the arguments of a comparison to its result."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.data.classes import in_class
from cse.data.statistics import keeps_rows
from cse.errors import InputError, LimitError
from cse.executors.adapters import as_executor
from cse.fit import Fit, unshadowed
from cse.options import require_count, require_flag, take_options
from cse.partial_request import taken_by
from cse.request import DATA_OPTIONS, read_request
from cse.runtime.core.problem import OPTIONS as SOLVER_OPTIONS
from cse.runtime.core.problem import deadline_of
from cse.tuning.comparison.groups import Groups, take_groups
from cse.tuning.comparison.result import Comparison
from cse.tuning.replicates import Replicate, ResamplingPlan, replicated, warn_of_failures
from cse.tuning.resampling import (
    Resampler,
    random_stream,
    resampler_along,
    resampler_of,
)
from cse.tuning.selection import CHOOSING_OPTIONS, Method, open_search, refuse_choosing_options

if TYPE_CHECKING:
    from cse.estimator import Estimator

DEFAULTS: dict[str, Any] = {"permutations": 1000, "paired": False, "seed": 0}


@dataclass(frozen=True)
class PermutationPlan(ResamplingPlan):
    """The resampler has the rows of the first group, `first` in number, and then those of the second.

    The edges of a replicate are positions in a stack of two networks, of `size` variables each.
    """

    permutations: int
    paired: bool
    first: int
    size: int

    def __len__(self) -> int:
        return self.permutations

    def replicate(self, number: int) -> Replicate:
        random, total = random_stream(self.seed, 2, number), self.resampler.sizes[0]
        if self.paired:
            one = np.arange(self.first) + self.first * random.integers(2, size=self.first)
            rows = [one, (one + self.first) % total]
        else:
            rows = np.split(random.permutation(total), [self.first])
        if self.resampler.program.signature.input.kind == "stack":
            return self.on_rows(rows)
        return self.stacked([self.on_rows([own]) for own in rows])

    def stacked(self, fits: list[Replicate]) -> Replicate:
        return Replicate(
            np.concatenate([each.codes + k * self.size**2 for k, each in enumerate(fits)]),
            np.concatenate([each.weights for each in fits]),
            has_constant_column=any(each.has_constant_column for each in fits),
            failure=fits[0].failure or fits[-1].failure,
        )


def compare(
    estimator: Estimator, by: str | None, progress: bool, executor: Any, arguments: Mapping[str, Any]
) -> Comparison:
    program, arguments, executor = estimator.program, dict(arguments), as_executor(executor)
    signature = program.signature
    if not signature.space.is_symmetric or (signature.design and not keeps_rows(signature.input.statistic)):
        raise InputError(f"compare is for networks estimated from a table, and '{program.name}' gives none")
    options = DEFAULTS | take_options(program, arguments, tuple(DEFAULTS))
    require_count("permutations", options["permutations"], 1)
    require_count("seed", options["seed"], 0)
    require_flag("paired", options["paired"])
    known = (*SOLVER_OPTIONS, *DATA_OPTIONS, *DEFAULTS, *CHOOSING_OPTIONS, "backend")
    signature.require_known(arguments, (*known, signature.input.name, "by", "progress", "executor"))
    if by is None:
        refuse_choosing_options(program, arguments)
    elif all(each.name != "seed" for each in signature.parameters):
        arguments["seed"] = options["seed"]
    deadline, groups = deadline_of(arguments), take_groups(signature, arguments, bool(options["paired"]))
    fits = _fits(estimator, groups, by, arguments)
    output = fits[0].output
    size = output.solution.x.shape[-1]
    resampler, method = _pooled(fits[0], groups, by, arguments)
    resampler = replace(resampler, job=replace(resampler.job, deadline=deadline))
    sizes = options["permutations"], groups.paired, groups.sizes[0], size
    plan = PermutationPlan(resampler, method, output.main, options["seed"], *sizes)
    done, stop_reason = replicated(plan, size, executor, f"{program.name} permutations" if progress else None)
    observed = plan.stacked([Replicate.of(fit, plan.output) for fit in fits])
    result = Comparison(groups, fits, observed, done, resampler.job.tol, stop_reason)
    warn_of_failures(done, result.permutations, "permutation")
    return result


def _fits(estimator: Estimator, groups: Groups, by: str | None, arguments: Mapping[str, Any]) -> list[Fit]:
    """One for each group, or one for both if the program takes a stack."""
    is_joint, fits = estimator.program.signature.input.kind == "stack", []
    for name, data in ({None: groups.tables} if is_joint else groups.tables).items():
        with in_class(name), warnings.catch_warnings(record=True, action="always") as caught:
            given = {**arguments, "data": data}
            fit = estimator.fit(**given) if by is None else estimator.select(by=by, **given)
        for each in caught or ():
            warnings.warn(f"Class {name!r}: " * (not is_joint) + str(each.message), each.category, 4)
        selection = getattr(unshadowed(fit), "selection", None) if by else None
        if selection and selection.stop_reason == "interrupted":
            raise KeyboardInterrupt
        if (status := unshadowed(fit).status) not in ("optimal", "uncertified"):
            raise LimitError(f"the groups cannot be compared: a solver stopped ({status}) before meeting tol")
        fits.append(fit)
    return fits


def _pooled(
    fit: Fit, groups: Groups, by: str | None, arguments: Mapping[str, Any]
) -> tuple[Resampler, Method | None]:
    """Every class of the resampler has all the rows."""
    program, table = fit.output.program, groups.pooled()
    data = dict.fromkeys(groups.tables, table) if program.signature.input.kind == "stack" else table
    arguments = {**arguments, "data": data}
    if by is not None:
        with warnings.catch_warnings(action="ignore"):  # the groups' own fits have given them
            sweep, method = open_search(program, None, by, arguments)
        if method.second:  # any value will do, since each permutation chooses again
            sweep = sweep.with_fixed(method.second[0], unshadowed(fit).params[method.second[0]])
        return resampler_along(sweep, "compare"), method
    backend = arguments.pop("backend", None) or "native"
    request = read_request(program, None, arguments, stream=True)
    return resampler_of(program, request, taken_by(program, arguments), backend, "compare"), None
