"""A problem in normal form, which is what solvers are matched on."""

from dataclasses import dataclass
from functools import cached_property
from types import UnionType

from cse.compiler.forms.generators import GeneratorForm, SeparableTerm, quadratic_slope
from cse.compiler.forms.pieces import Box, Opaque, Piece, kinds
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import Pieces
from cse.compiler.forms.symbols import Formula
from cse.compiler.planning.graph import GraphPlan, graph_plan
from cse.compiler.planning.regression import RegressionForm
from cse.compiler.planning.smooth import SmoothForm
from cse.compiler.proofs.growth import raises_ridge_alone
from cse.compiler.proofs.losses import ResponseRange
from cse.dsl.traversal import names_read


@dataclass(frozen=True)
class NormalProblem:
    """The problem that is left to solve. `is_vector` says that it lives on the spectrum of x."""

    context: ProgramContext
    generator: GeneratorForm
    pieces: Pieces
    is_vector: bool = False
    # If the regression solver takes it.
    regression: RegressionForm | None = None
    # If its generator has smooth losses of products with theta, and no design's solver has taken it.
    smooth: SmoothForm | None = None
    # What a design's response must keep to.
    ranges: tuple[ResponseRange, ...] = ()
    # Whether the program's text states this very problem, and no reduction has put another in its place.
    is_as_written: bool = True

    @cached_property
    def graph(self) -> GraphPlan | None:
        return graph_plan(self.context) if self.is_as_written else None

    def reads_only_in_ridge(self, name: str) -> bool:
        """Whether a regression's generator has this parameter in its ridge alone, which rises with it."""
        if (form := self.regression) is None:
            return False
        constants = (node for each in form.constants for node in (each.body, *each.conditions))
        row = [form.loss.row.inner, form.loss.row.outer] if form.loss.row else []
        others = [form.loss.entry, *row, *form.slope, *form.at_zero]
        return name not in names_read(*constants) and raises_ridge_alone(
            self.context, name, form.ridge, others
        )

    @property
    def main(self) -> SeparableTerm:
        return self.generator.spectral if self.generator.spectral.spans else self.generator.entrywise

    @property
    def terms(self) -> list[str]:
        """The kinds of term in the generator, leaving constants aside."""
        form = self.generator
        scalars = [name for name in ("spectral", "entrywise") if getattr(form, name).spans]
        listed = [name for name in ("couplings", "regions", "norms", "opaque") for _ in getattr(form, name)]
        return scalars + listed

    @property
    def is_box(self) -> bool:
        return kinds(self.pieces) == [Box]

    def has(self, kind: type[Piece] | UnionType) -> bool:
        return any(isinstance(piece, kind) for piece in self.pieces)

    @property
    def has_projection(self) -> bool:
        return not self.has(Opaque)

    def slope(self, axes: str = "cij") -> tuple[Formula, Formula, Formula] | None:
        """(a, b, c) if the main formula has slope `a t + b + c / t`, the same along `axes`."""
        formula = self.main.formula
        return quadratic_slope(formula.off) if formula.is_uniform and not formula.depends_on(axes) else None
