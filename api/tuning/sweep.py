"""One checked problem, solved at many values of one parameter."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cse.backends import solve
from cse.clusters.labels import cluster_labels
from cse.errors import InputError, LimitError, NoSolutionError
from cse.fit import Fit
from cse.options import require_count
from cse.request import Request
from cse.results.kinds import make_fit
from cse.results.tables import nonzero_spectrum
from cse.runtime.core.arrays import Array
from cse.runtime.core.knots import differences_in, knots_of
from cse.runtime.core.layout import Blocks, whole
from cse.runtime.core.parts import sparse_sum
from cse.runtime.core.problem import Job, OutOfTime, Problem, Varied
from cse.runtime.core.program import CompiledProgram, Level
from cse.runtime.core.solution import BlockSolution, Solution
from cse.runtime.inputs.stored import Dense
from cse.runtime.reductions.linkage import SingleLinkage
from cse.runtime.reductions.links import AffineInterval, LevelRange, LinkGraph
from cse.runtime.reductions.reduction import Reduction, no_reduction
from cse.runtime.reductions.tree import spanning_tree
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.drive import conclude
from cse.runtime.solvers.protocols import PathSolver
from cse.tree import Tree
from cse.tuning.interruptible_loop import Stopped

# With more variables than this, x is read a tile at a time, and as seldom as can be.
LARGE_SIZE = 500


@dataclass(frozen=True)
class Limits:
    max_block: int | None = None
    max_edges: int | None = None

    def __post_init__(self) -> None:
        for name, least in (("max_block", 1), ("max_edges", 0)):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), least)


@dataclass(frozen=True)
class Screen:
    """A tree that gives the blocks at `values`, or with None at any."""

    tree: Tree
    values: frozenset[float] | None = None

    def covers(self, value: float) -> bool:
        return self.values is None or value in self.values


@dataclass
class Sweep:
    """`request` lacks the parameter `over`. `arguments` has the other parameters as the caller gave them."""

    program: CompiledProgram
    request: Request
    over: str
    arguments: Mapping[str, Any]
    backend: str = "native"
    limits: Limits = Limits()
    memory: dict[Any, Any] = field(default_factory=dict)
    screen: Screen | None = None
    # The values that the walk may come to.
    expected: Sequence[float] = ()
    _reductions: int = 0
    _cut: tuple[int, Reduction] | None = None

    @cached_property
    def varied(self) -> Varied:
        return Varied.of(self.program.signature, self.over, self.arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sweep, (self.program, self.request, self.over, self.arguments, self.backend, self.limits)

    @cached_property
    def ascends(self) -> bool:
        """Whether the walk goes up: from no fusion, or along a parameter that is not a level of the set."""
        return self.program.result == "clusters" or self.over not in self.program.levels

    @property
    def is_symmetric(self) -> bool:
        return self.program.signature.space.is_symmetric

    @property
    def is_affine(self) -> bool:
        """Whether only the set's bounds move with the parameter, and in a straight line."""
        return self.program.levels.get(self.over) == Level("affine") and not self.varied.followers

    @cached_property
    def path_solver(self) -> PathSolver | None:
        """What fits many of this sweep's values in one call, if anything does."""
        has_ridge = self.program.levels.get(self.over) == Level(
            "affine", in_generator=True, only_in_ridge=True
        )
        is_line = self.is_affine or (has_ridge and not self.varied.followers)
        is_plain = is_line and self.backend == "native" and not self.limits.max_block
        return self.program.original.solvers[0].path if is_plain else None

    def checked(self, values: Any) -> Array:
        try:
            array = np.atleast_1d(values)
        except ValueError:
            array = np.empty(0)
        if not len(array):
            raise InputError(f"{self.over} must be a list of one or more numbers")
        varied, problem = self.varied, self.request.problem
        is_alone = varied.bounded == (varied.declared,) and not varied.followers and not varied.coverage
        if is_alone and varied.declared.kind == "real" and array.ndim == 1 and array.dtype.kind in "iuf":
            for end in (array.min(), array.max()):  # its own bounds make an interval
                varied.checked(problem, float(end))
            return array.astype(float)
        return np.array(
            [varied.checked(problem, value) for value in (values if np.ndim(values) else [values])]
        )

    def with_fixed(self, name: str, value: Any) -> Sweep:
        """The same sweep, from a cold start, at this value of another parameter."""
        other, problem = Varied.of(self.varied.others, name, self.arguments), self.request.problem
        value = other.checked(problem, value)
        request = replace(
            self.request, problem=replace(problem, params=other.params_at(problem.params, value))
        )
        return Sweep(
            self.program, request, self.over, {**self.arguments, name: value}, self.backend, self.limits
        )

    def in_order(self, values: Array) -> Array:
        """The distinct values, in the order of the walk."""
        return np.unique(values)[:: 1 if self.ascends else -1]

    def job_at(self, value: float) -> Job:
        return Job(**{**vars(self.request.problem.job), "memory": self.memory, "value": value})

    def problem_at(self, value: float) -> Problem:
        base = self.request.problem
        return Problem(base.x, self.varied.params_at(base.params, value), self.job_at(value), base.reduce)

    def model_at(self, value: float) -> Model:
        """On all of theta."""
        base = self.request.problem
        return self.program.model_on(whole(base.x.shape), self.varied.params_at(base.params, value))

    @cached_property
    def levels(self) -> LevelRange:
        return LevelRange.of(self.program, self.over, self.request.problem.params)

    @property
    def is_large(self) -> bool:
        return self.request.problem.x.shape[-1] > LARGE_SIZE

    @cached_property
    def graph(self) -> LinkGraph | None:
        """The links, if the reduction is by single linkage."""
        reducer, x = self.program.reducer, self.request.problem.x
        return LinkGraph(reducer, x, self.levels) if isinstance(reducer, SingleLinkage) else None

    @cached_property
    def has_links(self) -> bool:
        """Whether there is such a graph, whose set is proved to grow with the parameter."""
        is_alone = self.graph is not None and not self.ascends and not self.varied.followers
        return is_alone and self.program.levels[self.over].grows

    @cached_property
    def growth(self) -> AffineInterval | None:
        return self.graph.interval if self.graph and self.has_links else None

    def reduction_at(self, value: float, problem: Problem) -> Reduction:
        if not problem.reduce or self.backend == "cvxpy":
            return no_reduction(problem.x)
        self._reductions += 1
        if self.screen is None or not self.screen.covers(value):
            self.screen = self._screened(value) or self.screen
        screen = self.screen
        if screen is None or self.graph is None or not screen.covers(value) or value < self.levels.lowest:
            return self.program.reduce(problem)
        links = int(np.count_nonzero(screen.tree.knots > value))
        if self._cut is None or self._cut[0] != links:
            labels = screen.tree.labels(value)
            self._cut = links, self.graph.reducer.blocks(self.graph.reducer.kind, problem.x, labels)
        return self._cut[1]

    def _screened(self, value: float) -> Screen | None:
        """A tree for this value and those still to come, if they are enough to repay it."""
        problem = self.request.problem
        is_cheap = isinstance(problem.x, Dense) and not self.is_large
        coming = [] if is_cheap else [each for each in self.expected if each <= value]
        if (self._reductions if is_cheap else len(coming)) <= 2 or not self.graph or not self.has_links:
            return None
        if is_cheap and self.growth is None:
            return None
        self._cut, levels, steps = None, self.levels, None
        if self.growth is None:
            steps = frozenset([value, *coming])
            levels = replace(levels, lowest=float(min(steps)), steps=np.array(sorted(steps), float))
        edges = spanning_tree(replace(self.graph, levels=levels), problem.job)
        return Screen(Tree(*edges, levels, None), steps)

    def solve(self, value: float) -> Solution:
        """The solution at one value, from the last one solved. Raises `Stopped` at a limit."""
        problem, limits = self.problem_at(value), self.limits
        try:
            if problem.job.is_over:
                raise self._past("time_limit", value, "the time ran out")
            reduction = self.reduction_at(value, problem)
            if limits.max_block and (size := self._largest_block(reduction)) > limits.max_block:
                raise self._past("max_block", value, f"a block has {size:,} variables")
            solution = solve(self.program, problem, reduction, self.backend)
        except OutOfTime:
            raise self._past("time_limit", value, "the time ran out") from None
        except (LimitError, NoSolutionError) as error:
            raise Stopped("too_large" if isinstance(error, LimitError) else "no_solution", error) from None
        if solution.status == "time_limit":
            raise self._past("time_limit", value, "the time ran out")
        if limits.max_edges is not None and (edges := self.edge_count(value, solution)) > limits.max_edges:
            raise self.too_dense(value, edges)
        return solution

    def concluded(self, value: float, part: BlockSolution) -> Solution:
        """From the answer of the path solver."""
        problem, form = self.problem_at(value), self.program.original
        reduction = self.program.reduce(problem)
        constant = form.constant(problem, reduction) if form.constant else 0.0
        return conclude(form.solvers, lambda _: [part], problem, reduction, constant)

    def too_dense(self, value: float, edges: int) -> Stopped:
        return self._past("max_edges", value, f"the fit has {edges:,} {self.counted}")

    @property
    def counted(self) -> str:
        """What `edge_count` counts."""
        usual = "edges" if self.is_symmetric else "nonzeros"
        return {"trend": "knots", "completion": "rank"}.get(self.program.result, usual)

    def _past(self, limit: str, value: float, what: str) -> Stopped:
        return Stopped(limit, LimitError(f"at {self.over}={value:g} {what}, which is past {limit}"))

    def edge_count(self, value: float, solution: Solution) -> int:
        """Knots, biclusters, a completion's rank, a symmetric theta's nonzero pairs, or else its nonzeros."""
        if self.program.result == "trend":
            terms = differences_in(self.program.support, len(solution.theta), self.problem_at(value).params)
            return len(knots_of(terms, solution.theta))
        if self.program.bicluster_graphs:
            labels = (
                cluster_labels(self.program, self.problem_at(value).params, solution, k) for k in (0, 1)
            )
            return math.prod(int(each.max()) + 1 for each in labels)
        if self.program.result == "completion":
            return len(nonzero_spectrum(solution.theta))
        symmetric, count = self.is_symmetric, 0
        for part in sparse_sum(self.program.parts, solution).blocks:
            if isinstance(part.primal, np.ndarray):
                diagonal = part.primal[part.layout.diagonal.positions] if symmetric else ()
                count += int(np.count_nonzero(part.primal) - np.count_nonzero(diagonal))
            elif symmetric:
                *_, rows, columns = part.layout.coordinates(part.primal.positions)
                count += int(np.count_nonzero(rows != columns))
            else:
                count += len(part.primal.positions)
        return count // 2 if symmetric else count

    def fit(self, value: float, solution: Solution) -> Fit:
        problem = self.request.problem
        problem = replace(problem, params=self.varied.params_at(problem.params, value))
        return make_fit(self.program, replace(self.request, problem=problem), solution)

    def finish(self) -> None:
        """Drop the deadline and the executor, which serve one call."""
        problem = self.request.problem
        job = replace(problem.job, deadline=np.inf, executor=None, cancelled=False)
        self.request, self.limits = replace(self.request, problem=replace(problem, job=job)), Limits()
        self.memory, self.expected = {}, ()

    def _largest_block(self, reduction: Reduction) -> int:
        layout = reduction.layout
        if not isinstance(layout, Blocks):
            return 0
        counts_rows = layout.rows is layout.columns or self.program.result == "clusters"
        return int((layout.heights if counts_rows else layout.heights + layout.widths).max(initial=0))
