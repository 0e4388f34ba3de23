"""Code for the likelihood of a program."""

from cse.compiler.emit.generators import coupling_code
from cse.compiler.emit.sets import everywhere
from cse.compiler.emit.writer import Writer, call
from cse.compiler.forms.generators import Coupling
from cse.compiler.planning.likelihood import likelihood_of
from cse.compiler.planning.problem import NormalProblem


def likelihood_code(writer: Writer, problem: NormalProblem) -> str | None:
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
