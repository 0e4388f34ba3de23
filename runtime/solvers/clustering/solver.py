"""Solvers for a penalty on row differences. Their answers are stored as clusters."""

from dataclasses import replace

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
from cse.runtime.solvers.clustering.network import Clustering, FlowNetwork
from cse.runtime.solvers.protocols import Subproblem
from cse.runtime.solvers.splitting import Splitting

USUAL_LIMIT = 200_000
# Below this tolerance the clusters themselves are worth getting right, not only the objective.
SHARP_TOL = 1e-5


def least_squares(problem: Subproblem, job: Job) -> BlockSolution:
    x, model = problem.read()
    support, fused = model.support, model.layout.fused
    assert isinstance(support, Flows)
    edges, rows = support.edges, support.rows(x)
    centre = rows.mean(axis=0)
    networks = support.networks(rows - centre, 1.0, _guess(support, job))
    pieces = support.pieces
    if fused is not None:
        for network, (members, _, _) in zip(networks, pieces):
            network.known = representatives(fused[edges.order[members]])
    by_size = sorted(networks, key=lambda network: -network.size)
    answers = dict(zip(by_size, run_all(_solved, by_size, job)))
    found = [answers[network] for network in networks]
    if job.memory is not None:
        history = job.memory.get("flows", [])
        job.memory["flows"] = [*history[-1:], (edges, support.radii.sum(), [each.flows for each in networks])]

    # Rows are one cluster when they are so in every column.
    labels = np.zeros((len(pieces) // len(edges.parts), len(rows)), np.int64)
    for (members, columns, _), each in zip(pieces, found):
        labels[columns.start, members] = members.start + each.labels
    joint = labels[0] if len(labels) == 1 else np.unique(labels, axis=1, return_inverse=True)[1]
    clusters, firsts = renumber(joint[edges.rank])
    centres = support.assembled([each.centres[each.labels] for each in found])[firsts] + centre
    z = support.assembled([network.x - network.u for network in networks]).reshape(-1)
    objective, bound = sum(each.objective for each in found), sum(each.bound for each in found)
    size, sweeps = sum(network.magnitude for network in networks), max(network.sweeps for network in networks)
    certificate = Certificate(
        objective - float(np.einsum("i,i->", x, x)) / 2, objective - bound, objective, size
    )
    stop = None if certificate.meets(job.tol) else job.exhausted(sweeps, USUAL_LIMIT)
    return BlockSolution(model.layout, centres, z, certificate, sweeps, stop, clusters)


def _solved(network: FlowNetwork, job: Job) -> Clustering:
    def give_up(sweeps: int) -> object:
        return job.exhausted(sweeps, USUAL_LIMIT)

    found = network.solve(job.tol, give_up)
    if job.tol >= SHARP_TOL:
        return found
    return network.sharpened(found, job.tol, 1e6 + network.sweeps * network.size / 2, give_up)


def _guess(support: Flows, job: Job) -> list[Array]:
    """On a path, most of the way along the line through the last two answers."""
    history = (job.memory or {}).get("flows", [])
    if not history or history[0][0].parts != support.edges.parts:
        return []
    (_, first, earlier), (_, second, latest), third = history[0], history[-1], support.radii.sum()
    reach = (
        0.8 * min(np.log(third / second) / np.log(second / first), 1.0) if 0 < first < second < third else 0.0
    )
    return [kernels.extrapolated(old, new, reach) for old, new in zip(earlier, latest)]


def any_generator(problem: Subproblem, job: Job) -> Splitting:
    return ClusteredSplitting(*problem.read(), job, problem.restart)


class ClusteredSplitting(Splitting):
    """General splitting, whose prox of the penalty already makes fused rows equal."""

    def certify(self, stop: str | None) -> BlockSolution:
        part = super().certify(stop)
        return clustered(part, self.model.support) if stop or part.certificate.meets(self.job.tol) else part


def clustered(part: BlockSolution, support: ConvexSet) -> BlockSolution:
    """The same answer, with the rows that are joined and equal as clusters."""
    sets = support.parts if isinstance(support, MinkowskiSum) else (support,)
    flows = next(each for each in sets if isinstance(each, Flows))
    rows, ends = flows.rows(part.theta), flows.edges.ends
    everyone = np.arange(len(rows))
    labels = kernels.components(everyone, ends, kernels.distances(rows, everyone, ends, 1.0) == 0)
    clusters, members = renumber(labels[flows.edges.rank])
    return replace(part, primal=part.theta.reshape(len(rows), -1)[members], clusters=clusters)
