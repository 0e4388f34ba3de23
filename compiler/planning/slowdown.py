"""Why a general solver was chosen: the terms without which an earlier one of the table takes the problem."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations, islice

from cse.compiler.forms.omission import formula_without, generator_terms, set_terms, set_without
from cse.compiler.forms.pieces import Opaque
from cse.compiler.planning.plan import Plan, make_plan
from cse.compiler.planning.solvers import SOLVERS, SPLITTING, SolverSpec
from cse.compiler.proofs.claims import ProofStep, located
from cse.dsl import program as ast
from cse.dsl.diagnostics import Span
from cse.dsl.traversal import varies, walk
from cse.errors import SpecError

# Each trial plans a program anew.
MOST_TRIALS = 8
# What to say where a term has no normal form, and no trial shows a better way.
_NORMAL_FORMS = (
    "the faster solvers take convex formulas of the entries or the spectrum of theta itself, smooth "
    "formulas of the entries of a product such as X @ theta, and penalties on entries, on groups that do "
    "not overlap, on differences along one axis or on the spectrum"
)


@dataclass(frozen=True)
class Slowdown:
    """`cause` quotes the terms, and `remedy` says what a faster solver would take."""

    cause: str
    remedy: str

    @property
    def step(self) -> ProofStep:
        reason = f"no faster solver takes {self.cause} in this program"
        return ProofStep("Cause", None, (reason, self.remedy))


def _rank(solver: SolverSpec) -> int:
    """0 for a solver that is made for its problem, and then ever higher for the general ones."""
    general = SOLVERS[SOLVERS.index(SPLITTING) :]
    return general.index(solver) + 1 if solver in general else int(solver.is_general)


def obvious_slowdown(plan: Plan) -> Slowdown | None:
    """The terms that have no normal form, found with no trial."""
    spans = _opaque(plan) if _rank(plan.solver) else []
    return Slowdown(located(plan.program, *spans), _NORMAL_FORMS) if spans else None


def slowdown(plan: Plan) -> Slowdown | None:
    """The fewest terms that will do, and of those the ones that give the fastest solver."""
    if not (rank := _rank(plan.solver)):
        return None
    in_set = [span for span, _ in set_terms(plan.unreduced.context, plan.program.support)]
    opaque = _opaque(plan)
    for choices in _rounds(plan, in_set, opaque):
        best = None
        for spans in islice(choices, MOST_TRIALS):
            with suppress(SpecError):
                program, change = _changed(plan.program, spans, in_set, opaque)
                if _rank(solver := make_plan(program).solver) < rank:
                    rank = _rank(solver)
                    remedy = f'{change}, the solver would be "{solver.name}"' if change else _NORMAL_FORMS
                    best = Slowdown(located(plan.program, *spans), remedy)
            if not rank:
                break
        if best:
            return best
    return obvious_slowdown(plan)


def _opaque(plan: Plan) -> list[Span]:
    problem, program = plan.unreduced, plan.program
    spans = [] if program.design else [clause.span for clause in problem.generator.opaque]
    for span, pieces in set_terms(problem.context, program.support):
        spans += [span for piece in pieces if isinstance(piece, Opaque)]
    return list(dict.fromkeys(spans))


def _rounds(plan: Plan, in_set: list[Span], opaque: list[Span]) -> Iterator[Iterator[tuple[Span, ...]]]:
    """What an author adds to a known estimator tends to come last, and to have no normal form."""
    generator = plan.program.generator
    in_generator = generator_terms(generator)
    added = [*in_generator[1:], *(constraint.span for constraint in generator.constraints)]
    # Least squares is a near neighbour of an entrywise generator, but not of any other.
    firsts = [*in_generator[:1], *in_set[:1]][:: 1 if plan.unreduced.terms == ["entrywise"] else -1]
    ordered = [*opaque, *added[::-1], *in_set[:0:-1], *firsts]
    spans = list(dict.fromkeys(ordered))
    # A model needs a normal form for every term, so no smaller set of them can give one.
    if len(opaque) > 1:
        yield iter([tuple(opaque)])
    yield ((span,) for span in spans)
    yield combinations(spans, 2)


def _changed(
    program: ast.TypedProgram, spans: tuple[Span, ...], in_set: list[Span], opaque: list[Span]
) -> tuple[ast.TypedProgram, str]:
    """Without these terms, and the change in words, if it leaves the same kind of estimator.

    A plain term takes the place of the last in the generator, or in the set.
    """
    generator, stand_ins = program.generator, []
    theta = ast.Unknown("theta", shape=program.space.shape, span=program.span)
    formula, inner = formula_without(generator.formula, spans), None
    if formula is None and varies(generator.formula):
        inner = next(filter(_is_predictor, walk(generator.formula)), theta)
        assert isinstance(inner, ast.Expr)
        formula = ast.Call("sum_squares", (inner,), span=generator.formula.span)
        stand_ins.append(
            f"`sum_squares({inner.name if isinstance(inner, ast.Unknown) else inner.span.text})`"
        )
    constraints = tuple(each for each in generator.constraints if each.span not in spans)
    if (support := set_without(program.support, spans)) is None and in_set:
        last = in_set[-1]
        lasso = ast.Call("norm", (theta, ast.Number(1.0, span=last)), span=last)
        support = ast.Dual(lasso, span=last)
        stand_ins.append("a lasso penalty")
    generator = replace(generator, formula=formula or generator.formula, constraints=constraints)
    changed = replace(program, generator=generator, support=support or program.support, outputs=())
    plain = " and ".join(stand_ins)
    if inner is theta and spans[0] in opaque:
        return changed, ""
    if not stand_ins:
        return changed, "without it" if len(spans) == 1 else "without them"
    return changed, f"with {plain} in {'its' if len(spans) == 1 else 'their'} place"


def _is_predictor(node: ast.Node) -> bool:
    is_product = isinstance(node, ast.Binary) and node.operator == "@" and varies(node)
    return is_product or (isinstance(node, ast.Unknown) and node.name == "eta")
