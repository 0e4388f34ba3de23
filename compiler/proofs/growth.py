"""How each real parameter enters the set: whether the set grows with it, and whether in a straight line."""

from typing import Literal

import sympy

from cse.compiler.forms.pieces import Intersection, Member, Piece, RegisteredSet
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import Pieces
from cse.compiler.forms.symbols import DECLARED, ZERO, ByDiagonal, Formula, Test, When, negated
from cse.dsl import program as ast
from cse.dsl.traversal import is_entrywise, names_read, varies, walk

# From the strongest claim to the weakest. `cse.runtime.core.program.Level` says what each means.
Growth = Literal["affine", "monotone", "declared", "unknown"]
_WEAKENING: tuple[Growth, ...] = ("affine", "monotone", "declared", "unknown")


def growth(context: ProgramContext, pieces: Pieces, name: str) -> Growth:
    """With the other parameters held fixed. Sums and intersections of growing sets grow."""
    if _is_hidden(context.program.support, name):
        return "unknown"
    level = context.parameter(name)
    return max((_of_piece(context, piece, name, level) for piece in pieces), key=_WEAKENING.index)


def raises_ridge_alone(context: ProgramContext, name: str, ridge: ByDiagonal, others: list[Formula]) -> bool:
    """Whether the ridge rises with it in a straight line, and no other part of the generator reads it."""
    generator, level = context.program.generator, context.parameter(name)
    if _is_hidden(generator, name) or name in names_read(*generator.constraints):
        return False
    is_line = all(_is_affine(part, level) and _rises(context, part, level) for part in ridge)
    return is_line and not any(part.has(level) for part in others)


def _is_hidden(node: ast.Node, name: str) -> bool:
    """In a formula, a total or a norm of parameters is one symbol, which hides what it reads."""
    parts = (part for part in walk(node) if isinstance(part, ast.Sum | ast.Call | ast.Binary))
    return any(not (is_entrywise(part) or varies(part)) and name in names_read(part) for part in parts)


def _of_piece(context: ProgramContext, piece: Piece, name: str, level: Formula) -> Growth:
    match piece:
        case Intersection(parts=parts) | Member(pieces=parts):
            return growth(context, parts, name)
        case RegisteredSet(arguments=arguments) if name in names_read(*arguments):
            return "declared"
        case RegisteredSet(factor=factor):
            is_nested = piece.contains_zero or not factor.has(level)
            return "monotone" if is_nested and _rises(context, factor, level) else "declared"
    ends = piece.intervals(level)
    if ends is None or not all(_widens(context, lower, upper, level) for lower, upper in ends):
        return "unknown"
    return "affine" if all(_is_affine(end, level) for pair in ends for end in pair) else "monotone"


def _widens(context: ProgramContext, lower: Formula, upper: Formula, level: Formula) -> bool:
    if _rises(context, negated(lower), level) and _rises(context, upper, level):
        return True
    # A multiple of [-w, w] is empty, and so refused, unless w >= 0.
    is_multiple = _is_affine(upper, level) and upper.xreplace({level: ZERO}) == 0
    return is_multiple and lower == negated(upper) and context.is_nonnegative(level)


def _is_affine(formula: Formula, level: Formula) -> bool:
    if not formula.has(level) or formula == level:
        return True
    if isinstance(formula, When):
        return not formula.args[0].has(level) and all(_is_affine(part, level) for part in formula.args[1:])
    moving = [part for part in formula.args if part.has(level)]
    is_linear = formula.is_Add or (formula.is_Mul and len(moving) == 1)
    return is_linear and all(_is_affine(part, level) for part in moving)


def _rises(context: ProgramContext, formula: Formula, level: Formula, sign: int = 1) -> bool:
    """Whether `sign * formula` provably never falls as the level rises."""
    if not formula.has(level) or formula == level:
        return formula != level or sign > 0

    def all_rise(parts: tuple[Formula, ...], sign: int = sign) -> bool:
        return all(_rises(context, part, level, sign) for part in parts)

    if isinstance(formula, When):
        return not formula.args[0].has(level) and all_rise(formula.args[1:])
    function = DECLARED.get(formula.func)
    if (formula.is_Add or (function and function.is_increasing)) and all_rise(formula.args):
        return True
    if formula.is_Mul:
        factor, rest = formula.as_independent(level, as_Add=False)
        side = 1 if context.is_nonnegative(factor) else -1 if context.is_nonnegative(-factor) else 0
        parts = sympy.Mul.make_args(rest)
        if (
            side
            and (len(parts) == 1 or all(map(context.is_nonnegative, parts)))
            and all_rise(parts, sign * side)
        ):
            return True
    # Otherwise by the slope, which says nothing across a jump or a pole.
    poles = [part.base for part in formula.atoms(sympy.Pow) if part.has(level) and not part.exp.is_positive]
    jumps = [part for part in formula.atoms(Test) if part.has(level)]
    if jumps or not all(base.is_nonzero or context.range(base)[0] > 0 for base in poles):
        return False
    return context.is_nonnegative(sign * sympy.factor(formula.diff(level)))
