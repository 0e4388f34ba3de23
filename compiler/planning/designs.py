"""The proof and the problem of a program with a design."""

import math
from contextlib import suppress
from dataclasses import replace

import sympy

from cse.compiler.extensions import registry
from cse.compiler.forms.generators import GeneratorForm, normal_generator
from cse.compiler.forms.losses import RowLoss, UnsupportedTerm, is_by_entry, row_loss
from cse.compiler.forms.notation import interval_text, readable
from cse.compiler.forms.ranges import ANYTHING
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import normal_set
from cse.compiler.forms.term_patterns import join
from cse.compiler.forms.terms import Clause
from cse.compiler.planning.problem import NormalProblem
from cse.compiler.planning.regression import Unsuited, loss_clauses, smooth_loss, with_design
from cse.compiler.proofs.claims import ProofStep, prove_convexity, prove_symmetry, quoted, unproved_generator
from cse.compiler.proofs.curvature import curvature
from cse.compiler.proofs.losses import (
    ResponseRange,
    bends_downwards_somewhere,
    bends_upwards,
    is_differentiable,
    response_ranges,
)
from cse.compiler.proofs.reduction import ReductionRule
from cse.compiler.proofs.wording import describe_cells, describe_set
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
        reasons = (str(obstacle), "so the whole problem goes to a conic solver")
        rule = ReductionRule(steps=(ProofStep("Screening", False, reasons),))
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
    return [clause for clause in clauses if not curvature(context, clause.body, symmetric_use=True).convex]


def _smoothness(loss: RowLoss) -> str:
    text = "the slope is continuous and the curvature finite at every eta"
    return text + ("; a row's Hessian is a diagonal plus rank one" if loss.row else "")


def _response(problem: NormalProblem) -> tuple[str, ...]:
    given = problem.context.program.input
    subjects = {
        "entries": f"{given.name}[{'i,j' if given.space.shape[1:] else 'i'}]",
        "totals": f"sum({given.name}[i,:])",
        "norms": f"norm({given.name}[i,:])",
    }
    rules = [interval_text(subjects[each.of], each.lower, each.upper) for each in problem.ranges]
    if not rules:
        return ("no value is ruled out",)
    why = "the closed range of the slope" if problem.context.response == ANYTHING else "convexity"
    return (f"{why} asks for {' and '.join(rules)}; a fit names the first row that fails",)


def _safe_screening(problem: NormalProblem) -> ReductionRule:
    context, regression = problem.context, problem.regression
    assert regression
    cells = describe_cells(context, join(*(piece.cell for piece in problem.pieces)))
    reasons = [describe_set(context, problem.pieces), f"C is a product over {cells}"]
    if regression.bound is None:
        reasons.append(
            "no bound on the curvature is known, so the solver keeps a working set, and at the end checks "
            "that X'r lies in every cell outside it, where r is the residual"
        )
        statement = "drop a cell when the final check finds X'r inside it"
    else:
        bound = sympy.Add(*(sympy.Mul(*product) for product in regression.bound))
        over = ", at its largest" if any(symbol.name in "ij" for symbol in bound.free_symbols) else ""
        reasons.append(
            f"the curvature is at most L = {readable(bound)}{over}, so the optimal residual lies within "
            "sqrt(2 L gap) of a feasible residual r"
        )
        statement = "drop a cell when X'r stays inside it over that ball"
    minimal = "no group averages here, so the input stays whole and only theta is reduced"
    steps = (ProofStep("Screening", True, tuple(reasons)),)
    return ReductionRule("screening", "safe screening", statement, minimal=minimal, steps=steps)
