"""From the arguments of `select` to its search."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cse.data.statistics import keeps_rows
from cse.errors import InputError
from cse.executors.adapters import as_executor, with_executor
from cse.fit import Fit
from cse.options import require_among, take_options
from cse.runtime.core.program import CompiledProgram
from cse.tuning import criteria
from cse.tuning.criteria import CRITERIA
from cse.tuning.pairs import search_for
from cse.tuning.resampling import can_hold_out_entries
from cse.tuning.search import Method
from cse.tuning.search import Selection as Selection  # old pickles name it here
from cse.tuning.sweep import Sweep
from cse.tuning.sweep_arguments import open_sweep, take_second

OPTIONS = ("steps", *criteria.OPTIONS)
CHOOSING_OPTIONS = (*OPTIONS, "over", "max_block", "max_edges")


def refuse_choosing_options(program: CompiledProgram, arguments: dict[str, Any]) -> None:
    """For a call that names no criterion."""
    for name in take_options(program, arguments, CHOOSING_OPTIONS):
        raise InputError(f'{name} is for choosing a parameter, so it needs a criterion such as by="ebic"')


def open_search(
    program: CompiledProgram, x: Any, by: str, arguments: Mapping[str, Any], more: Sequence[str] = ()
) -> tuple[Sweep, Method]:
    """`more` names what the caller has taken out of `arguments`, for suggestions."""
    require_among("criterion", by, CRITERIA)
    arguments = dict(arguments)
    options = take_options(program, arguments, OPTIONS)
    steps = options.pop("steps", None)
    defaults = {option.name: option.default for option in CRITERIA[by].options}
    for name in sorted(options.keys() - {*defaults, "seed"}):
        owner = next(other for other, each in CRITERIA.items() if criteria.OPTIONS[name] in each.options)
        raise InputError(f'{name} is an option of by="{owner}", and not of by="{by}"')
    options = {name: options.get(name, default) for name, default in defaults.items()}
    over, second = arguments.get("over"), take_second(program, arguments)
    first = next(iter(over), None) if isinstance(over, list | tuple) else over
    if second and second[0] == first and isinstance(steps, list | tuple):
        steps = steps[::-1]  # they come in the order of `over`, but the walk is along the other parameter
    if isinstance(options.get("cv"), Iterator):  # every value of the second parameter needs these folds
        options["cv"] = list(options["cv"])
    sweep, values = open_sweep(program, x, arguments, (*OPTIONS, *more, "by"), None, second and second[0])
    return sweep, Method(by, options, values, steps, second)


def select(
    program: CompiledProgram,
    x: Any,
    by: str | None,
    progress: bool,
    executor: Any,
    arguments: Mapping[str, Any],
) -> Fit:
    by = _usual_criterion(program) if by is None else by
    require_among("criterion", by, [*CRITERIA, "gap"])
    if by == "gap":
        from cse.clusters.gap import select_clusters

        return select_clusters(program, x, progress, executor, arguments)
    executor = as_executor(executor)
    sweep, method = open_search(program, x, by, arguments)
    # The blocks of a small x would lose their warm starts for nothing.
    if sweep.is_large and not program.signature.design:
        sweep.request = replace(sweep.request, problem=with_executor(sweep.request.problem, executor))
    return search_for(sweep, method, executor, progress).fit()


def _usual_criterion(program: CompiledProgram) -> str:
    if program.result == "clusters" and not program.bicluster_graphs:
        return "gap"
    is_of_rows = keeps_rows(program.signature.input.statistic) and can_hold_out_entries(program)
    return "cv" if is_of_rows and not program.likelihood else "ebic"
