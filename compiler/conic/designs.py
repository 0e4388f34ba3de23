"""A regression's design: the tie between theta and eta, and the rows' weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from cse.compiler.conic.limits import BYTES_PER_COEFFICIENT, BYTES_PER_ROW, reserve
from cse.compiler.conic.model import ConicModel
from cse.compiler.conic.values import Value, constant
from cse.dsl import program as ast
from cse.dsl.traversal import names_read
from cse.errors import InputError


def with_design(program: ast.TypedProgram, params: Mapping[str, Any]) -> Mapping[str, Any]:
    """`params` with the design's values, if a formula reads them, and without the rows of weight 0."""
    if program.design is None:
        return params
    scope, design, rows = dict(params), params["_design"], program.design.type.shape[0]
    if design.weights is not None and rows in program.space.shape:
        raise InputError(
            f"sample_weight needs the rows to have a size of their own, but theta also has {rows}"
        )
    if design.weights is not None and not design.weights.all():
        kept = np.flatnonzero(design.weights)
        scope["_design"] = design.take(kept)
        for name, declared in program.types.items():
            for axis, size in enumerate(declared.shape):
                if size == rows and np.ndim(scope.get(name, 0)):
                    scope[name] = scope[name][(slice(None),) * axis + (kept,)]
    if program.design.name in names_read(program.generator, program.support):
        scope[program.design.name] = scope["_design"].values
    return scope


def reserve_design(design: Any, columns: int) -> None:
    rows, entries = design.matrix.shape[0], design.matrix.size  # a sparse array counts what it stores
    estimate = columns * (BYTES_PER_ROW * rows + BYTES_PER_COEFFICIENT * entries)
    reserve(estimate, f"a design of {entries:,} entries")


def predictor(model: ConicModel, design: Any, theta: Value) -> tuple[Value, Value | None]:
    """eta and the intercept. eta has variables of its own, so cvxpy sees the design once."""
    matrix, columns = design.values, theta.shape[1:]
    eta = model.variables(matrix.shape[0], *columns)
    level = model.variables(*columns) if design.has_intercept else constant(np.zeros(columns))
    means = np.zeros((1, matrix.shape[1]))
    if design.has_intercept and not sparse.issparse(matrix):
        # Columns far from zero are nearly parallel to the intercept, which costs a conic solver its accuracy.
        means = matrix.mean(axis=0, keepdims=True)
        matrix = matrix - means

    def times_theta(left: Any) -> Value:
        across = sparse.kron(sparse.csr_array(left), sparse.eye_array(level.size), "csr")
        return theta.mapped_by(across).reshape(-1, *columns)

    model.zero(times_theta(matrix) + level + (0.0 if design.offset is None else design.offset) - eta)
    return eta, level - times_theta(means)[0] if design.has_intercept else None
