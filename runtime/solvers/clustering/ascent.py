"""Accelerated dual ascent to high accuracy, and the gap on each edge."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inlined, inner_kernel, vector_kernel
from cse.runtime.native.simd import LANES, load, store, total, zeros


@inlined
def _sweep(
    u: Array,
    lightness: Array,
    ends: Array,
    radii: Array,
    flows: Array,
    other: Array,
    reach: float,
    width: int,
) -> tuple[float, float]:
    """There and back, from flows + reach * (flows - other) into `other`: momentum needs a symmetric step.

    Returns the gain, and its part along the momentum.
    """
    gain = along = 0.0
    for edge in range(len(radii)):
        head, tail, squares = ends[edge, 0], ends[edge, 1], 0.0
        a, b = lightness[head], lightness[tail]
        step = 1 / (a + b)
        for k in range(width):
            other[edge, k] = flows[edge, k] + reach * (flows[edge, k] - other[edge, k])
            squares += (other[edge, k] + step * (u[head, k] - u[tail, k])) ** 2
        kept = min(radii[edge] / np.sqrt(squares + 1e-300), 1.0)
        moved = agreed = 0.0
        for k in range(width):
            flow = kept * (other[edge, k] + step * (u[head, k] - u[tail, k]))
            move, other[edge, k] = flow - other[edge, k], flow
            moved, agreed = moved + move * move, agreed + move * (flow - flows[edge, k])
            u[head, k] -= a * move
            u[tail, k] += b * move
        gain, along = gain + moved * (a + b), along + agreed * (a + b)
    for edge in range(len(radii) - 1, -1, -1):
        head, tail, squares = ends[edge, 0], ends[edge, 1], 0.0
        a, b = lightness[head], lightness[tail]
        step = 1 / (a + b)
        for k in range(width):
            squares += (other[edge, k] + step * (u[head, k] - u[tail, k])) ** 2
        kept, agreed = min(radii[edge] / np.sqrt(squares + 1e-300), 1.0), 0.0
        for k in range(width):
            flow = kept * (other[edge, k] + step * (u[head, k] - u[tail, k]))
            move, other[edge, k] = flow - other[edge, k], flow
            agreed += move * (flow - flows[edge, k])
            u[head, k] -= a * move
            u[tail, k] += b * move
        along += agreed * (a + b)
    return gain, along


@inner_kernel
def _sweep_lanes(
    u: Array, lightness: Array, ends: Array, radii: Array, flows: Array, other: Array, reach: float
) -> tuple[float, float]:
    """As `_sweep`, for rows of whole vectors."""
    gain, along, count = zeros(u), zeros(u), len(radii)
    for place in range(2 * count):
        edge = place if place < count else 2 * count - 1 - place
        head, tail, squares = np.int64(ends[edge, 0]), np.int64(ends[edge, 1]), zeros(u)
        a, b, push = lightness[head], lightness[tail], 1 + reach if place < count else 0.0
        step = 1 / (a + b)
        for k in range(0, u.shape[1], LANES):
            ahead = load(other, edge, k)
            trial = (
                ahead + (load(flows, edge, k) - ahead) * push + (load(u, head, k) - load(u, tail, k)) * step
            )
            squares = squares + trial * trial
        kept = min(radii[edge] / np.sqrt(total(squares) + 1e-300), 1.0)
        for k in range(0, u.shape[1], LANES):
            ahead, last, first, second = (
                load(other, edge, k),
                load(flows, edge, k),
                load(u, head, k),
                load(u, tail, k),
            )
            ahead = ahead + (last - ahead) * push
            flow = (ahead + (first - second) * step) * kept
            move = flow - ahead
            gain, along = gain + move * move * (a + b), along + move * (flow - last) * (a + b)
            store(other, edge, k, flow)
            store(u, head, k, first - move * a)
            store(u, tail, k, second + move * b)
    return total(gain), total(along)


@vector_kernel
def accelerate(
    u: Array, lightness: Array, ends: Array, radii: Array, flows: Array, count: int, share: float
) -> None:
    """Up to `count` sweeps with restarted momentum, until their gain is `share` of the first."""
    now, other, before, run, first, done = flows, flows.copy(), u.copy(), 0, 0.0, 0
    us, befores, width = u.reshape(-1), before.reshape(-1), u.shape[1]
    while done < count:
        reach = run / (run + 3)
        for k in range(len(us)):
            us[k], befores[k] = us[k] + reach * (us[k] - befores[k]), us[k]
        # A constant width lets the compiler unroll the loops.
        if width % LANES == 0:
            gain, along = _sweep_lanes(u, lightness, ends, radii, now, other, reach)
        elif width == 1:
            gain, along = _sweep(u, lightness, ends, radii, now, other, reach, 1)
        elif width == 2:
            gain, along = _sweep(u, lightness, ends, radii, now, other, reach, 2)
        else:
            gain, along = _sweep(u, lightness, ends, radii, now, other, reach, width)
        now, other, done = other, now, done + 1
        run, first = run + 1 if along > 0 else 0, first or gain
        if gain <= share * first:
            break
    for edge in range(len(flows) * (done % 2)):
        for k in range(width):
            flows[edge, k] = now[edge, k]


@vector_kernel
def survey(u: Array, ends: Array, radii: Array, flows: Array) -> tuple[Array, Array, Array]:
    """Each edge's length, spare capacity, and gap. The gap is summed from squares, which do not cancel."""
    lengths, spare, gaps = np.empty(len(ends)), np.empty(len(ends)), np.empty(len(ends))
    for edge in range(len(ends)):
        head, tail, squares, used, turn = ends[edge, 0], ends[edge, 1], 0.0, 0.0, 0.0
        for k in range(u.shape[1]):
            squares += (u[head, k] - u[tail, k]) ** 2
            used += flows[edge, k] ** 2
        length, used = np.sqrt(squares), np.sqrt(used)
        scale = used / length if length else 0.0
        for k in range(u.shape[1]):
            turn += (flows[edge, k] - scale * (u[head, k] - u[tail, k])) ** 2
        left = radii[edge] - used
        lengths[edge], spare[edge] = length, left if left > 1e-14 * radii[edge] else 0.0
        gaps[edge] = length * (spare[edge] + (turn / (2 * used) if used else 0.0))
    return lengths, spare, gaps
