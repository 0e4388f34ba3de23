"""Pictures. Each function draws on `ax`, or on a new figure, and returns the axes."""

from cse.plots.matrices import heatmap
from cse.plots.trees import dendrogram

__all__ = ["dendrogram", "heatmap"]
