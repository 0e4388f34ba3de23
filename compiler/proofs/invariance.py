"""Invariance under a group, from the structure of an expression. Each function gives its reason, or None."""

from dataclasses import dataclass

import sympy

from cse.compiler.extensions import registry
from cse.compiler.forms.generators import SeparableTerm, quadratic_slope
from cse.compiler.forms.scalars import ProgramContext, anywhere, leaves
from cse.compiler.forms.symbols import COORDINATE, Formula, T, Unsupported, negated
from cse.compiler.forms.term_patterns import ALL, Cell
from cse.compiler.forms.terms import Clause, as_multiple, as_norm, is_matrix, is_reference, subscripts_of
from cse.compiler.proofs.calculus import is_zero
from cse.dsl import program as ast
from cse.dsl.traversal import is_entrywise, operands, varies, walk

_SPECTRAL = ("eig", "sv", "logdet", "trace")
# How a value moves under the group: not at all, or with the sign of the entries that a key names.
FIXED = "fixed"
_SIGN_GROUPS = {"entries": "signs", "blocks": "switching", "rows and columns": "row_column_signs"}


@dataclass(frozen=True)
class CellFlips(registry.Group):
    """The sign changes that treat each `cell` as one. They average to the masks that drop whole cells."""

    method: registry.Masks = "entries"
    cell: Cell = ()

    @classmethod
    def of(cls, context: ProgramContext, method: registry.Masks, cell: Cell) -> "CellFlips":
        signs = registry.GROUPS[_SIGN_GROUPS[method]]
        spaces = (context.space.kind, "matrix")  # a part of a symmetric theta may be any matrix
        within = dict.fromkeys(spaces, signs.within.get(context.space.kind, ()))
        return cls(signs.name, signs.action, dict.fromkeys(spaces, method), within, method=method, cell=cell)


def entrywise_reason(context: ProgramContext, group: registry.Group, terms: SeparableTerm) -> str | None:
    masks = group.masks[context.space.kind]
    if masks == "means":
        return None if any(part.depends_on("i") for part in terms.parts) else "every row is treated alike"
    if group.rotates:
        off, on = quadratic_slope(terms.formula.off), quadratic_slope(terms.formula.on)
        if off is None or on is None or not terms.is_unconstrained:
            return None
        uniform = not any(value.has(*_turning_coordinates(context)) for value in (*off, *on))
        is_norm = uniform and off[1:] == (0, 0) and on[0] == off[0] and on[2] == 0
        return "this is a squared norm and a trace, which rotations keep" if is_norm else None
    off_diagonal, diagonal = zip(*terms.parts)
    for formula, lower, upper in [off_diagonal] if masks == "blocks" else [off_diagonal, diagonal]:
        if not is_zero(formula - formula.xreplace({T: -T})) or negated(lower) != upper:
            return None
    return "even in each entry" + (
        " off the diagonal, and the diagonal never flips" if masks == "blocks" else ""
    )


def _turning_coordinates(context: ProgramContext) -> list[Formula]:
    return [COORDINATE[axis] for axis in context.axes if axis != "c"]


def clause_reason(
    context: ProgramContext, group: registry.Group, clause: Clause, operator: str | None
) -> str | None:
    """For a term, or with an operator for a constraint."""
    if group.masks[context.space.kind] == "means":
        return "every row is treated alike" if _ignores_row_order(context, group, clause) else None
    motion = _motion(context, group, clause.body)
    if motion != FIXED and not (operator == "==" and motion is not None and not group.rotates):
        return None
    for call in registry.atom_calls(clause.body):
        atom = registry.ATOMS[call.function]
        if atom.monotone_because and len(call.arguments) > 1:
            return atom.monotone_because
        return f"{atom.name} is invariant" + ("" if atom.kernel else " (declared, not proved)")
    if any(isinstance(call, ast.Call) and call.function in _SPECTRAL for call in walk(clause.body)):
        return "it depends on theta only through its spectrum, which the group keeps"
    return "it depends on theta only through absolute values, norms or products that the group keeps"


def _motion(context: ProgramContext, group: registry.Group, node: ast.Expr) -> object:
    """FIXED, the key of the signs that the value takes on, or None if unknown."""
    if not varies(node):
        return FIXED
    if is_reference(node):
        return flip_key(context, group, node)
    if is_entrywise(node):
        return _formula_motion(context, group, node)
    if (norm := as_norm(node)) is not None:
        inner = _motion(context, group, norm[0])
        if inner == FIXED or (inner is not None and (norm[1] == 2 or not group.rotates)):
            return FIXED
    if isinstance(node, ast.Sum):
        return FIXED if _motion(context, group, node.body) == FIXED else None
    if isinstance(node, ast.Binary) and (operand := _mixed_within_cells(context, group, node)):
        return flip_key(context, group, operand)
    if not isinstance(node, ast.Call):
        return FIXED if all(_motion(context, group, side) == FIXED for side in operands(node)) else None
    if _motion(context, group, node.arguments[0]) == FIXED:
        return FIXED
    masks = group.masks[context.space.kind]
    try:
        reference = as_multiple(node.arguments[0], context)
    except Unsupported:
        return None
    if node.function == "diag":
        if group.rotates or not is_matrix(reference):
            return None
        return FIXED if masks == "blocks" else ("diagonal", reference)
    if node.function in _SPECTRAL:
        claims: tuple[str, ...] = ("orthogonal",)
    else:
        claims = atom.invariant_under if (atom := registry.ATOMS.get(node.function)) else ()
    whole = is_matrix(reference) or isinstance(reference, ast.Unknown)
    return FIXED if whole and registry.implied(group, context.space.kind, claims) else None


