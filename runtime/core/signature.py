"""What an estimator accepts, and the checking of actual arguments against it."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse

from cse.errors import InputError, suggestion
from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.design import Design
from cse.runtime.inputs import routes
from cse.runtime.inputs.designs import Moments, design_of
from cse.runtime.inputs.sparsity import compressed, require_entries, symmetrised
from cse.runtime.inputs.stored import (
    COPIED_ENTRIES,
    Dense,
    Input,
    Subject,
    numeric,
    place,
    require_all,
    require_symmetric,
)
from cse.runtime.native.partitions import renumber

Labels = Sequence[Any] | None
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge, ">": operator.gt}
ROW_OPTIONS = ("offset", "sample_weight")
SINGLE = np.dtype(np.float32)


class Params(SimpleNamespace):
    """Parameters and sizes, by name. With `_design`, X is there too, and is made only if it is read."""

    def __getattr__(self, name: str) -> Any:
        design = vars(self).get("_design")
        if design is None or design.name != name:
            raise AttributeError(name)
        return design.values


@dataclass(frozen=True)
class Declaration:
    """The input or a parameter, as the program declares it."""

    name: str
    kind: str = "real"
    shape: tuple[str | int, ...] = ()
    groups: str | int | None = None
    bounds: tuple[tuple[str, Callable[[Params], float]], ...] = ()
    default: Callable[[Params], float] | None = None
    # The parameters and sizes that the bounds and the default read.
    bounds_read: tuple[str, ...] = ()
    default_reads: tuple[str, ...] = ()
    statistic: str | None = None
    of_spins: bool = False
    may_be_infinite: bool = False
    weighted_by: str | None = None
    # The fewest classes for which their order matters.
    ordered_from: int | None = None

    @property
    def is_symmetric(self) -> bool:
        return self.kind in ("symmetric", "stack", "graph")


@dataclass(frozen=True)
class DerivedSize:
    """A size written as a formula of the sizes that it `reads`. `Params` holds it under its `text`."""

    text: str
    formula: Callable[[Params], float]
    reads: tuple[str, ...]

    def bind(self, params: Params, arrays: Sequence[Declaration]) -> None:
        """Once its sizes are known, give it a value or check the one that an array gave it."""
        scope = vars(params)
        if not all(name in scope for name in self.reads):
            return
        with np.errstate(all="ignore"):
            value = float(self.formula(params))
        where = f"with {', '.join(f'{name} = {scope[name]}' for name in self.reads)}"
        size = round(value) if 0.5 < value < 2**53 else 0
        if not size or not math.isclose(size, value, rel_tol=1e-14):
            raise InputError(f"{where}, the size {self.text} is {value:g}, not a positive whole number")
        if scope.setdefault(self.text, size) != size:
            names = " and ".join(each.name for each in arrays if self.text in (*each.shape, each.groups))
            raise InputError(
                f"{where}, the size {self.text} of {names} must be {size}, but it is {scope[self.text]}"
            )


@dataclass(frozen=True)
class Signature:
    input: Declaration
    parameters: tuple[Declaration, ...]
    # Refuses values at which the support leaves an entry out, if the compiler could not exclude that.
    coverage: Callable[[Params], None] | None = None
    design: Declaration | None = None
    has_intercept: bool = False
    # theta, if there is a design.
    unknown: Declaration | None = None
    # The data term reads the input itself, and nothing is subtracted from it.
    is_loss: bool = False
    # Refuses a response outside the range of the generator's slope.
    check: Callable[[Params], None] | None = None
    # That range is 0 to 1, or for a matrix the rows that add up to 1: the slope gives chances of classes.
    is_probability: bool = False
    # The generator's terms in eta read the response, so eta alone gives no mean.
    slope_reads_input: bool = False
    sizes: tuple[DerivedSize, ...] = ()

    @property
    def space(self) -> Declaration:
        """The kind and shape of theta and z."""
        return self.unknown or self.input

    @property
    def row_options(self) -> tuple[str, ...]:
        """The options that go with a design. The program's own names come first."""
        return tuple(name for name in ROW_OPTIONS if name not in self.names) if self.design else ()

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(each.name for each in (self.input, self.design, *self.parameters) if each)

    @cached_property
    def _keywords(self) -> list[str]:
        design = [self.design.name, *self.row_options] if self.design else []
        return [*(parameter.name for parameter in self.parameters), *design]

    @cached_property
    def _constant_defaults(self) -> dict[str, Values]:
        """Those that depend on nothing in a call, and so are checked only once."""
        sizes, found = {size: 1 for size in self.input.shape if isinstance(size, str)}, {}
        for each in self.parameters:
            if each.default and each.kind != "partition" and not (each.default_reads or each.bounds_read):
                with suppress(InputError):  # it is raised when a call needs this default
                    value = default_of(each, Params(**sizes))
                    require_bounds(each, Params(**{each.name: value}), None)
                    found[each.name] = value
        return found

    @cached_property
    def mask(self) -> Declaration | None:
        """The parameter that is 1 in the input's observed cells and 0 in its missing ones."""
        return next((each for each in self.parameters if each.statistic == "observed"), None)

    def observed_cells(self, params: Params, shape: tuple[int, ...]) -> Array:
        return np.broadcast_to(getattr(params, self.mask.name) if self.mask else 1, shape) != 0

    def with_gaps(self, x: Input, params: Params) -> Array:
        """The input, with NaN in its missing cells."""
        values = getattr(params, self.input.name) if self.is_loss else x.dense()
        return np.where(self.observed_cells(params, x.shape), values, np.nan)

    def with_only(self, parameters: Sequence[Declaration]) -> "Signature":
        """For binding what is known before the other parameters have values."""
        check = self.check and partial(_check_if_bound, self.check)
        return replace(self, parameters=tuple(parameters), coverage=None, check=check)

    def bind(self, x: Any, values: Mapping[str, Any], labels: Labels = None) -> tuple[Input, Params]:
        """Check everything. `labels` name the last axis of x, or the design's columns, in messages."""
        params = Params()
        if self.mask and not isinstance(x, Input):
            x, values = self._masked(self.mask, x, values)
        checked = self._input(x, params, None if self.design else labels)
        scope = vars(params)
        if self.design or self.is_loss:
            y = scope[self.input.name] = checked.dense()
            checked = self._moments(y, values, params, labels) if self.design else Dense(np.zeros(y.shape))
        self._derive_sizes(params)
        for parameter in self.parameters:
            if (value := values.get(parameter.name)) is not None:
                scope[parameter.name] = converted(parameter, value, params, self.labels_of(parameter, labels))
                self._derive_sizes(params)
        constants = self._constant_defaults
        for parameter in self.parameters:
            if (name := parameter.name) not in scope:
                if name in constants:
                    scope[name] = constants[name]
                    continue
                scope[name] = default_of(parameter, params)
            require_bounds(parameter, params, self.labels_of(parameter, labels))
        if self.coverage:
            self.coverage(params)
        if self.input.weighted_by:
            weights = scope[self.input.weighted_by]
            checked = checked if np.all(weights == 1) else checked.weighted(weights)
        if self.check:
            self.check(params)
        return checked, params

    def _derive_sizes(self, params: Params) -> None:
        for size in self.sizes:
            size.bind(params, [each for each in (self.input, self.design, *self.parameters) if each])

    def _masked(
        self, mask: Declaration, x: Any, values: Mapping[str, Any]
    ) -> tuple[Array, Mapping[str, Any]]:
        """x with 0 in each cell that is NaN or that a given mask hides, and the values with that mask."""
        x, sizes = routes.as_array(self.input.name, x), Params()
        _bind_shape(self.input, x.shape, sizes)
        seen = ~np.isnan(x)
        if (given := values.get(mask.name)) is not None:
            given = np.broadcast_to(routes.as_array(mask.name, converted(mask, given, sizes, None)), x.shape)
            require_all(mask.name, given, (given == 0) | (given == 1), "it must be 0 or 1", None)
            seen &= given == 1
        if not seen.any():
            raise InputError(f"every value of {self.input.name} is missing")
        return np.where(seen, x, 0.0), {**values, mask.name: seen.astype(float)}

    def _moments(self, y: Array, values: Mapping[str, Any], params: Params, labels: Labels) -> Input:
        declared = self.design
        assert declared
        if (design := values.get(declared.name)) is None:
            raise InputError(f"the design {declared.name} needs a value, or pass a table as data=")
        if not isinstance(design, Design):
            options = {name: values.get(name) for name in self.row_options}
            design = design_of(declared.name, design, y.shape, self.has_intercept, labels, **options)
        _bind_shape(declared, design.matrix.shape, params)
        params._design = design
        shape = tuple(vars(params)[size] if isinstance(size, str) else size for size in self.space.shape)
        return Moments(design, y, shape, self.space.is_symmetric)

    def labels_of(self, parameter: Declaration, labels: Labels) -> Labels:
        size = (self.design or self.input).shape[-1]
        return labels if labels and set(parameter.shape[-2:]) == {size} else None

    def require_known(self, names: Mapping[str, Any], options: Sequence[str] = ()) -> None:
        known = self._keywords
        for name in names:
            if name not in known and name not in options:
                raise InputError(
                    f"there is no parameter or option '{name}'. {suggestion(name, [*known, *options])}"
                )

    def _input(self, x: Any, params: Params, labels: Labels) -> Input:
        declared = self.input
        if isinstance(x, Input):
            _bind_shape(declared, x.shape, params)
            return x
        hint = " If its rows are samples, pass it as data= (--data)." if declared.statistic else ""
        if self.design and declared.statistic:
            hint = " For labels, or a table's column, pass data= and response= (--data, --response)."
        try:
            kept, shape = routes.held(declared.name, x)
        except InputError as error:
            raise InputError(f"{error}.{hint}") from None
        if declared.kind == "symmetric" and len(shape) == 2 and shape[0] != shape[1]:
            raise InputError(f"{declared.name} must be a square matrix, but its shape is {shape}.{hint}")
        _bind_shape(declared, shape, params)
        subject = Subject(declared.name, labels if declared.kind != "matrix" else None, _is_single(x))
        return routes.checked(subject, kept, declared.is_symmetric)


