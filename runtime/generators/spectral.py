"""Scalar formulas of eigenvalues or singular values. All blocks share the bound on their total."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice

import numpy as np

from cse.runtime.core.arrays import EPSILON, SLACK, Array, Values, largest
from cse.runtime.core.convex import GeneratorTerm, Unsure
from cse.runtime.core.layout import Blocks
from cse.runtime.generators.entrywise import Entrywise
from cse.runtime.generators.formula import Formula, Quadratic
from cse.runtime.linear.spectra import Spectra
from cse.runtime.linear.subspaces import connected


class Spectral(GeneratorTerm):
    is_spectral = True

    def __init__(
        self,
        layout: Blocks,
        formula: Formula,
        singular: bool = False,
        total: tuple[float, float] | None = None,
    ) -> None:
        self.layout, self.formula, self.total = layout, formula, total
        self.spectra = Spectra(layout, singular)

    @cached_property
    def scalar(self) -> Entrywise:
        return Entrywise(self.layout.spectrum, self.formula, total=self.total)

    @cached_property
    def unattained_edge(self) -> str | None:  # type: ignore[override]
        """A logarithm's slope nears the edge of the conjugate's domain only as theta grows without end."""
        f = self.formula
        if not isinstance(f, Quadratic) or np.any(f.a) or not np.all(f.c) or self.total is not None:
            return None
        is_open = np.all(np.isinf(f.upper - f.lower))
        return "x - z is singular for every z that the penalty allows" if is_open else None

    def value(self, theta: Array) -> float:
        return self.scalar.value(self.spectra.values(theta))

    def recession(self, direction: Array) -> float:
        spectrum = self.spectra.values(direction)
        return self.scalar.recession(np.where(np.abs(spectrum) > SLACK * largest(spectrum), spectrum, 0.0))

    def escapes(self, theta: Array) -> Iterator[Array]:
        if not isinstance(self.formula, Quadratic):
            for count, _ in enumerate(self.scalar.escapes(self.spectra.values(theta))):
                yield self.spectra.map(theta, partial(self._escape, count))

    def _escape(self, number: int, spectrum: Array) -> Array:
        return next(islice(self.scalar.escapes(spectrum), number, None), spectrum)

    def prox(self, v: Array, step: float) -> Array:
        return self.spectra.map(v, lambda spectrum: self.scalar.prox(spectrum, step))

    def curvatures(self, theta: Array, gap: float) -> tuple[float, float] | None:
        """Those of the matrix are mean values of the formula's, which for these is monotone."""
        return (
            self.scalar.curvatures(self.spectra.values(theta), gap)
            if isinstance(self.formula, Quadratic)
            else None
        )

    def unsure(self, v: Array, step: float, radius: Values) -> Unsure:
        formula = self.formula
        if formula.smooth and np.all(formula.lower) and np.all(formula.upper):
            return Unsure()  # nothing holds an eigenvalue at 0
        return self.scalar.unsure(self.spectra.values(v), step, radius)

    def conjugate(self, y: Array) -> float:
        spectrum = self.spectra.values(y)
        if self.unattained_edge and isinstance(self.formula, Quadratic):
            rounding = 16 * EPSILON * largest(spectrum)  # a singular matrix gets eigenvalues of either sign
            if np.abs(spectrum - self.formula.b).min() <= rounding:
                return np.inf
        return self.scalar.conjugate(spectrum)

    def start(self, x: Array) -> tuple[Array, float]:
        return np.zeros(len(x)), self.scalar.start(np.full(self.scalar.layout.size, largest(x)))[1]

    def to_domain(self, theta: Array) -> Array:
        return self.pull_inside(theta, lambda anchor: anchor)

    def candidates(self, sparse: Array, own: Array, to_domain: Callable[[Array], Array]) -> Iterator[Array]:
        if self.scalar.total is not None:
            # Mixing in the identity would give every variable a share, so keep the rank instead.
            yield self.on_support(own, sparse)
            yield own
        yield self.pull_inside(sparse, to_domain)
        yield own

    def on_support(self, theta: Array, sparse: Array) -> Array:
        """`theta` within the connected components of `sparse`, made feasible again."""
        kept = np.zeros(len(theta), bool)
        for mask, run in zip(self.layout.matrices(kept), self.layout.matrices(sparse)):
            mask[...] = run.any(axis=-1, keepdims=True) & run.any(axis=-2, keepdims=True)
            for block in zip(*np.nonzero((mask & (run == 0)).any(axis=(-2, -1)))):
                mask[block] &= connected(run[block] != 0, not self.spectra.singular)

        def restore(spectrum: Array) -> Array:
            spectrum[np.abs(spectrum) < 1e-13 * largest(spectrum)] = 0
            inside = self.scalar.to_domain(spectrum)
            return self.scalar.meet_total(inside)

        return self.spectra.map(theta * kept, restore) * kept

    def pull_inside(self, theta: Array, to_domain: Callable[[Array], Array]) -> Array:
        """Move toward a diagonal matrix inside the bounds. This keeps zeros and signs off the diagonal."""
        scalar, formula = self.scalar, self.scalar.formula
        spectrum = self.spectra.values(theta)
        if self.spectra.singular:
            with np.errstate(all="ignore"):
                room = min(np.nanmin(formula.upper / spectrum, initial=1.0), 1.0)
            surplus = max(scalar.surplus(room * spectrum), 0.0)
            return theta * (room - surplus / (spectrum.sum() or 1.0))
        diagonal = self.layout.diagonal.positions
        if scalar.total is not None:
            # A variable that the penalty holds at 0 takes no share of the total, and has an eigenvalue of 0.
            identity = np.zeros(len(theta))
            identity[diagonal] = spectrum.sum()
            if len(free := diagonal[to_domain(identity)[diagonal] != 0]):
                diagonal, spectrum = free, spectrum[np.argsort(-np.abs(spectrum))[: len(free)]]
        shift = scalar.surplus(spectrum) / max(len(spectrum), 1)
        theta, spectrum = theta.copy(), spectrum - shift
        theta[diagonal] -= shift
        below, above = (
            np.max(miss, initial=0.0) for miss in (formula.lower - spectrum, spectrum - formula.upper)
        )
        if below == above == 0:
            return theta
        lower, upper = np.max(formula.lower), np.min(formula.upper)
        anchor = np.zeros(len(theta))
        margin = min((upper - lower) / 2, largest(spectrum) + max(below, above))
        anchor[diagonal] = lower + margin if below > 0 else upper - margin
        if scalar.total is not None:
            anchor[diagonal] = spectrum.mean()
        anchor = to_domain(anchor)
        rooms = anchor[diagonal].min() - lower, upper - anchor[diagonal].max()
        share = max(miss / (miss + max(room, 0)) for miss, room in zip((below, above), rooms) if miss > 0)
        return theta + share * (anchor - theta)
