"""An interior-point method for a graph form whose terms are all separable. It ends with a solve on a face."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cse.runtime.core.arrays import EPSILON, SLACK, Array, largest
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import ROUNDINGS, BlockSolution, Certificate
from cse.runtime.generators.formula import TINY
from cse.runtime.graph.certificate import Certifier, Valued, counted
from cse.runtime.graph.faces import onto_face
from cse.runtime.graph.functions import Kink
from cse.runtime.graph.interior_rows import rows_of
from cse.runtime.graph.interior_steps import Candidate, Mehrotra
from cse.runtime.solvers.protocols import Iterate

# A product with a matrix theta fills in, so beyond this many entries ADMM does better with its factors.
MOST_ENTRIES = 300_000
# Steps that may be spent, once the gap is small enough, in search of exact zeros.
EXTRA_STEPS = 6
# An unknown that the solve on a face shrinks by this factor may be 0.
DUST = 1e-3


def start(certifier: Certifier, job: Job) -> "InteriorPoint | None":
    terms = certifier.form.terms
    if not all(term.outer.is_separable for term in terms):
        return None
    if any(term.map.products and term.map.entries > MOST_ENTRIES for term in terms):
        return None
    with np.errstate(all="ignore"):
        return InteriorPoint(certifier, job)


class InteriorPoint(Iterate[BlockSolution]):
    usual_limit = 10_000

    def __init__(self, certifier: Certifier, job: Job) -> None:
        self.certifier, self.job, self.form = certifier, job, certifier.form
        certifier.is_complementary = True
        owned = [(k, rows) for k, term in enumerate(self.form.terms) for rows in rows_of(term)]
        self.owned = sorted(owned, key=lambda pair: pair[1].is_dual)
        self.method = Mehrotra(self.form.linear, [rows for _, rows in self.owned])
        self.before, self.first_gap = self.method.state, self.method.gap
        self.best: BlockSolution | None = None
        self.scale, self.extra_steps = 0.0, 0
        self.most, self.least = np.zeros(3), np.ones(3)

    @np.errstate(all="ignore")
    def advance(self) -> float:
        method, state = self.method, self.method.state
        self.iterations += 1
        method.step()
        if not np.isfinite(error := method.error):
            method.enter(state)
            return np.nan
        self.before = state
        misses = np.r_[error, method.misses]
        self.most = np.maximum(self.most, misses)
        # Any of the three may be the one that falls.
        self.least = np.minimum(
            self.least, np.maximum(misses / (self.most + TINY), [EPSILON**2, SLACK, SLACK])
        )
        self.residual = float(self.least.prod())
        if not self.best:  # Until a certificate gives the scale, take one that is not below it.
            sizes = self.form.constant, self.form.linear @ method.state.u, method.offset @ method.y
            self.scale = sum(map(abs, sizes)) + float(np.abs(method.w) @ np.abs(method.y))
        # Rounding can hold up the misses, which a certificate repairs. An optimum of 0 has no scale.
        gap = min(error, 100 * method.gap or error)
        return 0.0 if gap <= EPSILON * self.most[0] else gap / (self.scale or 1.0)

    def patience(self, record_at: int, records: int) -> float:
        return 4 if self.method.gap < EPSILON * self.most[0] and self.method.gap else 20

    def wait(self) -> int:
        return 1

    @np.errstate(all="ignore")
    def certify(self, stop: str | None) -> BlockSolution | None:
        for answer, is_exact in self._solutions(stop):
            answer = replace(answer, iterations=self.iterations)
            if not stop and self._is_premature(answer.certificate):
                return None
            if is_exact and answer.certificate.meets(self.job.tol):
                return counted(answer, self.iterations)
            if self.best is None or not self.best.certificate.gap < answer.certificate.gap:
                self.best, self.scale = answer, abs(answer.certificate.scale) or self.scale
        if self.best and self.best.certificate.meets(self.job.tol):
            self.extra_steps += 1
            if not stop and self.extra_steps <= EXTRA_STEPS:
                return None
        is_last = self.best and (stop or self.best.certificate.meets(self.job.tol))
        return counted(self.best, self.iterations) if self.best and is_last else self.best

    def _is_premature(self, certificate: Certificate) -> bool:
        """With data far from 0, any point meets the certificate to rounding, but not the method's own gap."""
        allowed = self.job.tol * abs(certificate.scale)
        is_blurred = ROUNDINGS * certificate.terms > allowed and certificate.meets(0.0)
        return is_blurred and self.method.gap > max(allowed, EPSILON * self.first_gap)

    def _solutions(self, stop: str | None) -> Iterator[tuple[BlockSolution, bool]]:
        """Each with whether it lies on a face."""
        certifier, method = self.certifier, self.method
        for is_damped in (True,) if method.proximal else (False, True):
            u, w, y, held = self._by_term(method.face(self.before, is_damped))
            dual = certifier.bound(u, y)
            # Long rows can hold an unknown at 0 too, which the solve on the face leaves as dust.
            is_dust = np.abs(u) < DUST * np.abs(method.state.u) + 4 * EPSILON * largest(u)
            if dual and u[is_dust].any() and (swept := self._primal(u * ~is_dust, w, held)):
                yield certifier.solution(swept, dual, y), True
            if (primal := self._primal(u, w, held)) and dual:
                yield certifier.solution(primal, dual, y), True
                break
        u, w, y, held = self._by_term(method.inner())
        duals = filter(None, [dual, certifier.bound(u, y)])
        dual, inner = max(duals, key=lambda each: each.value, default=None), self._primal(u, w, held)
        for point in filter(None, [primal, inner]):
            yield certifier.solution(point, dual, y), point is primal
        if stop and not (dual and inner) and np.isfinite(u).all():
            weights = [1 / method.usual[span] for span in self._spans()]
            yield from (
                (answer, False)
                for answer in certifier.solutions(u, w, y, certifier.equations.weighted(weights))
            )

    def _spans(self) -> list[slice]:
        spans = {k: span for (k, _), span in zip(self.owned, self.method.spans)}
        return [spans[k] for k in range(len(self.form.terms))]

    def _by_term(self, found: Candidate) -> tuple[Array, list[Array], list[Array], list[Array]]:
        w, y, held = ([np.zeros(len(term.offset), kind) for term in self.form.terms] for kind in "dd?")
        for (k, rows), span in zip(self.owned, self.method.spans):
            w[k] = np.where(held[k], w[k], found.w[span] + rows.shift)
            y[k] += found.y[span]
            held[k] |= found.held[span]
        y = [term.outer.dual_inside(own, 0.0) for term, own in zip(self.form.terms, y)]
        return found.u, w, y, held

    def _primal(self, u: Array, w: list[Array], held: list[Array]) -> Valued | None:
        """Zeros, bounds and ties become exact. The other rows are on the face to rounding already."""
        terms, plain = self.form.terms, []
        for term, mask in zip(terms, held):
            plain.append(np.zeros(len(mask), bool))
            if mask.any():
                ties = term.map.differences[0]
                plain[-1][np.r_[term.map.simple_rows[0], ties[term.offset[ties] == 0]]] = True
        u = onto_face(self.form, u, w, [a & b for a, b in zip(held, plain)])
        if (found := self.certifier.objective(u)) is None:
            return None
        # No floats lie exactly on a kink of a long row, and a steep one charges for their rounding.
        charge = 0.0
        for term, mask in zip(terms, held):
            if isinstance(term.outer, Kink) and mask.any():
                image, rounding = term.image(u), term.rounding(u) * (4 * EPSILON / SLACK)
                charge += term.outer.value(np.where(mask & (np.abs(image) <= rounding), image, 0.0), rounding)
        allowance = charge + min(charge, self.job.tol * abs(found.value))
        return found._replace(terms=found.terms + allowance / ROUNDINGS)
