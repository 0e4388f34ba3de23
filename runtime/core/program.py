"""The one object that an emitted module exports: what the compiler proved, and the code that it wrote."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from cse.errors import LimitError, NoSolutionError
from cse.runtime import modules
from cse.runtime.core.advice import advised
from cse.runtime.core.arrays import Array
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.layout import Layout
from cse.runtime.core.parts import PartForm
from cse.runtime.core.problem import Problem, pose
from cse.runtime.core.signature import Params, Signature
from cse.runtime.core.solution import Solution
from cse.runtime.parallel.interrupts import plain_interrupts
from cse.runtime.parallel.scheduler import solve_blocks
from cse.runtime.reductions.reduction import Reducer, Reduction, Support, no_reduction
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.drive import conclude, drive
from cse.runtime.solvers.protocols import Solver
from cse.runtime.solvers.rescaling import RescaledModel

if TYPE_CHECKING:
    from cse.runtime.core.likelihood import LogLikelihood
    from cse.runtime.graph.problem import GraphProblem

ResultKind = Literal[
    "vector",
    "matrix",
    "network",
    "ising",
    "components",
    "singular vectors",
    "clusters",
    "regression",
    "trend",
    "completion",
]


@dataclass(frozen=True)
class Level:
    """How a real parameter enters the set C, while the others stay fixed.

    C is proved to grow with a "monotone" level, and with an "affine" one its bounds also move in a straight
    line. A "declared" level goes into a registered set, whose author alone can tell. Where the
    reduction tests another set in place of C, this is said of that set.
    """

    growth: Literal["affine", "monotone", "declared", "unknown"]
    in_generator: bool = False
    # Whether the generator reads it only in a regression's ridge, which rises with it in a straight line.
    only_in_ridge: bool = False

    @property
    def grows(self) -> bool:
        return self.growth in ("affine", "monotone")


@dataclass(frozen=True)
class Output:
    """`on_pattern` computes it from the nonzeros of theta, if it is 0 wherever theta is."""

    value: Callable[[Array, Any], Any]
    is_blockwise: bool = False
    on_pattern: Callable[[Array, Layout, Params], Array] | None = None


@dataclass(frozen=True)
class Formulation:
    """A problem as solvers see it. With no `model`, `smooth` or `graph`, only cvxpy covers it."""

    # In the order of hand-overs.
    solvers: tuple[Solver, ...]
    model: Callable[[Layout, Params], Model] | None = None
    smooth: Callable[[Layout, Params], Model] | None = None
    graph: "GraphProblem | None" = None
    is_separable: bool = False
    # The part of A that no solver sees.
    constant: Callable[[Problem, Reduction], float] | None = None
    # What the solvers get in place of `model`, if they need a change of variables.
    rescaled: RescaledModel | None = None


@dataclass(frozen=True)
class CompiledProgram:
    name: str
    signature: Signature
    # The default `tol`.
    tol: float
    result: ResultKind
    original: Formulation
    # The module that holds this object, and the name, text and imports of each file that it came from.
    module: str
    sources: tuple[tuple[str, str, tuple[str, ...]], ...]
    # What the reduction leaves, where that is another problem.
    reduced: Formulation | None = None
    reducer: Reducer = field(default_factory=Reducer)
    # C, unless the compiler knows no projection on it.
    support: Support | None = None
    likelihood: "LogLikelihood | None" = None
    levels: Mapping[str, Level] = field(default_factory=dict)
    outputs: Mapping[str, Output] = field(default_factory=dict)
    # Whether `support` builds an intersection, with or without names for the shares of theta.
    is_intersection: bool = False
    # If theta is a sum, its parts. Each is an output too, after those that the program lists.
    parts: Mapping[str, PartForm] = field(default_factory=dict)
    # For a result of low rank, the upper bounds on the total of its spectrum and on each value in it.
    spectrum_bounds: Callable[[Params], tuple[float, float]] | None = None
    # For least squares in any spelling, the a and b with which `a * theta + b` predicts x.
    least_squares: Callable[[Params], tuple[float, float]] | None = None
    # Whether an input with missing cells has a program of its own, with the squares of the others alone.
    is_maskable: bool = False
    # Whether a loss over the observed cells is least at theta = x, so that theta predicts the others.
    predicts_input: bool = False
    # If clusters are of columns as well as rows, the parameters that link the rows and the columns.
    bicluster_graphs: tuple[str, str] | None = None
    # Where cvxpy solves the program, the terms that send it there.
    fallback_cause: str | None = None

    @property
    def has_components(self) -> bool:
        return self.result in ("components", "singular vectors")

    @property
    def is_native(self) -> bool:
        form = self.reduced or self.original
        return bool(form.model or form.smooth or form.graph)

    def model_on(self, layout: Layout, params: Params) -> Model:
        assert self.original.model, "only a program with a native solver has a model"
        return self.original.model(layout, params)

    def support_on(self, layout: Layout, params: Params) -> ConvexSet:
        assert self.support, "only a set with a projection can be built"
        return self.support(layout, params)

    def pose(self, x: Any, arguments: Mapping[str, Any]) -> Problem:
        return pose(self.signature, x, arguments, self.tol)

    def reduce(self, problem: Problem) -> Reduction:
        return self.reducer.reduce(problem) if problem.reduce else no_reduction(problem.x)

    def run(self, problem: Problem, reduction: Reduction) -> Solution:
        """Solve on the range of Q, and certify the original problem."""
        form = (problem.reduce and self.reduced) or self.original
        constant = form.constant(problem, reduction) if form.constant else 0.0
        solve_block = (
            partial(form.rescaled.drive, form.solvers)
            if form.rescaled
            else partial(drive, form.solvers, form.model)
        )
        solve_all = partial(solve_blocks, solve_block, reduction, form.is_separable, problem.params)
        return conclude(form.solvers, solve_all, problem, reduction, constant)

    @plain_interrupts()
    def solve(self, problem: Problem, reduction: Reduction | None = None) -> Solution:
        """A refusal names a level that would work, if one is found."""
        reduction = reduction or self.reduce(problem)
        try:
            return self.run(problem, reduction)
        except (LimitError, NoSolutionError) as error:
            if not self.levels or not self.support:
                raise
            raise advised(error, next(iter(self.levels)), problem, self) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return modules.load_program, modules.ORIGINS[self.module]