def _mixed_within_cells(context: ProgramContext, group: registry.Group, node: ast.Binary) -> ast.Expr | None:
    """The reference in a product that adds up entries of one cell only, as `D @ theta` does for columns."""
    if not isinstance(group, CellFlips) or context.mirrored or group.method == "blocks":
        return None
    for axis, own, other in ((0, node.right, node.left), (-1, node.left, node.right)):
        if is_reference(own) and not varies(other) and len(other.shape) == 2:
            is_mixed = subscripts_of(own)[axis] == ast.All() and group.cell[axis] == ALL
            return own if is_mixed else None
    return None


def flip_key(context: ProgramContext, group: registry.Group, reference: ast.Expr) -> object:
    subscripts = subscripts_of(reference)
    if group.rotates:
        moving = subscripts[-2:]
        return moving if set(moving) == {ast.All()} else None
    if group.masks[context.space.kind] != "blocks":
        cell = group.cell if isinstance(group, CellFlips) else ()
        return tuple(place for place, tag in zip(subscripts, cell) if tag != ALL) if cell else subscripts
    row, column = subscripts[-2:]
    return FIXED if row == column and isinstance(row, ast.Position) else (row, column)


def _formula_motion(context: ProgramContext, group: registry.Group, node: ast.Expr) -> object:
    symbols = {leaf: sympy.Symbol(f"leaf {k}", real=True) for k, leaf in enumerate(leaves(node))}
    motions = {symbol: _motion(context, group, leaf) for leaf, symbol in symbols.items()}
    keys = set(motions.values()) - {FIXED}
    if None in keys or not keys:
        return None if keys else FIXED
    formula = context.formula(node, anywhere(node), symbols)
    if group.rotates:  # only a scalar multiple still turns with theta
        try:
            as_multiple(node, context)
        except Unsupported:
            return None
        return keys.pop()
    odd = []
    for key in keys:
        flipped = formula.xreplace({symbol: -symbol for symbol, motion in motions.items() if motion == key})
        if not is_zero(formula - flipped):
            if not is_zero(formula + flipped):
                return None
            odd.append(key)
    return FIXED if not odd else odd[0] if len(odd) == 1 else frozenset(odd)


def _ignores_row_order(context: ProgramContext, group: registry.Group, clause: Clause) -> bool:
    """Rows are reached only by plain indices that nothing else reads, except to ask if two are equal."""
    nodes = list(walk(clause.as_sum()))
    entries = [node for node in [*nodes, *clause.entries] if isinstance(node, ast.Entry)]
    if any(varies(entry) and not is_reference(entry) for entry in entries):
        return False
    firsts = [entry.subscripts[0] for entry in entries if is_reference(entry)]
    if any(first not in (ast.All(), ast.Position(first.index or "")) for first in firsts):
        return False
    rows = {place.index for place in firsts if isinstance(place, ast.Position)}
    for entry in entries:
        if any(place.index in rows for place in entry.subscripts[is_reference(entry) :]):
            return False

    def is_row(node: ast.Node) -> bool:
        return isinstance(node, ast.IndexValue) and node.name in rows

    conditions = [node for node in nodes if isinstance(node, ast.Condition) and node.operator in ("==", "!=")]
    if sum(map(is_row, nodes)) > 2 * sum(is_row(c.left) and is_row(c.right) for c in conditions):
        return False
    operations = [node for node in nodes if isinstance(node, ast.Binary | ast.Call) and varies(node)]
    return all(_keeps_rows(context, group, node) for node in operations)


def _keeps_rows(context: ProgramContext, group: registry.Group, node: ast.Binary | ast.Call) -> bool:
    """No array that stays in place meets one whose rows move."""
    if isinstance(node, ast.Call) and (atom := registry.ATOMS.get(node.function)):
        return registry.implied(group, context.space.kind, atom.invariant_under) and is_reference(
            node.arguments[0]
        )
    if isinstance(node, ast.Binary) and node.operator == "@":
        return not varies(node.right) and len(node.left.shape) == 2
    arrays = [part for part in operands(node) if part.shape]
    moving = {_has_rows(part) for part in arrays}
    return len(moving) < 2 and not (
        isinstance(node, ast.Call) and node.function in ("eig", "logdet", "trace", "diag", ast.TRANSPOSE)
    )


def _has_rows(node: ast.Expr) -> bool:
    return any(is_reference(leaf) and subscripts_of(leaf)[0] == ast.All() for leaf in _through_products(node))


def _through_products(node: ast.Expr) -> list[ast.Expr]:
    found = leaves(node)
    return [
        part
        for leaf in found
        for part in (_through_products(leaf.left) if isinstance(leaf, ast.Binary) else [leaf])
    ]
