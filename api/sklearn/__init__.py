"""Estimators for scikit-learn's pipelines and searches."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError("cse.sklearn needs scikit-learn: pip install 'cse-lang[scikit-learn]'")

from cse.sklearn.clustering import ConvexClustering
from cse.sklearn.covariance import GraphicalLasso, GraphicalLassoCV
from cse.sklearn.decomposition import SparsePCA
from cse.sklearn.linear_model import ElasticNet, ElasticNetCV, Lasso, LassoCV
from cse.sklearn.program import Program

__all__ = [
    "ConvexClustering",
    "ElasticNet",
    "ElasticNetCV",
    "GraphicalLasso",
    "GraphicalLassoCV",
    "Lasso",
    "LassoCV",
    "Program",
    "SparsePCA",
]
