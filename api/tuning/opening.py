"""From the arguments of a call to its sweep."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.collection import taken_by
from cse.errors import InputError, suggestion
from cse.request import DATA_OPTIONS, read_request
from cse.runtime.arrays import Array
from cse.runtime.problem import OPTIONS, Varied
from cse.tuning.executors import with_executor
from cse.tuning.sweep import Limits, Sweep

if TYPE_CHECKING:
    from cse.estimator import Estimator


def open_sweep(
    estimator: Estimator, x: Any, arguments: Mapping[str, Any], options: Sequence[str], executor: Any
) -> tuple[Sweep, Array | None]:
    """The sweep for the arguments of a call, and the checked values if it gives any."""
    arguments, signature = dict(arguments), estimator.module.SIGNATURE
    own = ("over", "backend", "max_block", "max_edges")
    known = (signature.input.name, *OPTIONS, *DATA_OPTIONS, *own, *options, "progress", "executor")
    signature.require_known(arguments, known)
    over, backend, max_block, max_edges = (arguments.pop(name, None) for name in own)
    over = _varied_name(estimator, over, arguments)
    varied, values = Varied.of(signature, over, arguments), arguments.pop(over, None)
    request = read_request(estimator.module, x, arguments, signature=varied.others, stream=True)
    request = replace(request, problem=with_executor(request.problem, executor))
    limits = Limits(max_block, max_edges)
    if max_edges is not None and estimator.module.TRAITS["mask"] == "fusion":
        raise InputError(
            "a clustering has no edges for max_edges to count; limit it with steps or time_limit"
        )
    sweep = Sweep(estimator, request, over, taken_by(estimator, arguments), backend or "native", limits)
    values = None if values is None else sweep.checked(values)
    estimator.warn_before(request, sweep.backend, stacklevel=5)
    return sweep, values


def _varied_name(estimator: Estimator, over: str | None, arguments: Mapping[str, Any]) -> str:
    """`over`, or else the scalar parameter given as a list, or else the first level that has no value."""
    scalars = [p.name for p in estimator.module.SIGNATURE.parameters if not p.shape]
    if over is not None:
        if over not in scalars:
            raise InputError(f"{over!r} is not a scalar parameter. {suggestion(str(over), scalars)}")
        return over
    listed = [
        n
        for n in scalars
        if isinstance(arguments.get(n), list | tuple | range) or np.ndim(arguments.get(n, 0))
    ]
    if len(listed) > 1:
        raise InputError(f"only one parameter can vary, but {' and '.join(listed)} are lists")
    levels = estimator.module.TRAITS["levels"]
    required = [p.name for p in estimator.module.SIGNATURE.parameters if p.default is None]
    open_levels = [name for name in levels if arguments.get(name) is None and name in required]
    for name in (*listed, *open_levels, *levels):
        return name
    hint = f" Name one of {', '.join(scalars)} with over=." if scalars else ""
    raise InputError(f"the set of '{estimator.name}' has no parameter to vary.{hint}")
