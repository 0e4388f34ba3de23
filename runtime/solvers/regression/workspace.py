"""One regression under way. It outlives a fit on a path, so that the next starts warm."""

import copy
import math

import numpy as np

from cse.errors import NoSolutionError
from cse.runtime.core.arrays import Array
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import Certificate, Nonzeros
from cse.runtime.generators.regression import CURVATURE, SLOPE, Regression
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.regression import newton, working_set
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.columns import all_products
from cse.runtime.solvers.regression.preparation import (
    NO_MATRIX,
    SMALL_BYTES,
    Coefficients,
    columns_of,
    duplicates_of,
    empty_work,
)
from cse.runtime.solvers.regression.saturation import saturated_loss
from cse.runtime.solvers.regression.squares import Restated, as_squares
from cse.runtime.solvers.regression.state import Rows

# About how many passes over the design one fit takes, and a path.
PASSES = {False: 10, True: 200}
# A larger face is solved without its factor, unless that never changes; a larger Hessian is not formed.
FACTORED_SLOTS, HESSIAN_SLOTS = 600, 3000
# With so many responses, or with no cache, a Gram matrix of all the features beats products column by column.
MANY_RESPONSES = 8
# A restricted fit is over once a step gains less than this share of the scale, unless rows are still losing
# curvature. If the same do so for so many steps more, and the loss stays low far beyond, it is running away.
EXHAUSTED, RUNAWAY_STEPS, RESTRICTED_STEPS = 1e-9, 3, 200


