"""Turn a refusal into one that names a penalty level which would work."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cse.errors import Error, LimitError, NoSolutionError
from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks, Layout
from cse.runtime.core.memory import BlockTooLarge
from cse.runtime.core.problem import Job, Problem
from cse.runtime.native.union_find import connected
from cse.runtime.reductions.linkage import SingleLinkage
from cse.runtime.reductions.links import LevelRange, LinkGraph

if TYPE_CHECKING:
    from cse.runtime.core.program import CompiledProgram


class Unbounded(NoSolutionError):
    """The problem on `layout` would have a solution if the set held `z`."""

    def __init__(self, message: str, layout: Layout | None = None, z: Array | None = None) -> None:
        super().__init__(message)
        self.layout, self.z = layout, z


def most_involved(loadings: Array, names: Sequence[str]) -> str:
    sizes = np.abs(loadings)
    return ", ".join(names[j] for j in np.argsort(-sizes)[:5] if sizes[j] > 0.3 * sizes.max())


def shrinkage_to_definite(eigenvalue: float) -> float:
    """The share to take off the pairs of a correlation matrix with this smallest eigenvalue."""
    return (max(-eigenvalue, 0) + 0.01) / (max(-eigenvalue, 0) + 1.01)


def advised(error: Error, name: str, problem: Problem, program: CompiledProgram) -> Error:
    """`error` with a value of the parameter `name` that avoids it, if one is found."""
    plain = LimitError if isinstance(error, LimitError) else NoSolutionError
    message, level = str(error), getattr(problem.params, name)
    while (level := _remedy(error, name, problem.with_values(**{name: level}), program)) is not None:
        if plain is LimitError:
            return plain(f"{message} With {name}={level:g} or more the blocks fit.")
        try:  # another block may need more
            trial = replace(
                problem.with_values(**{name: level}), job=Job(tol=1e-2, deadline=problem.job.deadline)
            )
            program.run(trial, program.reducer.reduce(trial))
            return plain(f"{message} With {name}={level:g} it has a solution.")
        except Error as further:
            error = further
    return plain(message)


def _remedy(error: Error, name: str, problem: Problem, program: CompiledProgram) -> float | None:
    def works(level: float) -> bool:
        if isinstance(error, BlockTooLarge):
            layout = program.reducer.reduce(problem.with_values(**{name: level})).layout
            return _fits(
                error, layout.heights if isinstance(layout, Blocks) else np.sqrt([layout.size]), layout.size
            )
        if (
            isinstance(error, Unbounded)
            and error.layout is not None
            and error.z is not None
            and program.support
        ):
            return (
                not program.support(error.layout, problem.with_values(**{name: level}).params)
                .outside(error.z)
                .any()
            )
        return False

    if isinstance(error, BlockTooLarge) and isinstance(program.reducer, SingleLinkage):
        levels = replace(LevelRange.of(program, name, problem.params), lowest=getattr(problem.params, name))
        level = _from_tree(error, LinkGraph(program.reducer, problem.x, levels), problem.job)
        return level if level is not None and works(level) else None
    return smallest(works, getattr(problem.params, name))


def _fits(error: BlockTooLarge, sizes: Array, entries: int) -> bool:
    return entries <= error.limit**2 if error.is_total else sizes.max(initial=0) <= error.limit


def _from_tree(error: BlockTooLarge, graph: LinkGraph, job: Job) -> float | None:
    """One pass over x serves every level that is tried."""
    from cse.runtime.reductions.tree import spanning_tree

    start, shape = graph.levels.lowest, graph.x.shape
    first, second, knots = spanning_tree(graph, job)

    def works(level: float) -> bool:
        sizes = np.bincount(connected(shape[-1], first[knots > level], second[knots > level]))
        return _fits(error, sizes, math.prod(shape[:-2]) * int(sizes @ sizes))

    return smallest(works, start)


def smallest(works: Callable[[float], bool], start: float) -> float | None:
    """The least level above `start` that works, rounded up to three digits."""
    low, high = start, 2 * start if start > 0 else 1e-12
    for _ in range(14):
        if works(high):
            break
        low, high = high, high * (min(high / start, 1e3) if start > 0 else 1e3)
    else:
        return None
    while high - low > (unit := 10.0 ** (math.floor(math.log10(high)) - 2)) / 8 and high > 1e-12:
        middle = math.sqrt(low * high) if low > 0 else high / 2
        low, high = (low, middle) if works(middle) else (middle, high)
    below = math.floor(high / unit) * unit
    return below if below > start and works(below) else below + unit
