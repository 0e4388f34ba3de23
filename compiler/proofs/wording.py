"""Sets and cells in a statistician's words, and the layout of a proof."""

import textwrap

from cse.compiler.forms.notation import readable
from cse.compiler.forms.pieces import (
    Box,
    Piece,
)
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.term_patterns import ALL, SINGLE, Cell, cell_text
from cse.compiler.proofs.claims import ProofStep

WIDTH = 100
AVERAGING = {
    "entries": "zeroing any entries is an average of sign flips, so it never raises A",
    "blocks": "zeroing all entries between blocks of variables is an average of sign flips, "
    "so it never raises A",
    "rows and columns": "zeroing all entries between blocks of rows and columns is an average of sign flips, "
    "so it never raises A",
    "means": "replacing any rows by their mean is an average of permutations, so it never raises A",
}


def outside_interval(context: ProgramContext, box: Box) -> str:
    entry, lower, upper = cell_text(context, "x"), box.lower.off, box.upper.off
    if lower == -upper:
        return f"abs({entry}) > {readable(upper)}"
    sides = [(f"{entry} < {readable(lower)}", lower), (f"{entry} > {readable(upper)}", upper)]
    return " or ".join(text for text, bound in sides if not bound.is_infinite)


def describe_set(context: ProgramContext, pieces: tuple[Piece, ...]) -> str:
    return f"C is {' + '.join(piece.describe(context) for piece in pieces)}"


def describe_cells(context: ProgramContext, cell: Cell) -> str:
    if set(cell) == {SINGLE}:
        return "single entries"
    return "one cell" if set(cell) == {ALL} else f"the cells {cell_text(context, 'z', cell)}"


def layout(title: str, sections: list[list[ProofStep]]) -> str:
    """Names on the left, then the verdict, then one reason to a paragraph."""
    lines = [title]
    for section in sections:
        lines.append("")
        for step in section:
            lead = f"{step.name:<17}{'' if step.holds is None else 'holds' if step.holds else 'fails':<7}"
            for reason in step.reasons:
                lines += textwrap.wrap(
                    reason, WIDTH, initial_indent=lead, subsequent_indent=" " * 26, break_on_hyphens=False
                )
                lead = " " * 24
    return "\n".join(lines)
