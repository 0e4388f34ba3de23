"""The arguments of one call, turned into a problem for an emitted module."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from cse.compiling import masked
from cse.data.designs import Schema
from cse.data.naming import Names
from cse.data.reading import READING_OPTIONS, USUAL, Reading
from cse.data.statistics import STATISTICS
from cse.data.summaries import KEPT
from cse.errors import InputError
from cse.labels import Labelled, aligned, group_names, is_pandas, labelled_input, names_of
from cse.regression import Observations, read_observations
from cse.runtime.core.problem import OPTIONS, Job, Problem, deadline_of, pose
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.signature import Signature
from cse.runtime.inputs.routes import as_array
from cse.runtime.inputs.stored import Input, require_all
from cse.runtime.reductions.linkage import SingleLinkage
from cse.samples import Samples, read_samples, warn_of

DATA_OPTIONS = ("data", "statistic", "missing", "classes", *READING_OPTIONS, "response", "sample_weight")
# Variances are very unequal where the largest is this multiple of the smallest.
UNEQUAL_VARIANCES = 25


@dataclass
class Request:
    """`axes` are those of theta. A regression has a `schema` and no `samples`: see `Problem.on_rows`.

    If cells are missing, the problem may be that of a `variant` of the program that was asked.
    """

    problem: Problem
    axes: tuple[Names, ...]
    samples: Samples | None
    notes: tuple[str, ...] = ()
    schema: Schema | None = None
    variant: CompiledProgram | None = None

    def warn(self, stacklevel: int) -> None:
        warn_of(self.notes, stacklevel + 1)


def data_options(*signatures: Signature) -> list[str]:
    """A program's own parameter or input of the same name comes first."""
    return [name for name in DATA_OPTIONS if not any(name in each.names for each in signatures)]


def read_request(
    program: CompiledProgram,
    x: Any,
    arguments: Mapping[str, Any],
    options: tuple[str, ...] = (),
    signature: Signature | None = None,
    stream: bool = False,
    takes_variant: bool = False,
) -> Request:
    """`options` names what the caller has taken out of `arguments`, for suggestions.

    `signature` stands in for the module's, to leave parameters out. With `stream`, a large x that will
    be split into blocks is not formed.
    """
    signature = signature or program.signature
    declared = signature.input
    values = dict(arguments)
    if x is None:
        x = values.pop(declared.name, None)
    elif declared.name in values:
        hint = f"; pass the design as {signature.design.name}=" if signature.design else ""
        raise InputError(f"{declared.name} is given twice, since it is also the first argument{hint}")
    signature.require_known(values, OPTIONS + DATA_OPTIONS + options)
    data, statistic = values.pop("data", None), values.pop("statistic", None)
    missing, classes = values.pop("missing", None), values.pop("classes", None)
    own, reading = program.signature.names, USUAL
    if asked := [name for name in values if name in READING_OPTIONS and name not in own]:
        reading = Reading.of(**{name: values.pop(name) for name in asked})
    response = None if "response" in own else values.pop("response", None)
    if signature.design:
        if classes is not None:
            raise InputError("classes= is for estimators whose input is a stack; labels go in response=")
        deadline = deadline_of(values)
        observed = read_observations(signature, x, values, data, response, statistic, missing, reading)
        return _regression_request(signature, observed, values, program.tol, deadline)
    if response is not None:
        raise InputError(
            f"response= is for regressions such as linear_regression, and '{program.name}' has no design"
        )
    weights = None if "sample_weight" in own else values.pop("sample_weight", None)
    if (x is None) == (data is None):
        which = "one of the two" if data is None else "not both"
        raise InputError(f"pass either {declared.name} itself or samples as data=, {which}")
    usual = STATISTICS.get(declared.statistic or "")
    if data is None and usual and usual.keeps_rows:
        data, x = x, None
    samples, splits = None, isinstance(program.reducer, SingleLinkage)
    deadline, may_mask = deadline_of(values), takes_variant and program.is_maskable and missing is None
    if data is not None:
        job, rule = Job(0, deadline=deadline), missing or (KEPT if may_mask or signature.mask else "error")
        samples = read_samples(
            signature, data, statistic, rule, classes, stream and splits, reading, job, weights
        )
    elif (
        not (statistic is classes is weights is None)
        or missing not in (None, "error")
        or (reading is not USUAL and reading != USUAL)
    ):
        raise InputError(
            "statistic=, missing=, classes=, columns=, exclude=, transpose=, na_values= and sample_weight= "
            f"describe samples: pass data= in place of {declared.name}"
        )
    labelled = samples.input() if samples else labelled_input(declared, x)
    variant = masked(program) if may_mask and _lacks_cells(declared.name, labelled.values) else None
    if variant and variant.signature.mask:
        parameters = (*signature.parameters, variant.signature.mask)
        signature = replace(signature, parameters=parameters, is_loss=variant.signature.is_loss)
    elif missing == "error" and signature.mask and _lacks_cells(declared.name, labelled.values):
        x = as_array(declared.name, labelled.values)
        require_all(declared.name, x, ~np.isnan(x), 'missing="error" refuses a missing value', None)
    values = parameter_values(signature, values, labelled.axes, samples, deadline)
    problem = pose(signature, labelled.values, values, program.tol, labelled.axes[-1])
    problem.job.deadline = deadline
    notes = samples.notes() if samples else ()
    if samples is None and usual and usual.has_scale and not isinstance(x, Labelled):
        notes = _unequal_variances(declared.name, problem.x)
    return Request(problem, labelled.axes, samples, notes, variant=variant)


