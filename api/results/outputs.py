"""Evaluating a program's outputs, on the nonzeros of theta or block by block where they allow it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from cse.runtime import functions
from cse.runtime.core.arrays import Array, pick
from cse.runtime.core.layout import Blocks, Run
from cse.runtime.core.memory import require_room
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.signature import Params, Signature
from cse.runtime.core.solution import BlockSolution, Nonzeros, Solution

# The coordinates and values of an array's nonzero entries.
Triplets = tuple[tuple[Array, ...], Array]
# How many arrays of its size an output may need: to be evaluated, and to be listed by its coordinates.
WORKING_COPIES = 5
LISTED_COPIES = 10


def keeps_pattern(program: CompiledProgram, name: str) -> bool:
    return name == "theta" or program.outputs[name].on_pattern is not None


def is_blockwise(program: CompiledProgram, name: str, solution: Solution) -> bool:
    return keeps_pattern(program, name) or (
        program.outputs[name].is_blockwise and all(isinstance(part.layout, Blocks) for part in solution.parts)
    )


def largest_part(solution: Solution) -> int:
    return max((part.layout.size for part in solution.parts), default=0)


def dense_output(program: CompiledProgram, name: str, solution: Solution, params: Params) -> Any:
    if not is_blockwise(program, name, solution):
        solution.x.require_room(WORKING_COPIES, f"working out {name} from theta")
        with np.errstate(all="ignore"):
            value = program.outputs[name].value(solution.theta, _Whole(program.signature, solution, params))
        return np.array(value) if np.ndim(value) else float(value)
    on_pattern = keeps_pattern(program, name)
    working = 0 if on_pattern else WORKING_COPIES * largest_part(solution) / math.prod(solution.x.shape)
    solution.x.require_room(1 + working, name)
    array = np.zeros(solution.x.shape)
    if on_pattern:
        coordinates, values = sparse_output(program, name, solution, params)
        array[coordinates] = values
    else:
        for part in solution.parts:
            part.layout.put(array, _on_blocks(program.outputs[name].value, part, program.signature, params))
    return array


class _Whole:
    """The input and the parameters as dense arrays, each built only if an output reads it."""

    def __init__(self, signature: Signature, solution: Solution, params: Params) -> None:
        self.__source = signature.input.name, solution.x, params

    def __getattr__(self, name: str) -> Any:
        input_name, x, params = self.__source
        value = x.dense() if name == input_name else getattr(params, name)
        setattr(self, name, functions.full(value, value.shape) if scipy.sparse.issparse(value) else value)
        return getattr(self, name)


def sparse_output(program: CompiledProgram, name: str, solution: Solution, params: Params) -> Triplets:
    if not keeps_pattern(program, name):
        entries = sum(part.layout.size for part in solution.parts)
        require_room(LISTED_COPIES, entries, f"{name} is dense in its blocks: listing {entries:,} entries")
    nothing = np.empty(0, int)
    pieces = [((nothing,) * len(solution.x.shape), np.empty(0))]
    for part in solution.parts:
        if name == "theta":
            nonzeros = part.nonzeros
        elif on_pattern := program.outputs[name].on_pattern:
            nonzeros = _on_pattern(on_pattern, part, params)
        else:
            nonzeros = Nonzeros.of(_on_blocks(program.outputs[name].value, part, program.signature, params))
        pieces.append((part.layout.coordinates(nonzeros.positions), nonzeros.values))
    coordinates, values = zip(*pieces)
    return tuple(map(np.concatenate, zip(*coordinates))), np.concatenate(values)


def _on_pattern(output: Callable[..., Array], part: BlockSolution, params: Params) -> Nonzeros:
    theta = part.nonzeros
    with np.errstate(all="ignore"):
        values = output(theta.values, part.layout.select(theta.positions), params)
    return Nonzeros(theta.positions[values != 0], values[values != 0])


def _on_blocks(
    output: Callable[..., Array], part: BlockSolution, signature: Signature, params: Params
) -> Array:
    layout, values = part.layout, np.array(part.theta)
    assert isinstance(layout, Blocks)
    for run, theta in zip(layout.runs, layout.matrices(values)):
        with np.errstate(all="ignore"):
            theta[...] = output(theta, _cut(signature, params, run))
    values += 0.0  # no negative zeros
    return values


def _cut(signature: Signature, params: Params, run: Run) -> Params:
    """The array parameters on each block of a run, along a new axis before the variables' own."""
    scope, size = dict(vars(params)), signature.input.shape[-1]
    for parameter in signature.parameters:
        value = scope[parameter.name]
        if np.ndim(value) and parameter.shape[-1] == size and signature.input.is_symmetric:
            square = parameter.is_symmetric or parameter.shape == (size, size)
            index = (run.rows[:, :, None], run.rows[:, None, :]) if square else (run.rows,)
            if not scipy.sparse.issparse(value):
                scope[parameter.name] = value[(..., *index)]
            elif square:
                scope[parameter.name] = pick(value, *index)
            else:
                scope[parameter.name] = pick(value, np.arange(value.shape[0])[:, None, None], *index)
    return Params(**scope)
