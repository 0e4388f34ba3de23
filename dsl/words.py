"""The fixed words of the language."""

from typing import Any

from cse.dsl.scalar_functions import SCALAR_FUNCTIONS

STATEMENTS = ("input", "param", "generator", "symmetry", "support", "output")
KEYWORDS = (
    *STATEMENTS,
    *("import", "set", "estimator", "from", "of", "default", "weighted", "by"),
    *("subject", "to", "for", "in", "and", "free"),
)
RESERVED_VALUES = ("theta", "z", "inf")
FIT_ARGUMENTS = ("self", "x")
FIT_OPTIONS = (
    *("tol", "max_iter", "time_limit", "reduce", "backend", "executor", "progress"),
    *("missing", "data", "statistic", "classes", "over"),
)
FIT_ATTRIBUTES = (
    *("sparse", "frame", "edges", "objective", "gap", "status"),
    *("reduction", "params", "solver", "labels"),
)

OUTPUT_FUNCTIONS = ("inv", "outer", "partial", "offdiagonal")
FUNCTIONS = (
    *SCALAR_FUNCTIONS,
    *OUTPUT_FUNCTIONS,
    *("sum", "size", "sum_squares", "norm", "trace", "logdet", "diag", "eig", "sv", "ising"),
)
SET_FUNCTIONS = ("dual", "polar")

# What each statistic gives for one table: a type, and the side of the table along each of its axes.
_PAIRS = ("covariance", "correlation", "second_moment", "spearman", "kendall", "normal_scores")
INPUT_STATISTICS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(_PAIRS, ("symmetric", "columns", "columns")),
    "mean": ("vector", "columns"),
    "rows": ("matrix", "rows", "columns"),
}
STATISTICS: dict[str, tuple[Any, ...]] = INPUT_STATISTICS | {
    "scale": ("vector", "columns"),
    "neighbours": ("graph", "rows", "rows"),
    "class_sizes": ("real",),
}


def keyword_fix(name: str) -> str:
    replacement = "lam" if name == "lambda" else f"my_{name.lstrip('_')}"
    return f"Choose another name, such as `{replacement}`."
