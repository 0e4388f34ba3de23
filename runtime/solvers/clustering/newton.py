"""Proximal steps on the flows, each found by semismooth Newton on the centres (Sun, Toh and Yuan).

A step of length `reach` adds `reach` times the new difference along each edge to its flow, and projects that.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import vector_kernel
from cse.runtime.solvers.clustering import laplacian

MOST_STEPS, MOST_PRODUCTS = 14, 50
GROWTH, LEAST_REACH, MOST_REACH = 5.0, 20.0, 1e8


def advance(u: Array, lightness: Array, ends: Array, radii: Array, flows: Array, reach: float) -> float:
    """Take up to two steps, in place. Returns the length for the next."""
    masses, steps = 1 / lightness, reach / (lightness[ends[:, 0]] + lightness[ends[:, 1]])
    # The centres v, and the flows' own, are measured from u as it is now: long steps magnify rounding.
    spans, v, own = u.take(ends[:, 0], 0) - u.take(ends[:, 1], 0), np.zeros(u.shape), np.zeros(u.shape)
    new, q, taken, since = flows.copy(), np.empty(flows.shape), 0, 0
    while since < MOST_STEPS:
        descent = masses[:, None] * (own - v)
        weights, moved = _linearise(spans, v, ends, radii, steps, flows, new, q, descent)
        if np.einsum("i,ij,ij->", lightness, descent, descent) <= moved:
            reached = v + descent * lightness[:, None]
            u += reached - own
            own, flows[:] = reached, new
            growth = min(GROWTH if since < 6 else 2.0, MOST_REACH / reach)
            reach, steps, taken, since = reach * growth, steps * growth, taken + 1, 0
            if taken == 2:
                return reach
            continue
        cholesky = laplacian.factor(
            masses, ends, weights * (1 - q[:, 0] ** 2) if u.shape[1] == 1 else weights
        )
        move = laplacian.solve(masses, ends, weights, q, cholesky, descent, 0.1, MOST_PRODUCTS)
        slope, curvature = np.einsum("ij,ij->", descent, move), np.einsum("i,ij,ij->", masses, move, move)
        v += _length(spans, v, ends, radii, steps, flows, move, slope, curvature) * move
        since += 1
    return max(reach / GROWTH**2, LEAST_REACH)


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