def _check_if_bound(check: Callable[[Params], None], params: Params) -> None:
    with suppress(AttributeError):  # the range depends on a parameter that has no value yet
        check(params)


def _is_single(value: Any) -> bool:
    first = value[0] if isinstance(value, (list, tuple)) else value
    return bool(getattr(first, "dtype", None) == SINGLE)


def _bind_shape(declared: Declaration, shape: tuple[int, ...], params: Params) -> None:
    scope = vars(params)
    if len(shape) == len(declared.shape) and all(shape):
        fits = True
        for size, length in zip(declared.shape, shape):
            fits &= (scope.setdefault(size, length) if isinstance(size, str) else size) == length
        if fits:
            return
    wanted = ", ".join(f"{size} = {scope[size]}" if size in scope else str(size) for size in declared.shape)
    problem = "is empty" if not all(shape) else f"has shape {shape}"
    raise InputError(f"{declared.name} must have shape ({wanted}), but it {problem}")


def converted(declared: Declaration, value: Any, params: Params, labels: Labels) -> Values:
    if type(value) is float or isinstance(value, Real | np.bool_) or getattr(value, "shape", None) == ():
        return _number(declared, value, params)
    if not declared.shape:
        hint = "; path and select try several values" * isinstance(value, list | np.ndarray)
        raise InputError(
            f"{declared.name} must be one number, but got {type(value).__name__} {value!r:.60}{hint}"
        )
    if declared.kind == "partition":
        return _partition(declared, value, params)
    if declared.kind == "graph":
        return _graph(declared, value, params, labels)
    is_sparse = routes.stays_sparse(value)
    array = compressed(declared.name, value) if is_sparse else routes.as_array(declared.name, value)
    _bind_shape(declared, array.shape, params)
    subject = Subject(declared.name, labels, _is_single(value))
    is_number = (lambda entries: ~np.isnan(entries)) if declared.may_be_infinite else np.isfinite
    if is_sparse:
        require_entries(subject, array, is_number, "it must be a number")
        return symmetrised(subject, array) if declared.is_symmetric else array
    require_all(declared.name, array, is_number(array), "it must be a number", labels)
    if declared.is_symmetric and require_symmetric(subject, array):
        return (array + array.mT) / 2
    # z and the outputs are built late, from the parameters.
    is_safe = isinstance(value, np.memmap) or not array.flags.writeable or array is not value
    return array if array.size > COPIED_ENTRIES and is_safe else array.copy()


