"""ADMM on the graph form, with a cached factorisation and Anderson acceleration.

Parikh and Boyd (2014), with a penalty for each term that follows how far its multiplier travels.
"""

from typing import Any

import numpy as np

from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution
from cse.runtime.graph.certificate import FIRM, Certifier, counted
from cse.runtime.graph.form import GraphForm, Term
from cse.runtime.solvers.anderson import Anderson
from cse.runtime.solvers.protocols import Iterate
from cse.runtime.solvers.splitting import RELAXATION

# No penalty strays further than this factor from the common one.
SPREAD = 30.0
TINY = 1e-150


def start(certifier: Certifier, job: Job) -> "Admm":
    return Admm(certifier, job)


class Admm(Iterate[BlockSolution]):
    """Quadratic terms are minimised with the unknowns. Each other has the state `w + y / weight`."""

    def __init__(self, certifier: Certifier, job: Job) -> None:
        self.certifier, self.job, self.form = certifier, job, certifier.form
        terms = self.form.terms
        self.split = [k for k, term in enumerate(terms) if term.outer.curvature is None]
        self.units = _row_units(self.form)
        self.kept = job.recalled("admm", self.form.layout)
        lengths = [len(term.offset) for term in terms]
        last = self.kept.pop("start", None)
        if last and list(map(len, last[1])) == lengths:
            self.u, self.w, self.y, self.penalties = last
        else:
            self.u, self.w, self.y = np.zeros(self.form.size), *([np.zeros(n) for n in lengths] for _ in "wy")
            self.penalties = np.full(len(terms), _first_penalty(self.form, self.units))
        self.images = [term.image(self.u) for term in terms]
        self.ends = np.cumsum([0] + [lengths[k] for k in self.split])
        self.is_loose = (
            np.repeat([not terms[k].outer.is_equality for k in self.split], np.diff(self.ends)) > 0
        )
        self.tune_at, self.marks = 3, (list(self.w), list(self.y))
        self.best: BlockSolution | None = None
        self.zeros_deadline = self.pause = 0
        self.first_try = np.inf
        self._refactor()

    def _refactor(self) -> None:
        terms = self.form.terms
        loose = [self.penalties[k] for k in self.split if not terms[k].outer.is_equality]
        firm = FIRM * max(loose, default=self.penalties.max())
        self.weights: list[Values] = [
            (firm if term.outer.is_equality else penalty) * unit
            if term.outer.curvature is None
            else term.outer.curvature
            for term, penalty, unit in zip(terms, self.penalties, self.units)
        ]
        self.system = self.certifier.equations.weighted(self.weights)
        self.roots = {k: np.sqrt(self.weights[k]) for k in self.split}
        states = [self.roots[k] * self.w[k] + self.y[k] / self.roots[k] for k in self.split]
        self.state = np.concatenate([np.empty(0), *states])
        self.accelerator = Anderson(len(self.state), 10)

    def advance(self) -> float:
        if self.iterations:
            self._move_state()
        self.iterations += 1
        terms, w, y, weights = self.form.terms, self.w, self.y, self.weights
        for k, first, last in zip(self.split, self.ends, self.ends[1:]):
            v = self.state[first:last] / self.roots[k]
            w[k] = terms[k].outer.prox(v, 1 / weights[k])
            y[k] = weights[k] * (v - w[k])
        pull = -self.form.linear
        for k, term in enumerate(terms):
            slope = (
                y[k] + weights[k] * (self.images[k] - w[k])
                if k in self.roots
                else _slope(term, self.images[k])
            )
            pull = pull - term.map.adjoint(slope)
        self.u = self.u + self.system.solve(pull, 1e-3)
        self.images = [term.image(self.u) for term in terms]
        self.miss = np.concatenate(
            [np.empty(0), *(self.roots[k] * (self.images[k] - w[k]) for k in self.split)]
        )
        self.residual = float(np.linalg.norm(self.miss))
        size = np.linalg.norm(self.state[self.is_loose]) or np.linalg.norm(self.state) or 1.0
        return float(self.residual / size) if np.isfinite(self.residual + self.u.sum()) else np.nan

    def _move_state(self) -> None:
        if self.iterations >= self.tune_at and self._tune():
            self._refactor()
        else:
            step = RELAXATION * self.miss
            self.state = self.accelerator.next(self.state + step, step)

    def _tune(self) -> bool:
        """Whether the penalties have moved far enough to be worth a new factorisation."""
        self.tune_at = self.iterations + 8 + self.iterations // 4
        (w, y), self.marks = self.marks, (list(self.w), list(self.y))
        loose = [k for k in self.split if not self.form.terms[k].outer.is_equality]
        if not loose:
            return False
        moved = [[now[k] - then[k] for k in loose] for now, then in ((self.w, w), (self.y, y))]
        primal, dual = self._lengths(loose, *moved)
        sizes = self._lengths(loose, *([now[k] for k in loose] for now in (self.w, self.y)))
        if not primal.sum() + dual.sum() > 1e-13 * np.linalg.norm(self.state):
            return False
        # Distances alone run away where the multipliers are not unique, so their sizes have a say too.
        ratios = np.clip(dual / primal, 1e-4, 1e4) ** 0.45 * np.clip(sizes[1] / sizes[0], 1e-4, 1e4) ** 0.15
        penalties = self.penalties[loose] * ratios
        centre = np.exp(np.mean(np.log(penalties)))
        penalties = np.clip(penalties, centre / SPREAD, centre * SPREAD)
        if np.abs(np.log(penalties / self.penalties[loose])).max() < np.log(1.7):
            return False
        self.penalties[loose] = penalties
        return True

    def _lengths(self, terms: list[int], w: list[Array], y: list[Array]) -> tuple[Array, Array]:
        """The norms of each term's vectors in the metric of the state, drawn toward those of all terms."""
        primal, dual = (
            np.array([np.linalg.norm(own * self.roots[k] ** power) for k, own in zip(terms, vectors)])
            for vectors, power in ((w, 1), (y, -1))
        )
        return primal + 0.2 * np.linalg.norm(primal) + TINY, dual + 0.2 * np.linalg.norm(dual) + TINY

    def patience(self, record_at: int, records: int) -> float:
        """With no solution the residual may fall for ever, so the wait for a bound has an end."""
        is_bounded = self.best and self.best.certificate.gap < np.inf
        return 1000 + record_at if is_bounded or self.iterations < 2000 + 4 * self.first_try else 0

    def wait(self) -> int:
        return self.pause if self.best and self.best.certificate.gap < np.inf else 5 + self.iterations // 10

    def certify(self, stop: str | None) -> BlockSolution | None:
        terms, self.first_try = self.form.terms, min(self.first_try, self.iterations)
        w = [self.w[k] if k in self.roots else image for k, image in enumerate(self.images)]
        y = [self.y[k] if k in self.roots else _slope(terms[k], image) for k, image in enumerate(self.images)]
        zeros = 0
        for answer in self.certifier.solutions(self.u, w, y, self.system):
            zeros = max(zeros, own := int(np.sum(answer.theta == 0)))
            if answer.certificate.meets(self.job.tol):
                # If only a point with fewer zeros meets tol, go on for up to half as many steps again.
                self.zeros_deadline = self.zeros_deadline or 20 + 3 * self.iterations // 2
                if own < zeros and self.iterations < self.zeros_deadline and not stop:
                    self.pause = 5 + self.iterations // 10
                    return None
                self.kept["start"] = self.u, self.w, self.y, self.penalties
                return counted(answer, self.iterations)
            if self.best is None or not self.best.certificate.gap < answer.certificate.gap:
                self.best = answer
        return self.best and (counted(self.best, self.iterations) if stop else self.best)


def _slope(term: Term, image: Array) -> Array:
    return term.outer.curvature * image + term.outer.tilt


def _row_units(form: GraphForm) -> list[Values]:
    """Weights that give the rows like sizes. They differ within a term only where its rows differ widely."""
    ones = np.ones(form.size)
    means = [np.mean(term.map.squared(ones)) for term in form.terms]
    columns: Any = sum(
        t.map.squared.adjoint(np.ones(len(t.offset))) / mean for t, mean in zip(form.terms, means)
    )
    units: list[Values] = []
    for term, mean in zip(form.terms, means):
        rows = term.map.squared(columns.mean() / np.where(columns > 0, columns, 1.0))
        rows = np.where(rows > 0, rows, rows.max())
        units.append(1 / rows if term.outer.is_separable and rows.max() > 100 * rows.min() else 1 / mean)
    return units


def _first_penalty(form: GraphForm, units: list[Values]) -> float:
    curved = [
        np.mean(t.outer.curvature / unit)
        for t, unit in zip(form.terms, units)
        if t.outer.curvature is not None
    ]
    return float(max(curved, default=0.0)) or 1.0
