"""Quadratic losses with terms of single entries, by coordinate descent and Newton steps on a working set.

A concave function of the loss, such as its root, weights the quadratic by its slope. That lies above it.
Where the loss vanishes, that slope is capped. The capped problem then gives the face and the dual bound,
and theta is the point of that face with no loss.
"""

from dataclasses import replace

import numpy as np

from cse.runtime.core.arrays import SLACK, Array, Values, largest
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution
from cse.runtime.generators.entrywise import Entrywise
from cse.runtime.generators.formula import Formula, Quadratic, require_ordered
from cse.runtime.generators.smooth import Evaluation
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.divergence import FALLS, unbounded
from cse.runtime.solvers.protocols import Doubt, Iterate, ModelBuilder, Subproblem
from cse.runtime.solvers.smooth import kernels as at
from cse.runtime.solvers.smooth.doubt import FacePoint, entry_doubt
from cse.runtime.solvers.smooth.duality import SmoothCertifier, Subgradients, read
from cse.runtime.solvers.smooth.faces import WorkingSet
from cse.runtime.solvers.smooth.gram import WorkingGram
from cse.runtime.solvers.smooth.multipliers import Multipliers, bounds_of

# At least so many entries may enter at once, and as many as there are nonzeros.
ENTRANTS = 32
# Passes of coordinate descent in a step. They grow in number while Newton's steps are cut short.
FEWEST_PASSES, MOST_PASSES = 3, 200
# Newton's steps add a share of the diagonal to the Hessian. The least keeps a singular face solvable.
FIRST_DAMPING, LEAST_DAMPING = 1e-4, 1e-13
# By what factor conjugate gradients cut the miss: while the face still changes, and once it has settled.
LOOSE, CLOSE = 0.1, 3e-3
# A Gram matrix of more features would be a burden on memory.
MOST_FEATURES = 8000
# Steps that may pass with no new low in the miss or the objective.
PATIENCE = 60
# After so many steps a ray is sought, and beyond them a falling objective is no sign of progress.
SUSPECT = (16, 32, 64, 128, 256)
# Steps of the search for a ray, for each step taken so far.
SEARCH_STEPS = 20
# The slope is capped where the loss is this share of its value at 0. It falls after each face that fails.
FIRST_FLOOR, LOWER_FLOOR, LAST_FLOOR = 1e-5, 1e-2, 1e-20


def start(build: ModelBuilder, problem: Subproblem, job: Job) -> "CoordinateDescent":
    return CoordinateDescent(*read(build, problem), job)


def entry_table(model: Model, ridge: Values) -> Array:
    """The terms of each entry, as the kernels read them."""
    assert isinstance(model.support, Intervals)
    table = np.empty((6, model.layout.size))
    for row, values in enumerate((*model.support.bounds, -np.inf, np.inf, ridge, 0.0)):
        table[row] = values
    for term in model.extras:
        for positions, formula in term.regions if isinstance(term, Entrywise) else ():
            assert isinstance(formula, Quadratic)
            table[at.LOWER, positions] = np.maximum(table[at.LOWER, positions], formula.lower)
            table[at.UPPER, positions] = np.minimum(table[at.UPPER, positions], formula.upper)
            table[at.BARRIER, positions] += formula.c
    require_ordered(table[at.LOWER], table[at.UPPER])
    return table


