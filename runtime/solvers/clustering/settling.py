"""Solving a contracted network closely, and merging its clusters as they collide."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.solvers.clustering import ascent, kernels, newton, proof
from cse.runtime.solvers.clustering.network import TINY, FlowNetwork, GiveUp

# The search has stalled if so many batches do not divide the gap by 10.
MOST_BATCHES, PATIENCE = 60, 4
# In entries of flows: a batch does at least enough to outweigh the calls around it.
LEAST_WORK = 100_000
# The rows that a batch leaves out hold at most this share of the gap.
COLD_SHARE = 3e-3
# Once a batch leaves this share of the gap, Newton's method takes over from sweeps.
SLOW = 0.02


def among(size: int, ends: Array) -> tuple[Array, Array]:
    """The rows that these edges touch, and the ends as places among those."""
    is_touched = np.zeros(size, bool)
    is_touched[ends.ravel()] = True
    return np.flatnonzero(is_touched), (np.cumsum(is_touched) - 1).astype(np.uint32).take(ends)


def sweeps_for(work: float, flows: Array) -> int:
    return min(int(work / (flows.size + 4 * len(flows) + 1)), 1000)


def take_flows(network: FlowNetwork, small: FlowNetwork, labels: Array, owner: Array) -> None:
    """Undo `contracted`: parallel edges share a flow by their radii."""
    proof.share(network.ends, network.radii, labels, owner, small.radii, small.flows, network.flows)


def settle(
    start: FlowNetwork, goal: float, caution: float, noise: float, give_up: GiveUp
) -> tuple[FlowNetwork, Array, bool]:
    """The network of the final clusters, the cluster of each node, and whether it stalled.

    It ends within `goal` of the solution, and within half of the shortest edge. An edge is merged once its
    spare capacity is `caution` times what its flow may yet change. Merges are guesses, proved later.
    `start` gets the flows.
    """
    net, merges, gap, reach = start, [], np.inf, 0.0
    before, record, record_at = None, np.inf, 0
    for batch in range(MOST_BATCHES):
        net.u = net.x - kernels.outflow(len(net.x), net.ends, net.flows) * net.lightness[:, None]
        lengths, spare, gaps = ascent.survey(net.u, net.ends, net.radii, net.flows)
        is_slow, gap = gaps.sum() > SLOW * gap, gaps.sum()
        is_fused = np.zeros(len(gaps), bool)
        if before is not None:
            # A fused edge may be full. It then shows by shrinking far below the error.
            is_fused = (lengths <= max(noise, 0.03 * np.sqrt(gap) / caution)) & (
                gap <= (1e8 * noise / caution) ** 2
            )
            is_fused |= _is_firm(net, lengths, spare / caution, np.abs(spare - before), gaps)
        shortest = lengths.min(initial=np.inf)
        is_close = 2 * np.sqrt(gap) <= max(min(goal, shortest / 2), noise)
        if (is_close and not is_fused.any() and (batch or shortest > noise)) or give_up(0):
            break
        if gap < record / 10:
            record, record_at = gap, batch
        if batch > record_at + PATIENCE + 8 * (net.size < LEAST_WORK):
            break
        heat = np.bincount(net.ends.ravel(), np.repeat(gaps, 2), len(net.u))
        before = spare
        if is_fused.any():
            labels = kernels.components(net.rows, net.ends, is_fused)
            small, owner = net.contracted(labels)
            merges.append((net, labels, owner))
            net, heat = small, np.bincount(labels, heat)
            before = kernels.spare_capacity(net.radii, net.flows, 2.0)
        reach = reach or 5 * newton.LEAST_REACH * is_slow
        reach = _improved(net, heat > COLD_SHARE * gap / len(heat), reach)
        start.sweeps += 1
    final, clusters = net, net.rows
    for larger, labels, owner in reversed(merges):
        take_flows(larger, net, labels, owner)
        net, clusters = larger, clusters[labels]
    return final, clusters, not is_close


def _is_firm(net: FlowNetwork, lengths: Array, room: Array, change: Array, gaps: Array) -> Array:
    """Where the room exceeds both its last change and the error of the flows around its clump."""
    is_steady = change < room
    if not is_steady.any():
        return is_steady
    clumps = kernels.components(net.rows, net.ends, is_steady).take(net.ends)
    turns = 2 * net.radii * gaps / (lengths + TINY) * (clumps[:, 0] != clumps[:, 1])
    turns = np.bincount(clumps.ravel(), np.repeat(turns, 2))
    return is_steady & (turns[clumps[:, 0]] < room**2) & (lengths < room * net.lightness[net.ends[:, 0]])


def _improved(net: FlowNetwork, is_hot: Array, reach: float) -> float:
    """Sweep where the gap is, after Newton's steps if they have a `reach`. Returns their next."""
    hot = np.flatnonzero(is_hot[net.ends[:, 0]] | is_hot[net.ends[:, 1]])
    is_local = len(hot) < 0.4 * len(net.radii)
    u, lightness, ends, radii, flows = net.u, net.lightness, net.ends, net.radii, net.flows
    if is_local:
        rows, ends = among(len(u), ends.take(hot, 0))
        u, lightness, radii, flows = u.take(rows, 0), lightness[rows], radii[hot], flows.take(hot, 0)
    if reach:
        reach = newton.advance(u, lightness, ends, radii, flows, reach)
    count = (1 if reach else 4) + sweeps_for(max(LEAST_WORK, net.size), flows)
    ascent.accelerate(u, lightness, ends, radii, flows, count, 1e-5)
    if is_local:
        net.u[rows], net.flows[hot] = u, flows
        ascent.accelerate(net.u, net.lightness, net.ends, net.radii, net.flows, 1, 0.0)
    return reach
