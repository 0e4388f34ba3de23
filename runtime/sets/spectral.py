"""Sets that bound eigenvalues or singular values: nuclear norms and semidefinite cones."""

import numpy as np

from cse.runtime.core.arrays import SLACK, Array, Values, largest
from cse.runtime.core.convex import ConvexSet, Unsure
from cse.runtime.core.layout import Blocks
from cse.runtime.linear import factors
from cse.runtime.linear.spectra import Spectra, require_room_to_factor
from cse.runtime.linear.subspaces import DENSE_SIZE
from cse.runtime.linear.thresholding import Thresholder
from cse.runtime.sets.intervals import Intervals


class SpectralIntervals(ConvexSet):
    """`lower <= eig(z) <= upper`, or the same for singular values."""

    is_spectral = True

    def __init__(self, layout: Blocks, lower: Values, upper: Values, singular: bool) -> None:
        require_room_to_factor(layout)
        self.spectra = Spectra(layout, singular)
        self.intervals = Intervals(layout.spectrum, lower, upper)

    @property
    def bounded_end(self) -> tuple[float, float] | None:
        """(side, level) if all that the set asks is that the spectrum of `side * z` be at most `level`."""
        lower, upper = self.intervals.bounds
        if np.ndim(lower) or np.ndim(upper):
            return None
        if self.spectra.singular:
            return (1.0, float(upper)) if lower <= 0 < upper < np.inf else None
        if np.isinf(lower) == np.isinf(upper):
            return None
        return (1.0, float(upper)) if np.isinf(lower) else (-1.0, -float(lower))

    def spectrum(self, z: Array) -> Array:
        """Enough of it to tell whether a multiple of z is in the set."""
        if not (self.spectra.singular and self.bounded_end):
            return self.spectra.values(z)
        # The Gram matrix gives the largest singular value to full accuracy, at a fraction of the cost.
        size = largest(z) or 1.0
        runs = (
            run if run.shape[-1] < run.shape[-2] else run.mT for run in self.spectra.layout.matrices(z / size)
        )
        tops = [factors.factored(np.linalg.eigvalsh, run.mT @ run).max(initial=0.0) for run in runs]
        return size * np.sqrt(tops)

    def value(self, theta: Array) -> float:
        spectrum = self.spectra.values(theta)
        spectrum[np.abs(spectrum) <= SLACK * largest(spectrum)] = 0
        return self.intervals.value(spectrum)

    def prox(self, v: Array, step: float) -> Array:
        return self.spectra.map(v, lambda spectrum: self.intervals.prox(spectrum, step))

    def unsure(self, v: Array, step: float, radius: Values) -> Unsure:
        return self.intervals.unsure(self.spectra.values(v), step, radius)

    def to_domain(self, theta: Array) -> Array:
        return theta if np.isfinite(self.value(theta)) else self.spectra.map(theta, self.intervals.to_domain)


class FollowedIntervals(SpectralIntervals):
    """The same set, for a solver that asks for one prox after another nearby, each within `accuracy`."""

    accuracy = 0.0

    def __init__(self, exact: SpectralIntervals, side: float, level: float) -> None:
        self.spectra, self.intervals, self.side, self.level = exact.spectra, exact.intervals, side, level
        layout = self.spectra.layout
        count = layout.classes * len(layout.heights)
        self.thresholders = [Thresholder(not self.spectra.singular) for _ in range(count)]

    @classmethod
    def of(cls, region: ConvexSet) -> ConvexSet:
        """`region` itself, unless it bounds one end of the spectrum of large matrices."""
        if not isinstance(region, SpectralIntervals) or (end := region.bounded_end) is None:
            return region
        layout = region.spectra.layout
        return cls(region, *end) if min(layout.heights.min(), layout.widths.min()) > DENSE_SIZE else region

    def prox(self, v: Array, step: float) -> Array:
        theta, layout, thresholders = np.empty(len(v)), self.spectra.layout, iter(self.thresholders)
        for run, given in zip(layout.matrices(theta), layout.matrices(v if self.side > 0 else -v)):
            for block in np.ndindex(run.shape[:2]):
                run[block] = next(thresholders)(given[block], step * self.level, self.accuracy)
        return theta if self.side > 0 else -theta

    def reset(self) -> None:
        for thresholder in self.thresholders:
            thresholder.reset()
