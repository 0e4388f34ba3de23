"""An interpreter of expressions and constraints, run on all values of their indices at once."""

from __future__ import annotations

import operator
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from cse.compiler.conic import formulas, no_form
from cse.compiler.conic.indexing import Indexer, IndexGrid
from cse.compiler.conic.ising import log_partition
from cse.compiler.conic.limits import BYTES_PER_COEFFICIENT, reserve
from cse.compiler.conic.model import ConicModel
from cse.compiler.conic.spectral import Formula, Spectrum, log_determinant
from cse.compiler.conic.values import CvxpyValue, Leaf, Value, constant, diagonal, entries_of, joined
from cse.dsl import program as ast
from cse.dsl.checks.arithmetic import RELATIONS
from cse.dsl.diagnostics import Span
from cse.dsl.scalar_functions import SCALAR_FUNCTIONS, huber
from cse.dsl.traversal import array_name, free_indices, is_entrywise, operands, varies
from cse.errors import InputError

Declared = Mapping[str, Callable[..., Any] | None]


def _aligned(left: Value, right: Value) -> tuple[Value, Value]:
    """Give a scalar operand as many axes as the other."""
    rank = max(len(left.shape), len(right.shape))
    left, right = (v.reshape(*v.shape, *[1] * (rank - len(v.shape))) for v in (left, right))
    return left, right


def _spectra(node: ast.Expr) -> set[ast.Expr]:
    """The arrays that `node` combines entry by entry, if one is a spectrum that varies; else none."""

    def arrays(part: ast.Expr) -> Iterator[ast.Expr]:
        inner = [each for each in operands(part) if each.shape]
        if inner and all(each.shape == part.shape for each in inner) and not isinstance(part, ast.Entry):
            for each in inner:
                yield from arrays(each)
        else:
            yield part

    found = set(arrays(node)) if node.shape else set()
    return found if any(map(_is_spectrum, found)) else set()


def _is_spectrum(node: ast.Expr) -> bool:
    return isinstance(node, ast.Call) and node.function in ("eig", "sv") and varies(node)


