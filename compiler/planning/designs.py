"""The proof and the problem of a program with a design."""

import math
from contextlib import suppress
from dataclasses import replace

import sympy

from cse.compiler.extensions import registry
from cse.compiler.forms.generators import GeneratorForm, normal_generator
from cse.compiler.forms.losses import RowLoss, UnsupportedTerm, is_by_entry, row_loss
from cse.compiler.forms.ranges import ANYTHING
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import normal_set
from cse.compiler.forms.symbols import COORDINATE
from cse.compiler.forms.term_patterns import join
from cse.compiler.forms.terms import Clause
from cse.compiler.planning.problem import NormalProblem
from cse.compiler.planning.regression import Unsuited, loss_clauses, smooth_loss, with_design
from cse.compiler.planning.smooth import smooth_form
from cse.compiler.proofs.claims import ProofStep, prove_convexity, prove_symmetry, quoted, unproved_generator
from cse.compiler.proofs.curvature import is_convex_term
from cse.compiler.proofs.losses import (
    ResponseRange,
    bends_downwards_somewhere,
    bends_upwards,
    is_differentiable,
    response_ranges,
)
from cse.compiler.proofs.names import Names
from cse.compiler.proofs.reduction import ReductionRule, no_reduction
from cse.compiler.proofs.rules import Outside, cells_text, interval_text
from cse.dsl import program as ast

# A loss may be convex only for such responses, as `y * exp(-eta)` is. The fit then checks them.
RESPONSES = (ANYTHING, (0.0, math.inf), (0.0, 1.0))


def design_problem(program: ast.TypedProgram) -> tuple[NormalProblem, tuple[ProofStep, ...], ReductionRule]:
    context, form, convexity = _convex(program)
    problem = NormalProblem(context, form, normal_set(context, program.support))
    if context.response != ANYTHING:
        problem = replace(
            problem, ranges=(ResponseRange("entries", *map(sympy.nsimplify, context.response)),)
        )
    claims = [convexity]
    if program.symmetry.group != "none":
        claims.append(prove_symmetry(context, form, registry.GROUPS[program.symmetry.group]))
    try:
        loss = smooth_loss(context, form)
        claims.append(ProofStep("Smoothness", True, (_smoothness(loss),)))
        problem = replace(
            problem, ranges=tuple(dict.fromkeys(problem.ranges + response_ranges(context, loss)))
        )
        regression, pieces = with_design(context, form, loss, problem.pieces)
        problem = replace(problem, regression=regression, pieces=pieces)
        rule = _safe_screening(problem)
    except Unsuited as obstacle:
        problem = replace(problem, smooth=smooth_form(context, problem.pieces))
        rule = no_reduction(f"safe screening does not apply: {obstacle}")
    if problem.ranges or problem.regression:
        claims.append(ProofStep("Response", None, _response(problem)))
    return problem, tuple(claims), rule


def _convex(program: ast.TypedProgram) -> tuple[ProgramContext, GeneratorForm, ProofStep]:
    """In the widest range of responses for which it is proved."""
    contexts = [ProgramContext(program, response) for response in RESPONSES]
    clauses = loss_clauses(normal_generator(contexts[0], program.generator))
    context = next((each for each in contexts if not _doubtful(each, clauses)), None)
    if context is None:
        raise unproved_generator(contexts[0], _doubtful(contexts[0], clauses)[0].span)
    form = normal_generator(context, program.generator)
    others = tuple(each for each in form.clauses if each[0] not in clauses)
    step = prove_convexity(context, replace(form, clauses=others))
    own = f"{quoted(*(clause.span for clause in clauses))}: convex in eta, which is affine in theta"
    reasons = step.reasons if others or form.entrywise.spans else ()
    return context, form, replace(step, reasons=(own, *reasons)) if clauses else step


def _doubtful(context: ProgramContext, clauses: list[Clause]) -> list[Clause]:
    """The terms that are not proved convex.

    The formulas of an entry may be convex only together, like the two halves of a cross-entropy.
    """
    by_entry = list(filter(is_by_entry, clauses))
    with suppress(UnsupportedTerm):
        entry = row_loss(context, by_entry).entry
        if bends_upwards(context, entry):
            clauses = [clause for clause in clauses if clause not in by_entry]
        elif is_differentiable(context, entry) and bends_downwards_somewhere(context, entry):
            return by_entry  # the rules of composition would be slow to fail
    return [clause for clause in clauses if not is_convex_term(context, clause.body)]


def _smoothness(loss: RowLoss) -> str:
    text = "the slope is continuous and the curvature finite at every eta"
    return text + ("; a row's Hessian is a diagonal plus rank one" if loss.row else "")


def _response(problem: NormalProblem) -> tuple[str, ...]:
    given, names = problem.context.program.input, Names(problem.context).along_rows()
    row = names.index["i"]
    subjects = {
        "entries": f"{given.name}[{row}{',' + names.index['j'] if given.space.shape[1:] else ''}]",
        "totals": f"sum({given.name}[{row},:])",
        "norms": f"norm({given.name}[{row},:])",
    }
    rules = [interval_text(names, subjects[each.of], each.lower, each.upper) for each in problem.ranges]
    if not rules:
        return ("no value is ruled out",)
    why = "the range of the loss's slope" if problem.context.response == ANYTHING else "convexity"
    return (f"{why} asks for {' and '.join(rules)}; a fit names the first row outside that",)


def _safe_screening(problem: NormalProblem) -> ReductionRule:
    context, regression = problem.context, problem.regression
    assert regression
    names, design = Names(context), context.program.design
    assert design
    cell = join(*(piece.cell for piece in problem.pieces))
    cells, half = cells_text(names, cell), "the symmetric part of " if context.mirrored else ""
    reasons = [
        f"C is a product over {cells}, and theta is 0 on a cell if z lies strictly inside it",
        f"z is {half}{design.name}' times the residual at the solution",
    ]
    keep, test = names.on(cell).of("theta"), Outside(names, "z", relation=">=")(problem.pieces, cell)
    if regression.bound is None:
        reasons.append("no bound on the curvature is known, so the solver keeps a working set of cells")
        statements = (
            f"keep {keep} only when {test}",
            "every cell outside the working set is checked at the end",
        )
    else:
        bound = sympy.Add(*(sympy.Mul(*product) for product in regression.bound))
        over = ", at its largest" if bound.has(*COORDINATE.values()) else ""
        reasons.append(
            f"the curvature is at most L = {names.along_rows()(bound)}{over}, so the residual at the "
            "solution lies within sqrt(2 * L * gap) of a feasible one"
        )
        statements = (
            f"keep {keep} only when, for some residual in that ball, {test}",
            "all other entries of theta are 0",
        )
    minimal = "no: with a design the data stay whole, and only theta is reduced"
    steps = (ProofStep("Screening", True, tuple(reasons)),)
    return ReductionRule("screening", "safe screening", statements, minimal=minimal, steps=steps)
