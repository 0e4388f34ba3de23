"""A feasible point and a true gap for the graph form, from any solver's nearly optimal iterates.

The dual problem is to maximise `constant + sum of <y_k, b_k> - f_k*(y_k)` where `sum of L_k' y_k = -linear`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import EPSILON, SLACK, Array, largest
from cse.runtime.core.convex import Unsure
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution, Certificate
from cse.runtime.graph.faces import onto_face
from cse.runtime.graph.feasibility import Retreat, Vectors, inner_point
from cse.runtime.graph.form import GraphForm
from cse.runtime.graph.functions import Interval, typical_size
from cse.runtime.graph.systems import NormalEquations, WeightedSystem
from cse.runtime.linear.iterative import conjugate_gradients
from cse.runtime.solvers.certificate import Scale, scale_of
from cse.runtime.solvers.doubt import count_of, gap_radius, relative_radius

# The shares of the dual residual that go to a multiplier that can move freely, to one that a single move
# brings back to its domain, and to one that is bounded entry by entry.
SHARES = (1.0, 1e-2, 1e-6)
# An equality is held this much more firmly than the firmest other term.
FIRM = 1e3
# A vector below this share of the usual size is rounding.
NEGLIGIBLE = 1e-9
# The multiplier of a short vector turns with it, so that of a zero nearby needs this much more room.
TURNING = 30.0


class Valued(NamedTuple):
    """A primal or dual point with its objective, and the size of that objective's terms."""

    point: Array | Vectors
    value: float
    terms: float


