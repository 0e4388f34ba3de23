"""The compiler in one call."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cse.compiler.effort import limited_effort
from cse.compiler.emit.module import emit
from cse.compiler.extensions import registry
from cse.compiler.extensions.checks import try_declarations
from cse.compiler.planning.plan import make_plan
from cse.compiler.planning.slowdown import obvious_slowdown, slowdown
from cse.dsl import program as ast
from cse.dsl.diagnostics import Source
from cse.dsl.limits import MAX_PROOF_STEPS
from cse.dsl.loader import read_programs
from cse.dsl.syntax import parse
from cse.dsl.words import SOFT_FUNCTIONS, SOFT_SETS
from cse.errors import SpecError, suggestion

# sympy's caches are shared by all threads, and proofs that overlap can get wrong arithmetic from them.
_algebra = threading.RLock()


@dataclass(frozen=True)
class Compiled:
    program: ast.TypedProgram
    proof: str
    module: str
    # The names of the registered groups, sets and atoms that it uses.
    declarations: tuple[str, ...]

    @property
    def may_be_hidden(self) -> bool:
        """Whether it calls a built-in whose name an extension may take."""
        nodes = (node for source in self.program.sources for item in parse(source) for node in item.walk())
        return any(node.callee in (*SOFT_FUNCTIONS, *SOFT_SETS) for node in nodes)


def compile_source(source: Source, folder: Path | None, name: str | None) -> Compiled:
    return compile_program(select(read_programs(source, registry.vocabulary(), folder), name, source))


def compile_program(program: ast.TypedProgram) -> Compiled:
    with _algebra:
        with limited_effort(program):
            plan = make_plan(program)
            cause = obvious_slowdown(plan)
        # The search is only advice, so it has a smaller limit, at which it merely stops.
        with suppress(SpecError), limited_effort(program, MAX_PROOF_STEPS // 4):
            cause = slowdown(plan)
        with limited_effort(program):
            proof = plan.explanation(*([cause.step] if cause else []))
            module = emit(plan, cause.cause if cause else None)
    return Compiled(
        program, proof, module, (program.symmetry.group, *try_declarations(plan.unreduced.context))
    )


def select(programs: dict[str, ast.TypedProgram], name: str | None, source: Source) -> ast.TypedProgram:
    if not programs:
        raise SpecError(f"{source.name} defines no estimator")
    if name is None and len(programs) > 1:
        raise SpecError(
            f"{source.name} defines several estimators: {', '.join(programs)}. Pick one with name= (--name)."
        )
    if name is not None and name not in programs:
        raise SpecError(f"{source.name} has no estimator '{name}'. {suggestion(name, programs)}")
    return programs[name] if name else next(iter(programs.values()))
