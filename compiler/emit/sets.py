"""Code that builds a set on `layout`."""

import sympy

from cse.compiler.dense import dense_code
from cse.compiler.emit.formulas import NumpyPrinter
from cse.compiler.emit.writer import call, sequence
from cse.compiler.forms.pieces import (
    Ball,
    Box,
    Chain,
    Clique,
    Intersection,
    Piece,
    RegisteredSet,
    RowDifferences,
    SpectralBox,
    Stencil,
    WeightedBall,
)
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import Pieces, composes
from cse.compiler.forms.symbols import ByDiagonal
from cse.compiler.forms.term_patterns import ALL, SINGLE, Cell

everywhere, on_diagonal = NumpyPrinter("layout"), NumpyPrinter("layout.diagonal")


def set_code(context: ProgramContext, pieces: Pieces) -> str:
    parts = [piece_code(context, piece) for piece in pieces]
    return parts[0] if len(parts) == 1 else call("MinkowskiSum", *parts, composes=composes(pieces) or None)


def piece_code(context: ProgramContext, piece: Piece) -> str:
    match piece:
        case Box(lower=lower, upper=upper):
            uniform = lower.is_uniform and upper.is_uniform
            diagonal = None if uniform else sequence([on_diagonal(lower.on), on_diagonal(upper.on)])
            return call(
                _kernel(piece), "layout", everywhere(lower.off), everywhere(upper.off), diagonal=diagonal
            )
        case Ball(cell=cell, upper=radius):
            return call(_kernel(piece), cells_code(context, cell), values_code(radius))
        case WeightedBall(cell=cell, upper=radius, weights=weights, order=order):
            cells = cells_code(context, cell)
            return call(_kernel(piece), cells, values_code(radius), everywhere(weights), order=int(order))
        case Chain(lower=lower, upper=upper, axis=axis):
            return call(_kernel(piece), "layout", f'"{axis}"', values_code(lower), values_code(upper))
        case Stencil(lower=lower, upper=upper, axis=axis, taps=taps):
            window = sequence([everywhere(tap) for tap in taps])
            return call(_kernel(piece), "layout", f'"{axis}"', window, values_code(lower), values_code(upper))
        case Clique(upper=weight, axis=axis):
            return call(_kernel(piece), "layout", f'"{axis}"', values_code(weight))
        case SpectralBox(lower=lower, upper=upper):
            bounds = map(NumpyPrinter("layout.spectrum"), (lower.off, upper.off))
            return call(_kernel(piece), "layout", *bounds, singular=not context.mirrored)
        case Intersection(parts=parts):
            return call(_kernel(piece), *(piece_code(context, part) for part in parts))
        case RowDifferences(weight=weight, order=order, graph=graph):
            edges = call("edges_of", "layout", f"params.{graph}" if graph else "1.0")
            return call(
                "Flows",
                "layout",
                edges,
                f"lambda edges: {NumpyPrinter('edges')(weight)}",
                everywhere(sympy.S(order)),
            )
    assert isinstance(piece, RegisteredSet)
    declaration = piece.declaration
    kernels = {name: getattr(declaration, name) for name in ("support", "projection", "prox")}
    return call(
        "DeclaredSet",
        "layout",
        sequence([dense_code(argument) for argument in piece.arguments]) if piece.arguments else "()",
        factor=None if piece.factor == 1 else everywhere(piece.factor),
        **{name: address and repr(address) for name, address in kernels.items()},
    )


def _kernel(piece: Piece) -> str:
    assert piece.declaration is not None and piece.declaration.kernel is not None
    return piece.declaration.kernel.partition(":")[2]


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