class Certifier:
    """A `system` says how firmly each term's rows are held, in any units: the penalties of ADMM will do."""

    def __init__(self, form: GraphForm, equations: NormalEquations, scale: Scale, x: Array, job: Job) -> None:
        self.form, self.equations, self.scale, self.x, self.job = form, equations, scale, x, job
        self.retreats: tuple[Retreat[Valued], Retreat[Valued]] = Retreat(), Retreat()
        self.primal_anchor: Array | None = None
        self.dual_anchor: Vectors | None = None
        self.searches = [0, 0]
        # Whether the solver's multipliers keep off every edge that some multipliers avoid.
        self.is_complementary = sum(term.outer.has_corners for term in form.terms) == 1 and all(
            len(term.map.simple_rows[0]) == len(term.offset) for term in form.terms if term.outer.has_corners
        )
        self.equalities = [np.full(len(term.offset), term.outer.is_equality) for term in form.terms]
        self.dual_system: WeightedSystem | None = None

    def solutions(self, u: Array, w: Vectors, y: Vectors, system: WeightedSystem) -> Iterator[BlockSolution]:
        """Those with most structure first. `w` is each term's prox, and `y` its subgradient there."""
        if dual := self.dual(u, y, system):
            # At an optimum of 0 the bound is all rounding, of the second order in that of the multipliers.
            triples = zip(self.form.terms, y, system.weights)
            size = sum(float(own @ (own / weight)) for t, own, weight in triples if t.outer.curvature is None)
            dual = dual._replace(terms=dual.terms + SLACK * size)
        for held in self._faces(w):
            if primal := self.primal(onto_face(self.form, u, w, held), w, held, system):
                yield self.solution(primal, dual, y)

    def _faces(self, w: Vectors) -> Iterator[list[Array]]:
        terms = self.form.terms
        stuck = [term.outer.stuck(own) | held for term, own, held in zip(terms, w, self.equalities)]
        if any((own != held).any() for own, held in zip(stuck, self.equalities)):
            yield stuck
        # The prox of a term on theta itself has that term's exact rank.
        for number, term in enumerate(terms):
            is_plain = not term.outer.is_separable and len(term.map.simple_rows[0]) == len(term.offset)
            if is_plain and not term.outer.is_smooth and not stuck[number].any():
                yield [held | (k == number) for k, held in enumerate(self.equalities)]
        yield self.equalities

    def objective(self, u: Array) -> Valued | None:
        """None if u is not feasible."""
        form, u = self.form, u.copy()
        if not np.isfinite(u).all():  # a projection on a wrong face can break down
            return None
        for tighten in form.tighteners:
            tighten(u)
        values = [form.constant, float(form.linear @ u)]
        for term in sorted(form.terms, key=lambda term: not term.outer.is_separable):
            values.append(term.outer.value(term.image(u), term.rounding(u)))
            if not np.isfinite(values[-1]):
                return None
        return Valued(u, sum(values), sum(map(abs, values)))

    def primal(self, u: Array, w: Vectors, held: Vectors, system: WeightedSystem) -> Valued | None:
        """A feasible point near u, with the same kinks of those `held` if it can be."""
        if found := self.objective(u):
            return found
        if self.primal_anchor is None and self._may_search(0):
            self.primal_anchor = self._primal_anchor(w, system)
        if (anchor := self.primal_anchor) is None:
            return None
        terms = zip(self.form.terms, held, self.equalities)
        kinks = [fixed if isinstance(term.outer, Interval) else own for term, own, fixed in terms]
        if any((own != fixed).any() for own, fixed in zip(kinks, self.equalities)):
            # Taking the anchor on to the face may push it outside, but less so if it is nearer 0.
            nearer = (onto_face(self.form, share * anchor, w, kinks) for share in (0.5, 0.0))
            anchor = next((each for each in nearer if self.objective(each)), anchor)
        return self.retreats[0](lambda share: self.objective(u + share * (anchor - u)))

    def _may_search(self, side: int) -> bool:
        """There may be no inner point, so the searches for one grow ever rarer."""
        self.searches[side] += 1
        return self.searches[side] in (1, 8, 64)

    def _primal_anchor(self, w: Vectors, system: WeightedSystem) -> Array | None:
        form, u = self.form, np.zeros(self.form.size)
        terms, weights = form.terms, system.weights

        def project(targets: Vectors) -> Vectors:
            misses = [weight * (own - t.image(u)) for t, weight, own in zip(terms, weights, targets)]
            u[:] += system.solve(form.adjoint(misses), 1e-8)
            return [own if t.outer.is_equality else t.image(u) for t, own in zip(terms, w)]

        usual = typical_size(np.concatenate(w)) or 1.0
        sizes = [_size(t.outer.typical(own), usual) for t, own in zip(terms, w)]
        if (
            inner_point(w, project, [term.outer.inside for term in terms], sizes, lambda: self.job.is_over)
            is None
        ):
            return None
        return onto_face(form, u, w, self.equalities)

    def bound(self, u: Array, y: Vectors) -> Valued | None:
        """None if y is not feasible. What rounding leaves of its equations is charged at the size of u."""
        form = self.form
        residual = self._residual(y)
        sizes = sum(
            (t.map.absolute.adjoint(np.abs(own)) for t, own in zip(form.terms, y)), np.abs(form.linear)
        )
        if (np.abs(residual) > SLACK * (sizes + sizes.mean())).any():
            return None
        values = [form.constant, -float(np.abs(residual) @ np.abs(u))]
        for term, own in sorted(zip(form.terms, y), key=lambda pair: not pair[0].outer.is_separable):
            values += [
                float(own @ term.offset),
                -term.outer.conjugate(own, SLACK * (np.abs(own) + np.abs(own).mean())),
            ]
            if not np.isfinite(values[-1]):
                return None
        return Valued(y, sum(values), sum(map(abs, values)))

    def _residual(self, y: Vectors) -> Array:
        return self.form.adjoint(y) + self.form.linear

    def _balanced(self, y: Vectors, system: WeightedSystem) -> Vectors:
        """The nearest multipliers that meet the dual's equations."""
        for _ in range(2):
            move = conjugate_gradients(system.apply, system.inverse, self._residual(y), 1e-8, 300)
            y = [own - weight * t.map(move) for t, own, weight in zip(self.form.terms, y, system.weights)]
        return y

    def dual(self, u: Array, y: Vectors, system: WeightedSystem) -> Valued | None:
        if self.dual_system is None:
            self.dual_system = self.equations.weighted(
                [a * b for a, b in zip(self._shares(), system.weights)]
            )
        balanced = self._balanced(y, self.dual_system)
        if found := self.bound(u, balanced):
            return found
        terms, scales = self.form.terms, [np.sqrt(np.mean(weight)) for weight in system.weights]
        restricted = [own / scale for t, own, scale in zip(terms, y, scales) if not t.outer.is_equality]
        usual = typical_size(np.concatenate([np.zeros(1), *restricted])) or 1.0
        # A slack constraint's multiplier is 0, at the tip of its cone, where any move may leave the cone.
        is_active = [typical_size(own) > NEGLIGIBLE * usual * scale for own, scale in zip(y, scales)]
        if not all(is_active):
            pruned = self._balanced([own * flag for own, flag in zip(balanced, is_active)], self.dual_system)
            if found := self.bound(u, [own * flag for own, flag in zip(pruned, is_active)]):
                return found
        if self.dual_anchor is None and self._may_search(1):
            self.dual_anchor = inner_point(
                y,
                lambda point: self._balanced(point, system),
                [term.outer.dual_inside for term in terms],
                [_size(t.outer.typical(own), usual * scale) for t, own, scale in zip(terms, y, scales)],
                lambda: self.job.is_over,
            )
        if (anchor := self.dual_anchor) is None:
            return None
        return self.retreats[1](
            lambda share: self.bound(u, [a + share * (b - a) for a, b in zip(balanced, anchor)])
        )

    def _shares(self) -> list[float]:
        """How much of the dual residual each term's multiplier takes.

        Once those that move most freely read every unknown on its own, the others stay as they are.
        """
        terms, is_read = self.form.terms, np.zeros(self.form.size, bool)
        ranks = [
            0 if t.outer.is_smooth or t.outer.is_bounded else 2 if t.outer.is_separable else 1 for t in terms
        ]
        shares = [0.0] * len(terms)
        for rank, share in enumerate(SHARES):
            for k in np.flatnonzero(np.equal(ranks, rank)):
                outer, (rows, unknowns, _) = terms[k].outer, terms[k].map.simple_rows
                shares[k] = share / FIRM if outer.is_equality else share
                curvature = 1.0 if outer.curvature is None else outer.curvature
                is_read[unknowns[np.broadcast_to(curvature, len(terms[k].offset))[rows] > 0]] = True
            if is_read.all():
                break
        return shares

    def solution(self, primal: Valued, dual: Valued | None, y: Sequence[Array]) -> BlockSolution:
        form, u = self.form, np.asarray(primal.point)
        scale = scale_of(self.scale, form.layout, self.x, primal.value)
        gap, terms = (primal.value - dual.value, primal.terms + dual.terms) if dual else (np.inf, 0.0)
        certificate, y = Certificate(primal.value, gap, scale, terms), list(dual.point) if dual else y
        return BlockSolution(
            form.layout,
            form.theta(u),
            form.z(y),
            certificate,
            intercept=form.intercept(u).reshape(form.layout.space[1:]) if form.intercept else None,
            summands={name: each(u) for name, each in form.summands.items()} or None,
            undecided=partial(self._undecided, u, y, certificate),
        )

    def _undecided(self, u: Array, y: Sequence[Array], certificate: Certificate) -> int:
        """The kinks, bounds and ranks at which neither a value nor its multiplier is clear of the edge."""
        unsure, share = [], relative_radius(certificate)
        usual = typical_size(u) or 1.0
        # Curvature bounds the error of every row, though too loosely for the knots of a solve on a face.
        is_curved = self.scale == "least squares" and not self.is_complementary
        for term, own in zip(self.form.terms, y):
            if term.outer.has_corners and not term.outer.is_equality:
                w = term.image(u)
                rounding = largest(term.rounding(u)) * 4 * EPSILON / SLACK
                w[np.abs(w) <= rounding] = 0
                size = term.outer.typical(w) if largest(w) > 100 * rounding else usual
                step = size / (term.outer.typical(own) or size)
                radius = share * size
                if is_curved:
                    step = largest(term.map.squared(np.ones(len(u)))) or step
                    radius = gap_radius(certificate, 1 / step)
                count = term.outer.unsure(w + step * own, step, radius)
                if is_curved and not term.outer.is_separable:
                    wider = term.outer.unsure(w + step * own, step, TURNING * radius)
                    count = count._replace(zeros=wider.zeros)
                unsure.append(count)
                # A repair can move an entry off the corner where it belongs.
                corner = term.outer.prox(w + step * own, step)
                is_off = term.outer.stuck(corner) & (np.abs(w - corner) > term.rounding(u))
                unsure.append(Unsure(nonzeros=int(is_off.sum())))
        return count_of(unsure, self.is_complementary, certificate)


def counted(answer: BlockSolution, iterations: int) -> BlockSolution:
    """A solution as a solver hands it over: counting later would keep the whole form alive."""
    return replace(answer, iterations=iterations, undecided=answer.undecided_count)


def _size(own: float, usual: float) -> float:
    """A vector that is only rounding, like the multiplier of a slack constraint, has no size of its own."""
    return own if own > NEGLIGIBLE * usual else usual
