"""Automatic grids, from the level at which the set first holds the input, or the null fit's z."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cse.clusters import grids as cluster_grids
from cse.errors import InputError
from cse.options import require_count
from cse.runtime.core.arrays import Array, largest
from cse.runtime.core.layout import Layout, whole
from cse.runtime.generators.regression import Regression
from cse.runtime.inputs.deviations import deviations
from cse.runtime.parallel.interrupts import plain_interrupts
from cse.runtime.reductions.links import LevelRange
from cse.runtime.reductions.scan import Scan
from cse.runtime.reductions.tree import strongest_links
from cse.runtime.sets.balls import EuclideanBalls
from cse.runtime.sets.intersections import SetIntersection
from cse.runtime.sets.intervals import Intervals
from cse.tuning.interruptible_loop import stops_as_errors
from cse.tuning.sweep import Limits, Sweep
from cse.tuning.trend_grids import level_range

STEPS, FEWEST_STEPS, LOWEST_SHARE = 100, 30, 0.01
SECOND_STEPS, LOWEST_RIDGE_SHARE = 8, 0.001
# Past WHOLE_SIZE variables a grid reaches ever less far, as dense fits cost more, but still to so many links.
WHOLE_SIZE, LINKS_PER_VARIABLE = 500, 10
# A level goes a hair above a link's strength, so that rounding does not decide whether it is a link.
HAIR = 1 + 1e-12
# The z of a fitted coefficient may miss the set by this share of the largest entry.
NULL_ROUNDING = 1e-6
# That z comes from a solver, so a level must lie further above it than a hair to be no tie.
NULL_MARGIN = 1 + 1e-9


class Grid(NamedTuple):
    """`rest` leads on to the lowest share, if the grid of a large x ends above it."""

    values: Array
    rest: Sequence[float] = ()


def automatic_grid(sweep: Sweep, steps: int | None = None) -> Grid:
    """Distinct values in the order of the walk."""
    program, over = sweep.program, sweep.over
    if steps is not None:
        require_count("steps", steps, 2)
    if over not in program.levels:
        raise InputError(f"{over} is not a level of the set, so it has no automatic grid: list its values")
    if program.result == "clusters":
        problem = sweep.problem_at(min(sweep.levels.lowest + 1, sweep.levels.highest))
        return Grid(np.unique(cluster_grids.automatic_grid(sweep.program, problem, over, steps)))
    if not program.support and not (sweep.graph and over in program.reducer.reads):
        raise InputError(f"no grid can be derived from the set of '{sweep.program.name}': list {over}")
    if program.result == "trend" and (ends := level_range(sweep)):
        return Grid(np.geomspace(min(ends[0], sweep.levels.highest), ends[1], steps or STEPS))
    steps = steps or (FEWEST_STEPS if program.result == "completion" or program.predicts_input else None)
    lowest, problem = sweep.levels.lowest, sweep.request.problem
    graph = sweep.graph if sweep.is_large else None
    most, rises = LINKS_PER_VARIABLE * (size := problem.x.shape[-1]), np.empty(0)
    # Where all cells take one level, each link would need a search of its own.
    if graph and sweep.has_links and graph.tied is None and graph.takes_arrays:
        rises = (strongest_links(graph, most + 1, problem.job) - lowest) * HAIR
    is_fitted = program.signature.design or program.signature.is_loss or _is_shared(sweep)
    top = _null_top if is_fitted else _top
    rise = rises[0] if len(rises) else top(sweep) - lowest
    end = min(rises[-1] / rise, LOWEST_SHARE ** (WHOLE_SIZE / size) ** 2) if len(rises) > most else 0.0
    end = max(end, LOWEST_SHARE)
    depth = math.log(end) / math.log(LOWEST_SHARE)
    shares = end ** np.linspace(0, 1, steps or max(round(depth * STEPS), FEWEST_STEPS))
    rest = np.geomspace(end, LOWEST_SHARE, 1 + math.ceil((1 - depth) * ((steps or STEPS) - 1)))[1:]
    values, rest = (
        sweep.in_order(np.minimum(lowest + rise * each, sweep.levels.highest)) for each in (shares, rest)
    )
    return Grid(values, rest[rest < values[-1]].tolist())


@plain_interrupts()
def grid_of(sweep: Sweep, given: Array | None, steps: int | None) -> Grid:
    if given is not None and steps is not None:
        raise InputError(f"steps is for an automatic grid, but the values of {sweep.over} are given")
    return automatic_grid(sweep, steps) if given is None else Grid(given)


def second_grid(sweep: Sweep, name: str, given: Any, steps: int | None) -> list[float]:
    """Distinct values of a second parameter, largest first."""
    if given is not None:
        if steps is not None:
            raise InputError(f"steps is for an automatic grid, but the values of {name} are given")
        values = [sweep.with_fixed(name, each).arguments[name] for each in np.array(given, object, ndmin=1)]
        if not values:
            raise InputError(f"{name} must be a list of one or more numbers")
        return sorted(set(values), reverse=True)
    require_count("steps", steps := SECOND_STEPS if steps is None else steps, 2)
    program = sweep.program
    declared = next(each for each in program.signature.parameters if each.name == name)
    if declared.kind != "real" or not declared.bounds:
        raise InputError(
            f"{name} is not a penalty with a lower bound, so it has no automatic grid: list its values"
        )
    span = LevelRange.of(program, name, sweep.request.problem.params)
    # An intersection's part that pays nothing takes all of theta.
    has_lowest = not program.is_intersection and any(sign == ">=" for sign, _ in declared.bounds)
    if span.highest < math.inf:
        return np.linspace(span.highest, span.lowest, steps, endpoint=has_lowest).tolist()
    if name in program.levels:
        rise, share = automatic_grid(_alone(sweep, name), 2).values.max() - span.lowest, LOWEST_SHARE
    else:
        rise, share = _ridge_unit(sweep, name, span.lowest), LOWEST_RIDGE_SHARE
    rises = rise * np.geomspace(1, share, steps - has_lowest)
    return (span.lowest + rises).tolist() + [span.lowest] * has_lowest


def _alone(sweep: Sweep, name: str) -> Sweep:
    """The sweep along `name`, with the sweep's own parameter where it has the least effect."""
    problem, program = sweep.request.problem, sweep.program
    inner = sweep.with_fixed(name, LevelRange.of(program, name, problem.params).lowest + 1)
    value = inner.levels.lowest
    if program.is_intersection:  # its set then holds more than any fit needs
        size = problem.x.shape[-1] * largest(problem.x.take(whole(problem.x.shape)))
        value = min(value + 10 * size, inner.levels.highest)
    arguments = {key: each for key, each in inner.arguments.items() if key != name} | {sweep.over: value}
    problem = replace(problem, params=inner.problem_at(value).params)
    return Sweep(program, replace(sweep.request, problem=problem), name, arguments, sweep.backend)