class Workspace:
    def __init__(self, model: Model, regression: Regression, tilt: Array | None, is_path: bool) -> None:
        """With a `tilt`, the loss is less `tilt * eta`."""
        self.source, self.is_tilted, responses = regression, tilt is not None, regression.columns
        is_plain = regression.loss.is_quadratic and not regression.loss.is_coupled
        squares = as_squares(regression, tilt, PASSES[is_path]) if is_plain else None
        self.restated = squares or Restated(regression)
        self.regression = regression = self.restated.regression
        design, tilt = regression.design, None if squares else tilt
        (size, width), nothing = design.matrix.shape, NO_MATRIX
        self.coefficients = Coefficients(width, responses, design.has_intercept, model.mirrored)
        self.columns = columns_of(design, responses, model.mirrored)
        self.duplicates, self.barred_copies = duplicates_of(self.columns), np.empty((2, 0), int)
        self.cells, self.work = self.coefficients.cells(model.support), empty_work(self.coefficients.count)
        weights = np.empty(0) if design.weights is None else np.array(design.weights, float)
        offset = (
            nothing
            if design.offset is None
            else np.array(design.offset.reshape(size, -1).T, float, order="C")
        )
        current, trial, frozen = np.zeros((3, regression.loss.planes, responses, size))
        fixed = regression.loss.compiled.address, *regression.arguments, weights, offset
        vectors = np.zeros((at.SPARE + 1, responses, size))
        self.rows = Rows(*fixed, nothing if tilt is None else tilt, current, trial, frozen, vectors)
        numbers, self.has_solution = self.work.numbers, np.zeros(0, bool)
        self.work.counts[at.IS_QUADRATIC] = bool(squares)
        if not squares:
            least = saturated_loss(regression, tilt)
            numbers[at.SATURATED] = weights[weights > 0] @ least[weights > 0] if len(weights) else least.sum()
        at_zero = newton.evaluate(self.rows, vectors[at.ETA], current)
        numbers[at.SLOPE_SIZE] = np.linalg.norm(current[SLOPE])
        numbers[at.SCALE] = at_zero - numbers[at.SATURATED] + self.restated.unexplained
        if numbers[at.SATURATED] == -np.inf:
            numbers[at.SCALE] = abs(at_zero) or 1.0
        elif not squares:  # the squares are centred already
            free = np.zeros(self.coefficients.count, bool)
            free[self.coefficients.intercepts] = design.has_intercept
            self.fit_restricted(np.array([free, free]))
            numbers[at.SCALE] = numbers[at.LOSS] - numbers[at.SATURATED]

    def serves(self, regression: Regression) -> bool:
        """Whether it differs from this one's at most in the terms in theta."""
        old, new = self.source, regression
        # A program in `X @ theta` makes its plain design afresh for each value.
        was, now = old.design.matrix, new.design.matrix
        is_same = old.design is new.design or (self.is_tilted and (was is now or np.array_equal(was, now)))
        return is_same and old.constants == new.constants and all(map(np.array_equal, old.data, new.data))

    def penalty(self, support: ConvexSet, regression: Regression) -> Array:
        """The bounds, and below them the ridge. A copy of a column with the same box is barred.

        Its z is its original's, so the gap still covers it.
        """
        coefficients = self.coefficients
        table = np.vstack(
            [coefficients.bounds(support, regression.slope), coefficients.spread(regression.ridge, 0.0, 0.0)]
        )
        if len(self.duplicates[0]) and not (self.cells.has_balls or coefficients.is_symmetric):
            starts = coefficients.intercepts[:, None] - coefficients.width
            copies, firsts = ((starts + each).ravel() for each in self.duplicates)
            is_alike = np.logical_and.reduce([row[copies] == row[firsts] for row in table]) & (
                table[at.RIDGE, copies] == 0
            )
            table[at.LOWER, copies[is_alike]], table[at.UPPER, copies[is_alike]] = -np.inf, np.inf
            self.barred_copies = np.array([copies[is_alike], firsts[is_alike]])
        return table

    def forked(self) -> "Workspace":
        """A copy for another thread. The two share the design, and each takes half the cache."""
        other, cache, half = copy.copy(self), self.columns.cache, len(self.columns.cache) // 2
        own = self.columns._replace(features=self.columns.features.copy(), places=self.columns.places.copy())
        is_whole = len(cache) == len(self.columns.norms) and cache.nbytes <= SMALL_BYTES
        other.columns = own._replace(cache=np.empty_like(cache) if is_whole else cache[half:])
        self.columns = self.columns._replace(cache=cache if is_whole else cache[: max(half, 1)])
        other.rows, other.cells = copy.deepcopy((self.rows, self.cells))
        other.work, size = empty_work(self.coefficients.count), self.work.counts[at.SIZE]
        other.work.values[:, :size] = self.work.values[:, :size]
        other.work.indices[:, :size] = self.work.indices[:, :size]
        other.work.counts[:], other.work.numbers[:] = self.work.counts, self.work.numbers
        other.work.counts[[at.CACHED, at.BUILT, at.RANK]] = 0
        self.make_room()
        other.make_room()
        return other

    def unpenalised(self, bounds: Array, ridge: Array) -> Array:
        """For each coefficient, whether falling costs nothing, and whether rising does."""
        cells, is_free = self.cells, ridge == 0
        if cells.has_balls:
            is_free[cells.members] &= np.repeat(
                bounds[at.RADIUS, : len(cells.starts) - 1] == 0, np.diff(cells.starts)
            )
        return (bounds[: at.RADIUS] == 0) & is_free

    def prepare(self, penalty: Array, job: Job) -> None:
        """Refuses a problem with no minimum. Only the unpenalised directions can cause that."""
        bounds, ridge = penalty[: at.RIDGE], penalty[at.RIDGE]
        free, counts, numbers = self.unpenalised(bounds, ridge), self.work.counts, self.work.numbers
        is_beyond_intercepts = (
            np.count_nonzero(free) > 2 * self.coefficients.has_intercept * self.coefficients.responses
        )
        if (
            is_beyond_intercepts
            and not counts[at.IS_QUADRATIC]
            and not np.array_equal(free, self.has_solution)
        ):
            self.fit_restricted(free, job)
            self.has_solution = free
        self.cells.bounds[...], self.cells.ridge[...] = bounds, ridge
        # Only where the penalty has a kink is a zero more than chance.
        self.has_kink: Array = (bounds[at.LOWER] < bounds[at.UPPER]) | self.cells.has_balls
        self.has_kink[self.coefficients.intercepts] = False
        self.has_kink[self.cells.twins[self.cells.twins >= 0]] = False
        counts[at.RANK], numbers[at.TOL], numbers[at.LAST_VALUE :] = 0, job.tol, np.nan
        counts[at.IS_CLOSED] = False
        counts[at.IS_TIGHT] = numbers[at.SATURATED] == -np.inf
        # The bounds of the other cells assume that they hold 0.
        shifted = np.flatnonzero((bounds[at.LOWER] > 0) | (bounds[at.UPPER] < 0))
        flat = shifted[ridge[shifted] == 0]
        is_curved = np.all((ridge > 0) | np.isinf(bounds[: at.RADIUS]).all(axis=0))
        if self.is_tilted and len(shifted) and (len(flat) or is_curved):
            # One such cell in the working set rules out the shrinkage of z that would need that.
            shifted, counts[at.IS_TIGHT] = (flat if len(flat) else shifted)[:1], True
        intercepts = self.coefficients.intercepts
        self._enter(np.append(shifted, intercepts) if self.coefficients.has_intercept else shifted)

    def _enter(self, coefficients: Array) -> None:
        cells = self.cells
        if cells.has_balls:
            coefficients = np.searchsorted(cells.starts, np.argsort(cells.members)[coefficients], "right") - 1
        working_set.enter(self.columns, cells, self.work, coefficients)
        self.make_room()

    def fit_restricted(self, free: Array, job: Job | None = None) -> None:
        """With no penalty in the `free` directions, and all others barred."""
        bounds, counts, numbers = self.cells.bounds, self.work.counts, self.work.numbers
        bounds[: at.RADIUS] = np.where(free, 0.0, [[-np.inf], [np.inf]])
        bounds[at.RADIUS] = self.cells.ridge[...] = counts[at.RANK] = 0
        numbers[at.TOL] = EXHAUSTED / 1e4
        trail: list[tuple[float, Array]] = []
        self._enter(np.flatnonzero(free.all(axis=0)))
        counts[at.IS_CLOSED] = np.array_equal(*free)
        self.begin()
        eta, fading = self.rows.vectors[at.ETA], np.zeros(0, bool)
        for _ in range(RESTRICTED_STEPS):
            counts[at.BUILT], curvature = 0, self.rows.current[CURVATURE].copy()
            is_damped = numbers[at.DAMPING] > 0
            self.step()
            is_hindered = is_damped or counts[at.VIOLATORS]
            is_exhausted = numbers[at.DECREASE] <= EXHAUSTED * numbers[at.SCALE] and not is_hindered
            fading = (1.5 * self.rows.current[CURVATURE] < curvature) & (fading if trail else True)
            trail = [*trail, (numbers[at.LOSS], eta.copy())] if is_exhausted else []
            if (is_exhausted and not fading.any()) or (job and job.is_over):
                return
            if len(trail) > RUNAWAY_STEPS:
                loss, start = trail[0]
                for origin in (start, self.rows.offset if self.rows.offset.size else 0.0):
                    beyond = newton.evaluate(self.rows, eta + 10 * (eta - origin), self.rows.trial)
                    if beyond <= loss + 1e-14 * numbers[at.TERMS]:
                        raise NoSolutionError(self._runaway(job))
                return

    def _runaway(self, job: Job | None) -> str:
        size, width = self.work.counts[at.SIZE], self.coefficients.width
        features = self.work.indices[at.COEFFICIENT, :size] % (width + 1)
        speeds = np.abs(self.work.values[at.STEP, :size]) * self.columns.norms[features] * (features < width)
        cause = "the objective has no minimum: it never stops falling as "
        if job is None or not speeds.any():
            return cause + "the intercept grows, as when all the responses are alike."
        fastest = dict.fromkeys(features[np.argsort(-speeds)[: min(5, np.sum(speeds > 0.3 * speeds.max()))]])
        columns = ", ".join(f"column {job.name(int(j))}" for j in fastest)
        return (
            f"{cause}unpenalised coefficients grow, fastest for {columns}. "
            "They predict some responses perfectly, as when classes are separable. Penalise them."
        )

    def begin(self) -> None:
        newton.begin(self.columns, self.rows, self.cells, self.work, 0.0)

    def step(self, extra: int = 0) -> None:
        """`extra` counts the steps since `tol` was met, which are ever sharper."""
        numbers, tol = self.work.numbers, self.work.numbers[at.TOL]
        numbers[at.TOL] *= newton.SHARPER**extra
        while not newton.step(self.columns, self.rows, self.cells, self.work, True):
            self.make_room()
        numbers[at.TOL] = tol

    def make_room(self) -> None:
        """Grow what is full, or go on without it where it would cost more than it saves."""
        columns, work, counts = self.columns, self.work, self.work.counts
        size, features = counts[at.SIZE], counts[at.FEATURES]
        rows, width = self.regression.design.matrix.shape
        if 0 < len(columns.cache) < features:  # so many columns are read as quickly in place
            self.columns = columns._replace(cache=columns.cache[:0].copy(), coarse=columns.coarse[:0].copy())
            self.cells.doubt[...] = 0.0
        is_direct = not len(self.columns.cache) or self.coefficients.responses >= MANY_RESPONSES
        is_narrow = 4 * width <= rows and not len(columns.sparse[2]) and not self.regression.loss.is_coupled
        if is_direct and is_narrow and not len(work.grams) and 4 * features > width:
            self.work = work = work._replace(
                grams=np.empty((self.coefficients.responses, width + 1, width + 1))
            )
            counts[at.BUILT] = 0
        if 0 < len(work.hessian) < size:
            starts = columns.sparse[2]
            listed = columns.features[:features]
            entries = np.diff(starts)[listed[listed < width]].sum() if len(starts) else features * rows
            # A product through the design reads its working columns twice for each response.
            is_formed = size <= HESSIAN_SLOTS and size**2 <= max(
                8 * entries * self.coefficients.responses, 1 << 16
            )
            is_factored = size <= FACTORED_SLOTS or counts[at.IS_QUADRATIC] or self.cells.has_balls
            capacity, built = min(3 * size // 2, self.coefficients.count), counts[at.BUILT]
            hessian = np.empty((capacity, capacity)) if is_formed else NO_MATRIX
            hessian[:built, :built] = work.hessian[:built, :built] if is_formed else 0.0
            factor = np.empty(hessian.shape) if is_formed and is_factored and len(work.factor) else NO_MATRIX
            factor[:built, :built] = work.factor[:built, :built] if len(factor) else 0.0
            self.work = work._replace(hessian=hessian, factor=factor)
        newton.has_room(self.columns, self.work)

    @property
    def objective(self) -> float:
        return float(self.work.numbers[at.LOSS] + self.work.numbers[at.PENALTY])

    @property
    def gap(self) -> float:
        return self.objective - float(self.work.numbers[at.BOUND])

    @property
    def is_optimal(self) -> bool:
        return newton.is_optimal(self.work)

    @property
    def constant(self) -> float:
        return self.restated.floor + self.restated.unexplained

    @property
    def scale(self) -> float:
        return float(self.work.numbers[at.SCALE])

    def certificate(self, objective: float, gap: float, terms: float, constant: float) -> Certificate:
        """From the kernels' values. The constants change no gap, so their rounding excuses none."""
        return Certificate(float(objective) + constant + self.constant, float(gap), self.scale, float(terms))

    def answer(self) -> tuple[Nonzeros, Array | None]:
        room, intercept = 2 * self.work.counts[at.SIZE], np.zeros((1, self.coefficients.responses))
        positions, entries = np.empty(room, np.int64), np.empty(room)
        count = newton.read_off(self.columns, self.work, positions, entries, intercept[0])
        order = np.argsort(positions[:count])
        theta = Nonzeros(positions[order], entries[order])
        stated = self.intercepts(intercept, theta.positions, theta.values, np.zeros(count, int))
        return theta, None if stated is None else stated[0]

    def intercepts(self, own: Array, positions: Array, entries: Array, fits: Array) -> Array | None:
        """For the problem as it was stated, from the kernels' `own`. `fits` says whose each nonzero is."""
        restated = self.restated
        if not self.source.design.has_intercept:
            return None
        if restated.centres is not None:
            features, responses = np.divmod(positions, own.shape[1])
            shifts = np.bincount(
                fits * own.shape[1] + responses, entries * restated.centres[features], own.size
            )
            own = own - shifts.reshape(own.shape)
        if self.source.loss.ignores_shifts:
            return own - own.mean(axis=1, keepdims=True)
        return own if restated.level is None else own + restated.level

    def products(self, residual: Array) -> Array:
        """X'r by coefficient."""
        z, twins = np.empty(self.coefficients.count), self.cells.twins
        all_products(self.columns, residual, z.reshape(len(residual), -1))
        z[: len(twins)] += np.where(twins >= 0, z[twins], 0.0)
        # The working set's products were taken after centring, which keeps more digits.
        size = self.work.counts[at.SIZE]
        newton.correlate(self.columns, self.work, residual, exact := np.empty(size))
        z[self.work.indices[at.COEFFICIENT, :size]] = exact
        return z

    def dual(self, residual: Array | None = None) -> Array:
        """z, flat like theta: by default at the best residual so far."""
        z = self.coefficients.entries(
            self.products(self.rows.vectors[at.BEST] if residual is None else residual)
        )
        return z / (2 - np.eye(self.coefficients.width).ravel()) if self.coefficients.is_symmetric else z

    def radius(self) -> float:
        """How far the optimal residual may be from the best so far; infinite if curvature has no bound."""
        weights, gap = self.rows.weights, abs(self.gap) + 1e-13 * self.work.numbers[at.TERMS]
        return math.sqrt(
            2 * self.regression.curvature_bound * (weights.max() if len(weights) else 1) * gap + 1e-300
        )

    def kept(self, radius: float) -> Array:
        """Which coefficients belong to cells that z may leave within `radius` of the best residual."""
        cells, z = self.cells, self.products(self.rows.vectors[at.BEST])
        kept = np.empty(self.coefficients.count, bool)
        kept[cells.members] = np.repeat(
            working_set.screen(self.columns, cells, z, np.zeros(len(z)), radius), np.diff(cells.starts)
        )
        return kept

    def bar_cells(self, radius: float) -> None:
        """Those outside the working set that are not `kept`, judged by the last scan."""
        cells, vectors = self.cells, self.rows.vectors
        radius += float(np.linalg.norm(vectors[at.BEST] - vectors[at.REFERENCE]))
        stays = working_set.screen(self.columns, cells, cells.z, cells.doubt, radius)
        barred = cells.members[np.repeat(~stays, np.diff(cells.starts))]
        cells.bounds[: at.RADIUS, barred[cells.slots[barred] < 0]] = [[-np.inf], [np.inf]]
