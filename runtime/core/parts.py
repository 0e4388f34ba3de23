"""What the parts of theta look like, and what that means for its edges and its degrees of freedom."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from cse.runtime.core.arrays import SLACK, Array
from cse.runtime.core.layout import Blocks, symmetrised
from cse.runtime.core.solution import BlockSolution, Solution


@dataclass(frozen=True)
class PartForm:
    # Whether its set bounds a spectrum. Then it is dense, and its entries are not edges.
    is_low_rank: bool = False
    # Whether it counts as the mean of itself and its transpose.
    is_matrix: bool = False
    # If such a matrix is penalised by whole columns (0) or rows (1), those that are not 0 are hubs.
    hub_axis: int | None = None


Forms = Mapping[str, PartForm]


def sparse_sum(forms: Forms, solution: Solution) -> Solution:
    """The solution with its parts of low rank taken out of theta. Its nonzeros are the edges."""
    kept = [name for name, form in forms.items() if not form.is_low_rank]
    if len(kept) in (0, len(forms)):
        return solution
    blocks = [replace(block, primal=_total(forms, block, kept)) for block in solution.blocks]
    return replace(solution, blocks=blocks)


def _total(forms: Forms, block: BlockSolution, names: list[str]) -> Array:
    assert block.summands
    values = [(block.summands[name], forms[name].is_matrix) for name in names]
    return np.sum(
        [symmetrised(block.layout, each) if is_matrix else each for each, is_matrix in values], axis=0
    )


def _ranks(forms: Forms, solution: Solution, name: str) -> Iterator[tuple[Array, int]]:
    """For each run of a symmetric part's blocks, their ranks and size."""
    for block in solution.blocks:
        assert isinstance(block.layout, Blocks)
        for run in block.layout.matrices(_total(forms, block, [name])):
            yield np.linalg.matrix_rank(run, rtol=SLACK, hermitian=True), run.shape[-1]


def hubs(form: PartForm, solution: Solution, name: str) -> Array:
    """For each variable, whether this part links it to others as a hub."""
    found = np.zeros(solution.x.shape[-1], bool)
    for block in solution.blocks if form.hub_axis is not None else ():
        assert block.summands
        rows, columns = block.layout.coordinates(np.flatnonzero(block.summands[name]))
        found[(rows if form.hub_axis else columns)[rows != columns]] = True
    return found


def beyond_edges(forms: Forms, solution: Solution) -> tuple[int, int]:
    """For a symmetric theta: how many more free numbers, and choices of a variable, than its edges have.

    A symmetric matrix of rank r has `p * r - r * (r - 1) / 2` numbers. An edge is a choice of two
    variables, but once a hub is chosen, each of its edges is a choice of one.
    """
    numbers = choices = 0
    for name, form in forms.items():
        if form.is_low_rank:
            numbers += sum(int(np.sum(p * r - r * (r - 1) // 2)) for r, p in _ranks(forms, solution, name))
    if hub_parts := [name for name, form in forms.items() if form.hub_axis is not None]:
        choices += int(np.any([hubs(forms[name], solution, name) for name in hub_parts], axis=0).sum())
        for block in solution.blocks:
            linked = _total(forms, block, hub_parts) != 0
            choices -= int(linked.sum() - linked[block.layout.diagonal.positions].sum()) // 2
    return numbers, choices