class Lowering:
    """Lowers expressions in one unknown, whose entries are `columns` of `leaf` (negative for zero)."""

    def __init__(
        self, model: ConicModel, indexer: Indexer, declared: Declared, leaf: Leaf, columns: np.ndarray
    ) -> None:
        self.model, self.indexer, self.declared = model, indexer, declared
        self.leaf, self.columns, self.space = leaf, columns, indexer.space
        # With a design, whoever lowers the generator sets this first.
        self.eta = constant([])
        # Those of theta's parts, once the support is lowered.
        self.summands: dict[str, Lowering] = {}

    def summand(self, part: ast.Part, every_column: np.ndarray) -> Lowering:
        """A part of theta, with variables numbered by `every_column`. It is zero where theta is dropped."""
        kept = self.columns >= 0
        columns = np.full(kept.shape, -1)
        distinct, columns[kept] = np.unique(every_column[kept], return_inverse=True)
        return Lowering(self.model, self.indexer, self.declared, self.model.leaf(len(distinct)), columns)

    def unknown(self, coordinates: tuple[np.ndarray, ...] = ()) -> Value:
        return entries_of(self.leaf, self.columns[coordinates])

    def varies(self, node: ast.Expr) -> bool:
        return varies(node)

    def spectra(self, node: ast.Expr) -> set[ast.Expr]:
        return _spectra(node)

    def scalar(self, node: ast.Expr) -> Value:
        """A whole generator or penalty. In a block, its terms on entries outside are skipped."""
        if self.indexer.members is None or not varies(node):
            return self.value(node, IndexGrid())
        match node:
            case ast.Negate(operand):
                return -self.scalar(operand)
            case ast.Binary("+" | "-" | "*" | "/", left, right):
                return self._binary(node, self.scalar(left), self.scalar(right))
        return self.value(ast.Sum(node, span=node.span), IndexGrid())

    def require(self, constraint: ast.Constraint) -> None:
        left, right = constraint.left, constraint.right
        excess = ast.Binary("-", left, right, shape=left.shape or right.shape, span=constraint.span)
        for grid in self._grids(constraint, IndexGrid()):
            if self.spectra(excess):
                for spectrum, formula in self._spectral_rows(excess, grid):
                    spectrum.require_nonpositive(formula)
                    if constraint.operator == "==":
                        spectrum.require_nonpositive(_then(formula, operator.neg))
            elif constraint.operator == "==":
                self.model.zero(self.value(excess, grid))
            else:
                self.model.nonpositive(self.value(excess, grid))

    def declared_form(self, name: str, array: Value, constants: Sequence[Value], span: Span) -> Value:
        """A registered atom, or the support function of a registered set, at one array."""
        form = self.declared.get(name)
        if form is None:
            raise no_form(span, f"give `{name}` a cvxpy form when registering it")
        arguments = [value.offset if value.shape else float(value.offset) for value in constants]
        return entries_of(CvxpyValue(form(array.shaped(), *arguments), span))

    def value(self, node: ast.Expr, grid: IndexGrid) -> Value:
        if node not in grid.known:
            # A scalar computed from parameters is the same number in every block.
            whole = grid.cut and not node.shape and not varies(node)
            grid.known[node] = self._lower(node, replace(grid, cut=False, known={}) if whole else grid)
        return grid.known[node]

    def _lower(self, node: ast.Expr, grid: IndexGrid) -> Value:
        match node:
            case ast.Number(number):
                return constant(np.full(len(grid), number))
            case ast.Given(name) if not node.shape:
                return constant(np.zeros(len(grid)) + self.indexer.number(name, grid))
            case ast.Given() | ast.Unknown():
                return self._lower(_all_entries(node), grid)
            case ast.Entry(ast.Unknown("eta")):
                return self.eta[self.indexer.coordinates(node, grid)]
            case ast.Entry(ast.Unknown()):
                return self.unknown(self.indexer.coordinates(node, grid))
            case ast.Entry(ast.Given(name)):
                return constant(self.indexer.look_up(name, self.indexer.coordinates(node, grid)))
            case ast.Entry():
                return self._entry_of_formula(node, grid)
            case ast.IndexValue(name):
                return constant(grid.indices[name])
            case ast.GroupSize(index, partition):
                return constant(self.indexer.groups(partition, cut=False)[2][grid.indices[index]])
            case ast.Negate(operand):
                return -self.value(operand, grid)
            case ast.Binary("@") if grid.cut and self.indexer.members is not None and not varies(node):
                # A block of a product is not the product of the blocks.
                return self._lower(_all_entries(node), grid)
            case ast.Binary("@"):
                return self._matrix_product(node, grid)
            case ast.Binary(_, left, right):
                return self._binary(node, *_aligned(self.value(left, grid), self.value(right, grid)))
            case ast.Sum(body):
                result = constant(np.zeros(len(grid)))
                for inner in self._grids(node, grid):
                    terms = reduce(
                        operator.mul, self.indexer.index_weights(node, inner), self._totals(body, inner)
                    )
                    result += terms.added_into(inner.parents, len(grid))
                return result
            case ast.Call():
                return self._call(node, grid)
        raise no_form(node.span)

    def _entry_of_formula(self, node: ast.Entry, grid: IndexGrid) -> Value:
        """The formula is lowered once for each value of the indices that it reads, and never on a block."""
        read = [np.zeros(len(grid)), *(grid.indices[name] for name in sorted(free_indices(node.array)))]
        _, first, which = np.unique(read, axis=1, return_index=True, return_inverse=True)
        arrays = self.value(node.array, replace(grid.select(first), cut=False))
        return arrays[(which.reshape(-1, *[1] * len(node.shape)), *self.indexer.coordinates(node, grid))]

    def _grids(self, owner: ast.Sum | ast.Constraint, outer: IndexGrid) -> Iterator[IndexGrid]:
        for grid in self.indexer.grids(owner, outer):
            for condition in owner.conditions:
                if len(grid):
                    tested = replace(grid, in_condition=True, known={})
                    left, right = (
                        self.value(side, tested).offset for side in (condition.left, condition.right)
                    )
                    grid = grid.select(RELATIONS[condition.operator](left, right))
            if len(grid):
                yield grid

    def _binary(self, node: ast.Binary, left: Value, right: Value) -> Value:
        match node.operator:
            case "+":
                return left + right
            case "-":
                return left - right
            case "/" if not varies(node):
                return constant(left.offset / right.offset)
            case "/":
                return self._multiply(node, left, formulas.power(right, -1, node.span))
            case "^":
                return self._raise(left, right, node.span)
        return self._multiply(node, left, right)

    def _multiply(self, node: ast.Binary, left: Value, right: Value) -> Value:
        if not varies(node):
            # An infinite weight stays infinite at lam = 0, and `-lam` keeps its sign there.
            a, b = left.offset, right.offset
            infinite = np.copysign(np.inf, a) * np.copysign(1, b)
            return constant(np.where(np.isinf(a) | np.isinf(b), infinite, a * b))
        if not varies(node.left):
            return self.model.weighted(right, left.offset)
        if not varies(node.right):
            return self.model.weighted(left, right.offset)
        if node.operator == "*" and node.left == node.right:
            return formulas.power(left, 2, node.span)
        return formulas.product(left, right, node.span)

    def _raise(self, base: Value, exponent: Value, span: Span) -> Value:
        if not base.terms and not exponent.terms:
            return constant(base.offset**exponent.offset)
        if not base.terms:
            return formulas.entrywise("exp", exponent * np.log(base.offset), span)
        if exponent.terms or not np.isfinite(exponent.offset).all():
            raise no_form(span)
        parts = []
        for number in np.unique(exponent.offset):
            chosen = exponent.offset == number
            parts.append(formulas.power(base * chosen, float(number), span) * chosen)
        return reduce(operator.add, parts)

    def _matrix_product(self, node: ast.Binary, grid: IndexGrid) -> Value:
        right = self.value(node.right, grid)
        columns = right.shape[2:]
        if self.indexer.weights is not None and node.right.shape[0] == self.indexer.rows:
            right = right * self.indexer.weights.reshape(-1, *[1] * len(columns))
        if isinstance(node.left, ast.Given) and sparse.issparse(graph := self.indexer.params[node.left.name]):
            if grid.cut and (block := self.indexer.members) is not None:
                graph = graph[block][:, block]
            across = sparse.kron(graph, sparse.eye_array(int(np.prod(columns))))
            return right.mapped_by(sparse.kron(sparse.eye_array(len(grid)), across, "csr")).reshape(
                len(grid), -1, *columns
            )
        left = self.value(node.left, grid)
        rows, inner = left.shape[1:-1], left.shape[-1]
        reserve(BYTES_PER_COEFFICIENT * left.size * int(np.prod(columns)), f"`{node.span.text}`")
        left = left.reshape(len(grid), -1, 1, inner)
        right = right.reshape(len(grid), 1, inner, -1).transposed()
        return (
            self._multiply(node, left, right).reshape(-1, inner).totals().reshape(len(grid), *rows, *columns)
        )

    def _call(self, node: ast.Call, grid: IndexGrid) -> Value:
        span, first = node.span, node.arguments[0]

        def absolute(value: Value) -> Value:
            return formulas.entrywise("abs", value, span)

        def square(value: Value) -> Value:
            return formulas.power(value, 2, span)

        match node.function, node.arguments[1:]:
            case "sum_squares", ():
                return self._totals(first, grid, square)
            case "norm", (ast.Number(1),):
                return self._totals(first, grid, absolute)
            case "norm", (ast.Number(2),):
                return formulas.power(self._totals(first, grid, square), 0.5, span)
            case "norm", _:
                return self._maxima(first, grid, absolute)
            case ast.LARGEST, ():
                return self._maxima(first, grid, lambda value: value)
            case ast.LOGSUMEXP, () if self.spectra(first):
                return formulas.logarithm(
                    self._totals(first, grid, partial(formulas.entrywise, "exp", span=span)), span
                )
            case ast.LOGSUMEXP, ():
                weights = self.indexer.entry_weights(first, grid)
                shift = 0.0 if weights is None else np.log(weights)
                return formulas.row_log_sum_exp(self.value(first, grid) + shift, span)
            case ast.TRANSPOSE, ():
                return self.value(first, grid).transposed()
            case ast.PADDED, ():
                ends = zip(map(self.indexer.length, node.shape), map(self.indexer.length, first.shape))
                places = [np.minimum(np.arange(wanted), length - 1) for wanted, length in ends]
                return self.value(first, grid)[np.ix_(np.arange(len(grid)), *places)]
            case ast.FACTOR, ():
                factor = pkgutil.resolve_name("cse.runtime.functions:factor")
                return constant(
                    [factor(matrix, array_name(first)) for matrix in self.value(first, grid).offset]
                )
        if not is_entrywise(node) and self.indexer.entry_weights(first, grid) is not None:
            raise InputError(
                f"sample_weight has no meaning for `{span.text}`, which is not a total over the rows"
            )
        return self._apply(node, [self.value(argument, grid) for argument in node.arguments])

    def _apply(self, node: ast.Call, arguments: list[Value]) -> Value:
        span, value = node.span, arguments[0]
        rows = range(value.shape[0])

        def larger(left: Value, right: Value) -> Value:
            return formulas.maximum(*_aligned(left, right), span)

        match node.function:
            case "abs" | "exp":
                return formulas.entrywise(node.function, value, span)
            case "log":
                return formulas.logarithm(value, span)
            case "sqrt":
                return formulas.power(value, 0.5, span)
            case "cosh":
                return (
                    formulas.entrywise("exp", value, span) + formulas.entrywise("exp", -value, span)
                ) * 0.5
            case "max":
                return reduce(larger, arguments)
            case "min":
                return -reduce(larger, [-argument for argument in arguments])
            case ast.HUBER:
                return self._huber(*_aligned(*arguments), span)
            case ast.HYPOT:
                squares = (formulas.power(side, 2, span) for side in arguments)
                return formulas.power(reduce(lambda a, b: operator.add(*_aligned(a, b)), squares), 0.5, span)
            case "diag":
                return diagonal(value)
            case "trace":
                return diagonal(value).totals()
            case "logdet" if self.varies(node):
                return joined([log_determinant(self.model, value[row], span) for row in rows])
            case "ising":
                means = arguments[1].offset if arguments[1:] else np.zeros(value.shape[:2])
                return joined([log_partition(self.model, value[row], means[row], span) for row in rows])
            case name if (function := SCALAR_FUNCTIONS.get(name) or _OF_MATRICES.get(name)) is not None:
                if self.varies(node):
                    raise no_form(span)
                return constant(function(*(argument.offset for argument in arguments)))
        return joined(
            [
                self.declared_form(node.function, value[row], [other[row] for other in arguments[1:]], span)
                for row in rows
            ]
        )

    def _huber(self, residual: Value, delta: Value, span: Span) -> Value:
        """The least cost of splitting the residual's size into a squared part and a linear one."""
        if not residual.terms:
            return constant(huber(residual.offset, delta.offset))
        squared = self.model.variables(*np.broadcast_shapes(residual.shape, delta.shape))
        rest = formulas.entrywise("positive", formulas.entrywise("abs", residual, span) - squared, span)
        return formulas.power(squared, 2, span) * 0.5 + self.model.weighted(rest, delta.offset)

    def _totals(self, node: ast.Expr, grid: IndexGrid, outer: Formula = lambda value: value) -> Value:
        """For each row, the sum of `outer` over the entries of `node`."""
        if not self.spectra(node):
            entries, weights = outer(self.value(node, grid)), self.indexer.entry_weights(node, grid)
            return (entries if weights is None else entries * weights).totals()
        rows = self._spectral_rows(node, grid)
        return joined([spectrum.total(_then(formula, outer)) for spectrum, formula in rows])

    def _maxima(self, node: ast.Expr, grid: IndexGrid, outer: Formula) -> Value:
        if not self.spectra(node):
            return formulas.row_maxima(outer(self.value(node, grid)), node.span)
        ends = [outer(formula(spectrum.extremes())) for spectrum, formula in self._spectral_rows(node, grid)]
        return formulas.row_maxima(joined(ends).reshape(len(grid), -1), node.span)

    def _spectral_rows(self, node: ast.Expr, grid: IndexGrid) -> Iterator[tuple[Spectrum, Formula]]:
        """For each row, the spectrum in `node`, and `node` as a function of it."""
        call, *others = self.spectra(node)
        if others or not isinstance(call, ast.Call):
            raise no_form(node.span, "combine a spectrum only with scalars")
        matrices = self.value(call.arguments[0], grid)
        for row in range(len(grid)):

            def formula(values: Value, row: int = row) -> Value:
                alone = grid.select(np.array([row]))
                alone.known[call] = values.reshape(1, -1)
                return self.value(node, alone).reshape(-1)

            yield Spectrum(self.model, matrices[row], call.function == "sv", call.span), formula


def _all_entries(array: ast.Expr) -> ast.Entry:
    return ast.Entry(array, (ast.All(),) * len(array.shape), shape=array.shape, span=array.span)


def _then(first: Formula, second: Formula) -> Formula:
    return lambda value: second(first(value))


_OF_MATRICES: dict[str, Callable[..., np.ndarray]] = {
    "eig": np.linalg.eigvalsh,
    "sv": np.linalg.svdvals,
    "logdet": lambda matrices: np.log(np.linalg.eigvalsh(matrices)).sum(axis=-1),
}
