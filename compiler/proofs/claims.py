"""The claims that every program must make good: convexity, and its declared symmetry."""

from dataclasses import dataclass

from cse.compiler.extensions import registry
from cse.compiler.forms.degrees import degree
from cse.compiler.forms.generators import FREE, GeneratorForm, SeparableTerm, as_spectral
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.terms import Clause, terms
from cse.compiler.proofs import calculus, counterexamples, invariance
from cse.compiler.proofs.curvature import curvature, is_convex_on, is_convex_term
from cse.dsl import program as ast
from cse.dsl.diagnostics import Span, refusal
from cse.dsl.traversal import reads_eta
from cse.errors import SpecError


@dataclass(frozen=True)
class ProofStep:
    """One line of a proof. `holds` is true for a check that passes. No other verdict is printed."""

    name: str
    holds: bool | None
    reasons: tuple[str, ...]


def quoted(*spans: Span) -> str:
    return ", ".join(f"`{text}`" for text in dict.fromkeys(span.text for span in spans))


def located(program: ast.TypedProgram, *spans: Span) -> str:
    """Each with its line, and its file if that is not the program's own."""
    files = ["" if span.source == program.span.source else f" of {span.source.name}" for span in spans]
    return " and ".join(f"`{span.text}` (line {span.line}{file})" for span, file in zip(spans, files))


def prove_convexity(context: ProgramContext, form: GeneratorForm) -> ProofStep:
    reasons = []
    entrywise, spectral = form.entrywise, form.spectral
    if spectral.spans and (merged := as_spectral(entrywise)):
        entrywise, spectral = SeparableTerm(), spectral + merged
    for scalar, of in (
        (entrywise, "entry"),
        (spectral, "eigenvalue" if context.mirrored else "singular value"),
    ):
        if scalar.spans and not _is_convex(
            context, scalar, singular=scalar is spectral and not context.mirrored
        ):
            raise unproved_generator(context, scalar.spans[0])
        if scalar.spans:
            reasons.append(f"{quoted(*scalar.spans)}: {_why_convex(scalar, of)}")
    for clause, operator, slot in form.clauses:
        # An interval is convex, except that singular values may only be bounded above.
        if slot == "entrywise" or (slot == "spectral" and (context.mirrored or not operator)):
            continue
        if not _is_convex_clause(context, clause, operator):
            raise unproved_generator(context, clause.span)
        trusted = any(not registry.ATOMS[call.function].kernel for call in registry.atom_calls(clause.body))
        reasons.append(
            f"{quoted(clause.span)}: "
            + ("declared, not proved" if trusted else "convex by the rules of composition")
        )
    require_convex_set(context, context.program.support)
    return ProofStep("Convexity", True, tuple(dict.fromkeys(reasons)) or ("the generator is constant",))


def _why_convex(scalar: SeparableTerm, of: str) -> str:
    bounds = set(zip(scalar.lower, scalar.upper)) != {FREE}
    if set(scalar.formula) != {0}:
        text = f"a sum of convex functions, one of each {of}" + (", each on an interval" if bounds else "")
        return text + (", and a bound on their total" if scalar.total else "")
    limits = [f"each {of}"] * bounds + ["their total" if bounds else f"the total over every {of}"] * bool(
        scalar.total
    )
    return f"{' and '.join(limits)} must lie in an interval" if limits else "constant"


def unproved_generator(context: ProgramContext, span: Span) -> SpecError:
    generator = context.program.generator
    function = counterexamples.numeric(generator.formula, generator.constraints)
    what = "the loss" if context.program.is_loss else "the generator"
    return _not_convex(context, span, what, generator, function, "theta")


def _is_convex(context: ProgramContext, scalar: SeparableTerm, singular: bool) -> bool:
    for formula, lower, upper in set(zip(*scalar.parts)):
        domain = max(context.range(lower)[0], 0.0 if singular else -float("inf")), context.range(upper)[1]
        if domain[0] >= domain[1]:
            continue
        if not is_convex_on(formula, domain, context.ranges):
            return False
        if singular and formula != 0 and not calculus.is_increasing(formula, domain, context.ranges):
            return False
    return True


def _is_convex_clause(context: ProgramContext, clause: Clause, operator: str | None) -> bool:
    if operator == "==":
        return curvature(context, clause.body, symmetric_use=True).is_affine
    return is_convex_term(context, clause.body)


