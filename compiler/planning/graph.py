"""A program as a sum of simple functions of affine maps, if it can be written so."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import sympy

from cse.compiler.extensions import registry
from cse.compiler.forms.notation import spelled
from cse.compiler.forms.pieces import Box, NormBall, Piece, RegisteredSet, SortedBall, SpectralBox
from cse.compiler.forms.polyhedral import AFFINE, CONVEX, convexity
from cse.compiler.forms.scalars import ProgramContext, all_leaves, anywhere
from cse.compiler.forms.sets import normal_set
from cse.compiler.forms.sublevels import natural_domain, solved
from cse.compiler.forms.symbols import INFINITY, ONE, ZERO, Formula, T, Unsupported, negated
from cse.compiler.forms.terms import Clause, as_sum, entry_by_entry, terms
from cse.compiler.proofs.curvature import is_convex_on, is_convex_term
from cse.dsl import program as ast
from cse.dsl.traversal import children, free_indices, is_entrywise, is_ragged, operands, varies, walk

# How often a point counts, where a design's rows have weights.
WEIGHT = sympy.Symbol("row weight", positive=True)
SIZE = sympy.Symbol("magnitude", nonnegative=True)


@dataclass(frozen=True)
class Magnitude:
    """The values that a term is a function of. A norm takes its arguments at each point `within`."""

    kind: Literal["entries", "norm", "eig", "sv", "atom"]
    arguments: tuple[ast.Expr, ...]
    within: Clause | None = None


@dataclass(frozen=True)
class GraphTerm:
    """At each point of `scope`, a function of the magnitude. `formulas` says which, by its `kind`:

    linear, largest, atom: a weight. kink: two slopes. interval: two bounds. curve: a formula and its domain.
    budget: a bound on the total of the magnitudes at the points `within`.
    """

    scope: Clause
    kind: Literal["linear", "kink", "curve", "interval", "budget", "largest", "atom"]
    magnitude: Magnitude
    formulas: tuple[Formula, ...]
    # The constants that change from point to point, by their symbols in the formulas.
    coefficients: tuple[tuple[Formula, ast.Expr], ...] = ()
    within: Clause | None = None
    # The entry of a graph away from whose edges the term is 0.
    edges: ast.Entry | None = None


@dataclass(frozen=True)
class SupportOf:
    """`factor` times the support function of the z that meet the constraints."""

    constraints: tuple[GraphTerm, ...]
    factor: Formula


Penalty = GraphTerm | Piece | SupportOf


@dataclass(frozen=True)
class GraphPlan:
    generator: tuple[GraphTerm, ...]
    # For theta, or for each of its parts.
    penalties: tuple[tuple[ProgramContext, tuple[Penalty, ...]], ...]

    @property
    def terms(self) -> Iterator[GraphTerm | Piece]:
        for each in (*self.generator, *(penalty for _, own in self.penalties for penalty in own)):
            yield from each.constraints if isinstance(each, SupportOf) else (each,)

    @property
    def is_semidefinite(self) -> bool:
        """Whether it has a spectrum and nothing curved, so that the last digits come slowly."""
        own = [term for term in self.terms if isinstance(term, GraphTerm)]
        is_spectral = any(term.magnitude.kind in ("eig", "sv") for term in own)
        return is_spectral and all(term.kind != "curve" for term in own)


def graph_plan(context: ProgramContext) -> GraphPlan | None:
    program = context.program
    nodes = (*walk(program.generator), *walk(program.support))
    sides = (side for node in nodes if isinstance(node, ast.Condition) for side in (node.left, node.right))
    if any(convexity(context, side) != AFFINE for side in sides):
        return None
    with suppress(Unsupported):
        generator = _summands(context, program.generator.formula, ONE)
        generator += [_constraint(context, each) for each in program.generator.constraints]
        penalties = []
        for support, space in program.supports:
            own = context.within(space)
            penalties.append((own, tuple(_penalties(own, support, ONE))))
        return GraphPlan(tuple(generator), tuple(penalties))
    return None


def _penalties(context: ProgramContext, node: ast.SetExpr, factor: Formula) -> list[Penalty]:
    match node:
        case ast.Minkowski(parts):
            return [each for part in parts for each in _penalties(context, part, factor)]
        case ast.Scaled(scale, base):
            return _penalties(context, base, factor * context.formula(scale))
        case ast.Dual(penalty):
            return [*_summands(context, penalty, factor)]
        case ast.Polar(constraints):
            return [_constraint(context, each) for each in constraints]
    pieces = normal_set(context, node)
    if all(isinstance(piece, Box | NormBall | SpectralBox | SortedBall | RegisteredSet) for piece in pieces):
        return [piece.times(factor) for piece in pieces]
    if not isinstance(node, ast.Constrained):
        raise Unsupported
    return [SupportOf(tuple(_constraint(context, each, may_lift=False) for each in node.constraints), factor)]


def _summands(context: ProgramContext, formula: ast.Expr, factor: Formula) -> list[GraphTerm]:
    """Formulas of the same values join, since they may be convex only together."""
    groups: dict[object, list[Clause]] = {}
    for clause in terms(formula):
        core = _core(context, clause.body)
        key = core, clause.indices, clause.conditions, clause.entries, clause.body.shape
        groups.setdefault(key if core else len(groups), []).append(clause)
    return [_summand(context, clauses, factor) for clauses in groups.values()]


def _summand(context: ProgramContext, clauses: list[Clause], factor: Formula) -> GraphTerm:
    scope, body = clauses[0], clauses[0].body
    for other in clauses[1:]:
        body = ast.Binary("+", body, other.body, span=body.span, shape=body.shape)
    weight = factor * WEIGHT if context.program.design else factor
    linear = GraphTerm(scope, "linear", Magnitude("entries", (body,)), (weight,))
    shape = convexity(context, body)
    if shape == AFFINE:
        return linear
    with suppress(Unsupported):
        term = _of_one_magnitude(context, replace(scope, body=body), weight)
        is_convex = all(is_convex_term(context, each.body) for each in clauses)
        if not is_convex and term.magnitude.kind in ("entries", "eig") and term.kind == "curve":
            formula, lower, upper = term.formulas
            domain = context.range(lower)[0], context.range(upper)[1]
            is_convex = is_convex_on(formula.xreplace({WEIGHT: ONE}), domain, context.ranges)
        # A formula with several kinks is easier as a maximum.
        if is_convex and (shape != CONVEX or term.kind != "curve"):
            return term
    if shape != CONVEX:
        raise Unsupported
    return linear


def _of_one_magnitude(context: ProgramContext, scope: Clause, weight: Formula) -> GraphTerm:
    core = _core(context, scope.body)
    if core is None:
        raise Unsupported
    is_largest = False
    match core:
        case ast.Call(ast.LARGEST, (ast.Call("sv") | ast.Call("abs", (ast.Call("eig"),)) as values,)):
            assert isinstance(values, ast.Call)
            magnitude, power = _magnitude(context, values if values.function == "sv" else values.arguments[0])
            is_largest = True
        case _:
            magnitude, power = _magnitude(context, core)
    formula, coefficients = formula_of(context, scope.body, core, magnitude, power)
    edges = next(
        (
            node
            for symbol, node in coefficients
            if isinstance(node, ast.Entry)
            and _is_edge(context, node, scope)
            and formula.xreplace({symbol: ZERO}) == 0
        ),
        None,
    )
    term = GraphTerm(scope, "curve", magnitude, (), coefficients, edges=edges)
    slopes = tuple(weight * sign * formula.xreplace({T: sign * ONE}) for sign in (-1, 1))
    if is_largest or magnitude.kind == "atom":
        if (formula / T).has(T) or (magnitude.kind == "atom" and (scope.indices or scope.body.shape)):
            raise Unsupported
        return replace(term, kind="largest" if is_largest else "atom", formulas=slopes[1:])
    is_size = magnitude.kind in ("norm", "sv")
    if _is_sublinear(formula):
        return replace(term, kind="kink", formulas=(-slopes[1], slopes[1]) if is_size else slopes)
    lower, upper = natural_domain(context, formula)
    return replace(term, formulas=(weight * formula, sympy.Max(lower, 0) if is_size else lower, upper))


def _constraint(context: ProgramContext, constraint: ast.Constraint, may_lift: bool = True) -> GraphTerm:
    constraint = entry_by_entry(context, constraint)
    scope = Clause.of(constraint)
    sides = [side for side in (constraint.left, constraint.right) if varies(side)]
    # A bound may be infinite, so it stays out of the affine argument.
    core = _core(context, sides[0] if len(sides) == 1 else scope.body)
    with suppress(Unsupported):
        if core is None:
            raise Unsupported
        within, values = _total_of_sizes(context, core) or (None, core)
        magnitude, power = _magnitude(context, values)
        formula, coefficients = formula_of(context, scope.body, core, magnitude, power)
        lower, upper = solved(context, formula, constraint.operator)
        if magnitude.kind == "atom" or (within and power != 1):
            raise Unsupported
        if within:
            return GraphTerm(scope, "budget", magnitude, (upper,), coefficients, within)
        lower = negated(upper) if magnitude.kind in ("norm", "sv") else lower
        return GraphTerm(scope, "interval", magnitude, (lower, upper), coefficients)
    shape = convexity(context, scope.body)
    if shape != AFFINE and (not may_lift or shape != CONVEX or constraint.operator != "<="):
        raise Unsupported
    lower = ZERO if constraint.operator == "==" else -INFINITY
    return GraphTerm(scope, "interval", Magnitude("entries", (scope.body,)), (lower, ZERO))


def _core(context: ProgramContext, body: ast.Expr) -> ast.Expr | None:
    """The largest affine part of `body`, or else the operand, through which alone it depends on theta."""

    def parts(node: ast.Expr) -> Iterator[ast.Expr]:
        if varies(node):
            is_length = isinstance(node, ast.Call) and node.function == ast.HYPOT
            is_length = is_length and sum(map(varies, children(node))) > 1
            if not is_entrywise(node) or is_length or convexity(context, node) == AFFINE:
                yield node
            for child in operands(node) if is_entrywise(node) else ():
                yield from parts(child)

    def varies_beside(node: ast.Node, core: ast.Expr) -> bool:
        if node == core or not is_entrywise(node):
            return node != core and varies(node)
        return any(varies_beside(child, core) for child in children(node))

    return next((part for part in parts(body) if not varies_beside(body, part)), None)


def _magnitude(context: ProgramContext, core: ast.Expr) -> tuple[Magnitude, int]:
    """`core` as a power of a magnitude."""
    magnitude, power = Magnitude("entries", (core,)), 1
    match core:
        case ast.Call("eig", arguments):
            magnitude = Magnitude("eig", arguments)
        case ast.Call("sv", arguments):
            magnitude = Magnitude("sv", arguments)
        case ast.Call("norm", (inner, ast.Number(2))):
            magnitude = Magnitude("norm", (inner,), Clause(inner, core.span))
        case ast.Call(ast.HYPOT, arguments):
            magnitude = Magnitude("norm", arguments)
        case ast.Call(function, arguments) if (
            function in registry.ATOMS and not registry.ATOMS[function].kernel
        ):
            return _checked(context, Magnitude("atom", (core,)), arguments[:1]), 1
        case _ if (total := as_sum(core)) is not None:
            match _weighted(context, total.body):
                case weight, ast.Binary("^", inner, ast.Number(2)):
                    root = weight and ast.Call("sqrt", (weight,), span=core.span, shape=weight.shape)
                    magnitude, power = Magnitude("norm", (_times(root, inner),), Clause.inside(total)), 2
    return _checked(context, magnitude, magnitude.arguments), power


def _checked(context: ProgramContext, magnitude: Magnitude, arguments: tuple[ast.Expr, ...]) -> Magnitude:
    if any(convexity(context, argument) != AFFINE for argument in arguments):
        raise Unsupported
    if magnitude.kind in ("eig", "sv", "atom") and any(map(is_ragged, arguments)):
        raise Unsupported
    return magnitude


def _total_of_sizes(context: ProgramContext, core: ast.Expr) -> tuple[Clause, ast.Expr] | None:
    """The scope of a weighted total of absolute values, norms or singular values, and what it adds up."""
    if (total := as_sum(core)) is None:
        return None
    weight, body = _weighted(context, total.body)
    match body:
        case ast.Call("abs", (ast.Call("eig") as values,)) if weight is None:
            return Clause.inside(total), values
        case ast.Call("abs", (inner,)) if convexity(context, inner) == AFFINE:
            return Clause.inside(total), _times(weight, inner)
        case ast.Call("sv" | "norm", (inner, *others)) if weight is None or not weight.shape:
            return Clause.inside(total), replace(body, arguments=(_times(weight, inner), *others))
    return None


def _weighted(context: ProgramContext, node: ast.Expr) -> tuple[ast.Expr | None, ast.Expr]:
    if isinstance(node, ast.Binary) and node.operator == "*":
        weight, body = sorted((node.left, node.right), key=varies)
        if context.is_weight(weight):
            return (weight, body) if body.shape == node.shape else (None, node)
    return None, node


def _times(weight: ast.Expr | None, node: ast.Expr) -> ast.Expr:
    return node if weight is None else ast.Binary("*", weight, node, span=node.span, shape=node.shape)


def formula_of(
    context: ProgramContext, body: ast.Expr, core: ast.Expr, magnitude: Magnitude, power: int
) -> tuple[Formula, tuple[tuple[Formula, ast.Expr], ...]]:
    """`body` as a formula in t, the magnitude, and in symbols for the constants that vary by point."""
    known: dict[ast.Expr, Formula] = {}
    for node in all_leaves(body):
        if not varies(node) and (node.shape or free_indices(node)):
            if convexity(context, node) != AFFINE or (node.shape and magnitude.kind in ("eig", "sv")):
                raise Unsupported
            value = context.formula(node, anywhere(node))
            signs = {"positive": bool(value.is_positive), "nonnegative": context.is_nonnegative(value)}
            known[node] = sympy.Symbol(spelled(node), real=True, **{k: v for k, v in signs.items() if v})
            context.ranges[known[node]] = context.range(value)
    variable = SIZE if magnitude.kind in ("norm", "sv") else T
    formula = context.formula(body, anywhere(body), known | {core: variable**power}).xreplace({SIZE: T})
    return formula, tuple((symbol, node) for node, symbol in known.items())


def _is_edge(context: ProgramContext, node: ast.Expr, scope: Clause) -> bool:
    match node:
        case ast.Entry(ast.Given(name), (ast.Position(str(i), 0), ast.Position(str(j), 0))):
            return context.types[name].kind == "graph" and len({i, j} & {k.name for k in scope.indices}) == 2
    return False


def _is_sublinear(formula: Formula) -> bool:
    """Whether it is linear on each side of 0, and 0 there."""
    if formula in (T, ZERO):
        return True
    if formula.is_Mul:
        varying = [factor for factor in formula.args if factor.has(T)]
        return len(varying) == 1 and _is_sublinear(varying[0])
    return isinstance(formula, sympy.Add | sympy.Abs | sympy.Max | sympy.Min) and all(
        map(_is_sublinear, formula.args)
    )
