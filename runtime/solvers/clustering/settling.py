"""Solving a contracted network closely, and merging its clusters as they collide."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.solvers.clustering import ascent, kernels, newton, proof
from cse.runtime.solvers.clustering.network import TINY, FlowNetwork, GiveUp

# The search has stalled if so many batches do not divide the gap by 10.
MOST_BATCHES, PATIENCE = 60, 8
# In entries of flows: a batch does at least enough to outweigh the calls around it.
LEAST_WORK = 100_000
# The rows that a batch leaves out hold at most this share of the gap.
COLD_SHARE = 0.03
# Once a batch leaves this share of the gap, Newton's method joins the sweeps, with a growing step.
SLOW, FIRST_REACH, LAST_REACH = 0.02, 1e2, 1e5
# Newton's method takes the edges that pull this many times their length. A long batch turns the rest.
STIFF, LONG_BATCH = 30, 50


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
        reach = min(10 * reach, LAST_REACH) or FIRST_REACH * is_slow
        if len(net.radii):
            _improve(net, heat > COLD_SHARE * gap / len(heat), reach)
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


def _clumps(net: FlowNetwork) -> tuple[Array, Array, Array]:
    """The edges too short for sweeps to turn, the clump that they put each row in, and each edge's gap."""
    lengths, _, gaps = ascent.survey(net.u, net.ends, net.radii, net.flows)
    is_stiff = net.radii * (net.lightness[net.ends[:, 0]] + net.lightness[net.ends[:, 1]]) > STIFF * lengths
    return is_stiff, kernels.components(net.rows, net.ends, is_stiff), gaps


def _improve(net: FlowNetwork, is_hot: Array, reach: float) -> None:
    """Sweep where the gap is. If Newton's steps have a `reach`, they then solve each clump there."""
    if reach:  # flow must be free to pass through a clump
        clumps = _clumps(net)[1]
        is_hot = (np.bincount(clumps, is_hot) > 0)[clumps]
    is_swept = is_hot[net.ends[:, 0]] | is_hot[net.ends[:, 1]]
    swept = np.flatnonzero(is_swept)
    is_local = len(swept) < 0.7 * len(net.radii)
    u, lightness, ends, radii, flows = net.u, net.lightness, net.ends, net.radii, net.flows
    if is_local:
        rows, ends = among(len(u), ends.take(swept, 0))
        u, lightness, radii, flows = u.take(rows, 0), lightness[rows], radii[swept], flows.take(swept, 0)
    count = (LONG_BATCH if reach else 4) + sweeps_for(max(LEAST_WORK, net.size), flows)
    ascent.accelerate(u, lightness, ends, radii, flows, count, 1e-5)
    if is_local:
        net.u[rows], net.flows[swept] = u, flows
        ascent.accelerate(net.u, net.lightness, net.ends, net.radii, net.flows, 1, 0.0)
    if reach:
        is_stiff, clumps, gaps = _clumps(net)
        owners = clumps[net.ends[:, 0]]
        is_wanted = np.bincount(owners, is_stiff & (is_swept | (gaps > COLD_SHARE * gaps.mean()))) > 0
        chosen = np.flatnonzero(is_stiff & is_wanted[owners])
        chosen = chosen[np.argsort(owners[chosen], kind="stable")]
        starts = np.flatnonzero(np.diff(owners[chosen], prepend=-1, append=-1))
        newton.advance(net.u, net.lightness, net.ends, net.radii, net.flows, chosen, starts, reach)
