"""Which terms add over the blocks that a mask leaves."""

from cse.compiler.extensions import registry
from cse.compiler.forms.degrees import degree
from cse.compiler.forms.terms import Clause, is_reference, subscripts_of
from cse.dsl import program as ast
from cse.dsl.traversal import varies, walk


def adds_over_blocks(clause: Clause) -> bool:
    """For a term or a constraint of the generator."""
    if calls := registry.atom_calls(clause.body):
        return all(registry.ATOMS[call.function].separable for call in calls) and _is_linear_in(
            clause.body, calls[0]
        )
    return lies_in_one_block(clause) and (degree(clause.body) or 0) > 0


def lies_in_one_block(clause: Clause) -> bool:
    """Whether, for each value of its indices, the clause reads one row, column or place of the matrix."""
    nodes = list(walk(clause.body))
    entries = [node for node in nodes if isinstance(node, ast.Entry) and is_reference(node)]
    places = {subscripts_of(entry)[-2:] for entry in entries}
    if len(places) != 1 or len(entries) != sum(isinstance(node, ast.Unknown) for node in nodes):
        return False
    inner = {index.name for node in nodes if isinstance(node, ast.Sum) for index in node.indices}
    own = {ast.Position(index.name) for index in clause.indices if index.name not in inner}
    place = set(places.pop())
    is_plain = place <= own | {ast.All(), *map(ast.Position, inner)}
    # A product or an atom could read the rest of a column by its position in the whole.
    mixes = any(
        (isinstance(node, ast.Binary) and node.operator == "@")
        or (isinstance(node, ast.Call) and node.function in registry.ATOMS)
        for node in filter(varies, nodes)
    )
    return bool(place & own) and is_plain and not mixes


def _is_linear_in(node: ast.Expr, call: ast.Call) -> bool:
    if isinstance(node, ast.Binary) and node.operator in "*/":
        inner, factor = (node.left, node.right) if varies(node.left) else (node.right, node.left)
        return not varies(factor) and _is_linear_in(inner, call)
    return node == call
