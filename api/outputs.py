"""Evaluating a program's outputs, block by block where they allow it."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from cse.runtime.arrays import Array
from cse.runtime.layout import Blocks, Run
from cse.runtime.signature import Given, Signature
from cse.runtime.solution import Nonzeros, Part, Solution

# The coordinates and values of an array's nonzero entries.
Triplets = tuple[tuple[Array, ...], Array]


def is_blockwise(module: ModuleType, name: str, solution: Solution) -> bool:
    return name == "theta" or (
        module.OUTPUTS[name][1] and all(isinstance(part.at, Blocks) for part in solution.parts)
    )


def whole_output(module: ModuleType, name: str, solution: Solution, given: Given) -> Any:
    with_input = Given(**vars(given), **{module.SIGNATURE.input.name: solution.x.dense()})
    with np.errstate(all="ignore"):
        value = module.OUTPUTS[name][0](solution.theta, with_input)
    return np.array(value) if np.ndim(value) else float(value)


def sparse_output(module: ModuleType, name: str, solution: Solution, given: Given) -> Triplets:
    nothing = np.empty(0, int)
    pieces = [((nothing,) * len(solution.x.shape), np.empty(0))]
    for part in solution.parts:
        nonzeros = (
            part.nonzeros
            if name == "theta"
            else _on_blocks(module.OUTPUTS[name][0], part, module.SIGNATURE, given)
        )
        pieces.append((part.at.coordinates(nonzeros.positions), nonzeros.values))
    coordinates, values = zip(*pieces)
    return tuple(map(np.concatenate, zip(*coordinates))), np.concatenate(values)


def _on_blocks(output: Callable[..., Array], part: Part, signature: Signature, given: Given) -> Nonzeros:
    at, values = part.at, np.array(part.theta)
    assert isinstance(at, Blocks)
    for run, theta in zip(at.runs, at.matrices(values)):
        with np.errstate(all="ignore"):
            theta[...] = output(theta, _cut(signature, given, run))
    return Nonzeros.of(values)


def _cut(signature: Signature, given: Given, run: Run) -> Given:
    """The array parameters on each block of a run, along a new axis before the variables' own."""
    scope, size = dict(vars(given)), signature.input.shape[-1]
    for parameter in signature.parameters:
        value = scope[parameter.name]
        if np.ndim(value) and parameter.shape[-1] == size and signature.input.is_symmetric:
            square = parameter.is_symmetric or parameter.shape == (size, size)
            value = value.toarray() if parameter.kind == "graph" else value
            scope[parameter.name] = (
                value[..., run.rows[:, :, None], run.rows[:, None, :]] if square else value[..., run.rows]
            )
    return Given(**scope)
