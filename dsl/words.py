"""The fixed words of the language."""

from typing import Any

from cse.dsl.scalar_functions import SCALAR_FUNCTIONS

STATEMENTS = ("input", "param", "generator", "symmetry", "support", "output")
KEYWORDS = (
    *STATEMENTS,
    *("import", "set", "estimator", "from", "of", "default", "weighted", "by"),
    *("subject", "to", "for", "in", "and", "free"),
)
# These words may also be names.
SOFT_STATEMENTS = ("design", "unknown", "loss", "part")
SOFT_KEYWORDS = (*SOFT_STATEMENTS, "with", "intercept")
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

# Taken only in an estimator with a design.
DESIGN_NAMES = {
    "eta": "the linear predictor",
    "intercept": "the intercept",
    "offset": "an option of the fit",
    "sample_weight": "an option of the fit",
}

OUTPUT_FUNCTIONS = ("inv", "outer", "partial", "offdiagonal")
FUNCTIONS = (
    *SCALAR_FUNCTIONS,
    *OUTPUT_FUNCTIONS,
    *("sum", "size", "sum_squares", "norm", "trace", "logdet", "diag", "eig", "sv", "ising"),
)
SET_FUNCTIONS = ("dual", "polar")
# A user's own set or atom may take one of these names, and then hides the built-in.
SOFT_FUNCTIONS = ("huber", "logsumexp", "hypot", "transpose", "quad_form")
SOFT_SETS = ("slope",)

# What each statistic gives for one table: a type, and the side of the table along each of its axes.
_PAIRS = ("covariance", "correlation", "second_moment", "spearman", "kendall", "normal_scores", "polychoric")
INPUT_STATISTICS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(_PAIRS, ("symmetric", "columns", "columns")),
    "mean": ("vector", "columns"),
    "clr": ("symmetric", "columns", "columns"),
    **dict.fromkeys(("rows", "standardised", "standardized"), ("matrix", "rows", "columns")),
}
STATISTICS: dict[str, tuple[Any, ...]] = INPUT_STATISTICS | {
    "scale": ("vector", "columns"),
    "neighbours": ("graph", "rows", "rows"),
    "column_neighbours": ("graph", "columns", "columns"),
    "observed": ("matrix", "rows", "columns"),
    "class_sizes": ("real",),
}
# The two parts of a regression's table, and the statement that takes each.
TABLE_PARTS = {"response": "input", "features": "design"}


def keyword_fix(name: str) -> str:
    replacement = "lam" if name == "lambda" else f"my_{name.lstrip('_')}"
    return f"Choose another name, such as `{replacement}`."
