"""Automatic grids, from the level at which the set first holds the input."""

import numpy as np

from cse.errors import InputError
from cse.runtime.arrays import Array, largest
from cse.runtime.layout import Blocks, whole
from cse.runtime.reductions.linkage import Linkage, strips
from cse.runtime.reductions.tree import Levels, Links
from cse.tuning.options import require_count
from cse.tuning.sweep import Sweep

STEPS, LOWEST_SHARE = 100, 0.01
# With at most this many variables, selection scores every value even after the criterion has turned.
SMALL_SIZE = 50
# With more variables than this, steps are spaced by the number of links.
LARGE_SIZE, LARGE_STEPS, LINKS_PER_VARIABLE = 500, 30, 10


def automatic_grid(sweep: Sweep, steps: int | None = None) -> Array:
    """Distinct values in the order of the walk."""
    module, over = sweep.estimator.module, sweep.over
    if steps is not None:
        require_count("steps", steps, 2)
    if over not in module.TRAITS["levels"]:
        raise InputError(f"{over} is not a level of the set, so it has no automatic grid: list its values")
    if module.TRAITS["mask"] == "fusion":
        from cse.clusters import paths

        problem = sweep.problem_at(min(sweep.levels.lowest + 1, sweep.levels.highest))
        return np.unique(paths.automatic_grid(sweep.estimator, problem, over, steps))
    if not hasattr(module, "support"):
        raise InputError(f"no grid can be derived from the set of '{sweep.estimator.name}': list {over}")
    lowest = sweep.levels.lowest
    if is_large(sweep) and sweep.rule is not None and sweep.rule.tied is None:
        strengths = _strongest_links(sweep.rule, sweep.levels)
        if len(strengths) > LARGE_STEPS:
            counts = np.geomspace(LINKS_PER_VARIABLE, len(strengths) - 1, (steps or LARGE_STEPS) - 1)
            return sweep.in_order(strengths[[0, *counts.astype(int)]])
    shares = LOWEST_SHARE ** np.linspace(0, 1, steps or STEPS)
    return sweep.in_order(np.minimum(lowest + (_top(sweep) - lowest) * shares, sweep.levels.highest))


def grid_of(sweep: Sweep, given: Array | None, steps: int | None) -> Array:
    if given is not None and steps is not None:
        raise InputError(f"steps is for an automatic grid, but the values of {sweep.over} are given")
    return automatic_grid(sweep, steps) if given is None else given


def is_large(sweep: Sweep) -> bool:
    return sweep.request.problem.x.shape[-1] > LARGE_SIZE


def _top(sweep: Sweep) -> float:
    """The least level beyond which a larger set holds no more of x, the diagonal aside."""
    lowest, highest = sweep.levels.lowest, sweep.levels.highest
    if sweep.growth is not None and (top := _strongest_link(sweep, *sweep.growth)) > lowest:
        return min(top, highest)
    module, x = sweep.estimator.module, sweep.request.problem.x
    at = whole(x.shape)
    values = x.take(at)
    size = largest(values) or 1.0

    def excess(rise: float) -> Array:
        left = module.support(at, sweep.problem_at(min(lowest + rise, highest)).given).prox(values, 1.0)
        if module.SIGNATURE.input.is_symmetric:
            left = np.array(left)
            left[at.diagonal.positions] = 0
        return left

    def are_alike(first: Array, second: Array) -> bool:
        return largest(first - second) <= 1e-9 * size

    high = size
    for _ in range(20):
        if are_alike(final := excess(high), excess(8 * high)):
            break
        high *= 8
    else:
        raise InputError(f"the set holds ever more of x as {sweep.over} grows: list its values")
    low = high * 1e-14
    if are_alike(excess(low), final):  # the parameter changes nothing, so any grid serves
        return min(lowest + size, highest)
    while high > low * (1 + 1e-4):
        middle = float(np.sqrt(low) * np.sqrt(high))
        low, high = (low, middle) if are_alike(excess(middle), final) else (middle, high)
    return min(lowest + high, highest)


def _strongest_link(sweep: Sweep, lower: float, fall: float, upper: float, rise: float) -> float:
    """Where intervals that grow evenly reach the last entry off the diagonal that they ever reach."""
    x = sweep.request.problem.x.dense()
    own = np.arange(x.shape[-1])
    x[..., own, own] = np.clip(0, lower, upper)
    reaches = [miss / pace for miss, pace in ((lower - x.min(), fall), (x.max() - upper, rise)) if pace]
    # A hair higher, so that rounding leaves no link.
    return sweep.levels.lowest + float(max([0, *reaches])) * (1 + 1e-12)


def _strongest_links(rule: Linkage, levels: Levels) -> Array:
    """The finite strengths of the strongest links, in descending order. x is read a strip at a time."""
    x, size = rule.source, rule.source.shape[-1]
    if Links(rule, levels, np.array([0, 0]), np.array([1, 2]), np.arange(2)).apart:
        return np.empty(0)  # each link would need a search of its own
    wanted, floor = LINKS_PER_VARIABLE * size + 1, levels.lowest
    strengths, waiting, count = np.empty(0), [], 0
    for top, bottom in strips(np.arange(size + 1), x.shape):
        tile = Blocks.tile(x.shape, np.arange(top, bottom), np.arange(top, size))
        kept = rule.keep(x.take(tile), tile, levels.at(floor)).reshape(tile.classes, bottom - top, -1)
        rows, columns = np.divmod(np.flatnonzero(kept.any(axis=0)), size - top)
        waiting.append(top + np.array([rows, columns])[:, rows < columns])
        count += waiting[-1].shape[1]
        if count >= wanted or (count and bottom == size):
            with np.errstate(all="ignore"):
                links = Links(rule, levels, *np.hstack(waiting), np.arange(count))  # type: ignore[call-arg]
                found = links.strengths(np.full(count, floor))
            strengths = np.sort(np.concatenate([strengths, found[found < np.inf]]))[-wanted:]
            floor, waiting, count = strengths[0] if len(strengths) == wanted else floor, [], 0
    return strengths[::-1]
