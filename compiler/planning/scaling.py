"""The entropy of a matrix, with bounds on the sums of its rows and columns: a problem of matrix scaling."""

from dataclasses import dataclass, field

import sympy

from cse.compiler.forms.pieces import Box
from cse.compiler.forms.scalars import ProgramContext, leaves
from cse.compiler.forms.symbols import INFINITY, ZERO, Formula, T, Unsupported
from cse.compiler.forms.terms import Clause, is_reference, subscripts_of
from cse.compiler.planning.graph import GraphTerm, formula_of
from cse.compiler.planning.problem import NormalProblem
from cse.dsl import program as ast
from cse.dsl.traversal import free_indices, varies


@dataclass
class MatrixScaling:
    """Each entry costs `weight * t * log(t) + cost * t`, and pays the box's `price` for each unit."""

    weight: Formula = ZERO
    cost: Formula = ZERO
    price: Formula = ZERO
    constants: list[ast.Expr] = field(default_factory=list)
    # By the axis that is left: 0 for the sums of rows.
    margins: dict[int, tuple[Formula, ...]] = field(default_factory=dict)
    # The arrays whose entries the formulas' symbols stand for.
    arrays: dict[Formula, ast.Expr] = field(default_factory=dict)


def matrix_scaling(problem: NormalProblem) -> MatrixScaling | None:
    context, found = problem.context, MatrixScaling()
    if context.space.kind != "matrix" or context.program.design:
        return None
    if not (graph := problem.graph) or len(graph.penalties) > 1:
        return None
    try:
        formula = sum((_absorbed(context, term, found) for term in graph.generator), ZERO)
    except Unsupported:
        return None
    for piece in graph.penalties[0][1]:
        if not (isinstance(piece, Box) and piece.is_uniform):
            return None
        found.price += piece.upper.off
    formula = sympy.expand(sympy.expand_log(formula, force=True))
    found.weight = formula.coeff(T * sympy.log(T))
    found.cost = sympy.expand((formula - found.weight * T * sympy.log(T)) / T)
    is_number = not (found.weight.has(T) or found.weight.free_symbols & found.arrays.keys())
    return found if found.margins and found.weight != 0 and is_number and not found.cost.has(T) else None


def _absorbed(context: ProgramContext, term: GraphTerm, found: MatrixScaling) -> Formula:
    """Note the term in `found`, and return what it adds to each entry's formula."""
    scope, argument = term.scope, term.magnitude.arguments[0]
    if not varies(argument):
        found.constants.append(scope.total())
        return ZERO
    entry, *others = leaves(argument)
    if others or term.magnitude.kind != "entries":
        raise Unsupported
    if term.kind == "interval" and isinstance(argument, ast.Sum) and len(scope.indices) == 1:
        both = scope.indices + argument.indices, scope.conditions + argument.conditions
        own = ast.Position(scope.indices[0].name)
        places = _whole(argument.body, Clause(argument.body, scope.span, *both))
        if places.index(own) in found.margins:
            raise Unsupported
        found.margins[places.index(own)] = term.formulas
        _note_arrays(term.coefficients, (own,), found)
        return ZERO
    places = _whole(entry, scope)
    if term.kind == "linear":
        formula, coefficients = formula_of(context, argument, entry, term.magnitude, 1)
        _note_arrays(coefficients, places, found)
        return formula * term.formulas[0]
    if argument != entry or term.kind not in ("curve", "interval") or term.formulas[-2:] != (ZERO, INFINITY):
        raise Unsupported
    _note_arrays(term.coefficients, places, found)
    return term.formulas[0] if term.kind == "curve" else ZERO


def _whole(entry: ast.Expr, scope: Clause) -> tuple[ast.Subscript, ...]:
    """The subscripts of a reference that the scope takes over every entry of theta, once."""
    if not is_reference(entry) or scope.conditions or any(index.partition for index in scope.indices):
        raise Unsupported
    places = subscripts_of(entry)
    named = [place for place in places if place != ast.All()]
    if len(named) != len(scope.indices) or set(named) != {ast.Position(i.name) for i in scope.indices}:
        raise Unsupported
    return places


def _note_arrays(
    coefficients: tuple[tuple[Formula, ast.Expr], ...],
    places: tuple[ast.Subscript, ...],
    found: MatrixScaling,
) -> None:
    for symbol, node in coefficients:
        array = node.array if isinstance(node, ast.Entry) else node
        if subscripts_of(node) != places or free_indices(array):
            raise Unsupported
        found.arrays[symbol] = array
