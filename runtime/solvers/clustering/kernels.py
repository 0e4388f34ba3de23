"""Dual ascent on flows, for sum(mass * |u - x|^2) / 2 + sum(radius * norm(u[head] - u[tail])).

A flow along an edge moves u from its head to its tail, and its dual norm is at most the radius.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import kernel, vector_kernel


@vector_kernel
def sweep(
    u: Array,
    inverse_masses: Array,
    ends: Array,
    radii: Array,
    flows: Array,
    inside: Array,
    order: float,
    relaxation: float,
) -> float:
    """One over-relaxed step on each edge. Returns about how much the dual objective rose."""
    width, real = u.shape[1], u.dtype.type
    trial = np.empty(width, u.dtype)
    gain = 0.0
    for edge in range(len(radii)):
        head, tail = ends[edge, 0], ends[edge, 1]
        a, b = inverse_masses[head], inverse_masses[tail]
        step, squares = real(relaxation) / (a + b), real(0)
        for k in range(width):
            trial[k] = flows[edge, k] + step * (u[head, k] - u[tail, k])
            squares += trial[k] * trial[k]
        kept = real(1)
        if order == np.inf:
            inside[edge] = _project_on_l1_ball(trial, radii[edge])
        else:
            inside[edge] = squares < radii[edge] * radii[edge]
            kept = real(1) if inside[edge] or squares == 0 else real(radii[edge]) / np.sqrt(squares)
        moved = real(0)
        for k in range(width):
            move = kept * trial[k] - flows[edge, k]
            flows[edge, k] = kept * trial[k]
            u[head, k] -= a * move
            u[tail, k] += b * move
            moved += move * move
        gain += moved * (a + b)
    return gain


@kernel
def _project_on_l1_ball(flow: Array, radius: float) -> bool:
    """Project in place, by Michelot's algorithm. Returns whether the flow was strictly inside."""
    cap = 0.0
    while True:
        total, count = 0.0, 0
        for value in flow:
            total, count = total + abs(value) * (abs(value) > cap), count + (abs(value) > cap)
        if count == 0 or (total - radius) / count <= cap:
            break
        cap = (total - radius) / count
    for k in range(len(flow)):
        flow[k] -= min(max(flow[k], -cap), cap)
    return cap == 0 and total < radius


@vector_kernel
def distances(points: Array, labels: Array, ends: Array, order: float) -> Array:
    """The length of each edge, between the `points` of its ends' clusters. `order` is 1, 2 or inf."""
    lengths = np.zeros(len(ends))
    for edge in range(len(ends)):
        head, tail = labels[ends[edge, 0]], labels[ends[edge, 1]]
        if head != tail:
            size = 0.0
            if order == 2:
                for k in range(points.shape[1]):
                    size += (points[head, k] - points[tail, k]) ** 2
            for k in range(points.shape[1] if order != 2 else 0):
                apart = abs(points[head, k] - points[tail, k])
                size = size + apart if order == 1 else max(size, apart)
            lengths[edge] = np.sqrt(size) if order == 2 else size
    return lengths


@vector_kernel
def outflow(size: int, ends: Array, flows: Array) -> Array:
    total = np.zeros((size, flows.shape[1]))
    for edge in range(len(ends)):
        head, tail = ends[edge, 0], ends[edge, 1]
        for k in range(flows.shape[1]):
            total[head, k] += flows[edge, k]
            total[tail, k] -= flows[edge, k]
    return total


@kernel
def components(known: Array, ends: Array, joined: Array) -> Array:
    """Labels by first appearance. `known[i]` is a row at or before i that is already joined to it.

    The solver does this every few sweeps, and on a list of edges Rem's algorithm is up to four times as fast
    as the forest of `union_find`.
    """
    parent = known.copy()
    for edge in range(len(ends)):
        if joined[edge]:
            head, tail = np.int64(ends[edge, 0]), np.int64(ends[edge, 1])
            while parent[head] != parent[tail]:
                if parent[head] < parent[tail]:
                    head, tail = tail, head
                above, parent[head] = parent[head], parent[tail]
                head = above
    count = 0
    for row in range(len(parent)):
        if parent[row] == row:
            parent[row], count = count, count + 1
        else:
            parent[row] = parent[parent[row]]
    return parent


@vector_kernel
def means(points: Array, masses: Array, labels: Array) -> tuple[Array, Array]:
    """The mean and the mass of each cluster."""
    count = 0
    for label in labels:
        count = max(count, label + 1)
    centres, totals = np.zeros((count, points.shape[1])), np.zeros(count)
    for row in range(len(points)):
        label = np.uint64(labels[row])
        totals[label] += masses[row]
        share = masses[row] / totals[label]
        for k in range(points.shape[1]):
            centres[label, k] += share * (points[row, k] - centres[label, k])
    return centres, totals


