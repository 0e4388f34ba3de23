"""The four checks. The group says which projections average; the set's cells say which of them x allows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from cse.compiler.extensions import registry
from cse.compiler.forms.generators import GeneratorForm, as_spectral
from cse.compiler.forms.notation import readable
from cse.compiler.forms.pieces import (
    Ball,
    Box,
    Chain,
    Opaque,
    Piece,
    RegisteredSet,
    RowDifferences,
    SpectralBox,
)
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import Pieces
from cse.compiler.forms.symbols import INFINITY, ZERO
from cse.compiler.forms.term_patterns import ALL, SINGLE, Cell, join
from cse.compiler.proofs.claims import ProofStep, quoted
from cse.compiler.proofs.screens import Screen, best_screen, screen_on
from cse.compiler.proofs.separability import adds_over_blocks
from cse.compiler.proofs.wording import AVERAGING, describe_cells, describe_set, outside_interval
from cse.dsl.diagnostics import Span

_MINIMAL = "yes: least squares is one of the estimators that it serves, and its solution {} Qx"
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
    statement: str = "keep everything"
    cell: Cell = ()
    screen: Screen | None = None
    box: Box | None = None
    reduces_input: bool = True
    is_separable: bool = False
    minimal: str = "there is nothing to minimise"
    steps: tuple[ProofStep, ...] = field(default=(), compare=False)


def derive(
    context: ProgramContext, group: registry.Group, generator: GeneratorForm, pieces: Pieces
) -> ReductionRule:
    masks = group.masks[context.space.kind]
    if masks == "nothing":
        return _no_reduction(ProofStep("Averaging", None, ("with no symmetry, only Q = I averages",)), None)
    if group.rotates and _factors_in_basis_of_x(context, generator, pieces):
        return _diagonal(context, pieces[0])
    through = ("its sign changes are enough",) if group.rotates else ()
    averaging = ProofStep("Averaging", True, (AVERAGING[masks], *through))
    if masks == "means":
        return _means(context, averaging, generator, pieces)
    return _mask(context, masks, averaging, generator, pieces)


def _all_hold(*reasons: Sequence[str]) -> tuple[ProofStep, ...]:
    checks = ("Averaging", "Dual feasibility", "Dual invariance", "Separability")
    return tuple(ProofStep(name, True, tuple(why)) for name, why in zip(checks, reasons, strict=True))


def _no_reduction(averaging: ProofStep, obstacle: str | None) -> ReductionRule:
    feasibility = ProofStep(
        "Dual feasibility", False if obstacle else None, (obstacle or "nothing is dropped",)
    )
    idle = [ProofStep(name, None, ("nothing is dropped",)) for name in ("Dual invariance", "Separability")]
    return ReductionRule(steps=(averaging, feasibility, *idle))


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
            return _no_reduction(averaging, _obstacle(context, masks, pieces))
        cell, screen = found
    tested = screen.pieces if screen else pieces
    # Masks that pass may be applied one after another.
    if masks == "entries" and set(cell) != {SINGLE}:
        match screen_on(context, masks, (SINGLE,) * len(cell)):
            case Screen(pieces=(Box() as intervals,)):
                box = intervals

    reasons = [describe_set(context, pieces)]
    if screen and screen.absorbed:
        reasons.append(f"no such mask raises {quoted(*screen.absorbed)}, so it may count as part of A")
    if screen:
        reasons.append(f"a cell may be zeroed when x lies in {describe_set(context, tested)[5:]}")
    else:
        reasons.append(
            f"C is a product over {describe_cells(context, cell)}; a cell may be zeroed when x lies in it"
        )
    if box is not None:
        reasons.append(
            "an entry in its interval may go alone, since the rest of C is closed under zeroing entries"
        )
    if masks == "blocks" and cell[-1] != SINGLE:
        reasons.append("the diagonal stays and no cell may be cut, so each group stays in one block")
    reduces_input = all(piece.holds_zero(context, diagonal=masks != "blocks") for piece in tested)
    invariance = "0 lies in every cell that can go, so x may be replaced by Qx"
    if not reduces_input:
        invariance = "0 is not known to lie in every cell that can go, so theta is reduced and x is not"
    is_separable, separability = _separates(masks, generator, screen.ties if screen else ())
    steps = (
        averaging,
        ProofStep("Dual feasibility", True, tuple(reasons)),
        ProofStep("Dual invariance", reduces_input, (invariance,)),
    )
    rule = ReductionRule(
        masks, cell=cell, screen=screen, box=box, reduces_input=reduces_input, is_separable=is_separable
    )
    return replace(_named(context, rule, tested), steps=(*steps, separability))


def _can_drop_cells(masks: Method, cell: Cell, pieces: Pieces) -> bool:
    """Whether the group has a mask that zeroes some cell whole, and the cell has a test."""
    if not all(piece.has_cell_test for piece in pieces):
        return False
    if masks == "blocks":
        return cell[-1] == cell[-2] != ALL
    return set(cell) != {ALL} or (
        masks == "entries" and [type(p) for p in pieces] in ([Ball], [Box, Ball], [RegisteredSet])
    )


def _obstacle(context: ProgramContext, masks: Method, pieces: Pieces) -> str:
    for piece in pieces:
        if isinstance(piece, Opaque):
            return f"{quoted(piece.span)} has no cells that the compiler can test"
    reason = (
        "that cell holds the diagonal, which stays" if masks == "blocks" else "no part of it can go alone"
    )
    return f"{describe_set(context, pieces)}; it ties all entries into one cell, and {reason}"


def _named(context: ProgramContext, rule: ReductionRule, tested: Pieces) -> ReductionRule:
    """The rule is already fixed; this only finds the words for it."""
    first = tested[0]
    shape = "cells"
    if (
        len(tested) == 1
        and isinstance(first, Box)
        and (rule.method != "entries" or set(rule.cell) == {SINGLE})
    ):
        bounded = (first.lower.off != -INFINITY, first.upper.off != INFINITY)
        shape = {(False, True): "above", (True, False): "below"}.get(bounded, "interval")
        test = outside_interval(context, first)
    else:
        test = "x lies outside the cell" + (" and the entry outside its interval" if rule.box else "")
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
        statement = f"keep an entry when {test}"
        provable = len(tested) == 1 and (
            isinstance(first, Box) or (isinstance(first, Ball) and first.order == 2)
        )
        minimal = _MINIMAL.format("determines")
        minimal = minimal if provable and rule.reduces_input and not rule.screen else "not established"
    else:
        kind = {"above": "SLT+", "below": "SLT-"}.get(shape, "SLT")
        kind = kind if rule.method == "blocks" else f"bipartite {kind}"
        ends = "variables i and j" if rule.method == "blocks" else "row i and column j"
        statement = f"link {ends} when {test}; keep the blocks of the connected components"
        minimal = "an open question: no smaller mask of this kind passes, but another statistic might"
        minimal = minimal if not rule.screen else "not established"
    if not rule.reduces_input:
        kind = "screening of theta" if rule.method == "entries" else "block splitting of theta"
    return replace(rule, kind=kind, statement=statement, minimal=minimal)


def _separates(masks: Method, generator: GeneratorForm, ties: tuple[Span, ...]) -> tuple[bool, ProofStep]:
    """Whether blocks can be solved apart."""

    def verdict(is_separable: bool, holds: bool, reason: str) -> tuple[bool, ProofStep]:
        return is_separable, ProofStep("Separability", holds, (reason,))

    if ties:
        return verdict(False, False, f"{quoted(*ties)} ties the blocks together, so they are solved jointly")
    for clause, _, slot in generator.clauses:
        if slot not in ("spectral", "entrywise") and not adds_over_blocks(clause):
            return verdict(
                False, False, f"{quoted(clause.span)} does not add over blocks, so they are solved jointly"
            )
    if generator.spectral.total or generator.entrywise.total:
        return verdict(
            False, True, "all terms add over blocks, but for the bound on a total: they share its multiplier"
        )
    if masks == "entries":
        return verdict(False, True, "all terms add over cells, and the kept cells are solved in one pass")
    return verdict(True, True, "all terms add over blocks, so each block is solved apart")


def _factors_in_basis_of_x(context: ProgramContext, generator: GeneratorForm, pieces: Pieces) -> bool:
    if context.space.kind == "stack" or [type(piece) for piece in pieces] != [SpectralBox]:
        return False
    return not generator.opaque and not generator.couplings and as_spectral(generator.entrywise) is not None


def _diagonal(context: ProgramContext, piece: Piece) -> ReductionRule:
    assert isinstance(piece, SpectralBox)
    basis = "eigenvectors" if context.mirrored else "singular vectors"
    steps = _all_hold(
        [f"sign changes along the {basis} of x average to keeping the diagonal in that basis"],
        [describe_set(context, (piece,)), "in that basis C is an interval for each value"],
        ["x is diagonal in its own basis, and 0 lies in every cell that can go"],
        ["the generator depends only on the spectrum, so a vector problem is left"],
    )
    if context.mirrored:
        statement = "solve for the eigenvalues; none is dropped, as the diagonal stays"
        return ReductionRule("diagonal", statement=statement, steps=steps)
    statement = f"keep a singular value when it exceeds {readable(piece.upper.off)}"
    minimal = _MINIMAL.format("determines")
    return ReductionRule(
        "diagonal", "spectral thresholding", statement, (SINGLE,), minimal=minimal, steps=steps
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
    described = describe_set(context, pieces)
    if context.space.kind == "vector" and order_direction(pieces) and not generator.opaque:
        steps = _all_hold(
            averaging.reasons,
            [described, "within a pool of adjacent violators, x - Qx lies in C"],
            ["averaging neighbours maps C into itself, so x may be replaced by Qx"],
            ["Qx is in order, and so is its solution with no penalty"],
        )
        statement = "replace each pool of adjacent violators by its mean"
        return ReductionRule("pooling", "pooling", statement, minimal=_MINIMAL.format("is"), steps=steps)
    if len(pieces) == 1 and isinstance(pieces[0], RowDifferences):
        test = "dual_norm(x[i,:] - x[j,:]) <= size(F) * r[i,j] - sum(abs(r[i,k] - r[j,k]) for k outside F)"
        steps = _all_hold(
            averaging.reasons,
            [described, f"with r those bounds, a set F of rows passes if {test} in it"],
            ["the same test lets the flows within F absorb x - Qx"],
            ["no flow joins the components of the graph"],
        )
        statement = "replace each set of rows that passes by its mean"
        minimal = "no: the test is only sufficient, and the solver finds and certifies the other fusions"
        return ReductionRule("fusion", "fusion", statement, minimal=minimal, steps=steps)
    return _no_reduction(averaging, f"{described}; no mean of rows is known to keep x - C")