def _number(declared: Declaration, value: Any, params: Params) -> Values:
    try:
        number = math.nan if isinstance(value, (complex, np.complexfloating)) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if math.isnan(number) or (math.isinf(number) and not declared.may_be_infinite):
        raise InputError(f"{declared.name} must be a finite number, but it is {value}")
    for size in declared.shape:
        if isinstance(size, str) and not hasattr(params, size):
            raise InputError(f"{declared.name} must be an array, since nothing else gives its size {size}")
    if declared.kind == "partition":
        count = vars(params).get(str(declared.shape[0]), declared.shape[0])
        return _partition(declared, np.zeros(count), params)
    if declared.kind == "graph" and number < 0:
        raise InputError(f"{declared.name} is {number:g}, but affinities must not be negative")
    if declared.kind != "int":
        return number
    if not number.is_integer():
        raise InputError(f"{declared.name} must be a whole number, but it is {value}")
    return int(number)


def _partition(declared: Declaration, value: Any, params: Params) -> Values:
    labels = np.asarray(value)
    _bind_shape(declared, labels.shape, params)
    if labels.dtype.kind in "fO":
        text = labels.astype(str)
        missing = np.flatnonzero(np.isin(text, ("nan", "None", "<NA>")))
        if len(missing):
            raise InputError(
                f"{place(declared.name, missing[:1].tolist(), None)} is missing, but each entry needs a group"
            )
        labels = text
    numbers = renumber(labels)[0]
    count, groups = int(numbers.max()) + 1, declared.groups
    wanted = vars(params).setdefault(groups, count) if isinstance(groups, str) else groups
    if count != wanted:
        raise InputError(f"{declared.name} has {count} groups, but {groups} is {wanted}")
    return numbers


