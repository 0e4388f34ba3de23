"""Support functions: intervals in closed form, and every other constraint by conic duality."""

from __future__ import annotations

import pkgutil
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cse.compiler.conic.formulas import entrywise
from cse.compiler.conic.indexing import IndexGrid
from cse.compiler.conic.limits import BYTES_PER_ROW, reserve, triangle
from cse.compiler.conic.lowering import Lowering
from cse.compiler.conic.model import ConicModel, mirrored
from cse.compiler.conic.values import CvxpyValue, Leaf, Value, constant, entries_of, total
from cse.dsl import program as ast
from cse.dsl.diagnostics import Span
from cse.dsl.traversal import array_name


def support_function(node: ast.SetExpr, theta: Lowering, every_column: np.ndarray) -> Value:
    """`h_C(theta)`. `every_column` numbers the distinct entries of the space, dropped ones included."""
    match node:
        case ast.Dual(penalty):
            return theta.scalar(penalty)
        case ast.Polar(constraints):
            for constraint in constraints:
                theta.require(constraint)
            return constant([0.0])
        case ast.Minkowski(parts):
            return sum((support_function(part, theta, every_column) for part in parts), constant([0.0]))
        case ast.Parts(parts):
            return _shared(parts, theta, every_column)
        case ast.Scaled(factor, base):
            return theta.model.weighted(
                support_function(base, theta, every_column), theta.scalar(factor).offset
            )
        case ast.Slope(weights):
            return _sorted_norm(theta, weights)
        case ast.Registered(name, arguments):
            constants = [theta.value(argument, IndexGrid())[0] for argument in arguments]
            return theta.declared_form(name, theta.unknown(), constants, node.span)
    assert isinstance(node, ast.Constrained)
    return _constrained(node, theta, every_column)


def _shared(parts: tuple[ast.Part, ...], theta: Lowering, every_column: np.ndarray) -> Value:
    """What the parts pay, given that they add up to theta."""
    cost, rest = constant([0.0]), theta.unknown()
    for part in parts:
        is_mirrored_later = part.space != theta.space
        columns = rest.positions if is_mirrored_later else every_column
        own = theta.summands[part.name] = theta.summand(part, columns)
        own.space = part.space
        cost += support_function(part.support, own, columns)
        value = own.unknown()
        rest -= (value + value.transposed()) * 0.5 if is_mirrored_later else value
    theta.model.zero(rest.take(np.unique(every_column, return_index=True)[1]))
    return cost


def _sorted_norm(theta: Lowering, weights: ast.Expr) -> Value:
    is_symmetric = theta.space.kind == "symmetric"
    shape = tuple(map(theta.indexer.length, theta.space.shape))
    check = pkgutil.resolve_name("cse.runtime.functions:slope_weights")
    values = check(
        theta.value(weights, IndexGrid(cut=False)).offset[0], array_name(weights), shape, is_symmetric
    )
    entries = theta.unknown()
    entries = entries[np.triu_indices(entries.shape[0], 1)] * 2 if is_symmetric else entries.reshape(-1)
    if not entries.terms:
        return constant([np.sort(np.abs(entries.offset))[::-1] @ values[: entries.size]])
    entries = entries[entries.counts > 0]  # the others are dropped, so they rank last
    values = values[: entries.size]
    # cvxpy has a constraint for each entry and each distinct weight.
    reserve(
        BYTES_PER_ROW * entries.size * len(np.unique(values)), f"the sorted norm of {entries.size:,} entries"
    )
    return entries_of(CvxpyValue(cp.dotsort(cp.abs(entries.expression()), values), weights.span))


def _constrained(node: ast.Constrained, theta: Lowering, every_column: np.ndarray) -> Value:
    """The support function of an intersection is the least cost of sharing theta among its parts."""
    region, point = ConicModel(), Leaf(int(every_column.max()) + 1)
    z = Lowering(region, theta.indexer, theta.declared, point, every_column)
    for constraint in node.constraints:
        z.require(constraint)
    direction = theta.unknown().added_into(every_column, point.size)
    cost = constant([0.0])
    if constraints := region.all_constraints():
        wanted = (
            (direction.counts > 0)
            | (direction.offset != 0)
            | np.isfinite(point.lower)
            | np.isfinite(point.upper)
        )
        cost, share = _conic_dual(theta.model, constraints, point, wanted)
        direction -= share
    return cost + _intervals(theta.model, direction, point.lower, point.upper, node.span)


