"""The clusters of a solution, and how far it is from having one for each component of the affinities."""

import math

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from cse.runtime.core.arrays import SLACK, Array, largest
from cse.runtime.core.layout import whole
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import Solution
from cse.runtime.native.partitions import renumber


def cluster_labels(program: CompiledProgram, params: Params, solution: Solution, axis: int = 0) -> Array:
    """Of the rows, or with `axis` 1 of the columns. Linked ones are together if they are equal.

    If a fit left some undecided, they are apart only if the gap proves it. For least squares theta is within
    sqrt(2 gap) of the solution, so a difference is within 2 sqrt(gap).
    """
    if not program.bicluster_graphs:
        return solution.labels
    edges, lengths = _links(program, params, solution.theta, axis)
    curvature = program.least_squares(params)[0] if program.least_squares else 1.0
    # A fit that was stopped early proves nothing, but should not make one cluster of everything.
    gap = min(solution.gap, program.tol * abs(solution.certificate.scale))
    reach = 2 * math.sqrt(gap / curvature) if solution.undecided else SLACK * largest(solution.theta)
    edges.data = 1.0 * (lengths <= reach)
    edges.eliminate_zeros()
    return renumber(connected_components(edges, directed=False)[1])[0]


def penalty(program: CompiledProgram, params: Params, theta: Array) -> float:
    """For biclusters, only the affinities times the distances between rows: no level multiplies it."""
    if not program.bicluster_graphs:
        return float(program.support_on(whole(theta.shape), params).value(theta.ravel()))
    edges, lengths = _links(program, params, theta, 0)
    return float(edges.data @ lengths)


def is_fully_fused(program: CompiledProgram, params: Params, solution: Solution) -> bool:
    """Whether a larger penalty would merge nothing more."""
    if not program.bicluster_graphs:
        theta = solution.theta
        return solution.labels.max() == 0 or penalty(program, params, theta) == 0
    labels = (cluster_labels(program, params, solution, axis) for axis in (0, 1))
    graphs = (_graph(program, params, solution.x.shape[axis], axis) for axis in (0, 1))
    return all(np.array_equal(own[edges.row], own[edges.col]) for own, edges in zip(labels, graphs))


def _graph(program: CompiledProgram, params: Params, size: int, axis: int) -> scipy.sparse.coo_array:
    assert program.bicluster_graphs
    graph = getattr(params, program.bicluster_graphs[axis])
    edges = scipy.sparse.triu(graph if np.ndim(graph) else np.full((size, size), graph), 1).copy()
    edges.eliminate_zeros()
    return edges


def _links(
    program: CompiledProgram, params: Params, theta: Array, axis: int
) -> tuple[scipy.sparse.coo_array, Array]:
    edges = _graph(program, params, theta.shape[axis], axis)
    squares = np.zeros(edges.nnz)
    for line in theta if axis else theta.T:
        squares += (line[edges.row] - line[edges.col]) ** 2
    return edges, np.sqrt(squares)
