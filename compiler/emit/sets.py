"""Code that builds a set on `layout`."""

from cse.compiler.dense import dense_code, number_code
from cse.compiler.emit.formulas import NumpyPrinter
from cse.compiler.emit.writer import call, sequence
from cse.compiler.forms.construction import LAYOUT, CellLabels, Construct, ValuesOn
from cse.compiler.forms.pieces import Piece, composes
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import Pieces
from cse.compiler.forms.symbols import ByDiagonal
from cse.compiler.forms.term_patterns import ALL, SINGLE, Cell
from cse.dsl import program as ast

everywhere, on_diagonal = NumpyPrinter("layout"), NumpyPrinter("layout.diagonal")


def set_code(context: ProgramContext, pieces: Pieces) -> str:
    parts = [piece_code(context, piece) for piece in pieces]
    return parts[0] if len(parts) == 1 else call("MinkowskiSum", *parts, composes=composes(pieces) or None)


def piece_code(context: ProgramContext, piece: Piece) -> str:
    def code(value: object) -> str:
        match value:
            case Construct(name=name, arguments=arguments, keywords=keywords):
                given = {key: code(each) for key, each in keywords.items() if each is not None}
                return call(name, *map(code, arguments), **given)
            case tuple():
                return sequence(list(map(code, value)))
            case ByDiagonal():
                return values_code(value)
            case ValuesOn("edges", formula):
                return f"lambda edges: {NumpyPrinter('edges')(formula)}"
            case ValuesOn(where, formula):
                return NumpyPrinter(f"layout.{where}")(formula)
            case CellLabels(cell):
                return cells_code(context, cell)
            case ast.Expr():
                return dense_code(value)
            case float():
                return number_code(value)
            case str() | int():
                return repr(value)
        return "layout" if value is LAYOUT else everywhere(value)

    return code(piece.construct(context))


def values_code(values: ByDiagonal) -> str:
    if values.is_uniform:
        return everywhere(values.off)
    return call("layout.by_diagonal", everywhere(values.off), on_diagonal(values.on))


def cells_code(context: ProgramContext, cell: Cell) -> str:
    if cell == (ALL, SINGLE, SINGLE):
        return "layout.fibres()"
    keys = [
        f'layout.axis("{axis}")' if tag == SINGLE else f'layout.read(params.{tag}, "{axis}")'
        for axis, tag in zip(context.axes, cell)
        if tag != ALL
    ]
    return keys[0] if len(keys) == 1 else call("layout.cells", *keys)