class CoordinateDescent(Iterate[BlockSolution]):
    usual_limit = 2000
    starts_feasible = True

    @np.errstate(all="ignore")
    def __init__(self, x: Array, model: Model, job: Job) -> None:
        self.model, self.job, self.certifier = model, job, SmoothCertifier(x, model, job)
        self.smooth, self.x = self.certifier.smooth, self.certifier.x
        self.kept = job.recalled("coordinate descent", model.layout)
        self.table = entry_table(model, self.smooth.ridge)
        self.certifier.rays.poles = (self.table[at.BARRIER] != 0) * np.where(self.table[at.LOWER] >= 0, 1, -1)
        lengths = sum(loss.lengths for loss in self.smooth.losses)
        self.gram, self.outer = WorkingGram(self.smooth), self.smooth.losses[0].outer
        if self.outer is None:
            self.certifier.excess = self.gram.excess
        lengths = np.where(lengths > 0, lengths, largest(lengths) or 1.0)
        # What turns a miss into the root of a gain.
        self.units = self.smooth.symmetrised(np.repeat(1 / lengths, self.gram.width))
        self.is_listed = ~np.tri(len(lengths), k=-1, dtype=bool).ravel() if model.mirrored else np.True_
        self.theta: Array = self._first_point(self.kept.get("theta", np.zeros(len(x))))
        self.damping, self.fell_at, self.lowest = FIRST_DAMPING, 0, np.inf
        self.passes, self.floor = FEWEST_PASSES, self.kept.get("floor", FIRST_FLOOR)
        self.constraints: Multipliers | None = None
        self._survey()
        if bounds := bounds_of(model):
            bend = sum(np.mean(each.loss.lengths**2) * each.weights.mean() for each in self.gram.factors)
            self.constraints = Multipliers(
                bounds, self.theta, (self.weight * bend + np.mean(self.smooth.ridge)) or 1.0
            )
            self._share_out()

    def _first_point(self, theta: Array) -> Array:
        table = self.table
        if theta.any():
            theta = np.where(np.isinf(np.where(theta > 0, table[at.HIGH], table[at.LOW])), 0.0, theta)
        poles = np.flatnonzero((table[at.BARRIER] != 0) & (theta == 0))
        theta[poles] = np.where(table[at.LOWER, poles] >= 0, 1.0, -1.0) * self.units[poles]
        return np.clip(theta, table[at.LOWER], table[at.UPPER])

    def _survey(self) -> None:
        gram, theta = self.gram, self.theta
        self.used = np.flatnonzero((theta != 0) & self.is_listed)
        self.gradient = gram.times(self.used, theta[self.used]) - gram.moments
        self.total: Values = np.float64(gram.at_zero + theta @ (self.gradient - gram.moments) / 2)
        if self.outer and self.total < FIRST_FLOOR * gram.at_zero:  # that sum has lost its digits
            self.total = self._loss_at(theta).value
        floor = self.floor * (gram.at_zero or 1.0)
        self.is_capped = self.outer is not None and self.total < floor
        total = np.asarray(floor if self.is_capped else self.total)
        self.weight = float(self.outer.slope(total)) if self.outer else 1.0
        self._share_out()

    def _loss_at(self, theta: Array) -> Evaluation:
        (loss,) = self.smooth.losses
        return loss.total_at(loss.image(theta))

    def _share_out(self) -> None:
        """The pull on every entry, and by how much it misses optimality."""
        self.pulls = self.x - self.weight * self.gradient
        if self.constraints:
            self.constraints.settle(self.theta)
            self.pulls -= self.constraints.prices @ self.constraints.rows
        self.z, self.others, self.miss = at.share_out(self.table, self.pulls, self.theta)

    @np.errstate(all="ignore")
    def advance(self) -> float:
        self.iterations += 1
        if (
            not self.weight < np.inf
            or len(self.gram.features) > MOST_FEATURES + self.gram.is_whole * self.gram.height
        ):
            return np.nan
        positions, gram = self._working_entries(), self.gram
        entries = gram.listing(positions)
        left = gram.left if self.weight == 1 else self.weight * gram.left
        table = self.table.take(positions, axis=1)
        working = WorkingSet(left, gram.right, entries, table, self.pulls[positions], self.theta[positions])
        gradient = self.gradient[positions]
        if self.constraints:
            working = self.constraints.joined(working, positions)
        is_settled = not np.any(self.miss[positions][~working.is_on_face()[: len(positions)]])
        is_settled &= self.damping <= FIRST_DAMPING
        if not is_settled:
            working.descend(self.passes)
        if np.isinf(working.theta).any():
            self.theta[positions] = working.theta[: len(positions)]
            raise unbounded(self.x, self.model, self.job, self.theta, FALLS)
        bends = is_settled and self.outer and not self.constraints and not self.is_capped
        self._newton_step(working, gradient if bends else None, is_settled)
        self.theta[positions] = working.theta[: len(positions)]
        if entries.mirrored:
            self.theta[entries.columns * gram.width + entries.rows] = working.theta
        self._survey()
        rays, is_suspect = self.certifier.rays, self.iterations in SUSPECT and self._may_fall()
        # The search is cheaper and surer, but sees neither logarithms nor linear constraints.
        rays.require_bounded(self.theta, is_suspect and bool(self.constraints or rays.poles.any()))
        if is_suspect and not self.constraints:
            rays.search(self.pulls, self._unabsorbed, SEARCH_STEPS * self.iterations)
        return self._estimate()

    def _may_fall(self) -> bool:
        is_pulled = self.table[at.BARRIER].any() or self._unabsorbed(self.x).any()
        return not self.gram.has_full_rank and bool(is_pulled or self.certifier.least == -np.inf)

    def _unabsorbed(self, pulls: Array) -> Array:
        """What of these pulls no slope of an entry's own terms can balance."""
        table = self.table
        is_curved = table[at.RIDGE] > 0
        low = np.where(is_curved | (table[at.LOWER] > -np.inf), -np.inf, table[at.LOW])
        high = np.where(is_curved | (table[at.UPPER] < np.inf), np.inf, table[at.HIGH])
        return pulls - np.clip(pulls, low, high)

    def _working_entries(self) -> Array:
        """The nonzeros, and the other entries that miss optimality most."""
        others = np.flatnonzero((self.miss != 0) & (self.theta == 0) & self.is_listed)
        most = max(ENTRANTS, len(self.used), 4 * self.gram.width)
        if len(others) > most:
            others = others[np.argpartition(-np.abs(self.miss[others]) * self.units[others], most)[:most]]
        return np.sort(np.append(self.used, others))

    def _newton_step(self, working: WorkingSet, gradient: Array | None, is_settled: bool) -> None:
        """Entries stop where they would leave the face. With the loss's `gradient`, `outer` bends too."""
        if not len(chosen := np.flatnonzero(working.is_on_face())):
            return
        face, relief = working.select(chosen), None
        if gradient is not None and self.outer:
            gradient = gradient[chosen]
            relief = np.sqrt(-self.outer.curvature(self.total)) * gradient
        step, (lower, upper) = face.newton(self.damping, CLOSE if is_settled else LOOSE, relief), face.ends()
        room = np.where(step > 0, upper, lower) - face.theta
        cut = float(np.min(room / step, where=step != 0, initial=1.0))
        for length in (1.0, 0.4, 0.1, *([cut * (1 + 1e-12)] if cut < 0.1 else [])):
            tried = np.clip(face.theta + length * step, lower, upper)
            rise, bend = face.rise(tried - face.theta)
            if gradient is not None and self.outer:
                change = (face.counts * gradient) @ (tried - face.theta) + bend / (2 * self.weight)
                rise += _below_tangent(self.outer, self.total, change)
            if rise < 0:
                working.theta[chosen] = tried
                factor = 10.0 if length < 0.4 else 1.0 if length < 1 else 0.1 if cut < 1 else 1e-3
                self.damping = min(max(factor * self.damping, LEAST_DAMPING), 1.0)
                self.passes = min(
                    max(self.passes * (4 if length < 1 else 1) // 2, FEWEST_PASSES), MOST_PASSES
                )
                return
        self.damping = min(max(100 * self.damping, 1e-10), 1.0)

    def _estimate(self) -> float:
        theta, sizes, constraints = self.theta, np.abs(self.miss), self.constraints
        if self.floor < LAST_FLOOR:
            return np.nan
        loss = self.total if self.outer is None else self.outer.value(self.total)
        objective = loss + theta @ (self.z - self.x + self.smooth.ridge * theta / 2)
        if objective < self.lowest - 1e-6 * abs(objective) and self.iterations < SUSPECT[-1]:
            self.lowest, self.fell_at = objective, self.iterations
        if constraints:
            drawn = np.abs(constraints.stiffness * constraints.excess @ constraints.rows)
            if largest(sizes) <= 0.1 * largest(drawn) or not constraints.prices.any():
                constraints.update(theta, self.table)
                self._share_out()
            sizes = sizes + drawn
        self.residual = largest(sizes * self.units)
        doubt = float(sizes @ (np.abs(theta) + sizes * self.units**2))
        return 0.01 * doubt / (abs(self.certifier.scale(objective + self.smooth.constant)) or 1.0)

    def patience(self, record_at: int, records: int) -> float:
        return PATIENCE + max(self.fell_at - record_at, 0)

    def wait(self) -> int:
        return 1

    @np.errstate(all="ignore")
    def certify(self, stop: str | None) -> BlockSolution:
        theta, others, noise = self.theta.copy(), self.others, np.zeros(1)
        conjugates = float(others @ theta) - sum(
            answer.by_region(theta, Formula.values).sum()
            for answer in self.model.extras
            if isinstance(answer, Entrywise)
        )
        if constraints := self.constraints:
            others, noise = others + constraints.prices @ constraints.rows, constraints.rounding(theta)
            conjugates += float(constraints.prices @ constraints.totals)
            is_free = (theta != 0) & (self.table[at.LOWER] < theta) & (theta < self.table[at.UPPER])
            theta = constraints.restored(theta, is_free)
        slopes, rate = Subgradients(self.z, others, conjugates), self.weight if self.is_capped else np.inf
        answer = self.certifier.certify(theta, slopes, self.iterations, noise, rate)
        if self.is_capped and not answer.certificate.meets(self.job.tol):
            answer = self._interpolated(answer)
        if answer.certificate.meets(self.job.tol):
            self.kept.update(theta=theta.copy(), floor=self.floor)
        elif stop:
            self.certifier.rays.require_bounded(theta, is_due=True)
        elif self.is_capped and largest(self.miss) <= 1e-7 * largest(self.pulls):
            self.floor *= LOWER_FLOOR
            self._survey()
        return answer

    @np.errstate(all="ignore")
    def doubt(self, answer: BlockSolution) -> Doubt | None:
        if self.is_capped:
            return None
        relief = np.sqrt(-self.outer.curvature(self.total)) * self.gradient if self.outer else None
        point = FacePoint(self.theta, self.pulls, self.weight, relief)
        return entry_doubt(self.gram, self.table, point, self.is_listed, self.constraints)

    def finish(self, answer: BlockSolution) -> BlockSolution | None:
        return None if np.isnan(self.advance()) else self.certify(None)

    def _interpolated(self, answer: BlockSolution) -> BlockSolution:
        """With the theta of least loss on the same face, if that is better. The bound stands."""
        if not len(self.used):
            return answer
        gram, theta = self.gram, answer.theta.copy()
        for _ in range(2):  # the second wins back the digits that the Gram matrix loses
            pulls = -self.smooth.gradient([self._loss_at(theta)])[self.used]
            entries, free = gram.listing(self.used), np.zeros((len(self.table), len(self.used)))
            free[at.LOWER], free[at.UPPER] = -np.inf, np.inf
            face = WorkingSet(gram.left, gram.right, entries, free, pulls, theta[self.used])
            theta[self.used] += face.newton(LEAST_DAMPING, SLACK, None)
            if entries.mirrored:
                theta[entries.columns * gram.width + entries.rows] = theta[self.used]
        other = self.certifier.certify(theta, Subgradients(None, 0.0, 0.0), self.iterations)
        if not other.certificate.objective < answer.certificate.objective:
            return answer
        gap = other.certificate.objective - (answer.certificate.objective - answer.certificate.gap)
        return replace(other, dual=answer.z, certificate=replace(other.certificate, gap=gap))


def _below_tangent(outer: Formula, total: Values, change: float) -> float:
    if abs(change) < 1e-5 * abs(total):  # the difference would be rounding
        return float(outer.curvature(total)) * change**2 / 2
    return float(outer.value(total + change) - outer.value(total) - outer.slope(total) * change)