def _intervals(
    model: ConicModel, direction: Value, lower: np.ndarray, upper: np.ndarray, span: Span
) -> Value:
    floored, capped = np.isfinite(lower), np.isfinite(upper)
    model.zero(direction[~floored & ~capped])
    model.nonpositive(direction[floored & ~capped])
    model.nonpositive(-direction[~floored & capped])
    # A half-line costs what its one end does.
    low = np.where(floored, lower, np.where(capped, upper, 0.0))
    high = np.where(capped, upper, low)
    return total(direction * ((high + low) / 2) + entrywise("abs", direction, span) * ((high - low) / 2))


def _conic_dual(
    model: ConicModel, constraints: list[cp.Constraint], point: Leaf, wanted: np.ndarray
) -> tuple[Value, Value]:
    """Multipliers y for the set `b - A (z, t) in K`: their cost `b'y`, and the part of `A'y` on z.

    Cones that are not tied to a `wanted` entry of z cost nothing and get no multipliers.
    """
    data, _, _ = cp.Problem(cp.Minimize(cp.sum(point.variable)), constraints).get_problem_data(cp.SCS)
    matrix, cones = sparse.csr_array(data["A"]), data["dims"]
    on_point = data["param_prob"].var_id_to_col[point.variable.id] + np.arange(point.size)

    lengths = np.array(
        [1] * (cones.zero + cones.nonneg)
        + [*cones.soc, *map(triangle, cones.psd)]
        + [3] * (cones.exp + len(cones.p3d))
    )
    cone_of_row = np.repeat(np.arange(len(lengths)), lengths)
    needed = _tied_to(matrix, cone_of_row, on_point[wanted])
    rows = needed[cone_of_row]
    multipliers = entries_of(model.leaf(int(rows.sum())), np.where(rows, np.cumsum(rows) - 1, -1))
    _require_dual_cones(model, multipliers, cones, lengths, needed)

    pulled = multipliers.mapped_by(sparse.csr_array(matrix.T))
    model.zero(pulled[np.setdiff1d(np.arange(pulled.size), on_point)])
    return total(multipliers * data["b"]), pulled[on_point]


def _tied_to(matrix: sparse.csr_array, cone_of_row: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Which cones reach one of `columns` through shared variables."""
    entries, count = matrix.tocoo(), cone_of_row[-1] + 1
    links = (np.ones(entries.nnz), (cone_of_row[entries.row], count + entries.col))
    _, labels = connected_components(sparse.coo_array(links, shape=[count + matrix.shape[1]] * 2), False)
    return np.isin(labels[:count], labels[count + columns])


def _require_dual_cones(
    model: ConicModel, y: Value, cones: Any, lengths: np.ndarray, needed: np.ndarray
) -> None:
    """`y` is laid out as SCS lays out its cones."""
    starts = np.cumsum(lengths) - lengths
    counts = [cones.zero, cones.nonneg, len(cones.soc), len(cones.psd), cones.exp, len(cones.p3d)]
    kinds = np.repeat(np.arange(len(counts)), counts)
    _, orthant, second_order, semidefinite, exponential, power = (
        np.flatnonzero(needed & (kinds == kind)) for kind in range(len(counts))
    )
    model.nonpositive(-y[starts[orthant]])
    for length in np.unique(lengths[second_order]):
        heads = starts[second_order[lengths[second_order] == length]]
        tails = y[heads[:, None] + np.arange(1, length)]
        model.constraints.append(cp.SOC(y[heads].expression(), tails.shaped(), axis=1))
    for cone in semidefinite:
        side = cones.psd[cone - sum(counts[:3])]
        model.semidefinite(y[starts[cone] + mirrored(side)] * np.where(np.eye(side), 1, np.sqrt(0.5)))
    if len(exponential):
        u, v, w = (y[starts[exponential] + place].expression() for place in range(3))
        model.constraints.append(cp.ExpCone(-v, -u, np.e * w))
    if len(power):
        alpha = np.array(cones.p3d)[power - sum(counts[:5])]
        scales = (1 / alpha, 1 / (1 - alpha), 1.0)
        u, v, w = ((y[starts[power] + place] * scale).expression() for place, scale in enumerate(scales))
        model.constraints.append(cp.PowCone3D(u, v, w, alpha))
