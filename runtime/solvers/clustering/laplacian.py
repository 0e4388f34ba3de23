"""Newton systems on a graph: the masses, plus `weight * (I - q q')` on the difference along each edge."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inlined, inner_kernel, kernel, vector_kernel
from cse.runtime.native.simd import LANES, load, store, total, zeros

# An edge this much lighter than both of its ends only adds to their diagonal.
LIGHT = 0.25
# The order of elimination, the columns' starts, rows and values, and the inverse pivots.
Factor = tuple[Array, ...]


@kernel
def factor(masses: Array, ends: Array, weights: Array, q: Array) -> Factor:
    """An approximate Cholesky factor of the masses plus the Laplacian, good for weights of any spread.

    This is Kyng and Sachdeva's elimination: a sampled tree stands for the clique that each row leaves.
    """
    size, order = len(masses), _by_degree(len(masses), ends)
    rank, first, slot = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.int32)
    for place in range(size):
        rank[order[place]], first[place], slot[place] = place, -1, -1
    # Each edge is in a list at the end that goes first.
    following, other, weight = np.empty(len(ends), np.int32), np.empty(len(ends), np.int32), weights.copy()
    excess = masses.copy()
    for edge in range(len(ends)):
        a, b = np.int64(ends[edge, 0]), np.int64(ends[edge, 1])
        for k in range(q.shape[1]):  # the mean weight over all directions
            weight[edge] -= weights[edge] * q[edge, k] ** 2 / q.shape[1]
        if weight[edge] < LIGHT * min(masses[a], masses[b]):
            excess[a] += weight[edge]
            excess[b] += weight[edge]
        else:
            a, b = (a, b) if rank[a] < rank[b] else (b, a)
            following[edge], other[edge], first[a] = first[a], b, edge
    starts, pivots = np.zeros(size + 1, np.int64), np.empty(size)
    rows, shares = np.empty(3 * len(ends) + size, np.uint32), np.empty(3 * len(ends) + size)
    links, sums, draw = np.empty(size, np.int32), np.empty(size + 1), 0.5
    for place in range(size):
        row, count, used = order[place], 0, starts[place]
        if used + size > len(rows):
            rows, shares = np.concatenate((rows, rows)), np.concatenate((shares, shares))
        edge = first[row]
        while edge >= 0:
            if slot[other[edge]] < 0:
                slot[other[edge]], links[count], count = edge, edge, count + 1
            else:
                weight[slot[other[edge]]] += weight[edge]
            edge = following[edge]
        _sort(links, count, weight)
        sums[count] = 0.0
        for k in range(count - 1, -1, -1):
            sums[k] = sums[k + 1] + weight[links[k]]
        pivots[place], starts[place + 1] = 1 / (sums[0] + excess[row]), used + count
        for k in range(count):
            a, share = other[links[k]], weight[links[k]] * pivots[place]
            rows[used + k], shares[used + k], slot[a] = a, share, -1
            excess[a] += share * excess[row]
        for k in range(count - 1):
            draw = draw + 0.6180339887 - (draw + 0.6180339887 >= 1)
            low, high, edge = k + 1, count - 1, links[k]
            while low < high:
                middle = (low + high + 1) >> 1
                low, high = (middle, high) if sums[middle] > draw * sums[k + 1] else (low, middle - 1)
            a, b = np.int64(rows[used + k]), np.int64(rows[used + low])
            a, b = (a, b) if rank[a] < rank[b] else (b, a)
            weight[edge] = shares[used + k] * sums[k + 1]
            if weight[edge] > 0.1 * LIGHT * min(excess[a], excess[b]):
                following[edge], other[edge], first[a] = first[a], b, edge
    return order, starts, rows, shares, pivots


@kernel
def _by_degree(size: int, ends: Array) -> Array:
    """The rows by rising degree, with a jitter that keeps neighbours from going in turn."""
    keys, order = np.zeros(size), np.empty(size, np.int32)
    for edge in range(len(ends)):
        keys[ends[edge, 0]] += 1
        keys[ends[edge, 1]] += 1
    for row in range(size):
        keys[row], order[row] = keys[row] * (1 + row * 0.6180339887 % 1), row
    _sort(order, size, keys)
    return order


@inner_kernel
def _sort(links: Array, count: int, weight: Array) -> None:
    """Shell's sort, by rising weight."""
    gap = count // 6 + 1
    while gap:
        for k in range(gap, count):
            link, place = links[k], k
            while place >= gap and weight[links[place - gap]] > weight[link]:
                links[place], place = links[place - gap], place - gap
            links[place] = link
        gap = gap // 3 if gap > 2 else gap - 1