def _ridge_unit(sweep: Sweep, name: str, lowest: float) -> float:
    """The rise of `name` that makes a regression's ridge as large as its columns' squares, or else 1."""
    if not (sweep.program.signature.design and sweep.program.original.model):
        return 1.0
    lines = [sweep.with_fixed(name, lowest + rise) for rise in (1, 2)]
    first, second = (
        line.model_at(min(line.levels.lowest + 1, line.levels.highest)).generator for line in lines
    )
    if not (isinstance(first, Regression) and isinstance(second, Regression)):
        return 1.0
    design, pace = first.design, float(np.mean(second.ridge - first.ridge))
    spread = (
        1.0 if design.scale is not None else float(np.mean(deviations(design.matrix, design.weights) ** 2))
    )
    return design.total_weight * spread / pace if pace > 0 else 1.0


def _is_shared(sweep: Sweep) -> bool:
    """Whether theta is shared among sets. One of them then holds the z of the others' fit, and not x."""
    return sweep.program.is_intersection and not (sweep.is_large and sweep.graph)


def _top(sweep: Sweep) -> float:
    """The least level beyond which a larger set holds no more of x, the diagonal aside."""
    lowest, highest = sweep.levels.lowest, sweep.levels.highest
    x = sweep.request.problem.x
    parts: Iterable[Layout] = [whole(x.shape)]
    if sweep.is_large and sweep.graph and (sweep.graph.tied is None or sweep.graph.tied.any()):
        # With steps the scan asks nothing of the set, whose other parameters may follow this one.
        scan = Scan(replace(sweep.graph, levels=replace(sweep.levels, steps=np.array([lowest]))))
        parts = (tile for _, _, tile in scan.tiles(range(scan.count - 1)))
    elif sweep.growth is not None and (top := _strongest_link(sweep, *sweep.growth)) > lowest:
        return min(top, highest)
    rise = size = 0.0
    for layout in parts:
        values = x.take(layout)
        size = max(size, largest(values))
        rise = _rise(sweep, layout, values, size or 1.0, rise)
    # If the parameter changes nothing, any grid serves.
    return min(lowest + (rise or size or 1.0), highest)


