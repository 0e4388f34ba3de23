"""When no proof is found, look for small numbers that show the claim to be false."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from itertools import islice, product
from types import SimpleNamespace
from typing import Any

import numpy as np

from cse.compiler.dense import dense_code, evaluator, holds_code
from cse.compiler.extensions import registry
from cse.compiler.forms.scalars import ProgramContext
from cse.dsl import program as ast
from cse.dsl.traversal import children, names_read, walk
from cse.errors import Error

Function = Callable[[np.ndarray, SimpleNamespace], float]
TRIALS = 150
# Evaluations of single terms that the trials of one size may take.
WORK = 100_000
LARGEST_SIZE = 2000


def numeric(formula: ast.Expr | None, constraints: tuple[ast.Constraint, ...]) -> Function:
    """The formula plus the indicator of the constraints."""
    tests = [holds_code(constraint) for constraint in constraints]
    value = dense_code(formula) if formula else "0"
    compiled = evaluator(f"({value}) if {' and '.join(tests) or 'True'} else np.inf")

    def evaluate(theta: np.ndarray, params: SimpleNamespace) -> float:
        with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError, ValueError, Error):
            result = float(compiled(theta, params))
            return np.inf if np.isnan(result) or result == -np.inf else result
        return np.inf

    return evaluate


def sample_params(
    context: ProgramContext,
    random: np.random.Generator,
    size: int,
    rows: int = 0,
    sizes: Mapping[str, int] | None = None,
) -> SimpleNamespace:
    """Small sizes, parameters within their bounds, and any data that formulas read. `rows` is a design's.

    Sizes are `size`, unless `sizes` has them or a formula needs them larger.
    """
    params: dict[str, Any] = dict(sizes or {})
    given, design = context.program.input, context.program.design
    if design and rows and isinstance(name := design.type.shape[0], str) and name not in context.space.shape:
        params[name] = rows

    def sized(shape: ast.Shape) -> tuple[int, ...]:
        return tuple(n if isinstance(n, int) else params.setdefault(n, size) for n in shape)

    params |= _sizes_in_formulas(context.program.size_formulas, size, params)
    sized(context.space.shape)
    for parameter in context.program.parameters:
        kind, shape = parameter.type.kind, sized(parameter.type.shape)
        if kind == "partition":
            groups = parameter.type.groups
            count = (
                groups
                if isinstance(groups, int)
                else params.setdefault(str(groups), max(1, (shape[0] + 1) // 2))
            )
            params[parameter.name] = np.arange(shape[0]) * min(count, shape[0]) // shape[0]
    for parameter in context.program.parameters:
        kind, shape = parameter.type.kind, sized(parameter.type.shape)
        low, high = (0.0 if kind == "graph" else -np.inf), np.inf
        for bound in parameter.bounds:
            limit = numeric(bound.limit, ())(np.empty(0), SimpleNamespace(**params))
            low, high = (max(low, limit), high) if ">" in bound.operator else (low, min(high, limit))
        low = low if np.isfinite(low) else min(high - 2, -1.0)
        share = random.integers(1, 8, shape) / 8
        value = low + share * (min(high, low + 2) - low)
        if kind in ("symmetric", "stack", "graph"):
            value = np.triu(value) + np.triu(value, 1).mT
        if kind != "partition":
            params[parameter.name] = (
                round(float(value)) if kind == "int" else value if shape else float(value)
            )
    _meet_requirements(context.program, params)
    if design or context.program.is_loss:
        # Nearly every loss takes responses between 0 and 1.
        y = random.integers(0, 3, sized(given.space.shape)) / 2
        params[given.name] = np.triu(y) + np.triu(y, 1).mT if given.space.is_symmetric else y
    if design:
        matrix = params[design.name] = random.integers(-1, 2, sized(design.type.shape)) + 0.0
        params["_design"] = SimpleNamespace(
            eta=lambda theta, _: matrix @ theta, total_weight=len(matrix), weights=None
        )
        params["_intercept"] = None
    return SimpleNamespace(**params)


def _meet_requirements(program: ast.TypedProgram, params: dict[str, Any]) -> None:
    """Sort the weights of `slope`, and make the matrices of quadratic forms semidefinite."""
    for node in walk(program):
        is_slope = isinstance(node, ast.Slope)
        if is_slope or (isinstance(node, ast.Call) and node.function == ast.FACTOR):
            for name in names_read(node):
                if np.ndim(value := params.get(name, 0)) == 1 and is_slope:
                    params[name] = np.sort(np.abs(value))[::-1]
                elif np.ndim(value) == 2 and np.array_equal(value, value.T) and not is_slope:
                    params[name] = value @ value / len(value)


def _sizes_in_formulas(
    formulas: tuple[ast.SizeFormula, ...], least: int, fixed: Mapping[str, int]
) -> dict[str, int]:
    """The first sizes from `least` on at which all formulas are whole and positive; else they are rounded."""
    names = [name for name in names_read(*formulas) if name not in fixed]
    rules = {formula.text: numeric(formula.value, ()) for formula in formulas}
    for chosen in islice(product(range(least, least + 12), repeat=len(names)), 2000):
        sizes = dict(zip(names, chosen))
        values = {text: rule(np.empty(0), SimpleNamespace(**fixed, **sizes)) for text, rule in rules.items()}
        if all(value >= 1 and value.is_integer() for value in values.values()):
            break
    return sizes | {text: round(min(max(value, 1), LARGEST_SIZE)) for text, value in values.items()}


def _samples(
    context: ProgramContext, node: ast.Node, count: int
) -> Iterator[tuple[SimpleNamespace, list[np.ndarray]]]:
    """Round numbers, on several scales and often definite or of one sign, so that some lie in the domain."""
    random = np.random.default_rng(0)
    types = [context.space, *context.types.values()]
    if any(isinstance(size, int) and size > 30 for declared in types for size in declared.shape):
        return
    for size in (2, 3, 4):
        # A single point is tried under each move of the group, and there may be one for each entry.
        evaluations = _volume(context.space.shape, size) if count == 1 else count + 1
        for trial in range(min(TRIALS, WORK // (evaluations * _cost(node, size)))):
            if trial % 10 == 0:
                params = sample_params(context, random, size)
            shape = tuple(n if isinstance(n, int) else getattr(params, n) for n in context.space.shape)
            unit, style = random.choice([1, 1, 0.25, 0.125, 2]), random.integers(5)
            points = [random.integers(-2, 3, shape) * unit for _ in range(count)]
            if context.mirrored:
                points = [np.triu(point) + np.triu(point, 1).mT for point in points]
                shift = (0, 0, 2 * size * unit, -2 * size * unit, 0.5)[style] * np.eye(shape[-1])
                points = [point + shift for point in points]
            elif style > 2:
                points = [(np.abs(point) + unit) * (1 if style == 3 else -1) for point in points]
            yield params, [point + 0.0 for point in points]


def _volume(shape: ast.Shape, size: int) -> int:
    return math.prod(n if isinstance(n, int) else size for n in shape)


def _cost(node: ast.Node, size: int) -> int:
    indices = node.indices if isinstance(node, ast.Sum | ast.Constraint) else ()
    turns = _volume(tuple(index.size for index in indices), size)
    return turns * (1 + sum(_cost(child, size) for child in children(node)))


def _differ(larger: float, smaller: float) -> bool:
    return bool(np.isfinite(smaller)) and larger > smaller + 1e-7 * (1 + abs(smaller))


def show(array: Any) -> str:
    return str(np.round(array, 4).tolist()).replace(".0,", ",").replace(".0]", "]")


def _with_parameters(context: ProgramContext, node: ast.Node, params: SimpleNamespace) -> tuple[str, ...]:
    names = dict.fromkeys(part.name for part in walk(node) if isinstance(part, ast.Given | ast.Unknown))
    if (design := context.program.design) and "eta" in names:
        names[design.name] = None
    values = [f"{name} = {show(getattr(params, name))}" for name in names if name in context.types]
    return (f"with {', '.join(values)}",) if values else ()


def against_convexity(
    context: ProgramContext, node: ast.Node, function: Function, variable: str
) -> tuple[str, ...]:
    for params, (first, second) in _samples(context, node, 2):
        ends = function(first, params), function(second, params)
        middle = function((first + second) / 2, params)
        if _differ(middle, sum(ends) / 2):
            points = f"{variable} = {show(first)} and {variable} = {show(second)}"
            if np.isinf(middle):
                return (
                    f"{points} are allowed, but their midpoint is not",
                    *_with_parameters(context, node, params),
                )
            found = f"at {points} it is {ends[0]:.6g} and {ends[1]:.6g}, but at their midpoint {middle:.6g}"
            return (found, *_with_parameters(context, node, params))
    return ()


def against_symmetry(context: ProgramContext, group: registry.Group) -> tuple[str, ...]:
    generator = context.program.generator
    function = numeric(generator.formula, generator.constraints)
    for params, (theta,) in _samples(context, generator, 1):
        before = function(theta, params)
        for move, moved in moves(context, group, theta) if np.isfinite(before) else ():
            after = function(moved + 0.0, params)
            if _differ(after, before) or _differ(before, after):
                return (
                    f"at theta = {show(theta)} the generator is {before:.6g}",
                    f"{move} gives theta = {show(moved + 0.0)}, where it is {after:.6g}",
                    *_with_parameters(context, generator, params),
                )
    return ()


def moves(
    context: ProgramContext, group: registry.Group, theta: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Elements that generate the group."""
    masks = group.masks[context.space.kind]
    if masks == "means":
        for row in range(len(theta) - 1):
            order = np.arange(len(theta))
            order[[row, row + 1]] = row + 1, row
            yield f"swapping positions {row} and {row + 1}", theta[order]
    elif masks == "entries":
        for entry in np.ndindex(theta.shape):
            moved = theta.copy()
            for place in {entry, (*entry[:-2], *entry[-2:][::-1]) if context.mirrored else entry}:
                moved[place] *= -1
            yield f"flipping the sign of entry {list(entry)}", moved
    else:
        axes = (-1,) if context.mirrored else (-2, -1)
        lines = [(axis, line) for axis in axes for line in range(theta.shape[axis])]
        for axis, line in lines:
            signs = np.where(np.arange(theta.shape[axis]) == line, -1, 1)
            factor = np.outer(signs, signs) if context.mirrored else signs if axis == -1 else signs[:, None]
            noun = "variable" if context.mirrored else "column" if axis == -1 else "row"
            yield f"flipping the sign of {noun} {line}", theta * factor
    if group.rotates:
        yield from _rotations(context, theta)


def _rotations(context: ProgramContext, theta: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    for axis in (-1,) if context.mirrored else range(theta.ndim):
        for first in range(theta.shape[axis] - 1):
            turn = np.eye(theta.shape[axis])
            turn[first : first + 2, first : first + 2] = [[0.6, -0.8], [0.8, 0.6]]
            moved = turn @ theta @ turn.T if context.mirrored else theta @ turn.T if axis else turn @ theta
            noun = "coordinates" if context.mirrored or theta.ndim == 1 else ("rows", "columns")[axis]
            yield f"a rotation of {noun} {first} and {first + 1}", moved
