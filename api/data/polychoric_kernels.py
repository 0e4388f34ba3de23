"""Two-step polychoric and polyserial correlations (Olsson, 1979; Olsson, Drasgow and Dorans, 1982).

The thresholds come from each column alone. The likelihood of a pair is then maximised over u = atanh(rho), in
which it stays smooth as rho nears 1 or -1. A pair gets NaN if either column is constant on the shared rows.
"""

import math

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.elementary import exp
from cse.runtime.native.jit import inner_kernel, kernel

# lavaan's bounds on the estimates.
POLYCHORIC_BOUND, POLYSERIAL_BOUND = math.atanh(0.999), math.atanh(0.995)
# Stands for an infinite threshold, so that its density is 0 and not NaN.
FAR = 1e4
# Newton's error after a step this short is about its square.
LAST_STEP = 1e-6
# These nodes integrate the density over such a stretch of u to about 1e-13.
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)
PANEL = 0.5
# Below this share of its probability under independence, a cell has lost too many digits to cancellation.
CANCELLED = 1e-5


@kernel
def number_levels(column: Array, codes: Array) -> int:
    """Number the distinct values in order from 1, with 0 for a missing one. Returns how many there are."""
    levels, count = np.empty(len(column)), 0
    for value in column:
        is_known = value != value
        for k in range(count):
            is_known |= levels[k] == value
        if not is_known:
            levels[count] = value
            count += 1
    for k in range(count):
        for row in range(len(column)):
            codes[row] += column[row] >= levels[k]
    return count


@inner_kernel
def _advance(u: float, slope: float, curve: float, search: Array, bound: float) -> float:
    """Newton's step, or bisection if that strays or crawls. `search` holds the bracket and the last step."""
    rises = slope > 0 or (slope == 0 and u > 0)  # only towards a bound can the likelihood be flat
    search[0 if rises else 1] = u
    step = -slope / curve
    if not (curve < 0 and search[0] <= u + step <= search[1] and abs(step) < 0.9 * search[2]):
        step = (search[0] + search[1]) / 2 - u
    search[2] = min(abs(step), 1.0)
    return min(max(u + math.copysign(search[2], step), -bound), bound)


@inner_kernel
def _restart(search: Array, bound: float) -> None:
    search[0], search[1], search[2] = -bound - 1, bound + 1, np.inf


@inner_kernel
def _set_corners(first: Array, second: Array, corners: Array) -> None:
    """With these thresholds as corners, the density's exponent is linear in exp(-2u) and exp(2u)."""
    for i in range(len(first)):
        for j in range(len(second)):
            k = i * len(second) + j
            corners[0, k] = (first[i] + second[j]) ** 2 / 8
            corners[1, k] = (first[i] - second[j]) ** 2 / 8
            corners[2, k] = 0.0


@inner_kernel
def _integrate(corners: Array, size: int, start: float, stop: float, shift: float) -> None:
    """Add to `corners[2]` the change in the bivariate normal CDF, times exp(shift).

    The CDF's derivative in rho is the density (Plackett, 1954).
    """
    panels = math.ceil(abs(stop - start) / PANEL)
    for panel in range(panels):
        half = (stop - start) / (2 * panels)
        for node in range(len(NODES)):
            e = math.exp(start + half * (2 * panel + 1 + NODES[node]))
            weight, low, high = half * NODE_WEIGHTS[node] / (np.pi * (e + 1 / e)), 1 + 1 / (e * e), 1 + e * e
            for k in range(size):
                corners[2, k] += weight * exp(shift - corners[0, k] * low - corners[1, k] * high)


@inner_kernel
def _differentiate(corners: Array, size: int, u: float, shift: float) -> None:
    """Set `corners[3]` and `corners[4]` to the CDF's first two derivatives in u, times exp(shift)."""
    e = math.exp(u)
    weight, rho, low, high = 1 / (np.pi * (e + 1 / e)), (e * e - 1) / (e * e + 1), 1 / (e * e), e * e
    for k in range(size):
        corners[3, k] = weight * exp(shift - corners[0, k] * (1 + low) - corners[1, k] * (1 + high))
        corners[4, k] = corners[3, k] * (2 * (corners[0, k] * low - corners[1, k] * high) - rho)


@inner_kernel
def _cell(corners: Array, i: int, j: int, rows: int, columns: int) -> tuple[float, float, float]:
    """The differences of the CDF and its derivatives around a cell. Only inner corners change with u."""
    value = slope = curve = 0.0
    for a in range(max(i - 1, 0), min(i + 1, rows)):
        for b in range(max(j - 1, 0), min(j + 1, columns)):
            sign, k = 1.0 if i - a == j - b else -1.0, a * columns + b
            value += sign * corners[2, k]
            slope += sign * corners[3, k]
            curve += sign * corners[4, k]
    return value, slope, curve


@inner_kernel
def _rare_cell(first: Array, second: Array, u: float, corners: Array) -> tuple[float, float, float]:
    """A cell's probability and its derivatives, up to a factor, for a cell that perfect correlation empties.

    Integrating from there, and not from independence, subtracts nothing large.
    """
    _set_corners(first, second, corners)
    shift = np.inf
    for k in range(4):
        shift = min(shift, corners[0, k] * (1 + math.exp(-2 * u)) + corners[1, k] * (1 + math.exp(2 * u)))
    near, width = u, math.copysign(0.5 / (1 + shift), u)
    while abs(near) < 30:
        _integrate(corners, 4, near + width, near, shift)
        near, width = near + width, 1.5 * width
    _differentiate(corners, 4, u, shift)
    return _cell(corners, 1, 1, 2, 2)


