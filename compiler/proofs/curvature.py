"""Convexity by the rules of composition, with calculus for scalar formulas outside them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import sympy

from cse.compiler.extensions import registry
from cse.compiler.forms.ranges import ANYTHING, Range, Ranges, range_of
from cse.compiler.forms.scalars import ProgramContext, all_leaves, anywhere, leaves
from cse.compiler.forms.symbols import Formula, T, When, restricted_parts
from cse.compiler.forms.terms import as_norm, as_sum, is_reference
from cse.compiler.proofs import calculus
from cse.dsl import program as ast
from cse.dsl.checks.arithmetic import constant
from cse.dsl.traversal import varies


@dataclass(frozen=True)
class Curvature:
    """What is proved. Both flags mean affine."""

    convex: bool
    concave: bool
    values: Range = ANYTHING

    @property
    def is_affine(self) -> bool:
        return self.convex and self.concave


AFFINE, UNKNOWN = Curvature(True, True), Curvature(False, False)
NONNEGATIVE = (0.0, math.inf)


def curvature(context: ProgramContext, node: ast.Expr, symmetric_use: bool = False) -> Curvature:
    """Entry by entry. With `symmetric_use` all entries are added or bounded alike, so `eig` may appear."""
    return composed(*_in_its_leaves(context, node, symmetric_use), context.ranges)


def is_convex_term(context: ProgramContext, node: ast.Expr) -> bool:
    """For entries that are added or bounded alike. It spares the search for a proof of concavity."""
    formula, unknowns = _in_its_leaves(context, node, symmetric_use=True)
    return _is_proved(formula, tuple(unknowns.items()), tuple(_ranges(unknowns, context.ranges).items()))


def _in_its_leaves(
    context: ProgramContext, node: ast.Expr, symmetric_use: bool
) -> tuple[Formula, dict[Formula, Curvature]]:
    known: dict[ast.Expr, Formula] = {}
    unknowns: dict[Formula, Curvature] = {}
    arrays = {part for part in all_leaves(node) if part.shape}
    for number, leaf in enumerate(leaves(node)):
        symbol = sympy.Symbol(f"leaf {number}", real=True)
        norm = as_norm(leaf)
        if norm is not None:
            unknowns[symbol], known[leaf] = _norm(context, norm[0]), symbol ** norm[2]
        elif (power := _power_of_a_norm(context, leaf)) is not None:
            unknowns[symbol], known[leaf] = Curvature(True, False, NONNEGATIVE), abs(symbol) ** power
        else:
            unknowns[symbol], known[leaf] = _leaf(context, leaf, symmetric_use and arrays == {leaf}), symbol
        if _is_sum_of_exponentials(context, leaf):  # its logarithm is convex
            unknowns[symbol], known[leaf] = Curvature(True, False), sympy.exp(symbol)
    return context.formula(node, anywhere(node), known), unknowns


def _norm(context: ProgramContext, inner: ast.Expr) -> Curvature:
    shape = curvature(context, inner, symmetric_use=True)
    convex = (
        shape.is_affine or (shape.convex and shape.values[0] >= 0) or (shape.concave and shape.values[1] <= 0)
    )
    return Curvature(convex, False, NONNEGATIVE)


def _power_of_a_norm(context: ProgramContext, leaf: ast.Expr) -> Formula | None:
    """The q > 1 for which `leaf` adds up weighted q-th powers of sizes, so that its q-th root is convex."""
    body = leaf.body if isinstance(leaf, ast.Sum) else None
    if isinstance(body, ast.Binary) and body.operator == "*":
        weight, body = sorted((body.left, body.right), key=varies)
        if not context.is_weight(weight):
            return None
        if weight.shape and any(isinstance(part, ast.Call) for part in leaves(body)):
            return None  # eigenvalues must be treated alike
    if not isinstance(body, ast.Binary) or body.operator != "^" or (constant(body.right) or 0) <= 1:
        return None
    power = context.formula(body.right)
    is_size = power.is_even or curvature(context, body.left, symmetric_use=True).values[0] >= 0
    return power if is_size and _norm(context, body.left).convex else None


def _is_sum_of_exponentials(context: ProgramContext, leaf: ast.Expr) -> bool:
    match leaf:
        case ast.Sum(ast.Call("exp", (inner,))):
            return curvature(context, inner, symmetric_use=True).convex
    return False


def _leaf(context: ProgramContext, leaf: ast.Expr, symmetric_use: bool) -> Curvature:
    if is_reference(leaf):
        return AFFINE
    if (total := as_sum(leaf)) is not None:
        shape = curvature(context, total.body, symmetric_use=True)
        values = (0.0 if shape.values[0] >= 0 else -math.inf, 0.0 if shape.values[1] <= 0 else math.inf)
        return Curvature(shape.convex, shape.concave, values)
    if isinstance(leaf, ast.Binary):
        varying = [side for side in (leaf.left, leaf.right) if varies(side)]
        return AFFINE if len(varying) == 1 and curvature(context, varying[0]).is_affine else UNKNOWN
    if isinstance(leaf, ast.Entry):
        return curvature(context, leaf.array)
    assert isinstance(leaf, ast.Call)
    if leaf.function == ast.LARGEST:
        return replace(curvature(context, leaf.arguments[0], symmetric_use=True), concave=False)
    if leaf.function == ast.LOGSUMEXP:
        return Curvature(curvature(context, leaf.arguments[0], symmetric_use=True).convex, False)
    inner = curvature(context, leaf.arguments[0])
    if leaf.function in ("diag", ast.TRANSPOSE):
        return inner
    if not inner.is_affine or any(map(varies, leaf.arguments[1:])):
        return UNKNOWN
    # A symmetric convex function of the spectrum is convex in the matrix; for sv it must also increase.
    if leaf.function in ("eig", "sv") and symmetric_use:
        return AFFINE if leaf.function == "eig" else Curvature(True, False, NONNEGATIVE)
    return Curvature(leaf.function in registry.ATOMS, False)


def composed(formula: Formula, unknowns: Mapping[Formula, Curvature], known: Ranges) -> Curvature:
    ranges = _ranges(unknowns, known)
    convex, concave = (
        _is_proved(sign * formula, tuple(unknowns.items()), tuple(ranges.items())) for sign in (1, -1)
    )
    return Curvature(convex, concave, range_of(formula, ranges))


def _ranges(unknowns: Mapping[Formula, Curvature], known: Ranges) -> Ranges:
    return {**known, **{symbol: shape.values for symbol, shape in unknowns.items()}}


# The proof and the choice of a solver ask about the same formulas.
@lru_cache(maxsize=512)
def _is_proved(
    formula: Formula,
    unknowns: tuple[tuple[Formula, Curvature], ...],
    ranges: tuple[tuple[Formula, Range], ...],
) -> bool:
    return _is_convex(formula, dict(unknowns), dict(ranges))


def _is_convex(formula: Formula, unknowns: Mapping[Formula, Curvature], ranges: Ranges) -> bool:
    if not formula.has(*unknowns):
        return True
    factor, core = formula.as_independent(*unknowns, as_Add=False)
    low, high = range_of(factor, ranges)
    signs = [sign for sign, possible in ((1, high > 0), (-1, low < 0)) if possible]
    return all(_has_sign(core, sign, unknowns, ranges) for sign in signs)


def _has_sign(core: Formula, sign: int, unknowns: Mapping[Formula, Curvature], ranges: Ranges) -> bool:
    """Whether `sign * core` is convex."""

    def convex(part: Formula) -> bool:
        return _is_convex(part, unknowns, ranges)

    if core in unknowns:
        return unknowns[core].convex if sign > 0 else unknowns[core].concave
    if core.is_Add or isinstance(core, sympy.Max if sign > 0 else sympy.Min):
        if all(convex(sign * part) for part in core.args):
            return True
    elif isinstance(core, When):
        return all(convex(sign * part) for part in core.args[1:])
    elif sign > 0 and isinstance(core, sympy.log) and _is_log_convex(core.args[0], unknowns, ranges):
        return True
    if sign > 0 and _is_power_of_a_length(core, unknowns, ranges):
        return True
    for inner in _inner_parts(core, unknowns):
        outer = sign * core.xreplace({inner: T})
        low, high = range_of(inner, ranges)
        rises, falls = convex(inner), convex(-inner)
        needs_positive = isinstance(core, sympy.log) or (core.is_Pow and not core.exp.is_integer)
        if falls and needs_positive and inner == core.args[0]:  # the domain {inner >= 0} is convex
            low = max(low, 0.0)
        if _is_defined(outer, (low, high), ranges) and calculus.is_convex(outer, (low, high), ranges):
            if rises and (falls or calculus.is_increasing(outer, (low, high), ranges)):
                return True
            if falls and calculus.is_increasing(-outer, (low, high), ranges):
                return True
    return False


def _is_defined(formula: Formula, domain: Range, ranges: Ranges) -> bool:
    bases = restricted_parts(formula)
    return all(range_of(base, {**ranges, T: domain})[0] >= 0 for base in bases if base.has(T))


def _is_log_convex(total: Formula, unknowns: Mapping[Formula, Curvature], ranges: Ranges) -> bool:
    for term in sympy.Add.make_args(total):
        factor, core = term.as_independent(*unknowns, as_Add=False)
        exponential = isinstance(core, sympy.exp) and _is_convex(core.args[0], unknowns, ranges)
        if range_of(factor, ranges)[0] < 0 or not (core == 1 or exponential):
            return False
    return True


def _is_power_of_a_length(core: Formula, unknowns: Mapping[Formula, Curvature], ranges: Ranges) -> bool:
    """The Euclidean length of convex sizes is convex, and so are its powers from the first on."""
    if not (core.is_Pow and core.base.is_Add and core.exp.is_number and 2 * core.exp >= 1):
        return False
    terms = [term.as_independent(*unknowns, as_Add=False) for term in core.base.args]
    return all(range_of(part, ranges)[0] >= 0 for term in terms for part in term) and all(
        _is_convex(sympy.sqrt(square), unknowns, ranges) for _, square in terms
    )


def _inner_parts(formula: Formula, unknowns: Mapping[Formula, Curvature]) -> Iterator[Formula]:
    """The proper parts through which alone the formula depends on the unknowns, outermost first."""
    marker = sympy.Dummy(real=True)
    for part in dict.fromkeys(sympy.preorder_traversal(formula)):
        if part != formula and part.has(*unknowns) and not formula.xreplace({part: marker}).has(*unknowns):
            yield part


def is_convex_on(formula: Formula, domain: Range, known: Ranges) -> bool:
    """For a formula in t on a range that lies within its natural domain."""
    symbol = sympy.Symbol("entry", real=True)
    ranges = {**known, symbol: domain}
    by_rules = _is_convex(formula.xreplace({T: symbol}), {symbol: Curvature(True, True, domain)}, ranges)
    return by_rules or calculus.is_convex(formula, domain, known)