@inlined
def _add(z: Array, row: int, share: float, other: int, width: int) -> None:
    if width % LANES == 0:
        for k in range(0, width, LANES):
            store(z, np.int64(row), k, load(z, np.int64(row), k) + load(z, np.int64(other), k) * share)
    else:
        for k in range(width):
            z[row, k] += share * z[other, k]


@inner_kernel
def _precondition(cholesky: Factor, z: Array, width: int) -> None:
    order, starts, rows, shares, pivots = cholesky
    for place in range(len(order)):
        row = np.uint64(order[place])
        for entry in range(np.uint64(starts[place]), np.uint64(starts[place + 1])):
            _add(z, rows[entry], shares[entry], row, width)
    for place in range(len(order) - 1, -1, -1):
        row = np.uint64(order[place])
        for k in range(width):
            z[row, k] *= pivots[place]
        for entry in range(np.uint64(starts[place]), np.uint64(starts[place + 1])):
            _add(z, row, shares[entry], rows[entry], width)


@inner_kernel
def _multiply(masses: Array, ends: Array, weights: Array, q: Array, p: Array, out: Array, width: int) -> None:
    for row in range(len(p)):
        for k in range(width):
            out[row, k] = masses[row] * p[row, k]
    if width % LANES == 0:
        for edge in range(len(ends)):
            a, b, products = np.int64(ends[edge, 0]), np.int64(ends[edge, 1]), zeros(p)
            for k in range(0, width, LANES):
                products = products + load(q, edge, k) * (load(p, a, k) - load(p, b, k))
            along = total(products)
            for k in range(0, width, LANES):
                flows = (load(p, a, k) - load(p, b, k) - load(q, edge, k) * along) * weights[edge]
                store(out, a, k, load(out, a, k) + flows)
                store(out, b, k, load(out, b, k) - flows)
        return
    for edge in range(len(ends)):
        head, tail, along, weight = ends[edge, 0], ends[edge, 1], 0.0, weights[edge]
        for k in range(width):
            along += q[edge, k] * (p[head, k] - p[tail, k])
        for k in range(width):
            flow = weight * (p[head, k] - p[tail, k] - along * q[edge, k])
            out[head, k] += flow
            out[tail, k] -= flow


@vector_kernel
def solve(
    masses: Array, ends: Array, weights: Array, q: Array, cholesky: Factor, b: Array, share: float, limit: int
) -> Array:
    """Conjugate gradients, until the residual is `share` of b."""
    x, p, z, left = np.zeros(b.shape), np.zeros(b.shape), np.empty(b.shape), b.copy()
    xs, ps, zs, lefts = x.reshape(-1), p.reshape(-1), z.reshape(-1), left.reshape(-1)
    width, before, goal = b.shape[1], np.inf, 0.0
    for count in range(limit):
        squares = 0.0
        for k in range(len(xs)):
            zs[k] = lefts[k]
            squares += lefts[k] * lefts[k]
        goal = goal if count else share * share * squares
        if not squares > goal:
            break
        # A constant width lets the compiler unroll the loops of the commonest case.
        if width == 2:
            _precondition(cholesky, z, 2)
        else:
            _precondition(cholesky, z, width)
        energy = curvature = 0.0
        for k in range(len(xs)):
            energy += lefts[k] * zs[k]
        kept, before = energy / before, energy
        for k in range(len(xs)):
            ps[k] = zs[k] + kept * ps[k]
        if width == 2:
            _multiply(masses, ends, weights, q, p, z, 2)
        else:
            _multiply(masses, ends, weights, q, p, z, width)
        for k in range(len(xs)):
            curvature += ps[k] * zs[k]
        if not (curvature > 0 and energy > 0):
            break
        step = energy / curvature
        for k in range(len(xs)):
            xs[k] += step * ps[k]
            lefts[k] -= step * zs[k]
    return x


@vector_kernel
def carry(ends: Array, weights: Array, q: Array, move: Array, flows: Array, caps: Array) -> None:
    """Add the flows that a move causes, and cut each back to its cap."""
    for edge in range(len(ends)):
        head, tail, along, squares, weight = ends[edge, 0], ends[edge, 1], 0.0, 0.0, weights[edge]
        for k in range(move.shape[1]):
            along += q[edge, k] * (move[head, k] - move[tail, k])
        for k in range(move.shape[1]):
            flows[edge, k] += weight * (move[head, k] - move[tail, k] - along * q[edge, k])
            squares += flows[edge, k] ** 2
        if squares > caps[edge] ** 2:
            kept = caps[edge] / np.sqrt(squares)
            for k in range(move.shape[1]):
                flows[edge, k] *= kept