@vector_kernel
def halved_squares(x: Array, masses: Array, u: Array, centres: Array, labels: Array) -> tuple[float, float]:
    """Half the weighted squared distance from x to the centres, and the dual objective at u."""
    fidelity = dual = 0.0
    for row in range(len(x)):
        label, away, left = np.uint64(labels[row]), 0.0, 0.0
        for k in range(x.shape[1]):
            away += (x[row, k] - centres[label, k]) ** 2
            left += (x[row, k] - u[row, k]) * (x[row, k] + u[row, k])
        fidelity, dual = fidelity + masses[row] * away, dual + masses[row] * left
    return fidelity / 2, dual / 2


@vector_kernel
def bundle(
    labels: Array, count: int, ends: Array, radii: Array, flows: Array
) -> tuple[Array, Array, Array, Array]:
    """Contract each cluster to a node, and merge parallel edges.

    Returns the new ends, radii and flows, and the new edge of each old one (-1 inside a cluster).
    """
    # For each cluster, a linked list of its edges to higher ones. Links count from 1, and 0 ends a list.
    heads, following = np.zeros(count, np.int64), np.empty(len(ends), np.int64)
    owner = np.empty(len(ends), np.int64)
    for edge in range(len(ends)):
        head, tail = labels[ends[edge, 0]], labels[ends[edge, 1]]
        owner[edge] = -1
        if head != tail:
            following[edge], heads[min(head, tail)] = heads[min(head, tail)], edge + 1
    pairs, latest, total = np.empty_like(ends), np.zeros(count, np.int64), 0
    for low in range(count):
        first, link = total, heads[low]
        while link:
            high = max(labels[ends[link - 1, 0]], labels[ends[link - 1, 1]])
            if latest[high] <= first:
                pairs[total, 0], pairs[total, 1] = low, high
                total += 1
                latest[high] = total
            owner[link - 1], link = latest[high] - 1, following[link - 1]
    reach, carried = np.zeros(total), np.zeros((total, flows.shape[1]), flows.dtype)
    for edge in range(len(ends)):
        if owner[edge] >= 0:
            sign, pair = 1 if labels[ends[edge, 0]] < labels[ends[edge, 1]] else -1, np.uint64(owner[edge])
            reach[pair] += radii[edge]
            for k in range(flows.shape[1]):
                carried[pair, k] += sign * flows[edge, k]
    return pairs[:total], reach, carried, owner


@vector_kernel
def spare_capacity(radii: Array, flows: Array, order: float) -> Array:
    spare = np.empty(len(radii))
    for edge in range(len(radii)):
        size = 0.0
        for k in range(flows.shape[1]):
            size += abs(flows[edge, k]) if order == np.inf else flows[edge, k] ** 2
        spare[edge] = radii[edge] - (size if order == np.inf else np.sqrt(size))
    return spare


@kernel
def aggregates(size: int, ends: Array, strengths: Array) -> Array:
    """Group up to 8 rows along their stronger edges, as aggregation multigrid does. Returns the labels."""
    best, seed = np.zeros(size), np.empty(size, np.int64)
    for row in range(size):
        seed[row] = -1
    for edge in range(len(ends)):
        for side in range(2):
            best[ends[edge, side]] = max(best[ends[edge, side]], strengths[edge])
    members, count = np.zeros(size, np.int64), 0
    for edge in range(len(ends)):
        head, tail = ends[edge, 0], ends[edge, 1]
        if seed[head] >= 0:
            head, tail = tail, head
        if seed[head] < 0 and strengths[edge] >= 0.3 * best[head]:
            if seed[tail] < 0:
                seed[tail], members[count], count = count, 1, count + 1
            if members[seed[tail]] < 8:
                seed[head] = seed[tail]
                members[seed[tail]] += 1
    for row in range(size):
        if seed[row] < 0:
            seed[row], count = count, count + 1
    return seed


@vector_kernel
def share_out(
    u: Array,
    inverse_masses: Array,
    ends: Array,
    labels: Array,
    owner: Array,
    shares: Array,
    carried: Array,
    flows: Array,
) -> None:
    """Undo `bundle`: add to each edge its share of the merged edge's flow."""
    for edge in range(len(ends)):
        if owner[edge] >= 0:
            head, tail, pair = ends[edge, 0], ends[edge, 1], np.uint64(owner[edge])
            share = shares[edge] if labels[head] < labels[tail] else -shares[edge]
            for k in range(u.shape[1]):
                move = share * carried[pair, k]
                flows[edge, k] += move
                u[head, k] -= inverse_masses[head] * move
                u[tail, k] += inverse_masses[tail] * move


@vector_kernel
def extrapolated(old: Array, new: Array, reach: float) -> Array:
    """`new + reach * (new - old)`, which overwrites `old` unless that is `new`."""
    ahead = np.empty_like(new) if old.ctypes.data == new.ctypes.data else old
    for edge in range(len(new)):
        for k in range(new.shape[1]):
            ahead[edge, k] = new[edge, k] + reach * (new[edge, k] - old[edge, k])
    return ahead
