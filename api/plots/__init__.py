"""Pictures. Each function draws on `ax`, or on a new figure, and returns the axes."""

from cse.plots.curves import bootstrap, path, selection
from cse.plots.graphs import layout, network
from cse.plots.matrices import heatmap, matrix
from cse.plots.trees import dendrogram
from cse.plots.vectors import coefficients, vector

__all__ = [
    "bootstrap",
    "coefficients",
    "dendrogram",
    "heatmap",
    "layout",
    "matrix",
    "network",
    "path",
    "selection",
    "vector",
]
