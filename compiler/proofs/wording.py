"""Sets and cells in a statistician's words, and the layout of a proof."""

import textwrap

from cse.compiler.forms.notation import readable
from cse.compiler.forms.pieces import (
    Ball,
    Bounded,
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
from cse.compiler.forms.symbols import INFINITY, Formula
from cse.compiler.forms.term_patterns import ALL, SINGLE, Cell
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


def _entry(context: ProgramContext, name: str, cell: Cell | None = None) -> str:
    tags = cell or (SINGLE,) * len(context.axes)
    groups = iter("gh")
    places = [
        axis if tag == SINGLE else ":" if tag == ALL else next(groups)
        for axis, tag in zip(context.axes, tags)
    ]
    return name if set(places) == {":"} else f"{name}[{','.join(places)}]"


def _interval(subject: str, lower: Formula, upper: Formula) -> str:
    if lower == upper:
        return f"{subject} == {readable(upper)}"
    if lower == -INFINITY:
        return f"{subject} free" if upper == INFINITY else f"{subject} <= {readable(upper)}"
    if lower == -upper:
        return f"abs({subject}) <= {readable(upper)}"
    return (
        f"{subject} >= {readable(lower)}"
        if upper == INFINITY
        else f"{readable(lower)} <= {subject} <= {readable(upper)}"
    )


def outside_interval(context: ProgramContext, box: Box) -> str:
    entry, lower, upper = _entry(context, "x"), box.lower.off, box.upper.off
    if lower == -upper:
        return f"abs({entry}) > {readable(upper)}"
    sides = [(f"{entry} < {readable(lower)}", lower), (f"{entry} > {readable(upper)}", upper)]
    return " or ".join(text for text, bound in sides if not bound.is_infinite)


def _regions(piece: Bounded, subject: str) -> str:
    def say(lower: Formula, upper: Formula) -> str:
        return (
            f"{subject} <= {readable(upper)}"
            if isinstance(piece, Ball | WeightedBall)
            else _interval(subject, lower, upper)
        )

    text = say(piece.lower.off, piece.upper.off)
    if piece.lower.is_uniform and piece.upper.is_uniform:
        return text
    return f"{text} for i != j, {say(piece.lower.on, piece.upper.on).replace('i,j', 'i,i')}"


def _piece(context: ProgramContext, piece: Piece) -> str:
    match piece:
        case Box():
            return f"{{ {_regions(piece, _entry(context, 'z'))} }}"
        case Ball():
            norm = f"norm({_entry(context, 'z', piece.cell)}{', 1' if piece.order == 1 else ''})"
            return f"{{ {_regions(piece, norm)} }}"
        case WeightedBall():
            entries = f"{_entry(context, 'z', piece.cell)} / ({readable(piece.weights)})"
            norm = f"norm({entries}{', 1' if piece.order == 1 else ''})"
            return f"{{ {_regions(piece, norm)} }}"
        case Stencil():
            differences = f"the differences {piece.taps} along {piece.axis}"
            return f"the flows u through {differences} with {_regions(piece, 'u')}"
        case SpectralBox():
            bounds = piece.lower.off if context.mirrored else -INFINITY, piece.upper.off
            return f"{{ {_interval('eig(z)' if context.mirrored else 'sv(z)', *bounds)} }}"
        case Chain():
            return f"the flows u between neighbours along {piece.axis} with {_regions(piece, 'u')}"
        case Clique():
            return f"the flows u between all pairs along {piece.axis} with {_regions(piece, 'u')}"
        case RowDifferences():
            return f"the flows between rows i < j of dual norm at most {readable(piece.weight)}"
        case Intersection():
            return f"the intersection of {' and '.join(_piece(context, part) for part in piece.parts)}"
        case RegisteredSet():
            return f"{piece.name} (its cells and invariances are declared, not proved)"
    return "a convex set with no known projection"


def describe_set(context: ProgramContext, pieces: tuple[Piece, ...]) -> str:
    return f"C is {' + '.join(_piece(context, piece) for piece in pieces)}"


def describe_cells(context: ProgramContext, cell: Cell) -> str:
    if set(cell) == {SINGLE}:
        return "single entries"
    return "one cell" if set(cell) == {ALL} else f"the cells {_entry(context, 'z', cell)}"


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
