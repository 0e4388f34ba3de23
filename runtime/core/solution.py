"""Results, stored block by block."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cse.runtime.core.arrays import EPSILON, SLACK, Array
from cse.runtime.core.layout import Layout
from cse.runtime.inputs.stored import COPIED_ENTRIES, Input

if TYPE_CHECKING:
    from cse.runtime.reductions.reduction import Reduction

# How many roundings of the objective's terms a gap may be and still count as zero.
ROUNDINGS = 200 * EPSILON


@dataclass(frozen=True)
class Nonzeros:
    """A flat vector that is 0 except at `positions`."""

    positions: Array
    values: Array

    @classmethod
    def of(cls, values: Array) -> Nonzeros:
        positions = np.flatnonzero(values)
        return cls(positions, values[positions])


@dataclass
class Certificate:
    """`gap` is `objective` less a dual bound. `tol` is relative to `scale`; `terms` adds its terms' sizes."""

    objective: float
    gap: float
    scale: float
    terms: float

    def __post_init__(self) -> None:
        # Weak duality leaves a negative gap two causes: rounding of at least that size, or a false bound.
        if not (self.gap >= 0 and math.isfinite(self.objective)):
            is_rounding = -self.gap <= 10 * SLACK * (self.terms + abs(self.scale)) < math.inf
            is_true = is_rounding and math.isfinite(self.objective)
            self.gap = -self.gap if is_true else math.inf

    @property
    def error(self) -> float:
        """A bound on the distance from `objective` to the optimum: the gap and its own rounding."""
        rounding = ROUNDINGS * (self.terms + abs(self.objective))
        return self.gap + rounding if rounding < math.inf else math.inf

    def meets(self, tol: float) -> bool:
        return self.gap < math.inf and self.gap <= max(tol * abs(self.scale), ROUNDINGS * self.terms)

    def shifted(self, constant: float) -> Certificate:
        return Certificate(self.objective + constant, self.gap, self.scale, self.terms + abs(constant))

    def __add__(self, other: Certificate) -> Certificate:
        return Certificate(
            self.objective + other.objective,
            self.gap + other.gap,
            self.scale + other.scale,
            self.terms + other.terms,
        )


@dataclass
class BlockSolution:
    """The solution on one layout. `stop` says why the solver gave up, if it did.

    A solver may give z as a function, to be built when someone asks.
    """

    layout: Layout
    primal: Array | Nonzeros
    dual: Array | Callable[[], Array]
    certificate: Certificate
    iterations: int = 0
    stop: str | None = None
    # For fused rows, the cluster of each; `primal` then holds one row for each cluster.
    clusters: Array | None = None
    # Which solver answered, by its place in the order of hand-overs.
    solver: int = 0
    # For a design with an intercept, its value for each column of eta.
    intercept: Array | None = None
    # If theta is a sum of named parts, the flat values of each on the layout.
    summands: Mapping[str, Array] | None = None
    # How many zeros, ranks and fusions are in doubt, or a function that counts them. The driver fills it in.
    undecided: int | Callable[[], int] | None = None

    @property
    def theta(self) -> Array:
        if not isinstance(self.primal, Nonzeros):
            return self.primal if self.clusters is None else self.primal[self.clusters].reshape(-1)
        theta = np.zeros(self.layout.size)
        theta[self.primal.positions] = self.primal.values
        return theta

    @property
    def nonzeros(self) -> Nonzeros:
        return self.primal if isinstance(self.primal, Nonzeros) else Nonzeros.of(self.theta)

    @property
    def z(self) -> Array:
        return self.dual() if callable(self.dual) else self.dual

    @property
    def undecided_count(self) -> int:
        assert self.undecided is not None
        return self.undecided() if callable(self.undecided) else self.undecided


@dataclass
class Solution:
    """`blocks` has a solution on each layout. Outside them theta is 0, and z is x, which then lies in C."""

    x: Input
    reduction: Reduction
    blocks: Sequence[BlockSolution]
    certificate: Certificate
    status: str
    solver: str

    @property
    def objective(self) -> float:
        return self.certificate.objective

    @property
    def gap(self) -> float:
        return self.certificate.error

    @property
    def labels(self) -> Array:
        clusters = self.blocks[0].clusters if self.blocks else self.reduction.clusters
        return self.reduction.labels if clusters is None else clusters

    @property
    def intercept(self) -> Array | None:
        return self.blocks[0].intercept if self.blocks else None

    @property
    def iterations(self) -> int:
        return max((block.iterations for block in self.blocks), default=0)

    @cached_property
    def undecided(self) -> int:
        return sum(block.undecided_count for block in self.blocks)

    @cached_property
    def theta(self) -> Array:
        self.x.require_room(1, "theta")
        if len(self.blocks) == 1 and self.blocks[0].layout.is_whole:
            return _own(self.blocks[0].theta, self.blocks[0].primal, self.x.shape)
        theta = np.zeros(self.x.shape)
        for block in self.blocks:
            nonzeros = block.nonzeros
            theta[block.layout.coordinates(nonzeros.positions)] = nonzeros.values
        return theta

    def summand(self, name: str) -> Array:
        """One of the named parts that theta is the sum of."""
        self.x.require_room(1, name)
        array = np.zeros(self.x.shape)
        for block in self.blocks:
            assert block.summands
            block.layout.put(array, block.summands[name] + 0.0)
        return array

    @cached_property
    def z(self) -> Array:
        largest = max((block.layout.size for block in self.blocks), default=0)
        self.x.require_room(1 + 2 * largest / math.prod(self.x.shape), "z")
        if len(self.blocks) == 1 and self.blocks[0].layout.is_whole:
            self.x.require_unchanged()
            return _own(self.blocks[0].z, self.blocks[0].dual, self.x.shape)
        z = self.x.dense()
        for block in self.blocks:
            block.layout.put(z, block.z)
        return z


def _own(values: Array, stored: object, shape: tuple[int, ...]) -> Array:
    """For the caller to keep. A block may store a view of x, and gives away only a long vector of its own."""
    is_shared = values is stored and (values.base is not None or max(shape) <= COPIED_ENTRIES)
    return (values.copy() if is_shared else values).reshape(shape)