def _graph(declared: Declaration, value: Any, params: Params, labels: Labels) -> Values:
    name = declared.name
    matrix = value if scipy.sparse.issparse(value) else numeric(name, value)
    _bind_shape(declared, matrix.shape, params)
    graph, rule = compressed(name, matrix), "affinities must be finite and not negative"
    require_entries(Subject(name, labels), graph, lambda values: np.isfinite(values) & (values >= 0), rule)
    uneven = (abs(graph - graph.T) - 1e-8 * graph.maximum(graph.T) > 0).tocoo()
    for i, j in zip(uneven.row[:1], uneven.col[:1]):
        raise InputError(
            f"{name} must be symmetric, but {place(name, (i, j), labels)} is {graph[i, j]} "
            f"and {place(name, (j, i), labels)} is {graph[j, i]}"
        )
    return scipy.sparse.csr_array((graph + graph.T) / 2)


def default_of(declared: Declaration, params: Params) -> Values:
    if declared.default is None:
        source = f", or samples for its statistic '{declared.statistic}'" if declared.statistic else ""
        name = declared.name
        raise InputError(f"the parameter {name} needs a value{source}: pass {name}= (--set {name}=VALUE)")
    return _number(declared, declared.default(params), params)


def _compared(comparison: str, limit: float, values: Values) -> Values:
    return COMPARISONS[comparison](values, limit)


def require_bounds(declared: Declaration, params: Params, labels: Labels) -> None:
    value = getattr(params, declared.name)
    for comparison, bound in declared.bounds:
        limit = bound(params)
        values = value.data if declared.kind == "graph" and np.ndim(value) else value
        if type(values) is float and COMPARISONS[comparison](values, limit):
            continue
        rule = f"it must be {comparison} {limit:g}"
        if scipy.sparse.issparse(values):
            test = partial(_compared, comparison, limit)
            require_entries(Subject(declared.name, labels), values, test, rule)
            continue
        valid = _compared(comparison, limit, values)
        if np.ndim(valid):
            require_all(declared.name, values, valid, rule, labels)
        elif not valid:
            raise InputError(f"{declared.name} is {value:g}, but {rule}")
