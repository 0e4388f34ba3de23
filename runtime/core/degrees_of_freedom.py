"""The degrees of freedom that a penalty takes by holding nonzero entries to each other."""

import math

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array
from cse.runtime.core.convex import Function
from cse.runtime.core.problem import Problem
from cse.runtime.core.solution import Solution
from cse.runtime.reductions.reduction import Support
from cse.runtime.sets.balls import CrossPolytopes
from cse.runtime.sets.combined import MinkowskiSum
from cse.runtime.sets.differences import Chains, Cliques
from cse.runtime.sets.stencils import Stencils


def fusing_terms(support: Function) -> list[Function]:
    """The terms of the penalty that have a kink where entries meet."""
    terms = support.terms if isinstance(support, MinkowskiSum) else (support,)
    return [term for term in terms if isinstance(term, Chains | Cliques | CrossPolytopes | Stencils)]


def fused_count(support: Support, problem: Problem, solution: Solution, symmetric: bool = True) -> int:
    """How many nonzero entries of theta follow from the others, at the kinks that it lies on."""
    from scipy.sparse.csgraph import connected_components, structural_rank

    count, closeness = 0, math.sqrt(problem.job.tol)
    for block in solution.blocks:
        theta, size = block.theta, block.layout.size
        unknowns, is_counted = np.arange(size), theta != 0
        if symmetric:  # an entry and its mirror image are one unknown
            *layers, rows, columns = block.layout.coordinates(unknowns)
            folded = *layers, np.minimum(rows, columns), np.maximum(rows, columns)
            unknowns = np.unique(np.ravel_multi_index(folded, solution.x.shape), return_inverse=True)[1]
            is_counted &= rows <= columns
        pairs = [np.empty((2, 0), int)]
        for term in fusing_terms(support(block.layout, problem.params)):
            if isinstance(term, Stencils):
                is_flat = np.abs(term.matrix @ theta) <= closeness * (abs(term.matrix) @ np.abs(theta))
                held = term.matrix[is_flat & (term.lower < term.upper)][:, is_counted]
                count += structural_rank(held) if held.nnz else 0
                continue
            ends, compared = _neighbours(term, theta)
            first, second = compared[ends]
            pairs.append(unknowns[ends[:, np.abs(first - second) < closeness * np.abs(first)]])
        heads, tails = np.hstack(pairs)
        graph = scipy.sparse.coo_array((np.ones(len(heads)), (heads, tails)), (size, size))
        count += size - connected_components(graph, directed=False)[0]
    return int(count)


def _neighbours(term: Function, theta: Array) -> tuple[Array, Array]:
    """The two ends of each pair that this term fuses if they are equal, and the values to compare."""
    if isinstance(term, CrossPolytopes):  # the penalty is the largest size in each cell
        order = np.lexsort((-np.abs(theta), term.cells))
        cells = term.cells[order]
        ends = np.array([order[np.searchsorted(cells, cells)], order])
        return ends[:, term.radii[cells] > 0], np.abs(theta)
    if isinstance(term, Cliques):
        lines = term.lines[term.weights > 0]
        lines, has_kink = np.take_along_axis(lines, np.argsort(theta[lines]), axis=1), np.True_
    else:
        assert isinstance(term, Chains)
        lines, has_kink = term.lines, np.less(*term.steps.bounds)
    ends = np.array([lines[:, :-1].ravel(), lines[:, 1:].ravel()])
    return ends[:, np.broadcast_to(has_kink, ends.shape[1])], theta
