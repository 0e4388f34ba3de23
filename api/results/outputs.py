"""Evaluating a program's outputs, on the nonzeros of theta or block by block where they allow it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse

from cse.data.naming import Names
from cse.errors import InputError
from cse.results.networks import Network
from cse.runtime import functions
from cse.runtime.core.arrays import Array, pick
from cse.runtime.core.layout import Blocks, Run
from cse.runtime.core.likelihood import GaussianLikelihood
from cse.runtime.core.memory import require_room
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.signature import Params, Signature
from cse.runtime.core.solution import BlockSolution, Nonzeros, Solution

# The coordinates and values of an array's nonzero entries.
Triplets = tuple[tuple[Array, ...], Array]
# How many arrays of its size an output may need: to be evaluated, and to be listed by its coordinates.
WORKING_COPIES = 5
LISTED_COPIES = 10


@dataclass(eq=False)
class FitOutput:
    """A solution with its program, parameters and names. Methods take "theta" or the name of an output."""

    program: CompiledProgram
    solution: Solution
    params: Params
    axes: tuple[Names, ...]
    # The n of each class, if x came from samples.
    sample_sizes: tuple[float, ...] = ()
    _built: dict[str, Array | float] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.program.outputs, "theta"]

    @property
    def main(self) -> str:
        """The first output that is shaped like x. A part is one only as what is left beside low rank."""
        parts = self.program.parts
        sparse = [name for name, form in parts.items() if not form.is_low_rank]
        shown = sparse if len(sparse) == 1 and not parts[sparse[0]].is_matrix else []
        names = (name for name in self.names if name not in parts or name in shown)
        return next(name for name in names if self.shape(name) == self.solution.x.shape)

    @property
    def data(self) -> Array:
        """The input, with NaN in its missing cells."""
        return self.program.signature.with_gaps(self.solution.x, self.params)

    @property
    def largest_block(self) -> int:
        return max((part.layout.size for part in self.solution.blocks), default=0)

    def keeps_pattern(self, name: str) -> bool:
        """Whether it is 0 wherever theta is."""
        return name == "theta" or self.program.outputs[name].on_pattern is not None

    def is_blockwise(self, name: str) -> bool:
        return self.keeps_pattern(name) or (
            self.program.outputs[name].is_blockwise
            and all(isinstance(part.layout, Blocks) for part in self.solution.blocks)
        )

    def shape(self, name: str) -> tuple[int, ...]:
        return self.solution.x.shape if self.is_blockwise(name) else np.shape(self.dense(name))

    def dense(self, name: str) -> Array | float:
        if name not in self._built:
            self._built[name] = self.solution.theta if name == "theta" else self._evaluate(name)
        return self._built[name]

    def _evaluate(self, name: str) -> Array | float:
        solution, signature, formula = self.solution, self.program.signature, self.program.outputs[name].value
        if not self.is_blockwise(name):
            solution.x.require_room(WORKING_COPIES, f"working out {name} from theta")
            with np.errstate(all="ignore"):
                value = formula(solution.theta, _Whole(self.program, solution, self.params))
            return np.array(value) if np.ndim(value) else float(value)
        on_pattern = self.keeps_pattern(name)
        working = 0 if on_pattern else WORKING_COPIES * self.largest_block / math.prod(solution.x.shape)
        solution.x.require_room(1 + working, name)
        array = np.zeros(solution.x.shape)
        if on_pattern:
            coordinates, values = self.triplets(name)
            array[coordinates] = values
        else:
            for part in solution.blocks:
                part.layout.put(array, _on_blocks(formula, part, signature, self.params))
        return array

    def triplets(self, name: str) -> Triplets:
        program, parts = self.program, self.solution.blocks
        if not self.is_blockwise(name):
            return triplets_of(self.dense(name))
        if not self.keeps_pattern(name):
            entries = sum(part.layout.size for part in parts)
            require_room(
                LISTED_COPIES, entries, f"{name} is dense in its blocks: listing {entries:,} entries"
            )
        nothing = np.empty(0, int)
        pieces = [((nothing,) * len(self.solution.x.shape), np.empty(0))]
        for part in parts:
            if name == "theta":
                nonzeros = part.nonzeros
            elif on_pattern := program.outputs[name].on_pattern:
                nonzeros = _on_pattern(on_pattern, part, self.params)
            else:
                nonzeros = Nonzeros.of(
                    _on_blocks(program.outputs[name].value, part, program.signature, self.params)
                )
            pieces.append((part.layout.coordinates(nonzeros.positions), nonzeros.values))
        coordinates, values = zip(*pieces)
        return tuple(map(np.concatenate, zip(*coordinates))), np.concatenate(values)

    def network(self) -> Network:
        """The nonzeros of the main output."""
        name, shape = self.main, self.solution.x.shape
        if len(shape) == 1:
            raise InputError("a vector has no edges; use frame() or sparse()")
        coordinates, values = self.triplets(name)
        chosen = np.lexsort(coordinates[::-1])
        if symmetric := self.program.signature.space.is_symmetric:
            chosen = chosen[coordinates[-2][chosen] < coordinates[-1][chosen]]
        places = tuple(axis[chosen] for axis in coordinates)
        return Network(name, shape, self.axes, symmetric, places, values[chosen])

    @property
    def has_predictability(self) -> bool:
        """Whether theta is a multiple of a Gaussian precision matrix. For spins it is only a relaxation."""
        program = self.program
        return isinstance(program.likelihood, GaussianLikelihood) and not program.signature.input.of_spins

    def predictability(self) -> Array:
        """The share of each variable's variance that the others explain, with a row for each class."""
        shape = self.solution.x.shape
        shares = np.zeros((math.prod(shape[:-2]), shape[-1]))
        require_room(WORKING_COPIES, self.largest_block, "predictability")
        for part in self.solution.blocks:
            assert isinstance(part.layout, Blocks)
            for run, theta in zip(part.layout.runs, part.layout.matrices(part.theta)):
                # The variance given the others is 1 / K[i,i]. A unit diagonal takes out units and sign.
                diagonal = np.einsum("cbii->cbi", theta)
                scale = np.sqrt(np.abs(diagonal))
                unit = theta / (np.sign(diagonal) * scale)[..., None] / scale[..., None, :]
                shares[:, run.rows] = 1 - 1 / np.einsum("cbii,cbii->cbi", np.linalg.inv(unit), unit)
        return shares.clip(0)


