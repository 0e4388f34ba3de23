"""Solvers for a penalty on row differences. Their answers are stored as clusters."""

from dataclasses import replace
from functools import partial

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution, Certificate
from cse.runtime.native.partitions import renumber, representatives
from cse.runtime.parallel.scheduler import run_all
from cse.runtime.sets.combined import MinkowskiSum
from cse.runtime.sets.flows import Flows
from cse.runtime.solvers.clustering import kernels
from cse.runtime.solvers.clustering.exact import ProvedClusters, by_gap, decided
from cse.runtime.solvers.clustering.network import Clustering, FlowNetwork
from cse.runtime.solvers.protocols import Subproblem
from cse.runtime.solvers.splitting import Splitting

USUAL_LIMIT = 200_000
# The last clusters of a path are a good guess for a penalty up to this many times as large.
NEAR = 1.6
# Below this explicit tolerance, rows that all but coincide are worth merging.
SHARP_TOL = 1e-5


def least_squares(problem: Subproblem, job: Job) -> BlockSolution:
    x, model = problem.read()
    support, fused = model.support, model.layout.fused
    assert isinstance(support, Flows)
    edges, rows = support.edges, support.rows(x)
    centre = rows.mean(axis=0)
    guesses, labellings = _guess(support, job)
    networks, pieces = support.networks(rows - centre, 1.0, guesses), support.pieces
    if fused is not None:
        for network, (members, _, _) in zip(networks, pieces):
            network.known = representatives(fused[edges.order[members]])

    starts = {
        network: (rows[members, columns], centre[columns], labels)
        for network, (members, columns, _), labels in zip(networks, pieces, labellings)
    }
    by_size = sorted(networks, key=lambda network: -network.size)
    answers = dict(zip(by_size, run_all(lambda each, job: _solved(each, *starts[each], job), by_size, job)))
    bounds, found = zip(*(answers[network] for network in networks))
    if job.memory is not None:
        history = job.memory.get("flows", [])
        job.memory["flows"] = [*history[-1:], (edges, support.radii.sum(), [each.flows for each in networks])]
        job.memory["clusters"] = [each.labels for each in found]

    # Rows are one cluster when they are so in every column.
    labels = np.zeros((len(pieces) // len(edges.components), len(rows)), np.int64)
    for (members, columns, _), each in zip(pieces, found):
        labels[columns.start, members] = members.start + each.labels
    joint = labels[0] if len(labels) == 1 else np.unique(labels, axis=1, return_inverse=True)[1]
    clusters, firsts = renumber(joint[edges.rank])
    centres = support.assembled([each.centres[each.labels] for each in found])[firsts]
    z = support.assembled([network.x - network.u for network in networks]).reshape(-1)
    objective, bound = sum(each.objective for each in bounds), sum(each.bound for each in bounds)
    size, sweeps = sum(network.magnitude for network in networks), max(network.sweeps for network in networks)
    certificate = Certificate(
        objective - float(np.einsum("i,i->", x, x)) / 2, objective - bound, objective, size
    )
    stop = None if certificate.meets(job.tol) else job.exhausted(sweeps, USUAL_LIMIT)
    undecided = (
        int(support.on_edges([each.unsure for each in found]).sum())
        if job.decides
        else partial(_misjudged, support, x, clusters)
    )
    return BlockSolution(model.layout, centres, z, certificate, sweeps, stop, clusters, undecided=undecided)


def _solved(
    network: FlowNetwork, x: Array, centre: Array, labels: Array | None, job: Job
) -> tuple[Clustering, ProvedClusters]:
    """The bounds, which are for x less `centre`, and the answer."""

    def give_up(sweeps: int) -> object:
        return job.exhausted(sweeps, USUAL_LIMIT)

    if job.decides:
        exact = decided(network, x, labels, job.tol, give_up)
        ends, known = network.ends, network.known
        joined = kernels.components(known, ends, exact.labels[ends[:, 0]] == exact.labels[ends[:, 1]])
        centres = kernels.means(exact.centres[exact.labels], network.masses, joined)[0]
        found = network.judged(joined, centres - centre)
        if not found.meets(job.tol, network.magnitude) and not give_up(network.sweeps):
            rough, found = network.solve(job.tol, give_up), network.judged(joined, centres - centre)
            if rough.objective < found.objective and not found.meets(job.tol, network.magnitude):
                return rough, by_gap(network, x, rough)
        return found, ProvedClusters(joined, centres, exact.unsure & (known[ends[:, 0]] != known[ends[:, 1]]))
    found = network.solve(job.tol, give_up)
    if job.tol < SHARP_TOL:
        found = network.sharpened(found, job.tol, give_up)
    return found, ProvedClusters(found.labels, found.centres + centre, np.zeros(0, bool))


def _misjudged(support: Flows, x: Array, clusters: Array) -> int:
    """How many edges these clusters do not surely have right."""
    is_cut, is_unsure = support.fusions(x, 1.0, 0.0)
    heads, tails = support.edges.index
    return int(np.sum(is_unsure | ((is_cut != (clusters[heads] != clusters[tails])) & (support.radii > 0))))


def _guess(support: Flows, job: Job) -> tuple[list[Array], list[Array | None]]:
    """On a path, the flows to start from, and each piece's last clusters if those are worth keeping."""
    memory = job.memory or {}
    history, unknown = memory.get("flows", []), [None for _ in support.pieces]
    if not history or history[0][0].components != support.edges.components:
        return [], list(unknown)
    (_, first, earlier), (edges, second, latest), third = history[0], history[-1], support.radii.sum()
    if (
        job.decides
        and support.order != np.inf
        and edges is support.edges
        and 0 < second < third < NEAR * second
    ):
        # Flows between clusters are full, and grow with the penalty. Those within need not.
        pairs = [
            labels[edges.ends[links] - members.start]
            for labels, (members, _, links) in zip(memory["clusters"], support.pieces)
        ]
        growths = [np.where(each[:, :1] == each[:, 1:], 1.0, third / second) for each in pairs]
        return [flows * growth for flows, growth in zip(latest, growths)], memory["clusters"]
    # Most of the way along the line through the last two answers.
    reach = (
        0.8 * min(np.log(third / second) / np.log(second / first), 1.0) if 0 < first < second < third else 0.0
    )
    return [kernels.extrapolated(old, new, reach) for old, new in zip(earlier, latest)], list(unknown)


def any_generator(problem: Subproblem, job: Job) -> Splitting:
    return ClusteredSplitting(*problem.read(), job, problem.restart)


class ClusteredSplitting(Splitting):
    """General splitting, whose prox of the penalty already makes fused rows equal."""

    def certify(self, stop: str | None) -> BlockSolution:
        answer = super().certify(stop)
        return (
            clustered(answer, self.model.support)
            if stop or answer.certificate.meets(self.job.tol)
            else answer
        )


def clustered(answer: BlockSolution, support: ConvexSet) -> BlockSolution:
    """The same answer, with the rows that are joined and equal as clusters."""
    sets = support.terms if isinstance(support, MinkowskiSum) else (support,)
    flows = next(each for each in sets if isinstance(each, Flows))
    rows, ends = flows.rows(answer.theta), flows.edges.ends
    everyone = np.arange(len(rows))
    labels = kernels.components(everyone, ends, kernels.distances(rows, everyone, ends, 1.0) == 0)
    clusters, members = renumber(labels[flows.edges.rank])
    return replace(answer, primal=answer.theta.reshape(len(rows), -1)[members], clusters=clusters)