@inner_kernel
def _mend_two_by_two(table: Array) -> float:
    """As lavaan does, move half a row into a lone empty cell and keep the margins.

    Returns the correlation if two empty cells decide it, and otherwise 0.
    """
    diagonal, cross = min(table[1, 1], table[2, 2]), min(table[1, 2], table[2, 1])
    if diagonal > 0 and cross > 0:
        return 0.0
    sign = 1.0 if diagonal > 0 else -1.0
    if table[1, 1] + table[2, 2] == 0 or table[1, 2] + table[2, 1] == 0:
        return sign
    moved = sign * min(1.0, max(diagonal, cross)) / 2
    for i in range(1, 3):
        table[i, i] -= moved
        table[i, 3 - i] += moved
    return 0.0


@inner_kernel
def _is_one_line(table: Array, rows: int, columns: int) -> bool:
    """Whether all the counts lie in one row or in one column."""
    top, bottom, left, right = rows, 0, columns, 0
    for i in range(rows):
        for j in range(columns):
            if table[i + 1, j + 1] > 0:
                top, bottom, left, right = min(top, i), max(bottom, i), min(left, j), max(right, j)
    return top >= bottom or left >= right


@kernel
def polychorics(
    codes: Array, levels: Array, shares: Array, cuts: Array, weights: Array, i: int, left: int, out: Array
) -> None:
    """Column i with the columns from `left` on. Level k + 1 has `shares[k]`, and lies above `cuts[k]`."""
    most, first = shares.shape[1], codes[i]
    table, corners = np.empty((most + 1, most + 1)), np.empty((5, most * most))
    rare, search = np.empty((5, 4)), np.empty(3)
    for j in range(left, left + len(out)):
        rows, columns, second = levels[i], levels[j], codes[j]
        for a in range(rows + 1):
            for b in range(columns + 1):
                table[a, b] = 0.0
        for row in range(len(weights)):
            table[first[row], second[row]] += weights[row]
        out[j - left] = np.nan if _is_one_line(table, rows, columns) else 0.0
        if out[j - left] == 0 and rows == columns == 2:
            out[j - left] = _mend_two_by_two(table)
        if out[j - left] != 0:
            continue
        _set_corners(cuts[i, 1:rows], cuts[j, 1:columns], corners)
        _restart(search, POLYCHORIC_BOUND)
        size, u, last = (rows - 1) * (columns - 1), 0.0, 0.0
        while True:
            _integrate(corners, size, last, u, 0.0)
            _differentiate(corners, size, u, 0.0)
            slope = curve = 0.0
            for a in range(rows):
                for b in range(columns):
                    count = table[a + 1, b + 1]
                    if count > 0:
                        p, dp, ddp = _cell(corners, a, b, rows - 1, columns - 1)
                        p += shares[i, a] * shares[j, b]
                        if p < CANCELLED * shares[i, a] * shares[j, b]:
                            p, dp, ddp = _rare_cell(cuts[i, a : a + 2], cuts[j, b : b + 2], u, rare)
                        slope += count * dp / p
                        curve += count * (ddp / p - (dp / p) ** 2)
            last, u = u, _advance(u, slope, curve, search, POLYCHORIC_BOUND)
            if abs(u - last) < LAST_STEP:
                break
        out[j - left] = math.tanh(u)


@inner_kernel
def _tail(x: float, shift: float) -> tuple[float, float]:
    """The normal probability above x, and the density, both times exp(shift)."""
    density = math.exp(shift - x * x / 2) / math.sqrt(2 * np.pi)
    if shift == 0:
        return math.erfc(x / math.sqrt(2)) / 2, density
    r = 1 / (x * x)
    return density / x * (1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r)))), density


@kernel
def polyserial(codes: Array, cuts: Array, scores: Array, weights: Array) -> float:
    """An ordinal column with a standardised one, which is NaN where missing."""
    seen, has_levels, has_spread = -1, False, False
    for row in range(len(codes)):
        if codes[row] > 0 and scores[row] == scores[row]:
            seen = row if seen < 0 else seen
            has_levels |= codes[row] != codes[seen]
            has_spread |= scores[row] != scores[seen]
    if not (has_levels and has_spread):
        return np.nan
    search, u = np.empty(3), 0.0
    _restart(search, POLYSERIAL_BOUND)
    while True:
        cosh, sinh, slope, curve = math.cosh(u), math.sinh(u), 0.0, 0.0
        for row in range(len(codes)):
            if codes[row] > 0 and scores[row] == scores[row]:
                low, high, z = cuts[codes[row] - 1], cuts[codes[row]], scores[row]
                if (low + high) * cosh < 2 * z * sinh:  # upper tails keep their digits
                    low, high, z = -high, -low, -z
                a, b = low * cosh - z * sinh, high * cosh - z * sinh
                da, db = low * sinh - z * cosh, high * sinh - z * cosh
                shift = a * a / 2 if a > 30 else 0.0  # or else they would underflow
                above_a, at_a = _tail(a, shift)
                above_b, at_b = _tail(b, shift) if high < FAR else (0.0, 0.0)
                p = above_a - above_b
                dp = (at_b * db - at_a * da) / p
                slope += weights[row] * dp
                curve += weights[row] * ((at_b * b * (1 - db * db) - at_a * a * (1 - da * da)) / p - dp * dp)
        last, u = u, _advance(u, slope, curve, search, POLYSERIAL_BOUND)
        if abs(u - last) < LAST_STEP:
            return math.tanh(u)
