"""Where the nodes of a network go. Nothing is random, so the same network gives the same picture."""

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial.distance import cdist

from cse.errors import LimitError
from cse.runtime.core.arrays import Array

LARGEST_COMPONENT = 2000
STEPS = 150
# No edge is drawn more than this many times as long as the strongest.
LONGEST_EDGE = 3.5
MARGIN = 1.8


def place(weights: scipy.sparse.csr_array) -> Array:
    """A row of x and y for each node. Strong edges are short, and components lie side by side."""
    lengths = abs(weights)
    lengths.data = np.minimum(np.sqrt(lengths.data.max(initial=0) / lengths.data), LONGEST_EDGE)
    labels = connected_components(lengths, directed=False)[1]
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    members.sort(key=len, reverse=True)
    if len(members[0]) > LARGEST_COMPONENT:
        raise LimitError(
            f"a component of {len(members[0]):,} nodes is too large to lay out (the limit is "
            f"{LARGEST_COMPONENT:,}); raise the penalty, pass layout=, or open graphml() in another tool"
        )
    shapes = [_spread(lengths[own][:, own]) if len(own) > 1 else np.zeros((1, 2)) for own in members]
    places = np.empty((weights.shape[0], 2))
    places[np.concatenate(members)] = np.concatenate(_shelved(shapes))
    return places


def circle(groups: Array) -> Array:
    """Clockwise from the top, group by group."""
    _, firsts, kinds = np.unique(groups, return_index=True, return_inverse=True)
    turns = 2 * np.pi * np.argsort(np.argsort(firsts[kinds], kind="stable")) / max(len(groups), 1)
    return np.column_stack([np.sin(turns), np.cos(turns)])


def _spread(lengths: scipy.sparse.csr_array) -> Array:
    """Stress majorisation from classical scaling: distances on the page follow shortest paths."""
    wanted = dijkstra(lengths)
    size, squares = len(wanted), wanted**2
    values, vectors = np.linalg.eigh(squares.mean(0) + squares.mean(1)[:, None] - squares.mean() - squares)
    places = vectors[:, :-3:-1] * np.sqrt(np.abs(values[:-3:-1]) / 2)
    places *= np.where(places[0] > 0, -1, 1)
    # Nodes with the same neighbours start at one point, and would stay there.
    turns = np.arange(size) * np.pi * (3 - np.sqrt(5))
    places += 0.05 * np.column_stack([np.cos(turns), np.sin(turns)])
    np.fill_diagonal(wanted, np.inf)
    closeness = 1 / wanted
    inverse = np.linalg.inv(np.diag((closeness**2).sum(1)) - closeness**2 + 1 / size)
    for _ in range(STEPS):
        pull = closeness / np.maximum(cdist(places, places), 1e-9)
        places = inverse @ (pull.sum(1)[:, None] * places - pull @ places)
    return places


def _shelved(shapes: list[Array]) -> list[Array]:
    """The shapes in rows, from the top left, on a page somewhat wider than tall."""
    boxes = np.array([np.ptp(shape, axis=0) for shape in shapes]) + MARGIN
    page = max(boxes[:, 0].max(), 1.35 * np.sqrt(boxes.prod(axis=1).sum()))
    moved, left, top, height = [], 0.0, 0.0, 0.0
    for shape, box in zip(shapes, boxes):
        if left + box[0] > page:
            left, top, height = 0.0, top - height, 0.0
        moved.append(shape - [shape[:, 0].min() - left, shape[:, 1].max() - top])
        left, height = left + box[0], max(height, box[1])
    return moved
