"""A weighted clustering problem with its flows. Contracting one gives another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.solution import ROUNDINGS, Certificate
from cse.runtime.solvers.clustering import kernels
from cse.runtime.solvers.drive import converge
from cse.runtime.solvers.protocols import Iterate

RELAXATION = 1.4
# The sweeps after which momentum starts, and after which the contracted problem is also solved.
EARLY_SWEEPS, DEEP_SWEEPS = 8, 40
TINY = 1e-300
GiveUp = Callable[[int], object]
# When a sweep removes less than this share of the unevenness within clusters, coarse steps pay.
SLOW_SHARE = 0.02


objective_of = attrgetter("objective")


@dataclass(frozen=True)
class Clustering:
    """A feasible point, its objective, and the dual bound that the flows gave."""

    labels: Array
    centres: Array
    objective: float
    bound: float

    def meets(self, tol: float, size: float) -> bool:
        """`size` is that of the terms, for rounding."""
        return self.objective - self.bound <= max(tol * self.objective, ROUNDINGS * size)


class FlowNetwork:
    """Rows x, and edges with flows. `u` is x less each row's outflow times `lightness`, its inverse mass."""

    def __init__(
        self, x: Array, masses: Array, ends: Array, radii: Array, flows: Array, order: float
    ) -> None:
        self.x, self.masses, self.order = x, masses, order
        self.ends, self.radii, self.flows = ends, radii, flows
        self.lightness, self.inside = 1 / masses, np.zeros(len(radii), bool)
        self.u = x - kernels.outflow(len(x), ends, flows) * self.lightness[:, None]
        self.rows, self.size, self.sweeps = np.arange(len(x)), flows.size, 0
        # For each row, one at or before it that is known to be in its cluster.
        self.known = self.rows

    @cached_property
    def magnitude(self) -> float:
        return float(np.einsum("i,ij,ij->", self.masses, self.x, self.x))

    def dual(self) -> float:
        return kernels.halved_squares(self.x, self.masses, self.u, self.u, self.rows)[1]

    def sweep(self, count: int = 1, relaxation: float = RELAXATION) -> float:
        for _ in range(count):
            gain = kernels.sweep(
                self.u, self.lightness, self.ends, self.radii, self.flows, self.inside, self.order, relaxation
            )
        self.sweeps += count
        return gain

    def solve(self, tol: float, give_up: GiveUp, deep: bool = True) -> Clustering:
        """Ascend until the gap meets `tol`, or `give_up(sweeps)`. If `deep`, contraction may help."""
        ascent = FlowAscent(self, tol, give_up, deep)
        converge(ascent, tol, lambda sweeps, _: "max_iter" if give_up(sweeps) else None)
        assert ascent.best
        return ascent.best

    def deepen(self, tol: float, unevenness: float, give_up: GiveUp) -> Clustering:
        """Merge only what is surely fused, and solve that problem: its steps are longer and far cheaper.

        Its flows between clusters are then held while those within catch up, and kept if the dual has risen.
        """
        lengths = kernels.distances(self.u, self.rows, self.ends, 2.0)
        sure = self.inside & (lengths <= np.sqrt(unevenness / self.masses.sum()))
        labels = kernels.components(self.known, self.ends, sure)
        small, owner = self.contracted(labels)
        budget = 0.3 * self.sweeps * (self.size + 2000) / (small.size + 2000)
        inner = small.solve(tol / 30, lambda count: count >= budget or give_up(0), 3 * small.size < self.size)
        found = self.judged(inner.labels[labels], inner.centres)
        if found.meets(tol, self.magnitude):
            return found
        free = found.labels[self.ends[:, 0]] == found.labels[self.ends[:, 1]]
        ends, pairs = self.ends[~free], owner[~free]
        shares = self.radii[~free] / np.maximum(small.radii[pairs], TINY)
        held = (
            np.where(labels[ends[:, 0]] < labels[ends[:, 1]], shares, -shares)[:, None] * small.flows[pairs]
        )
        pulled = self.x - kernels.outflow(len(self.x), ends, held) * self.lightness[:, None]
        within = FlowNetwork(
            pulled, self.masses, self.ends[free], self.radii[free], self.flows[free], self.order
        )
        within.solve(tol / 10, lambda count: count >= self.sweeps or give_up(0), deep=False)
        self.sweeps += within.sweeps
        if kernels.halved_squares(self.x, self.masses, within.u, within.u, self.rows)[1] > found.bound:
            self.flows, self.u = np.empty_like(self.flows), within.u
            self.flows[free], self.flows[~free] = within.flows, held
        return found

    def clustering(self) -> tuple[Clustering, float]:
        """Merge along edges with capacity to spare, and improve the contracted problem a little.

        Also returns how uneven u is within those clusters.
        """
        labels = kernels.components(self.known, self.ends, self.inside)
        centres, masses = kernels.means(self.u, self.masses, labels)
        unevenness = kernels.halved_squares(self.u, self.masses, self.u, centres, labels)[0]
        ends, radii, flows, _ = kernels.bundle(labels, len(centres), self.ends, self.radii, self.flows)
        inside = np.zeros(len(radii), bool)
        for _ in range(3 if len(centres) < 0.95 * len(labels) else 0):
            kernels.sweep(centres, 1 / masses, ends, radii, flows, inside, self.order, 1.2)
        further = kernels.components(self.rows[: len(centres)], ends, inside)
        centres = kernels.means(centres, masses, further)[0]
        penalty = weighted(radii, kernels.distances(centres, further, ends, self.order))
        fidelity, bound = kernels.halved_squares(self.x, self.masses, self.u, centres, further[labels])
        return Clustering(further[labels], centres, fidelity + penalty, bound), unevenness

    def judged(self, labels: Array, centres: Array) -> Clustering:
        fidelity, bound = kernels.halved_squares(self.x, self.masses, self.u, centres, labels)
        penalty = weighted(self.radii, kernels.distances(centres, labels, self.ends, self.order))
        return Clustering(labels, centres, fidelity + penalty, bound)

    def contracted(self, labels: Array) -> tuple[FlowNetwork, Array]:
        """The problem in which each cluster is one row, and the edge there of each edge here."""
        x, masses = kernels.means(self.x, self.masses, labels)
        ends, radii, flows, owner = kernels.bundle(labels, len(x), self.ends, self.radii, self.flows)
        return FlowNetwork(x, masses, ends, radii, flows, self.order), owner

    def sharpened(self, found: Clustering, tol: float, give_up: GiveUp) -> Clustering:
        """A fused edge may be at full capacity. Solve the contracted problem, and merge what coincides."""
        small, _ = self.contracted(found.labels)
        sweeps = (1e6 + self.sweeps * self.size / 2) / (small.size + 2000)
        inner = small.solve(1e-14, lambda count: count >= sweeps or give_up(0))
        lengths = kernels.distances(inner.centres, inner.labels, small.ends, 2.0)
        error = np.sqrt(max(inner.objective - inner.bound, 0.0) + ROUNDINGS**2 * self.magnitude)
        for reach in (error, 1e-2 * error, 0.0):
            merged = kernels.components(small.rows, small.ends, lengths <= reach)
            centres = kernels.means(inner.centres[inner.labels], small.masses, merged)[0]
            better = self.judged(merged[found.labels], centres)
            # Merging rows that are truly one cannot cost more than the contracted problem's own gap.
            allowed = inner.objective + error**2 + ROUNDINGS * self.magnitude
            if small.judged(merged, centres).objective <= allowed and better.meets(tol, self.magnitude):
                return better
        return found

    def correct(self) -> None:
        """Carry flow across whole clumps of rows, within spare capacity. Sweeps alone only diffuse it."""
        spare = kernels.spare_capacity(self.radii, self.flows, self.order)
        usable = np.flatnonzero(spare > 1e-3 * self.radii)
        if len(usable) < 30:
            return
        ends, spare, added = self.ends[usable], spare[usable], np.zeros((len(usable), self.u.shape[1]))
        labels = kernels.aggregates(len(self.u), ends, spare)
        centres, masses = kernels.means(self.u, self.masses, labels)
        pairs, radii, flows, owner = kernels.bundle(labels, len(centres), ends, spare, added)
        if not 0 < len(radii) < 0.7 * len(usable):
            return
        coarse = FlowNetwork(centres, masses, pairs, radii, flows, self.order)
        coarse.sweep(2)
        for _ in range(2 if 2 * len(radii) < len(usable) else 1):
            coarse.correct()
            coarse.sweep(4)
        kernels.share_out(
            self.u, self.lightness, ends, labels, owner, spare / radii[owner], coarse.flows, added
        )
        self.flows[usable] += added
        # The new flow must pass through each clump before sweeps between clumps can send it back.
        within = usable[owner < 0]
        ends, radii, flows = self.ends[within], self.radii[within], self.flows[within]
        for _ in range(4):
            kernels.sweep(self.u, self.lightness, ends, radii, flows, self.inside[within], self.order, 1.2)
        self.flows[within] = flows
        self.sweeps += 6