def _null_top(sweep: Sweep) -> float:
    """The least level from which the fit changes no more: where the set first holds that fit's z."""
    lowest, highest = sweep.levels.lowest, sweep.levels.highest
    x, rise = sweep.request.problem.x, None
    layout, solver = whole(x.shape), sweep.path_solver
    if solver and sweep.is_affine:
        level = min(lowest + 1, highest)
        z = solver.null_dual(sweep.model_at(level), sweep.job_at(level))
        rise = _affine_rise(sweep, layout, z)
        if rise is None:
            rise = _rise(sweep, layout, z, largest(z) or 1.0, 0.0)
            # What the set never holds has a fit of its own, which changes z.
            left = sweep.program.support_on(
                layout, sweep.problem_at(min(lowest + rise, highest)).params
            ).prox(z, 1.0)
            rise = rise if largest(left) <= NULL_ROUNDING * largest(z) else None
    if rise is None:
        rise = _rise_by_fitting(replace(sweep, limits=Limits(), memory={}), layout)
    return min(lowest + (rise * NULL_MARGIN or 1.0), highest)


def _affine_rise(sweep: Sweep, layout: Layout, z: Array) -> float | None:
    """In closed form, for intervals or balls that come to hold z."""
    lowest = sweep.levels.lowest
    step = min(1.0, sweep.levels.highest - lowest)
    first, second = (sweep.program.support_on(layout, sweep.problem_at(lowest + k).params) for k in (0, step))
    if isinstance(first, Intervals) and isinstance(second, Intervals):
        sides = [(-z, -first.bounds[0], -second.bounds[0]), (z, first.bounds[1], second.bounds[1])]
    elif isinstance(first, EuclideanBalls) and isinstance(second, EuclideanBalls):
        sides = [(first.dual_norms(z), first.radii, second.radii)]
    else:
        return None
    rise, rounding = 0.0, NULL_ROUNDING * largest(z)
    with np.errstate(all="ignore"):
        for sizes, start, end in sides:
            excess, pace = sizes - start, np.subtract(end, start)
            grows = pace > 0
            if not grows.all() and np.any((excess > rounding) & ~grows):
                return None
            rise = max(rise, float((excess * np.where(grows, 1 / pace, 0.0)).max(where=grows, initial=0)))
    return rise * step * HAIR


def _rise_by_fitting(sweep: Sweep, layout: Layout) -> float:
    """Raise the level until a far smaller set holds as much of the fit's z, and so gives the same fit."""
    lowest, highest = sweep.levels.lowest, sweep.levels.highest
    high = _top(sweep) - lowest
    for _ in range(20):
        high *= 8
        with stops_as_errors():
            z = sweep.solve(min(lowest + high, highest)).z.ravel()
        if 2 * (rise := _rise(sweep, layout, z, largest(z) or 1.0, 0.0)) < high:
            return rise
    raise InputError(f"the fit keeps changing as {sweep.over} grows: list its values")


def _rise(sweep: Sweep, layout: Layout, values: Array, size: float, least: float) -> float:
    """How far the top is above the lowest level for these entries, if that is more than `least`."""
    program, lowest, highest = sweep.program, sweep.levels.lowest, sweep.levels.highest
    # Linkage tests a set that can be built on tiles, where C itself may tie all entries together.
    is_tested = sweep.graph and sweep.over in program.reducer.reads and not _is_shared(sweep)
    support = sweep.graph.reducer.support if sweep.graph and is_tested else program.support_on

    def excess(rise: float) -> Array:
        region = support(layout, sweep.problem_at(min(lowest + rise, highest)).params)
        if isinstance(region, SetIntersection):  # its own prox iterates
            left = np.sum([np.abs(each.prox(values, 1.0)) for each in region.terms], axis=0)
        else:
            left = region.prox(values, 1.0)
        if sweep.is_symmetric and not program.signature.design:
            left = np.array(left)
            left[layout.diagonal.positions] = 0
        return left

    def are_alike(first: Array, second: Array) -> bool:
        return largest(first - second) <= 1e-9 * size

    high = max(size, least)
    for _ in range(20):
        if are_alike(final := excess(high), excess(8 * high)):
            break
        high *= 8
    else:
        raise InputError(f"the set holds ever more of x as {sweep.over} grows: list its values")
    low = least or high * 1e-14
    if are_alike(excess(low), final):
        return least
    while high > low * (1 + 1e-4):
        middle = float(np.sqrt(low) * np.sqrt(high))
        low, high = (low, middle) if are_alike(excess(middle), final) else (middle, high)
    return high


def _strongest_link(sweep: Sweep, lower: float, fall: float, upper: float, rise: float) -> float:
    """Where intervals that grow evenly reach the last entry off the diagonal that they ever reach."""
    x = sweep.request.problem.x.dense()
    own = np.arange(x.shape[-1])
    x[..., own, own] = np.clip(0, lower, upper)
    reaches = [miss / pace for miss, pace in ((lower - x.min(), fall), (x.max() - upper, rise)) if pace]
    return sweep.levels.lowest + float(max([0, *reaches])) * HAIR