def triplets_of(values: Array | float) -> Triplets:
    array = np.atleast_1d(values)
    return np.nonzero(array), array[np.nonzero(array)]


class _Whole:
    """The input and the parameters as dense arrays, each built only if an output reads it."""

    def __init__(self, program: CompiledProgram, solution: Solution, params: Params) -> None:
        signature = program.signature
        self._summands = {name: solution.summand(name) for name in program.parts}
        is_x = not (signature.design or signature.is_loss)
        self.__source = signature.input.name if is_x else None, solution.x, params

    def __getattr__(self, name: str) -> Any:
        input_name, x, params = self.__source
        value = x.dense() if name == input_name else getattr(params, name)
        setattr(self, name, functions.full(value, value.shape) if scipy.sparse.issparse(value) else value)
        return getattr(self, name)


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
        own = _cut(signature, params, run)
        own._summands = {name: run.view(each, layout.classes) for name, each in (part.summands or {}).items()}
        with np.errstate(all="ignore"):
            theta[...] = output(theta, own)
    values += 0.0  # no negative zeros
    return values


def _cut(signature: Signature, params: Params, run: Run) -> Params:
    """The array parameters on each block of a run, along a new axis before the variables' own."""
    scope, size = dict(vars(params)), signature.space.shape[-1]
    for parameter in signature.parameters:
        value = scope[parameter.name]
        if np.ndim(value) and parameter.shape[-1] == size and signature.space.is_symmetric:
            square = parameter.is_symmetric or parameter.shape == (size, size)
            index = (run.rows[:, :, None], run.rows[:, None, :]) if square else (run.rows,)
            if not scipy.sparse.issparse(value):
                scope[parameter.name] = value[(..., *index)]
            elif square:
                scope[parameter.name] = pick(value, *index)
            else:
                scope[parameter.name] = pick(value, np.arange(value.shape[0])[:, None, None], *index)
    return Params(**scope)
