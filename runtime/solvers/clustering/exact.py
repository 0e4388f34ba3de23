"""The exact clusters of a network: solve the contracted problem, then prove each cluster or split it."""

from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, largest
from cse.runtime.native.simd import LANES
from cse.runtime.solvers.clustering import ascent, kernels, laplacian, proof
from cse.runtime.solvers.clustering.network import TINY, Clustering, FlowNetwork, GiveUp
from cse.runtime.solvers.clustering.settling import LEAST_WORK, among, settle, sweeps_for, take_flows

MOST_ROUNDS, MOST_BALANCINGS = 10, 20
# After each failure, a cluster is cut along the edges with less than this share of their capacity to spare.
OPENINGS = (0.1, 0.3, 0.6, np.inf, np.inf, np.inf)
# From this width, rows are padded to whole vectors.
WIDE = 6
# Under the max norm, rows count as fused once they are proved this close, relative to the data.
RESOLUTION = 1e-8
# Relative to the data, the distance below which an unsure pair is reported as fused.
TIE = 1e-10


class ProvedClusters(NamedTuple):
    """`unsure` marks the edges that are neither surely apart nor surely fused."""

    labels: Array
    centres: Array
    unsure: Array


class Verdict(NamedTuple):
    """`spare` and `unsure` are for edges, and `has_failed` for rows. An error of `needed` decides all."""

    unsure: Array
    spare: Array
    has_failed: Array
    error: float
    needed: float


