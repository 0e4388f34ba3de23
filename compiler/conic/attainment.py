"""A conic solver also converges on an infimum that no point reaches, as with separable classes."""

from typing import Any

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import csr_array, vstack

from cse.compiler.conic.limits import triangle

# An exponential below the first has levelled off. It has a price if its multiplier is above the second.
LEVELLED, PRICED = 1e-6, 1e-4
ROUNDING = 1e-12


def is_unattained(data: dict[str, Any], slacks: np.ndarray, prices: np.ndarray) -> bool:
    """Whether a feasible ray lowers, at no cost, an exponential that has a price. `data` is cvxpy's."""
    dims, cost = data["dims"], data["c"]
    start = dims.zero + dims.nonneg + sum(dims.soc) + sum(map(triangle, dims.psd))
    powers = start + 3 * np.arange(dims.exp)  # each cone is exp(s[0] / s[1]) <= s[2] / s[1]
    moves = -csr_array(data["A"])
    is_level = (slacks[powers + 2] < LEVELLED * slacks[powers + 1]) & (
        abs(moves[powers + 1]).sum(axis=1) == 0
    )
    falling = powers[is_level & (prices[powers + 2] > PRICED * np.abs(cost).max())]
    if not len(falling):
        return False
    # The ray stays in a polyhedron within the cones. A sign of 0 holds a slack still; -1 lets it only rise.
    signs, linear = np.zeros(len(slacks)), dims.zero + dims.nonneg
    signs[dims.zero : linear], signs[powers], signs[powers + 2] = -1, 1, -1
    sides = np.array(dims.soc, int)
    balls, heads = linear + np.arange(sides.sum()), np.repeat(linear + sides.cumsum() - sides, sides)
    tails = moves[balls] * np.where(balls == heads, 0, np.repeat(sides, sides))[:, None]
    capped = vstack(
        [moves[signs != 0] * signs[signs != 0, None], tails - moves[heads], -tails - moves[heads]]
    )
    signs[balls] = 1
    held = vstack([moves[signs == 0], data.get("P", moves[:0])])
    limits = vstack([capped, moves[falling].sum(axis=0)[None]]), np.r_[np.zeros(capped.shape[0]), -1]
    ray = linprog(cost, *limits, held, np.zeros(held.shape[0]), bounds=(None, None)).x
    if ray is None:
        return False
    # The linear solver's tolerance would hide a small penalty, so the ray is checked to rounding.
    rises = vstack([capped, held, -held, cost[None]])
    ray[np.abs(ray) < ROUNDING * np.abs(ray).max()] = 0
    return bool(np.all(rises @ ray <= ROUNDING * (abs(rises) @ np.abs(ray))))
