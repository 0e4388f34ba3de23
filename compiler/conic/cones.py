"""The cones of a conic problem: a nearby point inside, and the directions in which a point has room."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from cse.compiler.conic.limits import triangle

EPSILON = float(np.finfo(float).eps)
# Directions that each touch a few entries: those entries' rows, and the values there, one direction a row.
Directions = Iterator[tuple[np.ndarray, np.ndarray]]


class Cones:
    """The product of the cones that follow cvxpy's equalities, laid out as `solver` wants them."""

    def __init__(self, dims: Any, solver: str) -> None:
        lengths = np.array([*dims.soc, *map(triangle, dims.psd)], int)
        starts = dims.nonneg + np.cumsum(lengths) - lengths
        balls, sides = np.array(dims.soc, int), np.array(dims.psd, int)
        self.orthant = np.arange(dims.nonneg)
        self.balls = [starts[: len(balls)][balls == n, None] + np.arange(n) for n in np.unique(balls)]
        self.matrices = [
            Matrices(starts[len(balls) :][sides == side], side, solver) for side in np.unique(sides)
        ]
        start = dims.nonneg + int(lengths.sum())
        self.size = start + 3 * (dims.exp + len(dims.p3d))
        self.exponential, self.power = np.split(np.arange(start, self.size).reshape(-1, 3), [dims.exp])
        self.alpha = np.array(dims.p3d, float)

    def duality(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The linear map from the dual cones onto these, and its inverse."""
        u, v, _ = self.exponential.T
        scales = np.ones(self.size)
        scales[self.power[:, 0]], scales[self.power[:, 1]] = self.alpha, 1 - self.alpha

        def mapped(diagonal: np.ndarray, at_u: float, at_v: float) -> sparse.csr_array:
            diagonal[u], diagonal[v] = at_u, at_v
            swap = sparse.csr_array((np.ones(len(u)), (u, v)), shape=(self.size, self.size))
            return sparse.csr_array(sparse.diags_array(diagonal) - swap - swap.T)

        return mapped(1 / scales, 1, 0), mapped(scales, 0, -1)

    def centre(self) -> np.ndarray:
        """A point well inside, with entries no larger than 1."""
        point = np.zeros(self.size)
        point[self.orthant], point[self.exponential], point[self.power] = 1, (-1, 1, 1), (1, 1, 0)
        for rows in self.balls:
            point[rows[:, 0]] = 1
        for group in self.matrices:
            point[group.rows] = group.packed(np.eye(group.side)[None])
        return point

    def inside(self, point: np.ndarray) -> np.ndarray:
        """A point of the cones, about as near as the nearest."""
        point = point.copy()
        point[self.orthant] = np.maximum(point[self.orthant], 0)
        for rows in self.balls:
            point[rows[:, 0]] = np.maximum(point[rows[:, 0]], np.linalg.norm(point[rows[:, 1:]], axis=1))
        for group in self.matrices:
            values, vectors = np.linalg.eigh(group.unpacked(point))
            missing = np.where(values < -4 * EPSILON * values[:, -1:], -values, 0.0)
            point[group.rows] += group.packed(vectors * missing[:, None] @ vectors.mT)
        point[self.exponential] = _inside_exponential(*point[self.exponential].T)
        point[self.power] = _inside_power(self.alpha, *point[self.power].T)
        return point

    def directions(self, point: np.ndarray) -> Directions:
        """Moves from an interior point that about reach the boundary, for all but the semidefinite cones.

        In a curved cone they are along the ray, toward the boundary, and along it. Together they span
        nearly the unit ball of the barrier's metric.
        """
        yield self.orthant[:, None], point[self.orthant, None]
        for rows in self.balls:
            head, tail = point[rows[:, :1]], point[rows[:, 1:]]
            depth = np.maximum(head - np.linalg.norm(tail, axis=1, keepdims=True), 0)
            yield from ((rows, point[rows]), (rows[:, :1], depth))
            pairs = np.stack(np.broadcast_arrays(rows[:, :1], rows[:, 1:]), axis=-1)
            along = np.stack(np.broadcast_arrays(tail / head, 1.0), axis=-1) * np.sqrt(head * depth)[:, None]
            yield pairs.reshape(-1, 2), along.reshape(-1, 2)
        rows = self.exponential
        x, y, z = point[rows].T
        depth = np.maximum(y * np.log(z / y) - x, 0)
        yield from ((rows, point[rows]), (rows[:, :1], depth[:, None]))
        yield rows[:, ::2], np.c_[y, z] * np.sqrt(np.minimum(depth / y, 1))[:, None]
        rows = self.power
        x, y, z = point[rows].T
        mean = x**self.alpha * y ** (1 - self.alpha)
        depth = np.maximum(mean - np.abs(z), 0)
        yield from ((rows, point[rows]), (rows[:, 2:], depth[:, None]))
        yield rows[:, ::2], np.c_[x, self.alpha * z] * np.sqrt(depth / mean)[:, None]


class Matrices:
    """Semidefinite cones of one side. Each is stored as a triangle, with its inner product kept."""

    def __init__(self, starts: np.ndarray, side: int, solver: str) -> None:
        self.side, self.rows = side, starts[:, None] + np.arange(triangle(side))
        self.first, self.second = np.triu_indices(side) if solver == "SCS" else np.tril_indices(side)
        self.weights = np.where(self.first == self.second, 1, np.sqrt(2))

    def packed(self, matrices: np.ndarray) -> np.ndarray:
        return matrices[:, self.first, self.second] * self.weights

    def unpacked(self, point: np.ndarray) -> np.ndarray:
        matrices = np.empty((len(self.rows), self.side, self.side))
        entries = point[self.rows] / self.weights
        matrices[:, self.first, self.second] = matrices[:, self.second, self.first] = entries
        return matrices

    def metric(self, point: np.ndarray, reach: float) -> Callable[[np.ndarray], np.ndarray]:
        """The barrier's inverse Hessian at an interior point, in units of `reach` and capped there."""
        values, vectors = np.linalg.eigh(self.unpacked(point))
        values = np.abs(values) / reach
        room = np.minimum(values[:, None] * values[:, :, None], 1)

        def times(move: np.ndarray) -> np.ndarray:
            return self.packed(vectors @ (vectors.mT @ self.unpacked(move) @ vectors * room) @ vectors.mT)

        return times


def _inside_exponential(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The cone is `y exp(x / y) <= z`."""
    y, z = np.maximum(y, 0), np.maximum(z, 0)
    lowered = np.c_[np.minimum(x, y * np.log(z / y)), y, z]
    raised = np.c_[x, y, np.maximum(z, y * np.exp(x / y))]
    return _nearest(np.c_[x, y, z], lowered, raised, np.c_[np.minimum(x, 0), 0 * y, z])


def _inside_power(alpha: np.ndarray, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The cone is `x^alpha y^(1 - alpha) >= abs(z)`."""
    x, y = np.maximum(x, 0), np.maximum(y, 0)
    mean = x**alpha * y ** (1 - alpha)
    first = np.maximum(x, (np.abs(z) / y ** (1 - alpha)) ** (1 / alpha))
    second = np.maximum(y, (np.abs(z) / x**alpha) ** (1 / (1 - alpha)))
    choices = np.c_[x, y, np.clip(z, -mean, mean)], np.c_[first, y, z], np.c_[x, second, z]
    return _nearest(np.c_[x, y, z], *choices)


def _nearest(points: np.ndarray, *choices: np.ndarray) -> np.ndarray:
    distances = np.nan_to_num(np.abs(np.array(choices) - points).sum(axis=2), nan=np.inf, posinf=np.inf)
    return np.array(choices)[distances.argmin(axis=0), np.arange(len(points))]
