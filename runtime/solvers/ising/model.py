"""The generator ising(theta, m): the largest <Cov, theta> + entropy over laws of spins with mean m.

It equals `sum(theta[i,i] * (1 - m[i]^2))` plus the least value over fields h of
`log Z(2 theta, h) - h'm - sum(2 theta[i,j] m[i] m[j] for i < j)`.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from cse.errors import InputError, NoSolutionError
from cse.runtime.core.arrays import Array, Values, largest
from cse.runtime.core.convex import GeneratorTerm
from cse.runtime.core.layout import Blocks, Layout, whole
from cse.runtime.solvers.ising.groups import BlockGroup, grouped, require_enumerable
from cse.runtime.solvers.ising.likelihood import Likelihood
from cse.runtime.solvers.ising.states import SpinMoments

# How far rounding can put a spin's sample variance from 1 - m^2.
VARIANCE_SLACK = 1e-10


def log_partition(theta: Array, m: Values = 0) -> float:
    """ising(theta, m) for a dense symmetric matrix."""
    theta = np.asarray(theta, float)
    means = np.broadcast_to(m, len(theta))
    varies = np.abs(means) != 1  # a constant spin has no covariance and no entropy
    if not varies.any():
        return 0.0
    theta = theta[np.ix_(varies, varies)]
    return Ising(whole(theta.shape), means[varies]).value(theta.reshape(-1))


class Ising(GeneratorTerm):
    """On the blocks `layout`. `m` has an entry for each variable of the whole space."""

    # What it means when the best slope lies on the edge of the conjugate's domain, where no theta has it.
    unattained_edge = (
        "the penalty allows only moments that give some pattern of spins no probability, "
        "so the couplings grow without end"
    )

    def __init__(self, layout: Layout, m: Values = 0) -> None:
        assert isinstance(layout, Blocks)
        require_enumerable(int(layout.heights.max(initial=0)))
        self.layout, self.members = layout, np.tile(layout.rows, layout.classes)
        self.means = np.broadcast_to(m, layout.space[-1])[self.members].astype(float)
        self.variances = 1 - self.means**2
        self.groups = list(grouped(layout, self.means))

    def require_varying(self, name: Callable[[int], str] = str) -> None:
        for k in np.flatnonzero(~(self.variances > 0))[:1]:
            cause = f"variable {name(self.members[k])} has mean {self.means[k]:g}"
            if self.variances[k] != 0:
                raise InputError(f"{cause}, but the mean of a spin lies between -1 and 1.")
            raise NoSolutionError(
                f"the Ising model has no fit: {cause}, so it never varies and its field is infinite. Drop it."
            )

    @cached_property
    def latest(self) -> list[SpinMoments]:
        """Each group's model at the last prox, where everything else starts from."""
        self.require_varying()
        return [group.independent() for group in self.groups]

    def value(self, theta: Array) -> float:
        if not np.isfinite(theta).all():
            return np.inf
        total = theta[self.layout.diagonal.positions] @ self.variances
        for group, point in self._matching_means(theta):
            total += np.sum(point.log_partition + group.constant) - np.vdot(group.target(0.0), point.weights)
        return float(total)

    def fields(self, theta: Array) -> Array:
        """The h, in the order of `layout.rows`, for which exp(u' theta u + h'u) has mean m."""
        fields = np.empty(len(self.means))
        for group, point in self._matching_means(theta):
            fields[group.variables] = group.fields(point.weights)
        return fields

    def prox(self, v: Array, step: float) -> Array:
        theta, diagonal = np.empty(len(v)), self.layout.diagonal.positions
        theta[diagonal] = v[diagonal] - step * self.variances
        for number, group in enumerate(self.groups):
            zero, centre, stiffness = group.rows(0.0), group.rows(2 * group.read(v)), group.rows(0.5 / step)
            likelihood = Likelihood(group.states, group.target(0.0), zero, zero, centre, stiffness)
            self.latest[number] = likelihood.minimiser(self.latest[number])
            group.write(theta, self.latest[number].weights / 2)
        return theta

    def conjugate(self, y: Array) -> float:
        """Minus the entropy of the last prox's model, tilted to have covariance y."""
        if not largest(y[self.layout.diagonal.positions] - self.variances) <= VARIANCE_SLACK:
            return np.inf
        entropy = 0.0
        for group, point in zip(self.groups, self.latest):
            zero = group.rows(0.0)
            likelihood = Likelihood(group.states, group.target(group.read(y)), zero, zero)
            entropy += np.sum(likelihood.entropy_bound(point, likelihood.step(point)) + group.constant)
        return -float(entropy)

    def candidates(self, sparse: Array, own: Array, to_domain: Callable[[Array], Array]) -> Iterator[Array]:
        """Nothing pulls the diagonal back to 0, so it gathers rounding errors."""
        tidy, diagonal = sparse.copy(), self.layout.diagonal.positions
        tidy[diagonal[np.abs(sparse[diagonal]) < VARIANCE_SLACK]] = 0.0
        return super().candidates(tidy, own, to_domain)

    def _matching_means(self, theta: Array) -> Iterator[tuple[BlockGroup, SpinMoments]]:
        """The models with the couplings of theta, and the fields that give them mean m."""
        for group, latest in zip(self.groups, self.latest):
            weights = group.rows(2 * group.read(theta), group.fields(latest.weights))
            fixed = group.rows(np.inf)
            likelihood = Likelihood(group.states, group.target(0.0), -fixed, fixed, weights)
            yield group, likelihood.minimiser(group.states.moments(weights))
