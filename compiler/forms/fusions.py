"""The graphs along which a penalty fuses the rows of a matrix, and its columns."""

from cse.dsl import program as ast
from cse.dsl.traversal import names_read, walk


def bicluster_graphs(program: ast.TypedProgram) -> tuple[str, str] | None:
    """The names of the graph on the rows and of that on the columns, if there is one of each."""
    graphs = {parameter.name for parameter in program.parameters if parameter.type.kind == "graph"}
    found: dict[int, set[str]] = {0: set(), 1: set()}
    for total in walk(program.support) if program.space.kind == "matrix" else ():
        if isinstance(total, ast.Sum):
            norms = [n for n in walk(total.body) if isinstance(n, ast.Call) and n.function == "norm"]
            axes = {_compared_axis(norm.arguments[0]) for norm in norms}
            for axis in found.keys() & axes if len(axes) == 1 else ():
                found[axis] |= graphs.intersection(names_read(total.body))
    return (found[0].pop(), found[1].pop()) if len(found[0]) == len(found[1]) == 1 else None


def _compared_axis(node: ast.Expr) -> int | None:
    """0 for a difference of two rows of theta, and 1 for that of two columns."""
    match node:
        case ast.Binary("-", ast.Entry(ast.Unknown(), first), ast.Entry(ast.Unknown(), second)):
            for axis in (0, 1):
                if isinstance(first[1 - axis], ast.All) and isinstance(second[1 - axis], ast.All):
                    return axis
    return None
