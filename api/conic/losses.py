"""The value of a loss that has no compiled arithmetic."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cse.compiler.conic.evaluation import loss_at
from cse.compiler.extensions import registry
from cse.compiler.forms.terms import terms
from cse.conic.fallback import declared_forms
from cse.dsl.program import Expr, TypedProgram
from cse.dsl.traversal import reads_eta
from cse.runtime.core.arrays import Array
from cse.runtime.core.signature import Params


@dataclass
class ConicLoss:
    """The terms in eta, added over the rows with their weights, straight from the program's text."""

    name: str
    sources: tuple[tuple[Any, ...], ...]

    @cached_property
    def program(self) -> TypedProgram:
        return registry.program_of(self.name, self.sources)

    @cached_property
    def terms(self) -> list[Expr]:
        return [each.as_sum() for each in terms(self.program.generator.formula) if reads_eta(each.body)]

    def __call__(self, eta: Array, params: Params) -> float:
        return loss_at(self.program, self.terms, vars(params), eta, declared_forms())
