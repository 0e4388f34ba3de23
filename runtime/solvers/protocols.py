"""What a solver gets, and what it offers the driver."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, TypeVar

from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Layout
from cse.runtime.core.problem import Job
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import BlockSolution, Certificate
from cse.runtime.inputs.stored import EntrySource
from cse.runtime.solvers.certificate import Model

if TYPE_CHECKING:
    from cse.runtime.solvers.regression.paths import Stretch

ModelBuilder = Callable[[Layout, Params], Model]


class Restart(NamedTuple):
    """Where one solver leaves off for the next: `point` is theta + step * z."""

    point: Array
    step: float
    # For an intersection, theta's share for each of its sets.
    shares: Sequence[Array] | None = None


@dataclass(slots=True)
class Subproblem:
    """The problem on one layout. A solver reads it whole with `read`, or a piece at a time."""

    source: EntrySource
    layout: Layout
    build: ModelBuilder | None
    params: Params
    restart: Restart | None = None

    def model_on(self, layout: Layout) -> Model:
        assert self.build, "only cvxpy solves a problem that has no model"
        return self.build(layout, self.params)

    def read(self) -> tuple[Array, Model]:
        return self.source.take(self.layout), self.model_on(self.layout)


class Doubt(NamedTuple):
    """How many zeros, ranks and fusions are in doubt, given that the solution lies within `radius`.

    The radius is in the solver's own norm. It shows whether more work still gains anything, and is 0 if
    the solver knows that only ties are left.
    """

    count: int  # type: ignore[assignment]
    radius: float


class Certified(Protocol):
    @property
    def certificate(self) -> Certificate: ...


Answer = TypeVar("Answer", bound=Certified)


class Iterate(Generic[Answer]):
    """An iterative method under way. It takes steps and proves bounds; the driver decides when."""

    # `max_iter`, unless the user gives one.
    usual_limit = 20_000
    # Whether `certify` works before the first step.
    starts_feasible = False
    iterations = 0
    # What must keep falling, or the method has stalled. Infinite when a step did not measure it.
    residual = math.inf

    def advance(self) -> float:
        """Take a step and count it. Returns an estimate of the gap, to compare with `tol`.

        That is 0 if only a certificate can tell, infinite if none is worth trying, and NaN on a breakdown.
        """
        raise NotImplementedError

    def screen(self) -> None:
        """Set aside whatever the current gap proves to be 0."""

    def certify(self, stop: str | None) -> Answer | None:
        """The current point with a true gap, if it has one. With a `stop` this is the last call."""
        raise NotImplementedError

    def doubt(self, answer: Answer) -> Doubt | None:
        """For the answer just certified, if the iterate has what `Solver.doubt` would work out afresh."""
        return None

    def finish(self, answer: Answer) -> Answer | None:
        """A much closer answer in a quicker way than by more steps, as by Newton's method on a face."""
        return None

    def patience(self, record_at: int, records: int) -> float:
        """How many iterations may follow the last of so many record lows of `residual`."""
        return math.inf

    def wait(self) -> int:
        """Iterations from a certificate that fails to the next. With 0, its gap calibrates the estimates."""
        return 0

    def restart(self, last: Answer) -> Restart | None:
        """After a stall, a start for the next solver."""
        return None


class PathSolver(NamedTuple):
    """What a solver offers for paths along an affine level that the generator reads at most in its ridge."""

    # Fits falling values, from the model at any value. It may end early.
    along: Callable[[Callable[[float], Model], Sequence[float], Job], Iterator["Stretch"]]
    # z at the fit of the unpenalised coefficients alone.
    null_dual: Callable[[Model, Job], Array]


@dataclass(frozen=True)
class Solver:
    """`start` returns an iterate, or None to decline.

    It returns the answer itself if it needs no iteration, or if the problem falls into independent
    pieces, each of which it has had the driver `converge`.
    """

    name: str
    start: Callable[[Subproblem, Job], Iterate[BlockSolution] | BlockSolution | None]
    # Its peak memory, in arrays like its x; 0 if that is small, or if it checks for itself.
    copies: int = 0
    # Whether it spends nearly all its time in kernels without the GIL, so that fits can share threads.
    releases_gil: bool = False
    # Whether it calls SciPy's BLAS as well as NumPy's at every step.
    mixes_blas: bool = False
    path: PathSolver | None = None
    # What an answer of its own leaves in doubt, if it has a tighter bound than the model's.
    doubt: Callable[[Subproblem, BlockSolution], Doubt] | None = None
