"""Proximal steps on the flows, each found by semismooth Newton on the centres (Sun, Toh and Yuan).

A step of length `reach` adds `reach` times the new difference along each edge to its flow, and projects that.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inner_kernel, kernel, vector_kernel
from cse.runtime.solvers.clustering import laplacian

PROXIMAL_STEPS, NEWTON_STEPS, MOST_PRODUCTS = 4, 14, 50
GROWTH, MOST_REACH = 5.0, 1e8


@kernel
def advance(
    u: Array,
    lightness: Array,
    ends: Array,
    radii: Array,
    flows: Array,
    chosen: Array,
    starts: Array,
    reach: float,
) -> None:
    """Improve the flows of each clump in place. The edges of clump i are chosen[starts[i] : starts[i + 1]].

    Each has its own step lengths and its own small system, so a hard one holds up no other.
    """
    place, rows, width = np.empty(len(u), np.int64), np.empty(len(u), np.int64), u.shape[1]
    for row in range(len(u)):
        place[row] = -1
    for clump in range(len(starts) - 1):
        count, size = starts[clump + 1] - starts[clump], 0
        links, caps = np.empty((count, 2), np.uint32), np.empty(count)
        spans, carried = np.empty((count, width)), np.empty((count, width))
        for link in range(count):
            edge = chosen[starts[clump] + link]
            for side in range(2):
                row = ends[edge, side]
                if place[row] < 0:
                    place[row], rows[size], size = size, row, size + 1
                links[link, side] = place[row]
            caps[link] = radii[edge]
            for k in range(width):
                spans[link, k], carried[link, k] = u[ends[edge, 0], k] - u[ends[edge, 1], k], flows[edge, k]
        masses = np.empty(size)
        for member in range(size):
            masses[member] = 1 / lightness[rows[member]]
        moves = _proximal_steps(spans, masses, links, caps, carried, reach)
        for k in range(width):
            for member in range(size):
                u[rows[member], k] += moves[member, k]
            for link in range(count):
                flows[chosen[starts[clump] + link], k] = carried[link, k]


@kernel
def _proximal_steps(
    spans: Array, masses: Array, ends: Array, radii: Array, flows: Array, reach: float
) -> Array:
    """Update the flows, and return how they move the centres. A step that Newton cannot find is shortened."""
    # The centres v, and the flows' own, are measured from where they are now: long steps magnify rounding.
    size, width = len(masses), spans.shape[1]
    v, own, descent = np.zeros((size, width)), np.zeros((size, width)), np.empty((size, width))
    new, q, steps = flows.copy(), np.empty(flows.shape), np.empty(len(ends))
    for _ in range(PROXIMAL_STEPS):
        for edge in range(len(ends)):
            steps[edge] = reach / (1 / masses[ends[edge, 0]] + 1 / masses[ends[edge, 1]])
        growth = 1 / GROWTH**2
        for attempt in range(NEWTON_STEPS):
            for row in range(size):
                for k in range(width):
                    descent[row, k] = masses[row] * (own[row, k] - v[row, k])
            weights, moved = _linearise(spans, v, ends, radii, steps, flows, new, q, descent)
            if _product(descent, descent, masses, -1) <= moved:
                for k in range(width):
                    for row in range(size):
                        own[row, k] = v[row, k] + descent[row, k] / masses[row]
                    for edge in range(len(ends)):
                        flows[edge, k] = new[edge, k]
                growth = GROWTH if attempt < 6 else 2.0
                break
            cholesky = laplacian.factor(masses, ends, weights, q)
            move = laplacian.solve(masses, ends, weights, q, cholesky, descent, 0.1, MOST_PRODUCTS)
            slope, curvature = _product(descent, move, masses, 0), _product(move, move, masses, 1)
            length = _length(spans, v, ends, radii, steps, flows, move, slope, curvature)
            for row in range(size):
                for k in range(width):
                    v[row, k] += length * move[row, k]
        reach = min(reach * growth, MOST_REACH)
    return own


@inner_kernel
def _product(a: Array, b: Array, masses: Array, power: int) -> float:
    total = 0.0
    for row in range(len(a)):
        weight = masses[row] if power > 0 else 1 / masses[row] if power < 0 else 1.0
        for k in range(a.shape[1]):
            total += weight * a[row, k] * b[row, k]
    return total


@vector_kernel
def _linearise(
    spans: Array,
    v: Array,
    ends: Array,
    radii: Array,
    steps: Array,
    flows: Array,
    new: Array,
    q: Array,
    descent: Array,
) -> tuple[Array, float]:
    """Set the `new` flows, and the Hessian's directions. Returns its weights, and the squared step.

    A flow that has just turned keeps some stiffness along its edge, or the next step would overshoot.
    """
    weights, moved = np.empty(len(ends)), 0.0
    for edge in range(len(ends)):
        head, tail, step, squares, along, change = ends[edge, 0], ends[edge, 1], steps[edge], 0.0, 0.0, 0.0
        for k in range(v.shape[1]):
            trial = flows[edge, k] + step * (spans[edge, k] + v[head, k] - v[tail, k])
            q[edge, k], squares, along = trial, squares + trial * trial, along + trial * new[edge, k]
        size = np.sqrt(squares) + 1e-300
        kept = min(radii[edge] / size, 1.0)
        scale = np.sqrt(min(along / size / radii[edge], 1.0)) / size if kept < 1 and along > 0 else 0.0
        for k in range(v.shape[1]):
            new[edge, k] = kept * q[edge, k]
            q[edge, k] *= scale
        for k in range(v.shape[1]):
            move = new[edge, k] - flows[edge, k]
            change += move * move
            descent[head, k] -= move
            descent[tail, k] += move
        weights[edge], moved = kept * step, moved + change / step
    return weights, moved


@vector_kernel
def _length(
    spans: Array,
    v: Array,
    ends: Array,
    radii: Array,
    steps: Array,
    flows: Array,
    move: Array,
    slope: float,
    curvature: float,
) -> float:
    """How much of the move to take: a point where the objective, which falls at `slope`, is nearly level."""
    a, b, c = np.empty(len(ends)), np.empty(len(ends)), np.empty(len(ends))
    for edge in range(len(ends)):
        head, tail, step, first, second, third = ends[edge, 0], ends[edge, 1], steps[edge], 0.0, 0.0, 0.0
        for k in range(v.shape[1]):
            trial, change = (
                flows[edge, k] + step * (spans[edge, k] + v[head, k] - v[tail, k]),
                move[head, k] - move[tail, k],
            )
            first, second, third = first + trial * change, second + change * change, third + trial * trial
        a[edge], b[edge], c[edge] = first, second * step, third
    low, high, length = 0.0, 1.0, 1.0
    for _ in range(12):
        rise = length * curvature - slope
        for edge in range(len(ends)):
            size = np.sqrt(abs(c[edge] + length * steps[edge] * (2 * a[edge] + length * b[edge])) + 1e-300)
            rise += min(radii[edge] / size, 1.0) * (a[edge] + length * b[edge])
            rise -= min(radii[edge] / np.sqrt(c[edge] + 1e-300), 1.0) * a[edge]
        if rise <= 0.5 * slope and (length == 1 or rise > -0.5 * slope):
            break
        low, high = (low, length) if rise > 0 else (length, high)
        length = (low + high) / 2
    return length
