"""The set whose penalty is a weighted sum of norms of row differences."""

from collections.abc import Callable, Iterator

import numpy as np

from cse.errors import InputError
from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.convex import ConvexSet, Unsure
from cse.runtime.core.layout import Layout
from cse.runtime.solvers.clustering import kernels
from cse.runtime.solvers.clustering.edges import Edges, edges_of
from cse.runtime.solvers.clustering.exact import decided
from cse.runtime.solvers.clustering.network import FlowNetwork, weighted

__all__ = ["Flows", "edges_of"]

SWEEPS_PER_PROX, SWEEPS_TO_DECIDE = 200, 20_000


class Flows(ConvexSet):
    """The net outflows of all flows whose dual norm is at most `radius(edges)` on each edge."""

    def __init__(self, layout: Layout, edges: Edges, radius: Callable[[Edges], Values], order: float) -> None:
        self.layout, self.edges, self.order = layout, edges, float(order)
        self.radii = np.broadcast_to(radius(edges), edges.size) + 0.0
        if not np.isfinite(self.radii.sum()):
            raise InputError("the weights of the differences between rows must be finite")
        self.width = layout.size // layout.space[0]
        self.held: list[Array] = []
        self.z, self.tol = np.zeros(layout.size), 1e-3

    def rows(self, values: Array) -> Array:
        """As a matrix, in the order of the edges' ends."""
        return values.reshape(-1, self.width)[self.edges.order]

    @property
    def pieces(self) -> list[tuple[slice, slice, slice]]:
        """The rows, columns and edges of the independent problems. The 1-norm treats each column apart."""
        groups = [slice(k, k + 1) for k in range(self.width)] if self.order == 1 else [slice(0, self.width)]
        return [(rows, columns, edges) for columns in groups for rows, edges in self.edges.components]

    def networks(self, v: Array, step: float, flows: list[Array]) -> list[FlowNetwork]:
        """One for each piece. They take over `flows`."""
        networks = []
        for k, (rows, columns, edges) in enumerate(self.pieces):
            x, ends = np.ascontiguousarray(v[rows, columns]), self.edges.ends[edges]
            ends = ends - np.uint32(rows.start) if rows.start else ends
            flow = flows[k] if flows else np.zeros((len(ends), x.shape[1]))
            order = 2.0 if self.order == 1 else self.order
            networks.append(FlowNetwork(x, np.ones(len(x)), ends, step * self.radii[edges], flow, order))
        return networks

    def assembled(self, arrays: list[Array]) -> Array:
        """The pieces' matrices as one, with its rows in their own order."""
        whole = np.empty((self.layout.space[0], self.width))
        for (rows, columns, _), array in zip(self.pieces, arrays):
            whole[self.edges.order[rows], columns] = array
        return whole

    def value(self, theta: Array) -> float:
        rows = self.rows(theta)
        return weighted(
            self.radii, kernels.distances(rows, np.arange(len(rows)), self.edges.ends, self.order)
        )

    def prox(self, v: Array, step: float) -> Array:
        """From the last call's flows, and more exactly each time."""
        rows = self.rows(v)
        centre = rows.mean(axis=0)
        networks = self.networks(rows - centre, step, [step * flow for flow in self.held])
        found = [network.solve(self.tol, lambda sweeps: sweeps >= SWEEPS_PER_PROX) for network in networks]
        self.held, self.tol = [network.flows / step for network in networks], self.tol / 3
        self.z = self.assembled([network.x - network.u for network in networks]).reshape(-1) / step
        return (self.assembled([each.centres[each.labels] for each in found]) + centre).reshape(-1)

    def on_edges(self, marks: list[Array]) -> Array:
        """The edges that are marked in any of their pieces."""
        marked = np.zeros(self.edges.size, bool)
        for (_, _, edges), each in zip(self.pieces, marks):
            marked[edges] |= each
        return marked

    def fusions(self, v: Array, step: float, radius: float) -> tuple[Array, Array]:
        """The edges that the prox cuts, and those that it may treat otherwise within `radius` of v."""
        rows, cut, unsure = self.rows(v), [], []
        networks = self.networks(rows - rows.mean(axis=0), step, [step * flow for flow in self.held])
        for network, (members, columns, _) in zip(networks, self.pieces):
            found = decided(
                network, rows[members, columns], None, 1e-6, lambda sweeps: sweeps >= SWEEPS_TO_DECIDE, radius
            )
            cut.append(found.labels[network.ends[:, 0]] != found.labels[network.ends[:, 1]])
            unsure.append(found.unsure)
        return self.on_edges(cut), self.on_edges(unsure)

    def unsure(self, v: Array, step: float, radius: float) -> Unsure:
        is_cut, is_unsure = self.fusions(v, step, radius)
        return Unsure.of(~is_cut, is_unsure)

    def ties(self, theta: Array) -> Iterator[tuple[Array, Array]]:
        places = self.rows(np.arange(len(theta)))
        first, second = places[self.edges.ends[:, 0]], places[self.edges.ends[:, 1]]
        is_equal = theta[first] == theta[second]
        is_equal = is_equal if self.order == 1 else is_equal.all(axis=1)
        yield first[is_equal].ravel(), second[is_equal].ravel()

    def feasible_dual(self, z: Array) -> Array:
        return self.z