class Momentum:
    """Flows between close clusters drift at a steady, slow pace. These are Nesterov's steps."""

    def __init__(self) -> None:
        self.before: tuple[Array, Array, float] | None = None
        self.count = 0

    def push(self, network: FlowNetwork) -> None:
        before, self.before = self.before, (network.flows, network.u, network.dual())
        if before is None:
            before = self.before
        self.count = self.count + 1 if self.before[2] > before[2] else 0
        reach = self.count / (self.count + 3)
        network.flows = kernels.extrapolated(before[0], network.flows, reach)
        network.u = kernels.extrapolated(before[1], network.u, reach)


def weighted(radii: Array, lengths: Array) -> float:
    return float(np.einsum("i,i->", radii, lengths))


class FlowAscent(Iterate["FlowAscent"]):
    """Sweeps over one network. It is its own answer: `best` is the clustering with the least objective."""

    def __init__(self, network: FlowNetwork, tol: float, give_up: GiveUp, deep: bool) -> None:
        self.network, self.tol, self.give_up, self.momentum = network, tol, give_up, Momentum()
        self.deep_due = DEEP_SWEEPS if deep else np.inf
        # By this sweep a certificate is tried, whatever the estimate.
        self.overdue, self.is_slow, self.scale = 8, False, 0.0
        self.best: Clustering | None = None

    def advance(self) -> float:
        network, is_slow = self.network, self.is_slow
        is_early = network.sweeps < EARLY_SWEEPS
        if not is_early:
            self.momentum.push(network)
        if is_slow:
            network.correct()
        count = 4 if is_slow else 1 if is_early else 2
        self.gain = network.sweep(count, RELAXATION if is_early or is_slow else 1.0)
        self.iterations, self.scale = network.sweeps, self.scale or abs(network.dual())
        if network.sweeps < 2:
            return np.inf
        # The gap cannot be less than what the dual has just gained.
        return self.gain / (2 * self.scale + TINY) if network.sweeps < self.overdue else 0.0

    def certify(self, stop: str | None) -> FlowAscent:
        network = self.network
        found, unevenness = network.clustering()
        gap = found.objective - found.bound
        best = replace(min(self.best or found, found, key=objective_of), bound=found.bound)
        if network.sweeps >= self.deep_due and not stop and unevenness < 0.2 * gap:
            best = min(best, network.deepen(self.tol, unevenness, self.give_up), key=objective_of)
            best = replace(best, bound=network.dual())
            self.deep_due, self.momentum = 2 * network.sweeps, Momentum()
        self.best, self.scale = best, best.objective
        self.overdue = 2 * (self.iterations + self.wait()) + 4
        self.is_slow = self.gain < SLOW_SHARE * unevenness and unevenness > 0.2 * gap
        gap = max(best.objective - best.bound, 0.0)
        self.certificate = Certificate(best.objective, gap, best.objective, network.magnitude)
        return self

    def wait(self) -> int:
        """Counted from the last `advance`: `deepen` may have added sweeps since."""
        return self.network.sweeps - self.iterations + 2 + self.network.sweeps // 4
