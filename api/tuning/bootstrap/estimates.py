"""The weights of many fits on one list of edges, and the centralities that follow from them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from cse.results.centrality import PATHS
from cse.results.networks import Network, edge_name
from cse.results.outputs import FitOutput
from cse.runtime.core.arrays import Array
from cse.tuning.replicates import Replicate

WEIGHT = "weight"


class Estimates:
    """A sparse row for each replicate. `network` has the edges of any of them, with the first's weights."""

    def __init__(self, output: FitOutput, name: str, replicates: Sequence[Replicate]) -> None:
        codes, columns = np.unique(np.concatenate([each.codes for each in replicates]), return_inverse=True)
        starts = np.cumsum([0, *(len(each.codes) for each in replicates)])
        weights = np.concatenate([each.weights for each in replicates])
        self.weights = scipy.sparse.csr_array((weights, columns, starts), (len(replicates), len(codes)))
        shape, symmetric = output.solution.x.shape, output.program.signature.space.is_symmetric
        places = np.unravel_index(codes, shape)
        self.network = Network(name, shape, output.axes, symmetric, places, self.weights[:1].toarray()[0])

    def of(self, measure: str, groups: Array | None = None) -> Any:
        """A column for each edge's weight, or for each node's centrality."""
        if measure == WEIGHT:
            return self.weights
        found = (
            self._paths if measure in PATHS else self.network.centralities(self.weights, [measure], groups)
        )
        return found[measure]

    @cached_property
    def _paths(self) -> dict[str, Any]:
        return self.network.centralities(self.weights, PATHS, None)

    def visits(self) -> int:
        """The work that closeness and betweenness take. Resamples may be far denser than the fit."""
        network, total = self.network, 0
        for own in np.split(self.weights.indices, self.weights.indptr[1:-1]):
            places = tuple(axis[own] for axis in network.coordinates)
            total += replace(network, coordinates=places, weights=network.weights[own]).visits()
        return total

    def length(self, measure: str) -> int:
        """How many values it has, with those of the edges that no replicate has."""
        network, shape = self.network, self.network.shape
        if measure != WEIGHT:
            return len(network.node_index())
        return math.prod(shape[:-1]) * (shape[-1] - 1) // 2 if network.is_symmetric else math.prod(shape)

    def labels(self, measure: str) -> list[Hashable]:
        """A name for each column."""
        network = self.network
        if measure != WEIGHT and not network.classes:
            return network.nodes
        if measure != WEIGHT:
            return [f"{node} in {name}" for name, node in network.node_index()]
        rows = network.edges().iloc[:, :-1].itertuples(index=False, name=None)
        return [edge_name(*row) if len(row) > 1 else row[0] for row in rows]
