"""From a typed program to a plan: normal forms, a proof, a reduction and a solver."""

from dataclasses import dataclass, replace

import sympy

from cse.compiler.extensions import registry
from cse.compiler.forms.generators import (
    Coupling,
    GeneratorForm,
    SeparableTerm,
    as_spectral,
    normal_generator,
    quadratic_slope,
)
from cse.compiler.forms.pieces import Box, Piece, SpectralBox
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import Pieces, normal_set
from cse.compiler.forms.split_loss import split_loss
from cse.compiler.forms.symbols import NOTHING, T
from cse.compiler.planning.designs import design_problem
from cse.compiler.planning.masking import observed_slope
from cse.compiler.planning.problem import NormalProblem
from cse.compiler.planning.smooth import smooth_form
from cse.compiler.planning.solvers import SolverSpec, choose
from cse.compiler.proofs import wording
from cse.compiler.proofs.claims import ProofStep, prove_convexity, prove_symmetry
from cse.compiler.proofs.reduction import ReductionRule, derive
from cse.dsl import program as ast


@dataclass(frozen=True)
class Plan:
    program: ast.TypedProgram
    reduced: NormalProblem
    rule: ReductionRule
    solver: SolverSpec
    claims: tuple[ProofStep, ...]
    # The forms of the original problem, where the reduced one differs from it.
    unreduced: NormalProblem
    # Whether the generator is the whole data term, so that solvers subtract nothing.
    is_loss: bool = False

    def explanation(self, *notes: ProofStep) -> str:
        program, rule = self.program, self.rule
        meaning = "h_C is the penalty" if program.is_loss else "A is the generator, and h_C the penalty"
        title = f"{program.name}: minimise {objective_text(program)}\n{meaning} that the support set C gives"
        outcome = [ProofStep("Reduction", None, (rule.title, *rule.statements))]
        outcome += [ProofStep("Minimal", None, (rule.minimal,))] if rule.minimal else []
        outcome += [ProofStep("Solver", None, (f"{self.solver.name}: {self.solver.method}",)), *notes]
        sections = [wording.index_owners(program), list(self.claims), list(rule.steps), outcome]
        return wording.layout(title, sections)


def objective_text(program: ast.TypedProgram) -> str:
    if program.design is None:
        return (
            "loss(theta) + h_C(theta)"
            if program.is_loss
            else f"A(theta) - <{program.input.name}, theta> + h_C(theta)"
        )
    term = "loss(eta, theta)" if program.is_loss else f"A(eta, theta) - <{program.input.name}, eta>"
    intercept = " + intercept" if program.design.has_intercept else ""
    return f"{term} + h_C(theta), where eta = {program.design.name} @ theta{intercept}"


def make_plan(program: ast.TypedProgram) -> Plan:
    if program.design:
        problem, steps, rule = design_problem(program)
        return Plan(program, problem, rule, choose(problem)[0], steps, problem, program.is_loss)
    context = ProgramContext(program)
    if not program.is_loss:
        return _plan(context, normal_generator(context, program.generator), program.symmetry.group)
    if (generator := split_loss(context)) is not None:
        plan = _plan(context, generator, program.symmetry.group)
        if plan.solver.reads == "model":  # the others read the loss as it is written
            step = ProofStep(
                "Input", None, (f"the loss is A(theta) - <{program.input.name}, theta> plus a constant",)
            )
            return replace(plan, claims=(step, *plan.claims), is_loss=False)
    plan = _plan(context, normal_generator(context, program.generator), "none")
    reason = f"{program.input.name} is taken as a coefficient of the loss, so no symmetry is used"
    return replace(plan, claims=(ProofStep("Input", None, (reason,)), plan.claims[0]), is_loss=True)


def _plan(context: ProgramContext, generator: GeneratorForm, symmetry: str) -> Plan:
    program, group = context.program, registry.GROUPS[symmetry]
    claims = prove_convexity(context, generator), prove_symmetry(context, generator, group)
    pieces = normal_set(context, program.support)
    rule = derive(context, group, generator, pieces)
    original = NormalProblem(context, _with_one_spectral_term(context, generator), pieces)
    if rule.method == "none":
        original = replace(original, smooth=smooth_form(context, pieces))
    reduced = original
    if rule.method == "diagonal":
        reduced = NormalProblem(context, _on_the_spectrum(context, generator), _boxes(pieces), is_vector=True)
    if rule.method == "pooling":
        reduced = replace(original, pieces=(Box(pieces[0].cell, NOTHING, NOTHING),))
    if reduced is not original:
        reduced = replace(reduced, is_as_written=False)
    return Plan(program, reduced, rule, choose(reduced)[0], claims, original)


def _with_one_spectral_term(
    context: ProgramContext, generator: GeneratorForm, always: bool = False
) -> GeneratorForm:
    spectral, entrywise = generator.spectral, generator.entrywise
    if not spectral.spans and not always:
        return generator
    if (merged := as_spectral(entrywise)) is not None:
        spectral, entrywise = spectral + merged, SeparableTerm()
    elif (merged := as_spectral(SeparableTerm(entrywise.formula, spans=entrywise.spans))) is not None:
        # The bounds stay entrywise, and join the prox of the cells.
        spectral, entrywise = spectral + merged, replace(entrywise, formula=SeparableTerm().formula)
    if not context.mirrored:  # singular values are never negative
        spectral += SeparableTerm(lower=NOTHING)
    return replace(generator, spectral=spectral, entrywise=entrywise)


def _on_the_spectrum(context: ProgramContext, generator: GeneratorForm) -> GeneratorForm:
    merged = _with_one_spectral_term(context, generator, always=True)
    return replace(merged, entrywise=merged.spectral, spectral=SeparableTerm(), norms=_boxes(merged.norms))


def _boxes(pieces: Pieces) -> tuple[Piece, ...]:
    return tuple(Box(p.cell, p.lower, p.upper) if isinstance(p, SpectralBox) else p for p in pieces)


def atoms_of(problem: NormalProblem) -> list[registry.Atom]:
    return [registry.ATOMS[term.name] for term in problem.generator.couplings if isinstance(term, Coupling)]


def scale_of(problem: NormalProblem) -> str:
    """What `tol` is relative to."""
    if problem.context.program.design:
        return "deviance" if problem.regression else "objective"
    generator = problem.generator
    barrier = any(not (part.args[0] / T).has(T) for part in generator.spectral.formula.off.atoms(sympy.log))
    if any(atom.is_likelihood for atom in atoms_of(problem)) or (
        barrier and not generator.spectral.formula.off.has(T * sympy.log(T))
    ):
        return "variables"
    is_masked = problem.context.program.mask is not None
    slope = observed_slope(problem) if is_masked else quadratic_slope(problem.main.formula.off)
    if slope is None or slope[2] != 0 or generator.couplings or generator.opaque:
        return "objective"
    return "linear" if slope[0] == 0 else "least squares" if slope[:2] == (1, 0) else "objective"
