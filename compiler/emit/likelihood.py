"""Code for the likelihood of a program."""

from dataclasses import replace

from cse.compiler.emit.generators import coupling_code
from cse.compiler.emit.regression import regression_code
from cse.compiler.emit.sets import everywhere
from cse.compiler.emit.writer import Writer, call
from cse.compiler.forms.generators import Coupling
from cse.compiler.planning.likelihood import design_terms, likelihood_of
from cse.compiler.planning.problem import NormalProblem
from cse.dsl import program as ast


def likelihood_code(writer: Writer, problem: NormalProblem) -> str | None:
    if problem.context.program.design:
        return _design_code(writer, problem)
    found, space = likelihood_of(problem), problem.context.space
    if found is None:
        return None
    shared = {"support": "support", "may_fuse": not problem.is_box or None}
    if isinstance(found, Coupling):
        is_generator = problem.terms == ["couplings"] and not problem.generator.constants
        return call(
            writer.kernel("cse.runtime.core.likelihood:AtomLikelihood"),
            weight=f"lambda params: {everywhere(found.weight)}",
            term=f"lambda layout, params: {coupling_code(writer, found, 'likelihood')}",
            is_generator=is_generator or None,
            **shared,
        )
    weighted_by = problem.context.program.input.weighted_by
    parts = everywhere(found.weight), everywhere(found.slope), f"params.{weighted_by}" if weighted_by else "1"
    has_scorer = found.is_free and found.slope == 0 and problem.is_box and space.kind == "symmetric"
    scorer = "cse.runtime.solvers.logdet.path_scorer:PathScorer"
    return call(
        writer.kernel("cse.runtime.core.likelihood:GaussianLikelihood"),
        coefficients=f"lambda layout, params: ({', '.join(parts)})",
        is_generator=found.is_generator or None,
        path_scorer=f"{writer.kernel(scorer)}.of" if has_scorer else None,
        **shared,
    )


def trend_code(writer: Writer, program: ast.TypedProgram) -> str:
    mask, kernel = program.mask, writer.kernel("cse.runtime.core.knots:TrendLikelihood")
    return call(kernel, support="support", may_fuse=True, mask=mask and f'"{mask}"')


def _design_code(writer: Writer, problem: NormalProblem) -> str:
    found, total = design_terms(problem), None
    if found.smooth is None:
        total = call(
            writer.kernel("cse.conic.losses:ConicLoss"), repr(problem.context.program.name), "SOURCES"
        )
    elif problem.regression is None:  # no solver has asked for the loss's arithmetic
        regression_code(writer, replace(problem, regression=found.smooth))
    return call(
        writer.kernel("cse.runtime.core.design_likelihood:DesignLikelihood"),
        regression=found.smooth and "regression",
        total=total,
        weight=None if found.weight == 1 else f"lambda params: {everywhere(found.weight)}",
        degree=found.degree,
        is_symmetric=problem.context.mirrored or None,
        is_pseudolikelihood=found.is_pseudolikelihood or None,
        support="support" if problem.has_projection else "None",
        is_counted=None if found.is_counted else False,
        may_fuse=(problem.regression is None and not problem.is_box) or None,
    )
