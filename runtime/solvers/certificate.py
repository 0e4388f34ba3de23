"""The duality gap for any generator and set."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cse.errors import NoSolutionError
from cse.runtime.core.arrays import EPSILON, SLACK, Array, largest
from cse.runtime.core.convex import ConvexSet, Function, GeneratorTerm
from cse.runtime.core.layout import Layout, symmetrised
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution, Certificate
from cse.runtime.sets.combined import MinkowskiSum
from cse.runtime.sets.intervals import Intervals

# What `tol` is relative to.
Scale = Literal["variables", "least squares", "linear", "objective", "deviance"]
# An entry this far below the largest may be what rounding has left of a zero.
DUST = 1e-10


class Unattained(NoSolutionError):
    """The best dual point lies on an edge of the conjugate's domain that no theta reaches."""


def scale_of(kind: Scale, layout: Layout, x: Array, objective: float) -> float:
    if kind == "variables":
        return float(layout.variables if len(layout.space) > 1 else layout.size)
    return objective + float(x @ x) / 2 if kind == "least squares" else objective


@dataclass
class Model:
    """The problem on one layout: A is `generator` plus the `extras`, and C is `support`."""

    layout: Layout
    generator: GeneratorTerm
    support: ConvexSet
    scale: Scale
    extras: tuple[Function, ...] = ()
    mirrored: bool = False

    def penalty(self, job: Job) -> MinkowskiSum:
        """Everything but the main generator, as one function."""
        terms: tuple[Function, ...] = (self.support,)
        composes = True
        if isinstance(self.support, MinkowskiSum):
            terms = tuple(term for term in self.support.terms if not term.is_idle) or self.support.terms[:1]
            composes = self.support.composes or len(terms) == 1
        tidy = None if isinstance(self.support, Intervals) else self.symmetrised
        penalty = MinkowskiSum(*terms, *self.extras, composes=composes and not self.extras, tidy=tidy)
        penalty.stop_when(lambda: job.is_over)
        return penalty

    def symmetrised(self, values: Array) -> Array:
        """Rounding can tell an entry from its mirror image; their mean cannot."""
        return symmetrised(self.layout, values) if self.mirrored else values

    def certificate(
        self, x: Array, theta: Array, terms: tuple[float, float], bound: float, hidden: float = 0.0
    ) -> Certificate:
        """From the values of the generator and the penalty at theta, and a lower bound on the optimum.

        `hidden` is the size of any terms that have cancelled within those.
        """
        fit = float(x @ theta)
        objective = terms[0] - fit + terms[1]
        scale = scale_of(self.scale, self.layout, x, objective)
        if self.scale == "linear":
            # A generator that confines theta to a small total shrinks the objective with it.
            total = self.generator.total
            scale = max(abs(objective), largest(x) * (total[1] if total and 0 < total[1] < 1 else 1.0))
        sizes = abs(terms[0]) + abs(fit) + abs(terms[1]) + abs(bound) + hidden
        return Certificate(objective, objective - bound, scale, sizes if np.isfinite(sizes) else 0.0)


def primal_point(model: Model, penalty: MinkowskiSum, own: Array) -> tuple[Array, tuple[float, float]]:
    """The best feasible point to hand, with the values of the generator and the penalty there."""
    sparse = np.where(own == 0, 0.0, penalty.sparsest())
    theta, terms = _first_feasible(model, penalty, sparse, own)

    def is_as_good(other: tuple[float, float]) -> bool:
        return abs(sum(other) - sum(terms)) <= 10 * DUST * (abs(terms[0]) + abs(terms[1])) < np.inf

    if (swept := _swept(sparse, DUST)) is not None:
        candidate = _first_feasible(model, penalty, swept, own)
        theta, terms = candidate if is_as_good(candidate[1]) else (theta, terms)
    # Putting a spectrum back together leaves rounding of its own, too small to matter to a constraint.
    if (swept := _swept(theta, 32 * EPSILON)) is not None:
        candidate = swept, (model.generator.value(swept), penalty.value(swept))
        theta, terms = candidate if is_as_good(candidate[1]) else (theta, terms)
    return theta, terms


def _swept(theta: Array, share: float) -> Array | None:
    """theta without its entries below this share of the largest, or None if it has none."""
    dust = (theta != 0) & (np.abs(theta) < share * largest(theta))
    return np.where(dust, 0.0, theta) if dust.any() else None


def _first_feasible(
    model: Model, penalty: MinkowskiSum, sparse: Array, own: Array
) -> tuple[Array, tuple[float, float]]:
    for theta in model.generator.candidates(sparse, own, penalty.to_domain):
        theta = model.symmetrised(theta)
        terms = model.generator.value(theta), penalty.value(theta)
        if np.isfinite(terms).all():
            break
    return theta, terms


def dual_point(
    x: Array, model: Model, penalty: MinkowskiSum, own: Array, slope: Array
) -> tuple[Array, float]:
    """A point of C and the dual bound there. `slope` is a subgradient of the generator at `own`."""
    others, conjugates = penalty.extra_slopes(largest(x))
    z = penalty.feasible_dual(x)
    if z is None:
        return x - slope, -np.inf
    conjugate = model.generator.conjugate(x - z - others)
    if conjugate is None or conjugate == np.inf:
        # The conjugate's domain may be thin. Start from a point that lies in it, and move that into C.
        if not isinstance(model.support, MinkowskiSum):
            member = model.support.feasible_dual(model.support.project(x - slope - others))
            z = z if member is None else member
        y = x - z - others
        size = largest(x) + largest(slope)
        is_slope = largest(y - slope) <= SLACK * size and model.generator.has_slope(own, slope, size)
        edge = model.generator.unattained_edge
        if is_slope and not edge:
            conjugate = float(y @ own) - model.generator.value(own)
        elif (conjugate := model.generator.conjugate(y)) is None:
            conjugate = np.inf
        elif is_slope and conjugate == np.inf:
            raise Unattained(f"the objective has no minimum, to rounding: {edge}")
    bound = -conjugate - conjugates
    if isinstance(model.support, Intervals):  # a multiplier can miss its bound by rounding
        z = model.support.project(z)
    return model.symmetrised(z), bound if np.isfinite(bound) else -np.inf


def uncertified(
    layout: Layout, theta: Array, z: Array, objective: float, iterations: int, stop: str | None
) -> BlockSolution:
    """Another solver's answer, with no dual bound."""
    certificate = Certificate(objective, np.inf, abs(objective), 0.0)
    return BlockSolution(layout, theta, z, certificate, iterations, stop or "uncertified")
