"""One checked problem, solved at many values of one parameter."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.collection import taken_by
from cse.errors import InputError, LimitError, NoSolutionError, suggestion
from cse.fit import Fit
from cse.request import DATA_OPTIONS, Request, read_request
from cse.runtime.arrays import Array
from cse.runtime.inputs import Dense
from cse.runtime.layout import Blocks
from cse.runtime.problem import OPTIONS, Job, Problem, Varied
from cse.runtime.reductions.linkage import Rule, blocks_of
from cse.runtime.reductions.links import Growth, Levels, even_growth
from cse.runtime.reductions.reduction import Reduction, no_reduction
from cse.runtime.reductions.tree import spanning_tree
from cse.runtime.solution import Solution
from cse.tree import Tree, levels_of
from cse.tuning.executors import with_executor
from cse.tuning.options import require_count
from cse.tuning.walks import Stopped

if TYPE_CHECKING:
    from cse.estimator import Estimator

# Parts with more entries than this keep only their nonzeros along a path.
KEPT_ENTRIES = 1 << 15
# With more variables than this, x is read a tile at a time, and as seldom as can be.
LARGE_SIZE = 500
# The growth of a set is tried on about this many rows.
TRIED_ROWS = 4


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
    """A tree that gives the blocks at `values`, or with None at any. No tree says that none serves."""

    tree: Tree | None
    values: frozenset[float] | None = None

    def covers(self, value: float) -> bool:
        return self.values is None or value in self.values


@dataclass
class Sweep:
    """`request` lacks the parameter `over`. `arguments` has the other parameters as the caller gave them."""

    estimator: Estimator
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
        return Varied.of(self.estimator.module.SIGNATURE, self.over, self.arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sweep, (self.estimator, self.request, self.over, self.arguments, self.backend, self.limits)

    @cached_property
    def ascends(self) -> bool:
        """Whether the walk goes up: from no fusion, or along a parameter that is not a level of the set."""
        traits = self.estimator.module.TRAITS
        return traits["mask"] == "fusion" or self.over not in traits["levels"]

    def checked(self, values: Any) -> Array:
        try:
            listed = list(values) if np.ndim(values) else [values]
        except ValueError:
            listed = []
        if not listed:
            raise InputError(f"{self.over} must be a list of one or more numbers")
        return np.array([self.varied.checked(self.request.problem, value) for value in listed])

    def in_order(self, values: Array) -> Array:
        """The distinct values, in the order of the walk."""
        return np.unique(values)[:: 1 if self.ascends else -1]

    def problem_at(self, value: float) -> Problem:
        base = self.request.problem
        job = Job(**{**vars(base.job), "memory": self.memory, "value": value})
        return Problem(base.x, self.varied.given_at(base.given, value), job, base.reduce)

    @cached_property
    def levels(self) -> Levels:
        return levels_of(self.estimator, self.over, self.request.problem)

    @property
    def is_large(self) -> bool:
        return self.request.problem.x.shape[-1] > LARGE_SIZE

    @cached_property
    def rule(self) -> Rule | None:
        """The rule of single linkage, if there is one."""
        module = self.estimator.module
        return module.rule(self.request.problem) if module.TRAITS["mask"] == "blocks" else None

    @cached_property
    def has_links(self) -> bool:
        """Whether there is such a rule, and only its set depends on the parameter."""
        return self.rule is not None and not self.ascends and not self.varied.followers

    @cached_property
    def growth(self) -> Growth | None:
        return even_growth(self.rule, self.levels) if self.rule and self.has_links else None

    def reduction_at(self, value: float, problem: Problem) -> Reduction:
        if not problem.reduce or self.backend == "cvxpy":
            return no_reduction(problem.x)
        self._reductions += 1
        if self.screen is None or not self.screen.covers(value):
            self.screen = self._screened(value) or self.screen
        screen = self.screen
        if screen is None or screen.tree is None or self.rule is None or not screen.covers(value):
            return self.estimator.module.reduce(problem)
        links = int(np.count_nonzero(screen.tree.knots > value))
        if self._cut is None or self._cut[0] != links:
            labels = screen.tree.labels(value)
            self._cut = links, blocks_of(self.rule.kind, problem.x, labels, self.rule.forgets)
        return self._cut[1]

    def _screened(self, value: float) -> Screen | None:
        """A tree for this value and those still to come, if they are enough to repay it."""
        problem = self.request.problem
        is_cheap = isinstance(problem.x, Dense) and not self.is_large
        coming = [] if is_cheap else [each for each in self.expected if each <= value]
        if (self._reductions if is_cheap else len(coming)) <= 2 or not self.rule or not self.has_links:
            return None
        self._cut, levels = None, self.levels
        if self.growth is not None:
            return Screen(Tree(*spanning_tree(self.rule, levels, problem.job.executor), levels, None))
        if is_cheap or not _is_nested(self.rule, levels, steps := np.unique([value, *coming])):
            return Screen(None)
        levels = replace(levels, lowest=float(steps[0]), steps=steps)
        tree = Tree(*spanning_tree(self.rule, levels, problem.job.executor), levels, None)
        # A cell that shrinks, on rows that were not tried, links at the top what the tree does not.
        if not np.array_equal(
            tree.labels(value), self.estimator.module.reduce(self.problem_at(value)).labels
        ):
            return Screen(None)
        return Screen(tree, frozenset(steps.tolist()))

    def solve(self, value: float) -> Solution:
        """The solution at one value, from the last one solved. Raises `Stopped` at a limit."""
        problem, limits = self.problem_at(value), self.limits
        try:
            if time.time() > problem.job.deadline:
                raise self._past("time_limit", value, "the time ran out")
            reduction = self.reduction_at(value, problem)
            if limits.max_block and (size := _largest_block(reduction)) > limits.max_block:
                raise self._past("max_block", value, f"a block has {size:,} variables")
            solution = self.estimator.solve(problem, reduction, self.backend)
        except (LimitError, NoSolutionError) as error:
            raise Stopped("too_large" if isinstance(error, LimitError) else "no_solution", error) from None
        if solution.status == "time_limit":
            raise self._past("time_limit", value, "the time ran out")
        if limits.max_edges is not None and (edges := self.edge_count(solution)) > limits.max_edges:
            raise self._past("max_edges", value, f"the fit has {edges:,} edges")
        return solution

    def _past(self, limit: str, value: float, what: str) -> Stopped:
        return Stopped(limit, LimitError(f"at {self.over}={value:g} {what}, which is past {limit}"))

    def edge_count(self, solution: Solution) -> int:
        """Nonzero pairs of a symmetric theta, and otherwise its nonzero entries."""
        symmetric, count = self.estimator.module.SIGNATURE.input.is_symmetric, 0
        for part in solution.parts:
            if isinstance(part.primal, np.ndarray):
                diagonal = part.primal[part.at.diagonal.positions] if symmetric else ()
                count += int(np.count_nonzero(part.primal) - np.count_nonzero(diagonal))
            elif symmetric:
                *_, rows, columns = part.at.coordinates(part.primal.positions)
                count += int(np.count_nonzero(rows != columns))
            else:
                count += len(part.primal.positions)
        return count // 2 if symmetric else count

    def fit(self, value: float, solution: Solution) -> Fit:
        problem = self.request.problem
        problem = replace(problem, given=self.varied.given_at(problem.given, value))
        return Fit(self.estimator, replace(self.request, problem=problem), solution)

    def slimmed(self, value: float, solution: Solution) -> Solution:
        """Without the dense arrays of large blocks or of clusterings. Asking for z then fits again."""
        is_large = any(part.at.size > KEPT_ENTRIES for part in solution.parts)
        mask = self.estimator.module.TRAITS["mask"]
        if not (mask == "fusion" or (is_large and mask == "blocks")) or self.backend == "cvxpy":
            return solution
        problem = self.problem_at(value)
        problem = replace(problem, job=replace(problem.job, memory=None, deadline=np.inf, executor=None))
        parts = []
        for place, part in enumerate(solution.parts):
            if part.clusters is None and 2 * len((nonzeros := part.nonzeros).values) < part.at.size:
                part = replace(part, primal=nonzeros)
            at = part.at.part(0, len(part.at.heights)) if isinstance(part.at, Blocks) else part.at
            dual = partial(_dual_again, self.estimator, problem, solution.reduction, place)
            parts.append(replace(part, at=at, dual=dual))
        return replace(solution, parts=parts)

    def finish(self) -> None:
        """Drop the deadline and the executor, which serve one call."""
        problem = self.request.problem
        job = replace(problem.job, deadline=np.inf, executor=None, cancelled=False)
        self.request, self.limits = replace(self.request, problem=replace(problem, job=job)), Limits()
        self.memory, self.expected = {}, ()


def open_sweep(
    estimator: Estimator, x: Any, arguments: Mapping[str, Any], options: Sequence[str], executor: Any
) -> tuple[Sweep, Array | None]:
    """The sweep for the arguments of a call, and the checked values if it gives any."""
    arguments, signature = dict(arguments), estimator.module.SIGNATURE
    own = ("over", "backend", "max_block", "max_edges")
    known = (signature.input.name, *OPTIONS, *DATA_OPTIONS, *own, *options, "progress", "executor")
    signature.require_known(arguments, known)
    over, backend, max_block, max_edges = (arguments.pop(name, None) for name in own)
    over = _varied_name(estimator, over, arguments)
    varied, values = Varied.of(signature, over, arguments), arguments.pop(over, None)
    request = read_request(estimator.module, x, arguments, signature=varied.others, stream=True)
    request = replace(request, problem=with_executor(request.problem, executor))
    limits = Limits(max_block, max_edges)
    if max_edges is not None and estimator.module.TRAITS["mask"] == "fusion":
        raise InputError(
            "a clustering has no edges for max_edges to count; limit it with steps or time_limit"
        )
    sweep = Sweep(estimator, request, over, taken_by(estimator, arguments), backend or "native", limits)
    values = None if values is None else sweep.checked(values)
    estimator.warn_before(request, sweep.backend, stacklevel=5)
    return sweep, values


def _varied_name(estimator: Estimator, over: str | None, arguments: Mapping[str, Any]) -> str:
    """`over`, or else the scalar parameter given as a list, or else the first level that has no value."""
    scalars = [p.name for p in estimator.module.SIGNATURE.parameters if not p.shape]
    if over is not None:
        if over not in scalars:
            raise InputError(f"{over!r} is not a scalar parameter. {suggestion(str(over), scalars)}")
        return over
    listed = [
        n
        for n in scalars
        if isinstance(arguments.get(n), list | tuple | range) or np.ndim(arguments.get(n, 0))
    ]
    if len(listed) > 1:
        raise InputError(f"only one parameter can vary, but {' and '.join(listed)} are lists")
    levels = estimator.module.TRAITS["levels"]
    required = [p.name for p in estimator.module.SIGNATURE.parameters if p.default is None]
    open_levels = [name for name in levels if arguments.get(name) is None and name in required]
    for name in (*listed, *open_levels, *levels):
        return name
    hint = f" Name one of {', '.join(scalars)} with over=." if scalars else ""
    raise InputError(f"the set of '{estimator.name}' has no parameter to vary.{hint}")


@np.errstate(all="ignore")
def _is_nested(rule: Rule, levels: Levels, steps: Array) -> bool:
    """Whether, on a few rows of x, each of these rising levels keeps no more than the one before."""
    x, size = rule.source, rule.source.shape[-1]
    groups = np.arange(size) if rule.tied is None else rule.tied
    rows = np.flatnonzero(np.isin(groups, groups[:: max(size // TRIED_ROWS, 1)]))
    tile = Blocks.tile(x.shape, rows, np.arange(size))
    values, off_diagonal = x.take(tile), tile.by_diagonal(1, 0) == 1
    kept = (rule.keep(values, tile, levels.at(step)) & off_diagonal for step in steps)
    return not any((higher & ~lower).any() for lower, higher in pairwise(kept))


def _largest_block(reduction: Reduction) -> int:
    at = reduction.at
    if not isinstance(at, Blocks):
        return 0
    counts_rows = at.rows is at.columns or reduction.kind == "fusion"
    return int((at.heights if counts_rows else at.heights + at.widths).max(initial=0))


def _dual_again(estimator: Estimator, problem: Problem, reduction: Reduction, place: int) -> Array:
    problem.x.require_unchanged()
    return estimator.solve(problem, reduction).parts[place].z
