"""The set of the sorted l1 norm."""

import numpy as np

from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.layout import Layout
from cse.runtime.functions import slope_weights
from cse.runtime.native.jit import kernel
from cse.runtime.sets.intervals import require_nonempty


class SortedL1Ball(ConvexSet):
    """For each k, the k largest sizes in z add up to at most the first k weights, times `factor`.

    Entries outside the layout are 0, so they rank last. `above_least` takes the least weight off all.
    """

    def __init__(
        self,
        layout: Layout,
        weights: Values,
        name: str,
        factor: float = 1.0,
        is_symmetric: bool = False,
        above_least: bool = False,
    ) -> None:
        require_nonempty(-factor, factor)
        weights = slope_weights(weights, name, layout.space, is_symmetric)
        self.ranked = layout.off_diagonal.positions if is_symmetric else np.arange(layout.size)
        # Mirror images have one size, so they take neighbouring ranks and the same weight.
        used = weights[np.arange(len(self.ranked)) // (2 if is_symmetric else 1)]
        self.weights = factor * (used - weights[-1:] if above_least else used)

    def _sizes(self, values: Array) -> Array:
        return np.sort(np.abs(values[self.ranked]))[::-1]

    def value(self, theta: Array) -> float:
        return float(self._sizes(theta) @ self.weights)

    def prox(self, v: Array, step: float) -> Array:
        sizes, theta = np.abs(v[self.ranked]), v.astype(float)
        # Zeros rank last and stay, and after a soft threshold they are most of the entries.
        live = np.flatnonzero(sizes)
        order = live[np.argsort(-sizes[live])]
        levels, places = sizes[order] - step * self.weights[: len(order)], self.ranked[order]
        _pool(levels)
        theta[places] = np.where(levels > 0, np.copysign(levels, v[places]), 0.0)
        return theta

    def share_inside(self, z: Array) -> float:
        """The largest factor up to 1 that brings the ranked entries of z into the set."""
        totals, limits = np.cumsum(self._sizes(z)), np.cumsum(self.weights)
        beyond = totals > limits
        return float((limits[beyond] / totals[beyond]).min(initial=1.0))

    def feasible_dual(self, z: Array) -> Array:
        member = np.zeros(len(z))
        member[self.ranked] = z[self.ranked] * self.share_inside(z)
        return member


@kernel
def _pool(values: Array) -> None:
    """The nearest sequence that never increases, in place, by pooling adjacent violators."""
    counts, pools = np.empty(len(values), np.int64), 0
    for k in range(len(values)):
        level, count = values[k], 1
        while pools and values[pools - 1] <= level:
            pools -= 1
            count += counts[pools]
            level += (values[pools] - level) * counts[pools] / count
        values[pools], counts[pools] = level, count
        pools += 1
    end = len(values)
    for pool in range(pools - 1, -1, -1):
        values[end - counts[pool] : end] = values[pool]
        end -= counts[pool]
