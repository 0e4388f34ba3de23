"""A whole program as one cvxpy problem."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from cse.compiler.conic.designs import predictor, reserve_design
from cse.compiler.conic.indexing import Indexer
from cse.compiler.conic.limits import reserve_cones, reserve_entries, triangle
from cse.compiler.conic.lowering import Declared, Lowering
from cse.compiler.conic.model import ConicModel, mirrored
from cse.compiler.conic.support import support_function
from cse.compiler.conic.values import CONVEX, Leaf, Value, entries_of, total
from cse.dsl import program as ast
from cse.dsl.traversal import varies, walk

# A slope this small, relative to the input that it cancels, is rounding.
FLAT_SLOPE = 1e-9


@dataclass(frozen=True)
class Lowered:
    """The generator and the penalty each have a copy of theta, and z is the multiplier of their `tie`."""

    problem: cp.Problem
    copies: tuple[Leaf, Leaf]
    tie: cp.Constraint
    columns: np.ndarray
    cone_sides: list[int]
    intercept: Value | None = None
    summands: Mapping[str, Lowering] = field(default_factory=dict)


def lower(
    program: ast.TypedProgram,
    x: np.ndarray,
    params: Mapping[str, Any],
    *,
    keep: np.ndarray | None = None,
    members: np.ndarray | None = None,
    declared: Declared | None = None,
) -> Lowered:
    """The problem that `solve` hands to cvxpy. Every refusal for size comes from here."""
    check_size(program, x, params, keep)
    every_column, columns = number_entries(x.shape, program.space.is_symmetric, keep)
    with quietly():
        model, indexer = ConicModel(), indexer_for(program, x, params, members)
        generator, penalty = (
            Lowering(model, indexer, declared or {}, model.leaf(int(columns.max()) + 1), columns)
            for _ in range(2)
        )
        intercept = None
        if indexer.design:
            generator.eta, intercept = predictor(model, indexer.design, generator.unknown())
        loss = generator.scalar(program.generator.formula)
        for constraint in program.generator.constraints:
            generator.require(constraint)
        if not program.is_loss:
            loss = (
                loss - generator.scalar(response_term(program))
                if program.design
                else _less_input(loss, generator.leaf, columns, x)
            )
        objective = (loss + support_function(program.support, penalty, every_column)).expression(CONVEX)
        constraints = model.all_constraints()
        tie = generator.leaf.variable == penalty.leaf.variable
        constraints += [tie, *_pin_unused(generator.leaf, penalty.leaf)]
        problem = cp.Problem(cp.Minimize(cp.sum(objective)), constraints)
    return Lowered(
        problem, (generator.leaf, penalty.leaf), tie, columns, model.cone_sides, intercept, penalty.summands
    )


def indexer_for(
    program: ast.TypedProgram, x: np.ndarray, params: Mapping[str, Any], members: np.ndarray | None
) -> Indexer:
    """Where the compiler split `-<x, theta>` off a loss, the input comes as `x` and not among `params`."""
    return Indexer(program, {program.input.name: x, **params}, members)


def response_term(program: ast.TypedProgram) -> ast.Expr:
    """`<y, eta>`."""
    shape, span = program.input.space.shape, program.input.span
    sides = (
        ast.Given(program.input.name, shape=shape, span=span),
        ast.Unknown("eta", shape=shape, span=span),
    )
    return ast.Sum(ast.Binary("*", *sides, shape=shape, span=span), span=span)


@contextmanager
def quietly() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def check_size(
    program: ast.TypedProgram, x: np.ndarray, params: Mapping[str, Any], keep: np.ndarray | None
) -> None:
    """Refuse what is plainly too large before building anything. Cones are counted again as they are made."""
    calls = {
        node.function
        for part in (program.generator, program.support)
        for node in walk(part)
        if isinstance(node, ast.Call) and varies(node) and node.arguments[0].shape == program.space.shape
    }
    if keep is None and x.ndim == 2 and "logdet" in calls:
        reserve_cones([2 * len(x)])
    if program.design:
        reserve_design(params["_design"], x[0].size)
    reserve_entries(x.size, x.size if keep is None else int(np.count_nonzero(keep)))


def number_entries(
    shape: tuple[int, ...], symmetric: bool, keep: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The variable behind each entry, mirror entries sharing one; then the same with -1 for dropped ones."""
    if symmetric:
        classes = np.arange(np.prod(shape[:-2], dtype=int)).reshape(*shape[:-2], 1, 1)
        every_column = classes * triangle(shape[-1]) + mirrored(shape[-1])
    else:
        every_column = np.arange(np.prod(shape)).reshape(shape)
    if keep is None:
        return every_column, every_column
    live = np.ones(every_column.max() + 1, dtype=bool)
    live[every_column[~keep]] = False
    return every_column, np.where(live, np.cumsum(live) - 1, -1)[every_column]


def _less_input(generator: Value, leaf: Leaf, columns: np.ndarray, x: np.ndarray) -> Value:
    """`A(theta) - <x, theta>`. Slopes that cancel up to rounding cancel exactly, or it would be unbounded."""
    pull = total(entries_of(leaf, columns) * x)
    loss = generator - pull
    if leaf not in pull.terms or leaf not in loss.terms:
        return loss
    slopes = loss.terms[leaf].toarray().ravel()
    flat = np.abs(slopes) <= FLAT_SLOPE * np.abs(pull.terms[leaf].toarray().ravel())
    return loss - total(entries_of(leaf) * np.where(flat, slopes, 0.0))


def _pin_unused(generator: Leaf, penalty: Leaf) -> list[cp.Constraint]:
    """Fix at zero the entries that nothing depends on, such as the diagonal of an Ising model."""
    unused = ~generator.used & ~penalty.used
    generator.lower[unused] = generator.upper[unused] = 0.0
    return [generator.variable[np.flatnonzero(unused)] == 0] if unused.any() else []