def _lacks_cells(name: str, x: Any) -> bool:
    """What a sparse matrix does not store is 0, and not missing."""
    return not isinstance(x, Input) and not issparse(x) and bool(np.isnan(as_array(name, x)).any())


def _regression_request(
    signature: Signature, observed: Observations, values: dict[str, Any], tol: float, deadline: float
) -> Request:
    table, kept, samples = observed.table, observed.kept, None
    names = dict(zip(signature.input.shape, observed.axes))
    assert signature.design
    values[signature.design.name], size = observed.design, signature.design.shape[1]
    columns = names[size] = table.columns or names.get(size)
    axes = (columns, columns) if signature.space.is_symmetric else (columns, *observed.axes[1:])
    for each in signature.parameters:
        value: Any = values.get(each.name)
        if (
            kept is not None
            and each.shape[:1] == signature.input.shape[:1]
            and np.shape(value)[:1] == kept.shape
        ):
            is_named = is_pandas(value) and names_of(value.index)
            values[each.name] = value[value.index.isin(table.rows)] if is_named else np.asarray(value)[kept]
        takes_statistic = each.statistic if value is None else isinstance(value, str) and each.shape
        if takes_statistic and observed.schema.statistic and not samples:
            dense = replace(table, values=as_array("the data", table.values))
            samples = Samples(STATISTICS["rows"], []).of([dense])
    values = parameter_values(signature, values, observed.axes, samples, deadline, names)
    problem = pose(signature, observed.y, values, tol, columns)
    problem.job.deadline = deadline
    return Request(problem, axes, None, observed.notes(), observed.schema)


def _unequal_variances(name: str, x: Input) -> tuple[str, ...]:
    entries = x.diagonal()
    if entries[entries.argmax()] <= UNEQUAL_VARIANCES * entries[entries.argmin()]:  # quicker than max
        return ()
    diagonals = entries.reshape(-1, x.shape[-1])
    ratio = (diagonals.max(axis=1) / np.where(diagonals > 0, diagonals, np.inf).min(axis=1)).max()
    if ratio <= UNEQUAL_VARIANCES:
        return ()
    return (
        f"This estimator expects correlations, but the diagonal of {name} varies by a factor of {ratio:.3g}, "
        "so the variables' units decide which edges are kept. Pass the correlation matrix, or the samples as "
        "data= (--data).",
    )


def _lists_members(groups: Any) -> bool:
    items = list(groups.values()) if isinstance(groups, Mapping) else groups
    return isinstance(items, list) and bool(items) and isinstance(items[0], list)


def parameter_values(
    signature: Signature,
    arguments: Mapping[str, Any],
    axes: tuple[Names, ...],
    samples: Samples | None,
    deadline: float = float("inf"),
    others: Mapping[str | int, Names] | None = None,
) -> dict[str, Any]:
    """`arguments` with what parameters take from the samples, and with arrays aligned by label.

    `others` has the names along sizes that the input lacks.
    """
    values = dict(arguments)
    if not samples and {float, int}.issuperset(map(type, values.values())):
        return values
    names = {**dict(zip(signature.input.shape, axes)), **(others or {})}
    has_labels = any(is_pandas(value) or isinstance(value, Mapping) for value in values.values())
    # Partitions go first, as their labels name the groups.
    for parameter in sorted(signature.parameters, key=lambda each: each.kind != "partition"):
        value = values.get(parameter.name)
        if samples and value is None and parameter.statistic:
            values[parameter.name] = samples.parameter(parameter.statistic, parameter.of_spins, deadline)
        elif samples and isinstance(value, str) and parameter.shape:
            values[parameter.name] = samples.parameter(value, deadline=deadline)
        elif parameter.kind == "partition" and _lists_members(value):
            raise InputError(
                f"{parameter.name} takes a label for each entry, such as ['a', 'a', 'b'], "
                "and not the members of each group"
            )
        elif value is not None and parameter.shape:
            values[parameter.name] = aligned(parameter.name, value, tuple(map(names.get, parameter.shape)))
            if isinstance(size := parameter.groups, str) and size not in names and has_labels:
                names[size] = group_names(values[parameter.name])
    return values
