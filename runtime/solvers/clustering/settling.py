"""Solving a contracted network closely, and merging its clusters as they collide."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.solvers.clustering import ascent, kernels, laplacian, proof
from cse.runtime.solvers.clustering.network import TINY, FlowNetwork, GiveUp

MOST_BATCHES, MOST_PRODUCTS = 150, 60
# In entries of flows: a batch does at least enough to outweigh the calls around it.
LEAST_WORK = 100_000
# The rows that a batch leaves out hold at most this share of the gap.
COLD_SHARE = 3e-3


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
    start: FlowNetwork, goal: float, is_tight: bool, caution: float, noise: float, give_up: GiveUp
) -> tuple[FlowNetwork, Array]:
    """The network of the final clusters, and the cluster of each node. `start` gets the flows.

    It ends within `goal` of the solution and, if `is_tight`, within half of the shortest edge. An edge is
    merged once its spare capacity is `caution` times its last change. Merges are guesses, proved later.
    """
    net, merges, gap, newton_due = start, [], np.inf, np.inf
    before = None
    for batch in range(MOST_BATCHES):
        net.u = net.x - kernels.outflow(len(net.x), net.ends, net.flows) * net.lightness[:, None]
        lengths, spare, gaps = ascent.survey(net.u, net.ends, net.radii, net.flows)
        is_slow, gap = gaps.sum() > 1e-3 * gap, gaps.sum()
        is_fused, roomy = np.zeros(len(gaps), bool), np.flatnonzero(spare)
        if before is not None:
            is_fused = lengths <= noise
            room, lightness = spare[roomy] / caution, net.lightness[net.ends[roomy]].sum(axis=1)
            is_steady = np.abs(spare[roomy] - before[roomy]) < room
            is_fused[roomy] |= is_steady & (10 * lengths[roomy] < room * lightness)
        shortest = lengths.min(initial=np.inf)
        is_close = 2 * np.sqrt(gap) <= max(min(goal, shortest / 2) if is_tight else goal, noise)
        if (is_close and not is_fused.any() and (batch or shortest > noise)) or give_up(0):
            break
        heat = np.bincount(net.ends.ravel(), np.repeat(gaps, 2), len(net.u))
        before, has_collisions = spare, batch < 3 and len(roomy) > 0
        if is_fused.any():
            labels = kernels.components(net.rows, net.ends, is_fused)
            small, owner = net.contracted(labels)
            merges.append((net, labels, owner))
            net, heat = small, np.bincount(labels, heat)
            before = kernels.spare_capacity(net.radii, net.flows, 2.0)
        tries_newton = is_slow and not has_collisions and gap < newton_due
        if not _improved(net, heat > COLD_SHARE * gap / len(heat), 4 + batch, gap if tries_newton else 0.0):
            newton_due = 1e-2 * gap
        start.sweeps += 1
    final, clusters = net, net.rows
    for larger, labels, owner in reversed(merges):
        take_flows(larger, net, labels, owner)
        net, clusters = larger, clusters[labels]
    return final, clusters


def _improved(net: FlowNetwork, is_hot: Array, count: int, gap: float) -> bool:
    """Sweep where the gap is, after a Newton step if that is given. Returns False if the step failed."""
    hot = np.flatnonzero(is_hot[net.ends[:, 0]] | is_hot[net.ends[:, 1]])
    is_local = len(hot) < 0.4 * len(net.radii)
    u, lightness, ends, radii, flows = net.u, net.lightness, net.ends, net.radii, net.flows
    if is_local:
        rows, ends = among(len(u), ends.take(hot, 0))
        u, lightness, radii, flows = u.take(rows, 0), lightness[rows], radii[hot], flows.take(hot, 0)
        count = max(count, sweeps_for(0.3 * count * net.size, flows))
    count = max(count, sweeps_for(LEAST_WORK, flows))
    has_stepped = bool(gap) and _newton(u, lightness, ends, radii, flows, gap)
    ascent.accelerate(u, lightness, ends, radii, flows, count // 4 if has_stepped else count, 1e-5)
    if is_local:
        net.u[rows], net.flows[hot] = u, flows
        ascent.accelerate(net.u, net.lightness, net.ends, net.radii, net.flows, 1, 0.0)
    return has_stepped or not gap


def _newton(u: Array, lightness: Array, ends: Array, radii: Array, flows: Array, gap: float) -> bool:
    """A step in which full flows turn and the others are free. It is taken unless it lowers the dual."""
    weights, q, b = laplacian.tangents(u, lightness, ends, radii, flows)
    masses = 1 / lightness
    cholesky = laplacian.factor(masses, ends, weights * (1 - q[:, 0] ** 2) if q.shape[1] == 1 else weights)
    share = min(0.03 * np.sqrt(gap * masses.min()) / (np.linalg.norm(b) + TINY), 0.1)
    move = laplacian.solve(masses, ends, weights, q, cholesky, b, share, MOST_PRODUCTS)
    new = flows.copy()
    laplacian.carry(ends, weights, q, u + move, new, radii)
    moved = (
        u + (kernels.outflow(len(u), ends, flows) - kernels.outflow(len(u), ends, new)) * lightness[:, None]
    )
    ascent.accelerate(moved, lightness, ends, radii, new, 2, 0.0)
    rise = np.einsum("i,ij,ij->", masses, u - moved, u + moved)
    if not rise > -2e-15 * np.einsum("i,ij,ij->", masses, u, u):
        return False
    u[:], flows[:] = moved, new
    return True
