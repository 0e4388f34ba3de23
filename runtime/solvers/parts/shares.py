"""The shares of theta, one for each set of an intersection, and the certificate of their sum."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import SLACK, Array, largest
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.layout import Layout
from cse.runtime.core.solution import BlockSolution, Certificate
from cse.runtime.sets.combined import MinkowskiSum
from cse.runtime.sets.intersections import MatrixSet, SetIntersection, in_theta, shrunk_into
from cse.runtime.sets.intervals import Intervals
from cse.runtime.sets.spectral import SpectralIntervals
from cse.runtime.solvers.certificate import Model, Unattained
from cse.runtime.solvers.protocols import Restart

# A gap this many times the residual has another cause than the residual.
WILD_RATIO = 1e4


class Split(NamedTuple):
    """Theta and its shares, with the generator's value and the cost of each share."""

    theta: Array
    shares: list[Array]
    value: float
    costs: list[float]

    @property
    def terms(self) -> tuple[float, float]:
        return self.value, sum(self.costs)


class Forecast:
    """The relative gap to expect at a relative residual, going by the last certificate."""

    def __init__(self, ratio: float) -> None:
        self.ratio, self.residual = ratio, 1.0

    def gap(self, residual: float) -> float:
        self.residual = residual
        return self.ratio * residual

    def learn(self, certificate: Certificate) -> bool:
        """Returns whether the residual explains the gap."""
        expected = self.residual * abs(certificate.scale)
        is_explained = certificate.gap < WILD_RATIO * expected
        self.ratio = certificate.gap / expected if is_explained else min(10 * self.ratio, WILD_RATIO)
        return is_explained


class Members:
    """The sets of which C is the intersection, with nested intersections opened. The simplest comes last."""

    def __init__(self, model: Model) -> None:
        self.model, support = model, model.support
        self.written = support.terms if isinstance(support, SetIntersection) else (support,)
        self.names = support.names if isinstance(support, SetIntersection) else ()
        found = [(k, each) for k, top in enumerate(self.written) for each in _opened(top, model.layout)]
        found.sort(key=lambda pair: _simplicity(pair[1]))
        self.owners, self.sets = [k for k, _ in found], [each for _, each in found]

    def at(self, restart: Restart | None) -> list[Array]:
        """The shares from which to start."""
        support = self.model.support
        if not restart or not isinstance(support, SetIntersection) or len(self.sets) != len(self.written):
            return [np.zeros(self.model.layout.size)] * len(self.sets)
        if restart.shares is None:
            support.prox(restart.point, restart.step)
        return [(restart.shares or support.shares)[k] for k in self.owners]

    def total(self, shares: Sequence[Array]) -> Array:
        first, *others = map(in_theta, self.sets, shares)
        return sum(others, first)

    def as_written(self, shares: Sequence[Array]) -> list[Array]:
        """A share for each set of the intersection before it was opened."""
        totals = [np.zeros(len(shares[0])) for _ in self.written]
        for k, region, share in zip(self.owners, self.sets, shares):
            totals[k] += share if isinstance(self.written[k], MatrixSet) else in_theta(region, share)
        return totals

    def split(self, proxes: Sequence[Array]) -> Split:
        """From each set's last prox."""
        shares = []
        for region, share in zip(self.sets, proxes):
            own = region.region if isinstance(region, MatrixSet) else region
            share = own.sparsest() if isinstance(own, MinkowskiSum) else share
            shares.append(share if own is not region else self.model.symmetrised(share))
        theta, costs = self.total(shares), [region.value(share) for region, share in zip(self.sets, shares)]
        return Split(theta, shares, self._value(theta), costs)

    def _value(self, theta: Array) -> float:
        return sum(term.value(theta) for term in (self.model.generator, *self.model.extras))

    def absorbing(self, split: Split, own: Array) -> Split:
        """For a sum that is not feasible: a theta that is, with the difference added to one share."""
        model, shares, costs = self.model, list(split.shares), list(split.costs)

        def to_domain(theta: Array) -> Array:
            for term in model.extras:
                theta = term.to_domain(theta)
            return theta

        for theta in map(
            model.symmetrised, model.generator.candidates(to_domain(split.theta), own, to_domain)
        ):
            for k in reversed(range(len(shares))) if np.isfinite(value := self._value(theta)) else ():
                share = shares[k] + (theta - split.theta)
                if np.isfinite(cost := self.sets[k].value(share)):
                    shares[k], costs[k] = share, cost
                    return Split(theta, shares, value, costs)
        return split

    def dual_bound(self, x: Array, z: Array, own: Array, slope: Array) -> tuple[Array, float]:
        """A point of C near z, and minus the main term's conjugate at x less that point.

        `slope` is a subgradient of that term at `own`, so it lies in the conjugate's domain however thin.
        """
        generator, size = self.model.generator, largest(x) + largest(slope)
        is_dear = isinstance(self.sets[-1], SpectralIntervals) and not generator.unattained_edge
        for start in (x - slope, z) if is_dear else (z, x - slope):
            for region in self.sets:
                start = region.project(start) if isinstance(region, Intervals) else start
            if (member := shrunk_into(self.sets, self.model.symmetrised(start))) is None:
                continue
            z, conjugate = member, generator.conjugate(x - member)
            if conjugate is not None and conjugate < np.inf:
                return z, -conjugate
            if largest(x - z - slope) <= SLACK * size and generator.has_slope(own, slope, size):
                if edge := generator.unattained_edge:
                    raise Unattained(f"the objective has no minimum, to rounding: {edge}")
                return z, generator.value(own) - float((x - z) @ own)
        return z, -np.inf

    def answer(self, x: Array, split: Split, z: Array, bound: float, hidden: float = 0.0) -> BlockSolution:
        model, shares = self.model, self.as_written(split.shares)
        if isinstance(model.support, SetIntersection):
            model.support.shares = list(shares)  # its value is worked out from them
            if bound == -np.inf:
                model.support.require_nonempty()
        certificate = model.certificate(
            x, split.theta, split.terms, bound, hidden + sum(map(abs, split.costs))
        )
        summands = dict(zip(self.names, shares)) or None
        return BlockSolution(model.layout, split.theta + 0.0, z, certificate, summands=summands)


def _opened(region: ConvexSet, layout: Layout) -> Iterator[ConvexSet]:
    if isinstance(region, SetIntersection):
        for term in region.terms:
            yield from _opened(term, layout)
    elif isinstance(region, MatrixSet):
        yield from (MatrixSet(layout, each) for each in _opened(region.region, layout))
    else:
        yield region


def _simplicity(region: ConvexSet) -> int:
    kinds = MatrixSet, SpectralIntervals, ConvexSet
    return 3 if isinstance(region, Intervals) else [isinstance(region, kind) for kind in kinds].index(True)
