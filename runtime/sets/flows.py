"""The set whose penalty is a weighted sum of norms of row differences."""

from collections.abc import Callable

import numpy as np

from cse.errors import InputError
from cse.runtime.arrays import Array, Values
from cse.runtime.clustering import kernels
from cse.runtime.clustering.edges import Edges, edges_of
from cse.runtime.clustering.network import Network, weighted
from cse.runtime.convex import Set
from cse.runtime.layout import Layout

__all__ = ["Flows", "edges_of"]

SWEEPS_PER_PROX = 200


class Flows(Set):
    """The net outflows of all flows whose dual norm is at most `radius(edges)` on each edge."""

    def __init__(self, at: Layout, edges: Edges, radius: Callable[[Edges], Values], order: float) -> None:
        self.at, self.edges, self.order = at, edges, float(order)
        self.radii = np.broadcast_to(radius(edges), edges.size) + 0.0
        if not np.isfinite(self.radii.sum()):
            raise InputError("the weights of the differences between rows must be finite")
        self.width = at.size // at.space[0]
        self.held: list[Array] = []
        self.tol = 1e-3

    def rows(self, values: Array) -> Array:
        """As a matrix, in the order of the edges' ends."""
        return values.reshape(-1, self.width)[self.edges.order]

    def networks(self, v: Array, step: float, flows: list[Array]) -> list[Network]:
        """One for all columns, or under the 1-norm one for each. They take over `flows`."""
        groups = [v[:, [k]] for k in range(self.width)] if self.order == 1 else [v]
        flows = flows or [np.zeros((self.edges.size, group.shape[1])) for group in groups]
        order, radii = 2.0 if self.order == 1 else self.order, step * self.radii
        return [
            Network(group, np.ones(len(v)), self.edges.ends, radii, flow, order)
            for group, flow in zip(groups, flows)
        ]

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
        return (np.hstack([each.centres[each.labels] for each in found]) + centre)[self.edges.rank].reshape(
            -1
        )

    def admit(self, z: Array) -> Array:
        outflows = [kernels.outflow(self.at.space[0], self.edges.ends, flow) for flow in self.held]
        return np.hstack(outflows)[self.edges.rank].reshape(-1)
