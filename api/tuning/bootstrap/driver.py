"""From the arguments of a bootstrap to its result."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cse.backends import solve, warn_before
from cse.errors import DataWarning, InputError
from cse.executors.adapters import as_executor, with_executor
from cse.fit import warned
from cse.options import require_count, require_share, take_options
from cse.partial_request import taken_by
from cse.request import read_request
from cse.results.kinds import make_fit
from cse.runtime.core.arrays import Array
from cse.runtime.core.program import CompiledProgram
from cse.tuning.bootstrap.result import Bootstrap, has_coefficients, has_nodes
from cse.tuning.pairs import search_for
from cse.tuning.replicates import BootstrapPlan, replicated, warn_of_failures
from cse.tuning.resampling import resampler_along, resampler_of
from cse.tuning.selection import open_search, refuse_choosing_options

DEFAULTS: dict[str, Any] = {"resamples": 1000, "seed": 0, "confidence": 0.95, "drop": False}
OPTIONS = (*DEFAULTS, "reselect", "groups")
DROPPED_SHARES = np.linspace(0.05, 0.75, 10)


def bootstrap(
    program: CompiledProgram,
    x: Any,
    by: str | None,
    progress: bool,
    executor: Any,
    arguments: Mapping[str, Any],
) -> Bootstrap:
    arguments, executor = dict(arguments), as_executor(executor)
    options = DEFAULTS | take_options(program, arguments, OPTIONS)
    resamples, seed = options["resamples"], options["seed"]
    reselects = options.get("reselect", by is not None)
    require_count("resamples", resamples, 1)
    require_count("seed", seed, 0)
    require_share("confidence", options["confidence"])
    if reselects not in (False, by is not None):
        raise InputError('reselect is True or False, and True needs a criterion such as by="ebic"')
    shares = np.concatenate([np.zeros(resamples), _dropped_shares(options["drop"], resamples)])
    method = None
    if by is None:
        refuse_choosing_options(program, arguments)
        backend = arguments.pop("backend", None) or "native"
        request = read_request(
            program, x, arguments, (*OPTIONS, "by", "backend", "progress", "executor"), stream=True
        )
        resampler = resampler_of(program, request, taken_by(program, arguments), backend, "the bootstrap")
        warn_before(program, request, backend, stacklevel=4)
        problem = with_executor(request.problem, executor)
        fit = warned(make_fit(program, request, solve(program, problem, None, backend)))
    else:
        sweep, method = open_search(program, x, by, arguments, OPTIONS)
        if "seed" in method.options:
            method = replace(method, options=method.options | {"seed": seed})
        request, resampler = sweep.request, resampler_along(sweep, "the bootstrap")
        search = search_for(sweep, method, executor)
        if method.second:  # resamples are posed at its chosen value
            sweep = sweep.with_fixed(method.second[0], search.choice[1])
            request, resampler = sweep.request, resampler_along(sweep, "the bootstrap")
        if search.stop and search.stop.reason == "interrupted":
            raise search.stop.error
        fit = search.fit()
        if not reselects:
            resampler, method = resampler.fixed_at(search.best), None
    if (groups := options.get("groups")) is not None:
        if not has_nodes(fit):
            raise InputError(f"groups is for the nodes of a network, which '{program.name}' does not give")
        groups = fit.output.network().groups(groups)
    plan = BootstrapPlan(
        resampler, method, "theta" if has_coefficients(fit) else fit.output.main, seed, shares
    )
    title = f"{program.name} resamples" if progress else None
    done, stop_reason = replicated(plan, request.problem.x.shape[-1], executor, title)
    result = Bootstrap(fit, plan, done, options["confidence"], stop_reason, groups)
    warn_of_failures(done, result.resamples, "resample")
    if result.unsettled:
        message = (
            f"the choice is not settled in {result.unsettled} of {len(done)} resamples: a limit or the end "
            "of the grid may have decided it, or StARS stopped at a spike"
        )
        warnings.warn(message, DataWarning, 3)
    return result


def _dropped_shares(drop: Any, resamples: int) -> Array:
    """The shares take turns, so that a run cut short has some of each."""
    if drop is False:
        return np.empty(0)
    shares = DROPPED_SHARES if drop is True else list(drop) if np.ndim(drop) else [drop]
    require_count("the number of shares in drop", len(shares), 1)
    for share in shares:
        require_share("a share in drop", share)
    return np.resize(np.array(shares, float), max(resamples, len(shares)))
