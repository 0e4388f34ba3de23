"""A fit as a graph: its edges, their centrality, and the forms that other tools read."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from cse.data.naming import Names
from cse.errors import Error, InputError, suggestion
from cse.results.centrality import BRIDGES, PATHS, SUMS, centralities, visits
from cse.results.groups import node_groups
from cse.runtime.core.arrays import Array

if TYPE_CHECKING:
    import networkx
    import pandas as pd

# Louvain's method finds a local optimum, so a network of few edges gets the best of several runs.
MOST_RUNS, RERUN_EDGES = 10, 10_000
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Network:
    """The nonzero entries of one output, in row order: each pair once if it is symmetric."""

    output: str
    shape: tuple[int, ...]
    axes: tuple[Names, ...]
    is_symmetric: bool
    coordinates: tuple[Array, ...]
    weights: Array

    def names(self, axis: int) -> list[Hashable]:
        return list(self.axes[axis] or range(self.shape[axis]))

    @property
    def nodes(self) -> list[Hashable]:
        """The variables. A row and a column may share a name, so those of a rectangle say which they are."""
        if self.is_symmetric:
            return self.names(-1)
        return [(side, name) for axis, side in enumerate(("row", "column")) for name in self.names(axis)]

    @property
    def classes(self) -> list[Hashable]:
        return self.names(0) if len(self.shape) == 3 else []

    @property
    def ends(self) -> tuple[Array, Array]:
        """The positions in `nodes` of each edge's ends."""
        return self.coordinates[-2], self.coordinates[-1] + (0 if self.is_symmetric else self.shape[0])

    @property
    def links(self) -> Array:
        """`ends`, as two rows."""
        return np.array(self.ends, np.int64)

    def of_class(self, name: Hashable) -> Network:
        if name not in self.classes:
            raise InputError(f"there is no class {name!r}. {suggestion(str(name), map(str, self.classes))}")
        return self._layer(self.classes.index(name))

    def layers(self) -> list[Network]:
        """One network for each class of a stack."""
        return [self._layer(k) for k in range(len(self.classes))] or [self]

    def _layer(self, position: int) -> Network:
        own = self.coordinates[0] == position
        coordinates = tuple(axis[own] for axis in self.coordinates[1:])
        return Network(self.output, self.shape[1:], self.axes[1:], True, coordinates, self.weights[own])

    def caption(self, of_class: Hashable | None = None) -> str:
        within = f", mean of {len(self.classes)} classes" if of_class is None else f", class {of_class}"
        return self.output.replace("_", " ") + (within if self.classes else "")

    def adjacency(self) -> scipy.sparse.csr_array:
        """The symmetric matrix of weights between nodes; for a stack, the mean over classes."""
        size = len(self.nodes)
        upper = scipy.sparse.csr_array((self.weights / (len(self.classes) or 1), self.ends), (size, size))
        return upper + upper.T

    def edges(self) -> pd.DataFrame:
        return entry_table(self.coordinates, self.axes, weight=self.weights)

    def strongest(self, count: int) -> Iterator[tuple[str, float]]:
        """A description and the weight of the edges that are largest in size."""
        names = [self.names(axis) for axis in range(len(self.shape))]
        for k in np.argsort(-np.abs(self.weights), kind="stable")[:count]:
            yield edge_name(*(axis[at[k]] for axis, at in zip(names, self.coordinates))), self.weights[k]

    def to_networkx(self) -> networkx.Graph:
        """A graph of all variables, isolated ones too. A stack gives a multigraph keyed by class."""
        networkx = _networkx()
        graph = networkx.MultiGraph() if self.classes else networkx.Graph()
        nodes = _distinct(self.nodes)
        graph.add_nodes_from((node, {"name": self._name(node)}) for node in nodes)
        for k, layer in enumerate(self.layers()):
            key = self.classes[k : k + 1]
            graph.add_edges_from(
                (nodes[i], nodes[j], *key, weights) for i, j, weights in layer._weighted_edges()
            )
        return graph

    def _name(self, node: Any) -> str:
        return str(node) if self.is_symmetric else "{} {}".format(*node)

    def _weighted_edges(self) -> Iterator[tuple[int, int, dict[str, float]]]:
        """Most graph algorithms refuse a negative weight, so each edge has its absolute one too."""
        first, second = self.ends
        weights = ({"weight": w, "abs_weight": abs(w)} for w in self.weights.tolist())
        return zip(first.tolist(), second.tolist(), weights)

    def centrality(self, paths: bool = True, groups: Any = None) -> pd.DataFrame:
        """A row for each node, in each class."""
        import pandas as pd

        codes = None if groups is None else self.group_codes(groups)
        names = SUMS + PATHS * bool(paths) + BRIDGES * (groups is not None)
        found = self.centralities(scipy.sparse.csr_array(self.weights[None]), names, codes)
        table = pd.DataFrame({name: each.toarray()[0] for name, each in found.items()}, self.node_index())
        return table.astype({"degree": np.int64})

    def centralities(
        self, weights: scipy.sparse.csr_array, names: Sequence[str], groups: Array | None
    ) -> dict[str, scipy.sparse.csr_array]:
        """For each row of other `weights` on these edges, a column for each row of `node_index`."""
        size = len(self.nodes)
        if not self.classes:
            return centralities(self.links, weights, size, names, groups)
        layers = [self.coordinates[0] == k for k in range(len(self.classes))]
        found = [centralities(self.links[:, own], weights[:, own], size, names, groups) for own in layers]
        return {name: scipy.sparse.hstack([each[name] for each in found], "csr") for name in names}

    def visits(self) -> int:
        """The work that closeness and betweenness take."""
        return sum(visits(layer.links, len(self.nodes)) for layer in self.layers())

    def node_index(self) -> pd.Index:
        import pandas as pd

        nodes = pd.Index(self.nodes, tupleize_cols=False, name="node")
        return (
            pd.MultiIndex.from_product([self.classes, nodes], names=["class", "node"])
            if self.classes
            else nodes
        )

    def groups(self, groups: Any) -> list[Hashable]:
        """The group of each node, from any form of `groups=`."""
        is_found = isinstance(groups, str) and groups == "communities"
        return self.communities().tolist() if is_found else node_groups(groups, self.nodes)

    def group_codes(self, groups: Any) -> Array:
        import pandas as pd

        return pd.Series(self.groups(groups), dtype=object).factorize()[0]

    def communities(self) -> pd.Series:
        """By Louvain's method on absolute weights, which for a stack are added over the classes."""
        import pandas as pd

        networkx, size = _networkx(), len(self.nodes)
        sizes = scipy.sparse.csr_array((np.abs(self.weights), self.ends), (size, size)).tocoo()
        # Sums of whole weights are exact, and whole nodes are hashed alike in every process.
        whole = np.ceil(sizes.data / sizes.data.max(initial=0) * 2**30)
        graph, labels = networkx.Graph(), np.arange(size)
        graph.add_weighted_edges_from(zip(sizes.row.tolist(), sizes.col.tolist(), whole.tolist()))
        if len(whole):
            seeds = range(np.clip(RERUN_EDGES // len(whole), 1, MOST_RUNS))
            runs = (networkx.community.louvain_communities(graph, seed=seed) for seed in seeds)
            for members in max(runs, key=lambda run: networkx.community.modularity(graph, run)):
                labels[list(members)] = min(members)
        index = pd.Index(self.nodes, tupleize_cols=False, name="node")
        return pd.Series(np.unique(labels, return_inverse=True)[1], index, name="community")

    def graphml(self) -> str:
        """The graph as GraphML text, for Gephi, Cytoscape or igraph."""
        from xml.etree.ElementTree import Element, SubElement, indent, tostring

        ids = _distinct([_xml_text(self._name(node)) for node in self.nodes])
        root = Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
        keys = [("label", "node", "string"), ("name", "node", "string")]  # for Gephi, and for igraph
        keys += [("weight", "edge", "double"), ("abs_weight", "edge", "double")]
        for name, owner, kind in keys + [("class", "edge", "string")] * bool(self.classes):
            SubElement(root, "key", {"id": name, "for": owner, "attr.name": name, "attr.type": kind})
        graph = SubElement(root, "graph", edgedefault="undirected")
        for name in ids:
            node = SubElement(graph, "node", id=name)
            for key in ("label", "name"):
                SubElement(node, "data", key=key).text = name
        classes = list(map(_xml_text, self.classes))
        for k, layer in enumerate(self.layers()):
            for i, j, weights in layer._weighted_edges():
                edge = SubElement(graph, "edge", source=ids[i], target=ids[j])
                for key, weight in weights.items():
                    SubElement(edge, "data", key=key).text = repr(weight)
                if classes:
                    SubElement(edge, "data", key="class").text = classes[k]
        indent(root)
        return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def entry_table(coordinates: Sequence[Array], axes: Sequence[Names], **columns: Array) -> pd.DataFrame:
    """A row for each of these entries of x, by name where there are names."""
    import pandas as pd

    titles = ("class", "source", "target")[-len(axes) :] if len(axes) > 1 else ("variable",)
    ends = {
        title: places if names is None else pd.Index(names, tupleize_cols=False)[places]
        for title, places, names in zip(titles, coordinates, axes)
    }
    return pd.DataFrame(ends | columns)


def edge_name(*names: Hashable) -> str:
    """From the class, if there is one, and the two ends."""
    return " \N{EN DASH} ".join(map(str, names[-2:])) + "".join(f" in {name}" for name in names[:-2])


def _networkx() -> Any:
    try:
        import networkx
    except ImportError:
        raise Error("this needs networkx: pip install 'cse-lang[networkx]'") from None
    return networkx


def _distinct(nodes: list[Any]) -> list[Any]:
    name, count = Counter(nodes).most_common(1)[0]
    if count > 1:
        raise InputError(f"a graph needs distinct names, but {count} nodes are called {name!r}")
    return nodes


def _xml_text(name: Any) -> str:
    if _NOT_XML.search(text := str(name)):
        raise InputError(f"the name {text!r} has a control character, which GraphML cannot hold")
    return text