def finish(
    network: FlowNetwork, x: Array, labels: Array, tol: float, give_up: GiveUp, radius: float = 0.0
) -> ProvedClusters:
    """From the network's flows, which it improves, and a guess at the clusters, which the max norm ignores.

    `x` is the network's before it was centred, and is known to within `radius`.
    """
    ends, radii, width = network.ends, network.radii, x.shape[1]
    network.flows *= (radii / np.maximum(_norms(network.flows), radii + TINY))[:, None]
    # Far edges become constant forces, and each group that is left has its own origin.
    far, forces, error = _far_edges(network, x, radius)
    network.flows[far] = forces
    # With no penalty at all, equal rows are still one cluster.
    is_kept = radii > 0 if radii.any() else (x[ends[:, 0]] == x[ends[:, 1]]).all(axis=1)
    is_kept[far] = False
    kept = slice(None) if is_kept.all() else np.flatnonzero(is_kept)
    groups = kernels.components(network.rows, ends, is_kept)
    origins = kernels.means(x, network.masses, groups)[0].take(groups, 0)
    local = x - origins - kernels.outflow(len(x), ends[far], forces)
    unit = 2.0 ** np.frexp(largest(local))[1]

    def scaled(array: Array) -> Array:
        padded = np.zeros((len(array), width if width < WIDE else -(-width // LANES) * LANES))
        np.divide(array, unit, out=padded[:, :width])
        return padded

    flows, radius = scaled(network.flows[kept]), (radius + error) / unit
    whole = FlowNetwork(scaled(local), network.masses, ends[kept], radii[kept] / unit, flows, network.order)
    if not whole.radii.any():
        centres = kernels.means(whole.x, whole.masses, groups)[0]
        found = ProvedClusters(groups, centres, np.zeros(len(flows), bool))
    elif network.order == np.inf:
        whole.known = network.known
        found = by_gap(whole, whole.x, _closest(whole, tol, give_up), radius)
    else:
        found = _rounds(whole, _within(whole, labels, True), tol, give_up, radius)
    unsure = np.zeros(len(radii), bool)
    unsure[kept] = found.unsure
    network.flows[kept] = whole.flows[:, :width] * unit
    network.u = network.x - kernels.outflow(len(x), ends, network.flows)
    network.sweeps += whole.sweeps
    origins = kernels.means(origins, network.masses, found.labels)[0]
    return ProvedClusters(found.labels, origins + unit * found.centres[:, :width], unsure)


def _far_edges(network: FlowNetwork, x: Array, radius: float) -> tuple[Array, Array, float]:
    """The edges so long that x tells their flows to rounding, those flows, and the error of their forces."""
    pulls = np.bincount(network.ends.ravel(), np.repeat(network.radii, 2), len(x))
    faint = np.flatnonzero((network.radii > 0) & (network.radii <= np.sqrt(EPSILON * network.magnitude)))
    ends, radii = network.ends[faint], network.radii[faint]
    # At the solution, an edge's difference is within `slack` of its span.
    spans, slack = x[ends[:, 0]] - x[ends[:, 1]], pulls[ends].sum(axis=1) + 2 * radius
    lengths = np.linalg.norm(spans, network.order, axis=1) + TINY
    if network.order == np.inf:
        is_leading = np.abs(spans) >= (lengths - 2 * slack)[:, None]
        directions = np.sign(spans) * (np.arange(x.shape[1]) == np.abs(spans).argmax(axis=1)[:, None])
        errors = 2 * radii * (is_leading.sum(axis=1) > 1)
    else:
        directions, errors = spans / lengths[:, None], 2 * radii * slack / np.maximum(lengths, slack)
    is_far = (lengths > 2 * (slack + TINY)) & (errors <= EPSILON * lengths)
    errors += 4 * EPSILON * radii
    error = np.linalg.norm(np.bincount(ends[is_far].ravel(), np.repeat(errors[is_far], 2)))
    return faint[is_far], (radii[:, None] * directions)[is_far], float(error)


def _closest(network: FlowNetwork, tol: float, give_up: GiveUp) -> Clustering:
    """Sweeps alone, to as small a gap as they reach soon."""
    found = network.solve(tol, give_up)
    limit = network.sweeps + max(network.sweeps, sweeps_for(1e9, network.flows) * 5)
    closer = network.solve(0.0, lambda sweeps: sweeps >= limit or give_up(sweeps))
    closer = network.sharpened(closer, tol, give_up)
    return closer if closer.meets(tol, network.magnitude) else network.judged(found.labels, found.centres)


def _rounds(whole: FlowNetwork, labels: Array, tol: float, give_up: GiveUp, radius: float) -> ProvedClusters:
    """After a wrong merge the next round merges more warily; after a bound too loose, it goes closer."""
    noise = 1000 * EPSILON * np.sqrt(whole.magnitude / len(labels))
    goal, failures = np.sqrt(tol) * float(np.linalg.norm(whole.x - whole.u)) / 2, 0
    for _ in range(MOST_ROUNDS):
        start, owner = whole.contracted(labels)
        final, clusters, has_stalled = settle(
            start, goal, 3.0 * 5.0**failures, max(noise, 1e-3 * radius), give_up
        )
        take_flows(whole, start, labels, owner)
        labels, whole.sweeps = clusters[labels], whole.sweeps + start.sweeps + 1
        verdict = _judged(whole, final, labels, radius, give_up)
        found = ProvedClusters(labels, final.u, verdict.unsure)
        # The objective is at least half the squares, and the gap a quarter of the error's.
        enough = np.sqrt(tol) * np.linalg.norm(whole.x - final.u.take(labels, 0))
        if give_up(whole.sweeps):
            break
        if verdict.has_failed.any():
            if failures == len(OPENINGS):
                break
            failures = max(failures, OPENINGS.index(np.inf) * has_stalled)
            is_firm = verdict.spare > OPENINGS[failures] * whole.radii
            labels = _within(whole, labels, is_firm | ~verdict.has_failed[whole.ends[:, 0]])
            failures += 1
        elif (
            has_stalled
            or (verdict.error <= enough and not verdict.unsure.any())
            or verdict.error <= max(radius, 2 * noise * np.sqrt(len(labels)))
        ):
            break
        else:
            goal = min(verdict.needed, enough) / 2
    # Clumps can nest down to rounding. What is unsure and that close is fused, and stays counted.
    is_tie = found.unsure & (kernels.distances(found.centres, found.labels, whole.ends, 2.0) <= TIE)
    if not is_tie.any():
        return found
    is_fused = found.labels[whole.ends[:, 0]] == found.labels[whole.ends[:, 1]]
    labels = kernels.components(whole.rows, whole.ends, is_tie | is_fused)
    return ProvedClusters(
        labels, kernels.means(found.centres[found.labels], whole.masses, labels)[0], found.unsure
    )


def _within(network: FlowNetwork, labels: Array, is_kept: Array | bool) -> Array:
    """The parts of each cluster that the kept edges connect."""
    ends = network.ends
    return kernels.components(network.rows, ends, is_kept & (labels[ends[:, 0]] == labels[ends[:, 1]]))


def _norms(rows: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _judged(whole: FlowNetwork, final: FlowNetwork, labels: Array, radius: float, give_up: GiveUp) -> Verdict:
    """Apply the bounds in `proof`, after seeking flows that hold each cluster together."""
    ends, radii, flows, size = whole.ends, whole.radii, whole.flows, len(labels)
    pairs = labels.astype(np.uint32).take(ends)
    is_cut = pairs[:, 0] != pairs[:, 1]
    cut, active = np.flatnonzero(is_cut), np.flatnonzero(~is_cut)
    lengths, _, gaps = ascent.survey(final.u, pairs.take(cut, 0), radii[cut], flows.take(cut, 0))
    residual = whole.x - final.u.take(labels, 0) - kernels.outflow(size, ends, flows)
    drift = kernels.means(residual, whole.masses, labels)[0].take(labels, 0)
    residual -= drift
    rounding = 16 * EPSILON * (np.sqrt(whole.magnitude) + np.linalg.norm(radii[cut]))
    error = 2 * np.sqrt(gaps.sum()) + 2 * np.linalg.norm(drift) + rounding
    # The 1 is for the part of the error that is a change of x.
    pliancy = np.repeat(radii[cut] / (lengths + 1e-200), 2)
    gains = 1 + 2 * np.bincount(ends.take(cut, 0).ravel(), pliancy, size)
    spare, bearable = np.zeros(len(radii)), np.full(len(final.u), np.inf)
    before = bearable.copy()
    links, own, caps, owners = ends.take(active, 0), flows.take(active, 0), radii[active], pairs[active, 0]
    for step in range(MOST_BALANCINGS + 1 if len(active) else 0):
        used = _norms(own)
        spare[active] = left = caps * (1 - 16 * EPSILON) - used
        forest, wanted = proof.widest_forest(size, links, left), 2 * error * 0.1**step * (step < 2)
        tested = owners[forest[:, 2]]
        bearable[tested] = proof.absorb(forest, links, own, left, residual, labels, gains, wanted)[tested]
        is_left, squares = bearable <= wanted, np.bincount(labels, _norms(residual) ** 2)
        if step > 1:  # a cluster that cannot hold keeps its residual
            is_left &= squares < 0.8 * before
        kept, before = np.flatnonzero(is_left[owners]), squares
        if step == MOST_BALANCINGS or not len(kept) or give_up(0):
            break
        if len(kept) < len(active):
            flows[active] = own
            active, links, own, caps, used, owners = (
                each.take(kept, 0) for each in (active, links, own, caps, used, owners)
            )
        _balance(links, caps, own, used, residual, step)
    flows[active] = own
    error += np.linalg.norm(residual)
    unsure = bearable[pairs[:, 0]] <= error + radius
    unsure[cut] = lengths <= np.sqrt(2) * (error + radius)
    needed = min(bearable.min(), error / 2) if unsure.any() else error
    return Verdict(unsure, spare, (bearable < 0)[labels], error, needed)


def _balance(ends: Array, radii: Array, flows: Array, used: Array, residual: Array, step: int) -> None:
    """Carry the residual by electrical flows that avoid the fullest edges, and keep a margin on each."""
    rows, ends = among(len(residual), ends)
    wanted, masses, margin = residual.take(rows, 0), np.ones(len(rows)), 0.01 * 0.3**step
    supply, caps = kernels.outflow(len(rows), ends, flows) + wanted, radii * (1 - margin)
    full = np.minimum(used / (radii + TINY), 1 - margin)
    weights = 1e8 * np.clip(radii / np.median(radii), 1e-8, 1e4) * np.sqrt(1 - full**2)
    q = flows * (full / (used + TINY))[:, None]
    cholesky = laplacian.factor(masses, ends, weights, q)
    move = laplacian.solve(masses, ends, weights, q, cholesky, wanted, 0.03, 30)
    laplacian.carry(ends, weights, q, move, flows, caps)
    left = supply - kernels.outflow(len(rows), ends, flows)
    ascent.accelerate(left, masses, ends, caps, flows, 2 + sweeps_for(LEAST_WORK * (step + 1), flows), 1e-8)
    residual[rows] = supply - kernels.outflow(len(rows), ends, flows)


def by_gap(network: FlowNetwork, x: Array, found: Clustering, radius: float = 0.0) -> ProvedClusters:
    """For any norm. At the solution, an edge's length times its spare capacity here is at most the gap."""
    gap = abs(found.objective - found.bound) + 4 * EPSILON * network.magnitude
    gap, ends = (np.sqrt(gap) + radius) ** 2, network.ends
    spare = kernels.spare_capacity(network.radii, network.flows, network.order)
    firm = kernels.components(network.known, ends, spare * RESOLUTION * largest(network.x) >= gap)
    is_near = kernels.distances(found.centres, found.labels, ends, 2.0) <= 2 * np.sqrt(gap)
    is_fused = (firm[ends[:, 0]] == firm[ends[:, 1]]) & (found.labels[ends[:, 0]] == found.labels[ends[:, 1]])
    unsure = is_near & ~is_fused & (network.radii > 0)
    return ProvedClusters(found.labels, found.centres + (x[0] - network.x[0]), unsure)


def decided(
    network: FlowNetwork, x: Array, labels: Array | None, tol: float, give_up: GiveUp, radius: float = 0.0
) -> ProvedClusters:
    """The clusters and what is unsure of them, from the `labels` of a nearby problem if there is one."""
    if network.order == np.inf:
        labels = network.rows
    elif labels is None:
        found = network.solve(1e-4, give_up)
        if give_up(network.sweeps):
            return by_gap(network, x, found, radius)
        spare = kernels.spare_capacity(network.radii, network.flows, 2.0)
        labels = kernels.components(network.known, network.ends, spare > 0.05 * network.radii)
    return finish(network, x, labels, tol, give_up, radius)
