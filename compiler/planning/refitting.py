"""A program with its penalties taken out and chosen entries held at 0, as a program of its own."""

from collections.abc import Iterator

from cse.compiler.forms.pieces import (
    Bounded,
    Box,
    NormBall,
    Opaque,
    Piece,
    RegisteredSet,
    SortedBall,
    SpectralBox,
)
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import normal_set
from cse.compiler.forms.symbols import INFINITY
from cse.dsl import program as ast
from cse.dsl.diagnostics import Source
from cse.dsl.syntax import Syntax, parse
from cse.errors import InputError

# The groups that move no entry, and so leave any pattern of zeros as it is.
SIGN_GROUPS = ("none", "signs", "switching", "row_column_signs")
# A term with one of these also bounds theta's domain, and is a likelihood's own.
LIKELIHOOD_FUNCTIONS = {"log", "logdet", "ising"}


def refit_sources(program: ast.TypedProgram) -> tuple[Source, ...]:
    """Two parameters are added last: a factor of 0, and an array that is inf at each zero and else 0."""
    source, space = program.sources[0], program.space
    pieces = normal_set(ProgramContext(program), program.support)
    _require_zeros(program, pieces)
    stem = "refit"
    while stem in source.text:
        stem += "_"
    estimator = next(item for item in parse(source) if item.span.start == program.span.start)
    statements = {part.kind: part for part in estimator.parts}
    entry = ", ".join(f"{stem}_{axis}" for axis in range(len(space.shape)))
    support = f"{{ abs(z[{entry}]) <= {stem}_zeros[{entry}] }}"
    if any(map(_may_constrain, pieces)):  # 0 times a set leaves the directions in which it is unbounded
        own = statements["support"].parts[0]
        has_no_braces = own.parts[0].bare.kind in ("comparison", "quantified", "free")
        text = f"{{ {own.span.text} }}" if has_no_braces else f"({own.parts[0].span.text})"
        support += f" + {stem}_factor * {text}"
    edits = [(statements["support"].span, f"support {support}")]
    edits += [(term.span, "0") for term in _penalties(program, statements)]
    if program.symmetry.group not in SIGN_GROUPS:
        edits.append((program.symmetry.span, "symmetry none"))
    end = estimator.span.end - 1
    text = (
        f"{source.text[:end]} param {stem}_factor >= 0 param {stem}_zeros : {space} >= 0 {source.text[end:]}"
    )
    for span, replacement in sorted(edits, key=lambda edit: -edit[0].start):
        text = text[: span.start] + replacement + text[span.end :]
    return Source(source.name, text, source.imports), *program.sources[1:]


def _require_zeros(program: ast.TypedProgram, pieces: tuple[Piece, ...]) -> None:
    if isinstance(program.support, ast.Parts):
        cause = "is a sum of parts, which only their penalties tell apart"
    elif any(isinstance(piece, SpectralBox) for piece in pieces):
        cause = "has a penalty on its spectrum, so its structure is a rank"
    elif not any(isinstance(each, Box | NormBall | SortedBall | RegisteredSet | Opaque) for each in pieces):
        cause = "has no penalty that sets entries to 0"
    else:
        return
    raise InputError(f"refit() keeps the zeros of theta, but in '{program.name}' theta {cause}")


def _may_constrain(piece: Piece) -> bool:
    """Whether it may ask more of theta than zeros, which the fit has already."""
    if not isinstance(piece, Bounded):
        return isinstance(piece, Opaque | RegisteredSet)
    if isinstance(piece, NormBall):
        return False
    is_even = all(lower == -upper for lower, upper in zip(piece.lower, piece.upper))
    return not is_even or (not isinstance(piece, Box) and any(each.has(INFINITY) for each in piece.upper))


def _words(node: Syntax) -> set[str]:
    return {part.word for part in node.walk() if part.kind == "name"}


def _penalties(program: ast.TypedProgram, statements: dict[str, Syntax]) -> Iterator[Syntax]:
    """Terms in theta alone, such as a ridge, beside a design's loss or times a parameter that may be 0."""
    data = {"eta", program.input.name, *([program.design.name] if program.design else [])}
    levels = {
        each.name
        for each in program.parameters
        if each.type.kind == "real"
        and any(
            bound.operator == ">=" and isinstance(bound.limit, ast.Number) and bound.limit.value == 0
            for bound in each.bounds
        )
    }

    def search(node: Syntax, is_optional: bool) -> list[Syntax]:
        """The largest such terms within `node`."""
        if "theta" not in (words := _words(node)):
            return []
        if is_optional and not words & (data | LIKELIHOOD_FUNCTIONS):
            return [node]
        inner = []
        if node.kind in ("parentheses", "quantified"):
            inner = [node.parts[0]]
        elif node.kind == "unary":
            inner = [node.parts[1]]
        elif node.callee == "sum":
            inner = list(node.parts[1:])
        elif node.kind == "binary":
            left, operator, right = node.parts
            factors = [each for each in (left, right) if not _words(each) & {"theta", "eta"}]
            if operator.word in "+-" or (operator.word in "*/" and factors):
                inner = [each for each in (left, right) if _words(each) & {"theta", "eta"}]
                is_optional |= operator.word == "*" and bool(_words(factors[0]) & levels)
        found = [term for each in inner for term in search(each, is_optional)]
        return [node] if inner and found == inner else found

    formula = statements["loss" if program.is_loss else "generator"].parts[0]
    return (term for term in search(formula, program.design is not None) if term is not formula)
