"""Where the nodes of a network go. Nothing is random, so the same network gives the same picture."""

import numpy as np
import scipy.sparse
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from cse.errors import LimitError
from cse.runtime.core.arrays import Array

LARGEST_COMPONENT = 2000
STEPS = 100
# No edge is drawn more than this many times as long as the strongest.
LONGEST_EDGE = 3.5
# How hard a node's edges pull it together, and how hard the centre does.
SPRINGS, GRAVITY = 1.0, 0.25
# Nodes end about 1 apart at least. The gap between components, the page's shape, and the area for each node.
MARGIN, ASPECT, ROOM = 1.4, 1.25, 1.7


def place(weights: scipy.sparse.csr_array) -> Array:
    """A row of x and y for each node. Strong edges are short, and components lie side by side."""
    sizes = abs(weights)
    labels = connected_components(sizes, directed=False)[1]
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    members.sort(key=len, reverse=True)
    if len(members[0]) > LARGEST_COMPONENT:
        raise LimitError(
            f"a component of {len(members[0]):,} nodes is too large to lay out (the limit is "
            f"{LARGEST_COMPONENT:,}); raise the penalty, pass layout=, or open graphml() in another tool"
        )
    shapes = [_component(sizes[own][:, own]) if len(own) > 1 else np.zeros((1, 2)) for own in members]
    places = np.empty((weights.shape[0], 2))
    places[np.concatenate(members)] = np.concatenate(_shelved(shapes))
    return places


def circle(groups: Array) -> Array:
    """Clockwise from the top, group by group."""
    _, firsts, kinds = np.unique(groups, return_index=True, return_inverse=True)
    turns = 2 * np.pi * np.argsort(np.argsort(firsts[kinds], kind="stable")) / max(len(groups), 1)
    return np.column_stack([np.sin(turns), np.cos(turns)])


def _component(sizes: scipy.sparse.csr_array) -> Array:
    """Larger components get more room for each node, and all lie with their long side across."""
    count = sizes.shape[0]
    places = _relaxed(sizes, _unfolded(sizes))
    places -= places.mean(axis=0)
    places = places @ np.linalg.svd(places, full_matrices=False)[2].T
    places *= np.where(places[0] > 0, -1, 1)
    places *= np.sqrt(ROOM * count / (4 * np.pi)) / places.std()  # the spread of a disc of that area
    return _separated(places) * min(count / 2, 25) ** 0.08


def _unfolded(sizes: scipy.sparse.csr_array) -> Array:
    """Stress majorisation from classical scaling: distances on the page follow shortest paths."""
    lengths = sizes.copy()
    lengths.data = np.minimum(np.sqrt(sizes.data.max() / sizes.data), LONGEST_EDGE)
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
    for _ in range(STEPS // 2):
        pull = closeness / np.maximum(cdist(places, places), 1e-9)
        places = inverse @ (pull.sum(1)[:, None] * places - pull @ places)
    return places


def _relaxed(sizes: scipy.sparse.csr_array, start: Array) -> Array:
    """Edges are springs and all nodes repel, which opens up dense cores and draws stragglers in."""
    count, springs = len(start), (sizes / sizes.data.max()).power(1.5)
    # Each node has about the same pull in all, however many edges share it.
    shares = scipy.sparse.diags_array(np.maximum(springs.sum(axis=1), 1e-12) ** -0.5)
    springs = shares @ springs @ shares * SPRINGS
    stiffness = scipy.sparse.diags_array(springs.sum(axis=1) + GRAVITY) - springs

    def energy(flat: Array) -> tuple[float, Array]:
        places = flat.reshape(-1, 2)
        squares, pull = cdist(places, places, "sqeuclidean") + 0.01 / count, stiffness @ places
        push = 1 / squares / count
        value = np.vdot(places, pull) / 2 - np.log(squares).sum() / (4 * count)
        return value, (pull - push.sum(axis=1)[:, None] * places + push @ places).ravel()

    start = start / start.std()
    found = minimize(energy, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": STEPS})
    return found.x.reshape(-1, 2)


def _separated(places: Array) -> Array:
    """Nodes less than 1 apart push each other away."""
    for _ in range(3 * STEPS):
        first, second = KDTree(places).query_pairs(0.98, output_type="ndarray").T
        if not len(first):
            break
        apart = places[first] - places[second]
        moves = apart * (1 / np.maximum(np.linalg.norm(apart, axis=1, keepdims=True), 1e-9) - 1) / 2
        np.add.at(places, first, moves)
        np.add.at(places, second, -moves)
    return places


def _shelved(shapes: list[Array]) -> list[Array]:
    """The shapes in centred rows, of the width at which they can be drawn largest."""
    boxes = np.array([np.ptp(shape, axis=0) for shape in shapes]) + MARGIN
    widths = np.maximum(boxes[:, 0].max(), np.sqrt(boxes.prod(axis=1).sum()) * np.linspace(0.8, 2, 25))
    centres = min(
        (_centres(boxes, width) for width in widths),
        key=lambda at: ((np.abs(at) + boxes / 2).max(axis=0) * [2 / ASPECT, 1]).max(),
    )
    return [shape - (shape.min(axis=0) + shape.max(axis=0)) / 2 + at for shape, at in zip(shapes, centres)]


def _centres(boxes: Array, width: float) -> Array:
    centres, first, top = np.empty_like(boxes), 0, 0.0
    while first < len(boxes):
        rights = np.cumsum(boxes[first:, 0])
        # Small components start a row of their own, and do not trail from the side of a large one.
        belongs = (rights <= width) & (boxes[first:, 1] > boxes[first, 1] / 4)
        row = slice(first, first + int(np.minimum.accumulate(belongs).sum()))
        rights, height = rights[: row.stop - first], boxes[row, 1].max()
        centres[row, 0], centres[row, 1] = rights - (boxes[row, 0] + rights[-1]) / 2, top - height / 2
        first, top = row.stop, top - height
    return centres
