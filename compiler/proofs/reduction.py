"""The four checks. The group says which projections average; the set's cells say which of them x allows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from cse.compiler.extensions import registry
from cse.compiler.forms.generators import GeneratorForm, as_spectral
from cse.compiler.forms.omission import set_terms
from cse.compiler.forms.pieces import (
    Ball,
    Box,
    Chain,
    Piece,
    RegisteredSet,
    RowDifferences,
    SpectralBox,
    kinds,
)
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import Pieces
from cse.compiler.forms.symbols import INFINITY, ZERO
from cse.compiler.forms.term_patterns import ALL, SINGLE, Cell, join
from cse.compiler.proofs.claims import ProofStep, quoted
from cse.compiler.proofs.names import Names
from cse.compiler.proofs.rules import Outside, cells_text, fusion_test
from cse.compiler.proofs.screens import Screen, best_screen, entry_screen
from cse.compiler.proofs.separability import adds_over_blocks
from cse.dsl.diagnostics import Span

_MINIMAL = "yes: least squares is one of the estimators that it serves, and its solution {} the reduced {}"
_AVERAGING = {
    "entries": "zeroing any entries is an average of sign flips",
    "blocks": "zeroing all entries between blocks of variables is an average of sign flips",
    "rows and columns": "zeroing all entries between blocks of rows and columns is an average of sign flips",
    "means": "replacing any rows by their mean is an average of permutations",
}
_SPELT_OUT = {
    "SLT": "single-linkage thresholding",
    "SLT+": "single-linkage thresholding from above",
    "SLT-": "single-linkage thresholding from below",
}
Method = Literal[
    "none", "entries", "blocks", "rows and columns", "diagonal", "pooling", "fusion", "screening"
]


@dataclass(frozen=True)
class ReductionRule:
    """A derived reduction.

    A mask keeps the cells in which x leaves C, or `screen` if there is one. Of those it keeps only the
    entries in which x leaves `box`, if there is one.
    """

    method: Method = "none"
    kind: str = "none"
    # The rule, and then what follows from it.
    statements: tuple[str, ...] = ("the whole problem is solved",)
    cell: Cell = ()
    screen: Screen | None = None
    box: Box | None = None
    reduces_input: bool = True
    is_separable: bool = False
    minimal: str | None = None
    steps: tuple[ProofStep, ...] = field(default=(), compare=False)

    @property
    def title(self) -> str:
        meaning = _SPELT_OUT.get(self.kind.removeprefix("bipartite "))
        return f"{self.kind} ({meaning})" if meaning else self.kind


def derive(
    context: ProgramContext, group: registry.Group, generator: GeneratorForm, pieces: Pieces
) -> ReductionRule:
    masks = group.masks[context.space.kind]
    if masks == "nothing":
        return no_reduction("no symmetry is used")
    if group.rotates and _factors_in_basis_of_x(context, generator, pieces):
        return _diagonal(context, pieces[0])
    through = ("its sign changes are enough",) if group.rotates else ()
    averaging = ProofStep(
        "Averaging", True, (f"{_AVERAGING[masks]}, so it never raises the generator", *through)
    )
    if masks == "means":
        return _means(context, averaging, generator, pieces)
    return _mask(context, masks, averaging, generator, pieces)


def _all_hold(*reasons: Sequence[str]) -> tuple[ProofStep, ...]:
    checks = ("Averaging", "Dual feasibility", "Dual invariance", "Separability")
    return tuple(ProofStep(name, True, tuple(why)) for name, why in zip(checks, reasons, strict=True))


def no_reduction(because: str) -> ReductionRule:
    return ReductionRule(statements=(f"the whole problem is solved, since {because}",))


def _mask(
    context: ProgramContext,
    masks: Literal["entries", "blocks", "rows and columns"],
    averaging: ProofStep,
    generator: GeneratorForm,
    pieces: Pieces,
) -> ReductionRule:
    cell, screen, box = join(*(piece.cell for piece in pieces)), None, None
    if not _can_drop_cells(masks, cell, pieces):
        if not (found := best_screen(context, masks)):
            return no_reduction(_obstacle(context, masks))
        cell, screen = found
    tested = screen.pieces if screen else pieces
    # Masks that pass may be applied one after another.
    if masks == "entries" and set(cell) != {SINGLE}:
        box = entry_screen(context)

    names = Names(context)
    reduces_input = all(piece.holds_zero(context, diagonal=masks != "blocks") for piece in tested)
    invariance = f"0 lies in every cell that can go, so {names.input} may be set to 0 there too"
    if not reduces_input:
        invariance = (
            f"0 may lie outside a cell that can go, so only theta is set to 0 there, and not {names.input}"
        )
    is_separable, separability = _separates(masks, generator, screen.ties if screen else ())
    rule = ReductionRule(
        masks, cell=cell, screen=screen, box=box, reduces_input=reduces_input, is_separable=is_separable
    )
    feasibility = ProofStep("Dual feasibility", True, tuple(_why_feasible(names, rule, tested)))
    steps = averaging, feasibility, ProofStep("Dual invariance", reduces_input, (invariance,)), separability
    return replace(_named(names, rule, tested), steps=steps)


def _why_feasible(names: Names, rule: ReductionRule, tested: Pieces) -> Iterator[str]:
    screen, subject = rule.screen or Screen(), "the rest of C" if rule.screen else "C"
    if screen.absorbed:
        yield f"zeroing whole cells never raises {quoted(*screen.absorbed)}, which may join the generator"
    for span in screen.flat:
        yield f"{quoted(span)} still holds when an entry of z moves to where its own term is 0"
    if screen.is_intersection:
        yield "C is an intersection, so an entry may be zeroed when every one of the sets allows it"
    else:
        cells = cells_text(names, join(*(piece.cell for piece in tested)))
        yield f"{subject} is a product over {cells}; a cell may be zeroed when {names.input} lies in it"
    if any(isinstance(piece, RegisteredSet) for piece in tested):
        yield "the cells and invariances of a registered set are declared, not proved"
    if rule.box is not None:
        yield "an entry in its own interval may go alone, since zeroing it never raises the other terms"
    if rule.method == "blocks" and rule.cell[-1] != SINGLE:
        yield "the diagonal stays and no cell may be cut, so each group stays in one block"


def _can_drop_cells(masks: Method, cell: Cell, pieces: Pieces) -> bool:
    """Whether the group has a mask that zeroes some cell whole, and the cell has a test."""
    if not all(piece.has_cell_test for piece in pieces):
        return False
    if masks == "blocks":
        return cell[-1] == cell[-2] != ALL
    return set(cell) != {ALL} or (
        masks == "entries" and kinds(pieces) in ([Ball], [Box, Ball], [RegisteredSet])
    )


def _obstacle(context: ProgramContext, masks: Method) -> str:
    program = context.program
    ties = [span for span, own in set_terms(context, program.support) if kinds(own) != [Box]]
    zeros = "entries" if masks == "entries" else "blocks"
    penalty = quoted(*ties or [program.support.span])
    return f"no test of {program.input.name} is known that finds zero {zeros} under {penalty}"


def _statements(names: Names, rule: ReductionRule, tested: Pieces) -> tuple[str, ...]:
    outside, unit = Outside(names, names.input, is_between=rule.method == "blocks"), rule.cell
    if rule.method == "entries":
        kept = f"keep {names.on(unit).of('theta')} when {outside(tested, unit)}"
        if rule.box is None:
            return kept, "all other entries of theta are 0"
        within = f"of those, keep {names.of('theta')} when {outside((rule.box,), rule.box.cell)}"
        return kept, within, "all other entries of theta are 0"
    unit = (ALL,) * (len(unit) - 2) + unit[-2:]
    first, second = map(names.on(unit).place, "ij")
    if rule.method == "blocks":
        ends = f"{'variables' if unit[-1] == SINGLE else 'groups'} {first} and {second}"
    else:
        ends = " and ".join(
            f"{line} {place}"
            if tag == SINGLE
            else f"all {line}s"
            if tag == ALL
            else f"the {line}s in {place}"
            for line, tag, place in zip(("row", "column"), unit, (first, second))
        )
    return f"link {ends} when {outside(tested, unit)}", "theta is 0 between the connected components"


def _named(names: Names, rule: ReductionRule, tested: Pieces) -> ReductionRule:
    """The rule is already fixed; this only finds the words for it."""
    first, shape = tested[0], "cells"
    is_by_entry = rule.method != "entries" or set(rule.cell) == {SINGLE}
    if len(tested) == 1 and isinstance(first, Box) and is_by_entry:
        bounded = (first.lower.off != -INFINITY, first.upper.off != INFINITY)
        shape = {(False, True): "above", (True, False): "below"}.get(bounded, "interval")
    if rule.method == "entries":
        kind = {"interval": "hard thresholding", "cells": "block thresholding"}.get(
            shape, "one-sided thresholding"
        )
        if (
            isinstance(first, Box)
            and shape in ("above", "below")
            and ZERO in (first.lower.off, first.upper.off)
        ):
            kind = "positive part" if shape == "above" else "negative part"
        if set(rule.cell) == {ALL} and isinstance(first, RegisteredSet):
            kind = "all or nothing"
        provable = len(tested) == 1 and (
            isinstance(first, Box) or (isinstance(first, Ball) and first.order == 2)
        )
        minimal = _MINIMAL.format("determines", names.input)
        minimal = minimal if provable and rule.reduces_input and not rule.screen else "not established"
    else:
        kind = {"above": "SLT+", "below": "SLT-"}.get(shape, "SLT")
        kind = kind if rule.method == "blocks" else f"bipartite {kind}"
        minimal = "an open question: no finer blocks pass these checks, but another kind of reduction might"
        minimal = minimal if not rule.screen else "not established"
    if not rule.reduces_input:
        kind = "screening of theta" if rule.method == "entries" else "block splitting of theta"
    return replace(rule, kind=kind, statements=_statements(names, rule, tested), minimal=minimal)


def _separates(masks: Method, generator: GeneratorForm, ties: tuple[Span, ...]) -> tuple[bool, ProofStep]:
    """Whether blocks can be solved apart."""

    def verdict(is_separable: bool, holds: bool, reason: str) -> tuple[bool, ProofStep]:
        return is_separable, ProofStep("Separability", holds, (reason,))

    tied = (
        f"ties the {'kept entries' if masks == 'entries' else 'blocks'} together, so they are solved jointly"
    )
    if ties:
        return verdict(False, False, f"{quoted(*ties)} {tied}")
    for clause, _, slot in generator.clauses:
        if slot not in ("spectral", "entrywise") and not adds_over_blocks(clause):
            return verdict(False, False, f"{quoted(clause.span)} {tied}")
    if generator.spectral.total or generator.entrywise.total:
        return verdict(
            False, True, "all terms add over blocks, but for the bound on a total: they share its multiplier"
        )
    if masks == "entries":
        return verdict(False, True, "all terms add over cells, so only the kept ones are solved")
    return verdict(True, True, "all terms add over blocks, so each block can be solved apart")


def _factors_in_basis_of_x(context: ProgramContext, generator: GeneratorForm, pieces: Pieces) -> bool:
    if context.space.kind == "stack" or kinds(pieces) != [SpectralBox]:
        return False
    return not generator.opaque and not generator.couplings and as_spectral(generator.entrywise) is not None


def _diagonal(context: ProgramContext, piece: Piece) -> ReductionRule:
    assert isinstance(piece, SpectralBox)
    names = Names(context)
    basis, value = (
        ("eigenvectors", "eigenvalue") if context.mirrored else ("singular vectors", "singular value")
    )
    x = names.input
    steps = _all_hold(
        [f"sign changes along the {basis} of {x} average to keeping the diagonal in that basis"],
        [f"in that basis C is an interval for each {value}"],
        [f"{x} is diagonal in its own basis, and 0 lies in every cell that can go"],
        [f"the generator depends only on the {value}s, so a problem in those is left"],
    )
    shared = f"theta has the {basis} of {x}"
    if context.mirrored:
        return ReductionRule(
            "diagonal", statements=(f"{shared}, and every eigenvalue is solved for",), steps=steps
        )
    statements = f"keep a singular value when sv({x}) > {names(piece.upper.off)}", shared
    minimal = _MINIMAL.format("determines", x)
    return ReductionRule(
        "diagonal", "spectral thresholding", statements, (SINGLE,), minimal=minimal, steps=steps
    )


def order_direction(pieces: Pieces) -> int:
    """1 if the set is the polar of the increasing cone, -1 for the decreasing one, else 0."""
    if len(pieces) != 1 or not isinstance(chain := pieces[0], Chain):
        return 0
    cones = {(-INFINITY, ZERO): 1, (ZERO, INFINITY): -1}
    off_diagonal, diagonal = zip(chain.lower, chain.upper)
    return cones.get(off_diagonal, 0) if off_diagonal == diagonal else 0


def _means(
    context: ProgramContext, averaging: ProofStep, generator: GeneratorForm, pieces: Pieces
) -> ReductionRule:
    names = Names(context)
    x = names.input
    if context.space.kind == "vector" and order_direction(pieces) and not generator.opaque:
        steps = _all_hold(
            averaging.reasons,
            [f"C holds theta in order, and {x} less the mean of its pool of adjacent violators lies in C"],
            [f"averaging neighbours maps C into itself, so {x} may be pooled too"],
            [f"the pooled {x} is in order, and so is its solution with no constraint"],
        )
        statements = (f"replace each pool of adjacent violators in {x} by its mean",)
        return ReductionRule("pooling", "pooling", statements, minimal=_MINIMAL.format("is", x), steps=steps)
    if len(pieces) == 1 and isinstance(pieces[0], RowDifferences):
        steps = _all_hold(
            averaging.reasons,
            ["in a set that passes the test below, the pull between members can balance all other pulls"],
            [f"it also absorbs their deviations from the set's mean, so {x} may be averaged too"],
            ["the penalty joins no two components of its graph"],
        )
        minimal = "no: the test is only sufficient, and the solver finds and certifies the other fusions"
        return ReductionRule(
            "fusion", "fusion", (fusion_test(names, pieces[0]),), minimal=minimal, steps=steps
        )
    return no_reduction("means are proved safe only under an order, or one sum of distances between rows")
