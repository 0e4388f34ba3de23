"""Sets that bound eigenvalues or singular values: nuclear norms and semidefinite cones."""

import numpy as np

from cse.runtime.core.arrays import SLACK, Array, Values, largest
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.layout import Blocks
from cse.runtime.linear.spectra import Spectra, require_room_to_factor
from cse.runtime.sets.intervals import Intervals


class SpectralIntervals(ConvexSet):
    """`lower <= eig(z) <= upper`, or the same for singular values."""

    def __init__(self, layout: Blocks, lower: Values, upper: Values, singular: bool) -> None:
        require_room_to_factor(layout)
        self.spectra = Spectra(layout, singular)
        self.intervals = Intervals(layout.spectrum, lower, upper)

    def value(self, theta: Array) -> float:
        spectrum = self.spectra.values(theta)
        spectrum[np.abs(spectrum) <= SLACK * largest(spectrum)] = 0
        return self.intervals.value(spectrum)

    def prox(self, v: Array, step: float) -> Array:
        return self.spectra.map(v, lambda spectrum: self.intervals.prox(spectrum, step))

    def to_domain(self, theta: Array) -> Array:
        return theta if np.isfinite(self.value(theta)) else self.spectra.map(theta, self.intervals.to_domain)
