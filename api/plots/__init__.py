"""Pictures. Each function draws on `ax`, or on a new figure, and returns the axes."""

from cse.plots.centralities import centrality
from cse.plots.components import loadings
from cse.plots.curves import changes, path
from cse.plots.graphs import layout, network, networks
from cse.plots.matrices import heatmap, matrix
from cse.plots.selections import selection
from cse.plots.tables import table, trend
from cse.plots.trees import dendrogram
from cse.plots.uncertainty import bootstrap, case_dropping, differences
from cse.plots.vectors import coefficients, vector

__all__ = [
    "bootstrap",
    "case_dropping",
    "centrality",
    "changes",
    "coefficients",
    "dendrogram",
    "differences",
    "heatmap",
    "layout",
    "loadings",
    "matrix",
    "network",
    "networks",
    "path",
    "selection",
    "table",
    "trend",
    "vector",
]