def _not_convex(
    context: ProgramContext,
    span: Span,
    what: str,
    node: ast.Node,
    function: counterexamples.Function,
    variable: str,
) -> SpecError:
    evidence = counterexamples.against_convexity(context, node, function, variable)
    hint = "; write a quadratic form as `quad_form(theta, S)`" if "@" in span.text else ""
    if evidence:
        fix = f"use a convex formula, or bound theta or the parameters{hint}"
        return refusal(span, f"{what} is not convex", fix, evidence)
    fix = "build it from convex pieces, and give parameters the bounds that fix their signs (such as `>= 0`)"
    fix += hint
    return refusal(span, f"the convexity of {what} is unproved", fix, ("no counterexample was found either",))


def require_convex_set(context: ProgramContext, node: ast.SetExpr) -> None:
    match node:
        case ast.Minkowski(parts=parts):
            for part in parts:
                require_convex_set(context, part)
        case ast.Parts(parts=named):
            for each in named:
                require_convex_set(context.within(each.space), each.support)
        case ast.Scaled(factor=factor, base=base):
            if not context.is_nonnegative(context.formula(factor)):
                raise refusal(
                    factor.span, "this factor may be negative", "bound its parameters, such as `>= 0`"
                )
            require_convex_set(context, base)
        case ast.Dual(penalty=penalty):
            for term in terms(penalty):
                is_zero = isinstance(term.body, ast.Number) and term.body.value == 0
                if degree(term.body) != 1 and not is_zero:
                    fix = "a penalty must double when theta doubles; move other terms to the generator"
                    raise refusal(
                        term.span, "this term is not sublinear, so it is the penalty of no set", fix
                    )
                if not _is_convex_clause(context, term, None):
                    function = counterexamples.numeric(penalty, ())
                    raise _not_convex(context, term.span, "the penalty", node, function, "theta")
        case ast.Polar(constraints=constraints):
            for constraint in constraints:
                if degree(Clause.of(constraint).body) in (None, 0):
                    fix = "compare with 0 or with other entries; put other bounds after `subject to`"
                    raise refusal(constraint.span, "this constraint is not a cone, so it has no polar", fix)
                _require_convex_constraint(context, constraint, "theta")
        case ast.Constrained(constraints=constraints):
            for constraint in constraints:
                _require_convex_constraint(context, constraint, "z")


def _require_convex_constraint(context: ProgramContext, constraint: ast.Constraint, variable: str) -> None:
    if not _is_convex_clause(context, Clause.of(constraint), constraint.operator):
        function = counterexamples.numeric(None, (constraint,))
        raise _not_convex(context, constraint.span, "this constraint", constraint, function, variable)


def prove_symmetry(context: ProgramContext, form: GeneratorForm, group: registry.Group) -> ProofStep:
    if group.masks[context.space.kind] == "nothing":
        return ProofStep("Symmetry", None, ("none is claimed",))
    by_term: list[tuple[tuple[Span, ...], str | None]] = [
        # A group moves theta, and no rule follows that through a design.
        (
            (clause.span,),
            None if reads_eta(clause.body) else invariance.clause_reason(context, group, clause, op),
        )
        for clause, op, _ in form.clauses
    ]
    if form.entrywise.spans:
        by_term.insert(0, (form.entrywise.spans, invariance.entrywise_reason(context, group, form.entrywise)))
    for spans, reason in by_term:
        if reason is None:
            raise _not_invariant(context, group, spans[0])
    reasons = dict.fromkeys(f"{quoted(*spans)}: {reason}" for spans, reason in by_term)
    return ProofStep("Symmetry", True, (f"`{group.name}` {group.action}", *reasons))


def _not_invariant(context: ProgramContext, group: registry.Group, span: Span) -> SpecError:
    evidence = counterexamples.against_symmetry(context, group)
    fix = "claim a smaller group; `symmetry none` always holds, and gives up the reduction"
    claimed = f"the claim is on line {context.program.symmetry.span.line}"
    if evidence:
        return refusal(
            span, f"the generator is not invariant under `{group.name}`", fix, (*evidence, claimed)
        )
    notes = ("its structure does not show it, and no counterexample was found either", claimed)
    return refusal(span, f"invariance under `{group.name}` is unproved", fix, notes)
