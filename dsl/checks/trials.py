"""Small sizes and parameter values at which the conditions of a set are tried."""

import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cse.dsl.checks.arithmetic import RELATIONS, constant, evaluate
from cse.dsl.program import (
    Condition,
    Constraint,
    Entry,
    Expr,
    Given,
    GroupSize,
    IndexValue,
    Node,
    Number,
    Parameter,
    Position,
    SetExpr,
    Size,
    Sum,
    Type,
)
from cse.dsl.traversal import children, walk

# Each index maps to its value in every combination of indices that is still in play.
Grid = dict[str, np.ndarray]

_WORK = 4_000_000  # index combinations over all trials of one support
_ROUNDS = 3
_DRAWS = 8


@dataclass
class TrialSizes:
    """`choices` holds values for each parameter: a scalar takes the first, an array cycles through all."""

    types: Mapping[str, Type]
    sizes: dict[str, int]
    largest: int
    draw: int
    choices: dict[str, list[float]] = field(default_factory=dict)

    def length(self, size: Size) -> int:
        return self.sizes[size] if isinstance(size, str) else min(size, self.largest)

    def groups(self, partition: str) -> int:
        return self.length(self.types[partition].groups or 1)

    def labels(self, partition: str) -> np.ndarray:
        return np.arange(self.length(self.types[partition].shape[0])) % self.groups(partition)

    def value(self, node: Expr, grid: Grid) -> Any:
        """The value of a constant that is not plain arithmetic."""
        match node:
            case IndexValue(name):
                return grid[name].astype(float)
            case GroupSize(index, partition):
                return np.bincount(self.labels(partition), minlength=self.groups(partition))[grid[index]]
            case Given():
                return self.scalar(node)
            case Entry(Given(name), subscripts):
                place = sum(
                    coordinate(subscript, grid) for subscript in subscripts if isinstance(subscript, Position)
                )
                cycle = (
                    self.labels(name)
                    if self.types[name].kind == "partition"
                    else np.array(self.choices[name])
                )
                return cycle[place % len(cycle)]
        return float(self.draw)  # A total or a norm of parameters may be anything.

    def scalar(self, node: Expr) -> float | None:
        if not isinstance(node, Given):
            return None
        return (
            float(self.sizes[node.name])
            if node.name in self.sizes
            else self.choices.get(node.name, [None])[0]
        )


def coordinate(position: Position, grid: Grid) -> Any:
    return position.offset + (grid[position.index] if position.index else 0)


def trials(
    support: SetExpr, parameters: tuple[Parameter, ...], space: Type, types: Mapping[str, Type]
) -> Iterator[TrialSizes]:
    nodes = list(walk(support))
    compared = [part for node in nodes if isinstance(node, Condition) for part in walk(node)]
    names = {part.name for part in compared if isinstance(part, Given)}
    varied = [parameter for parameter in parameters if parameter.name in names]
    literals = {part.value for part in compared if isinstance(part, Number) and math.isfinite(part.value)}
    subscripts = [subscript for node in nodes if isinstance(node, Entry) for subscript in node.subscripts]
    offsets = [abs(subscript.offset) for subscript in subscripts if isinstance(subscript, Position)]
    reach = int(max((1, *offsets, *map(abs, literals))))

    draws = _DRAWS if varied else 1
    binders = sum(isinstance(node, Sum | Constraint) for node in nodes)
    rank = max(_rank(support), len(space.shape))
    largest = max(3, int((_WORK / (_ROUNDS * draws * max(1, binders))) ** (1 / rank)))
    base = max(2, min(2 * reach + 1, largest - _ROUNDS))
    counts = {declared.groups for declared in types.values()}
    axes = dict.fromkeys(size for declared in types.values() for size in (*declared.shape, declared.groups))
    generator = random.Random(0)
    for turn in range(_ROUNDS):
        # Different sizes take turns to be the largest, and there are fewer groups than entries.
        sizes = {
            size: min(largest, base if size in counts else base + 1 + (number + turn) % _ROUNDS)
            for number, size in enumerate(axes)
            if isinstance(size, str)
        }
        for draw in range(draws):
            trial = TrialSizes(types, sizes, largest, draw)
            for parameter in varied:
                values = _allowed(parameter, literals, trial)
                start = draw + turn * draws if parameter is varied[0] else generator.randrange(len(values))
                trial.choices[parameter.name] = values[start % len(values) :] + values[: start % len(values)]
            yield trial


def _allowed(parameter: Parameter, literals: set[float], trial: TrialSizes) -> list[float]:
    """A few values within the bounds of `parameter`, including those where a condition may switch."""
    limits = [(bound.operator, evaluate(bound.limit, trial.scalar)) for bound in parameter.bounds]
    bounds = [(operator, float(limit)) for operator, limit in limits if limit is not None]
    if parameter.type.kind == "graph":
        bounds.append((">=", 0.0))
    marks = {0.0, 1.0, *sorted(literals)[:4], *(limit for _, limit in bounds[:4])}
    marks.add((parameter.default and constant(parameter.default)) or 0.0)
    steps = (0, 1, -1) if parameter.type.kind == "int" else (0, 0.5, 1, -1)
    values = {mark + step for mark in marks for step in steps if math.isfinite(mark)}
    if parameter.type.kind == "int":
        values = {float(round(value)) for value in values}
    allowed = [
        value for value in values if all(RELATIONS[operator](value, limit) for operator, limit in bounds)
    ]
    return sorted(allowed) or [sum(limit for _, limit in bounds) / len(bounds)]


def _rank(node: Node) -> int:
    """The most indices in force at once."""
    own = len(node.indices) if isinstance(node, Sum | Constraint) else 0
    return own + max((_rank(child) for child in children(node)), default=0)
