"""The method of multipliers on a factor of theta, with semismooth Newton steps on the Fantope's face.

theta is V V'. A rectangular theta is twice the corner of such a matrix, so V holds both its sides.
Each entry's step follows the lengths of its two rows of V, so faint rows converge as fast as the others.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from cse.runtime.core.arrays import EPSILON, Array
from cse.runtime.linear import factors
from cse.runtime.solvers.fantope import kernels

# The first step of the multipliers, relative to the curvature, and the least.
FIRST_STEP, LEAST_STEP = 0.03, 1e-12
# Rows shorter than this share of the longest, squared, get the step of one that long.
SHORT = 3e-2
# The multipliers move once the gradient is this small beside their move, both squared.
INNER = 0.05
MOST_CG = 300
# A direction with less than this share of the typical curvature may be flat.
FLAT = 1e-3
# The largest Cholesky factor, and the most entries in the normals of a face.
MOST_ORDER, MOST_NORMALS = 1500, 1 << 23
# The multipliers need not be known as closely as the factor.
DUAL_SHARE = 1e-2


@dataclass
class Block:
    """`rows` and `columns` say which rows of V it reads. They are the same if it is symmetric."""

    rows: slice
    columns: slice
    x: Array
    z: Array
    lower: Array
    upper: Array


class Spectrum(NamedTuple):
    """Each eigenvalue of theta lies in [0, cap], and their sum in [least, most]."""

    cap: float
    least: float
    most: float

    def face(self, weights: Array) -> tuple[Array, bool]:
        """Which weights are at the cap, and whether their sum is at a bound."""
        total = weights.sum()
        room = min(abs(total - self.least), abs(total - self.most))
        return weights >= self.cap * (1 - 1e-14), bool(room < 1e-12 * total)


class Point:
    """A feasible factor, and the augmented Lagrangian there."""

    def __init__(self, method: "Multipliers", vectors: Array, weights: Array) -> None:
        self.vectors, self.weights, self.factor = vectors, weights, vectors * np.sqrt(weights)
        self.is_full, self.is_tight = method.spectrum.face(weights)
        self.held = (self.is_full[:, None] | self.is_full) / (weights[:, None] + weights)
        self.shared = np.zeros(len(weights))
        if self.is_tight and not self.is_full.all():
            self.shared = ~self.is_full / math.sqrt(weights[~self.is_full].sum())
        self.value = self.move = 0.0
        self.duals: list[tuple[Block, Array]] = []
        for block in method.blocks:
            if (left := self.factor[block.rows]).any():
                dual = left @ (method.multiple * self.factor[block.columns]).T
                steps = method.steps[block.rows], method.steps[block.columns]
                value, move = kernels.shift(dual, block.x, block.z, block.lower, block.upper, *steps)
                self.value, self.move = self.value + value, self.move + move
                self.duals.append((block, dual))
        image = times(self.duals, self.factor)
        self.multipliers = self.normal(image)
        self.gradient = self.factor @ self.multipliers - image
        self.quotients = vectors.T @ image / np.sqrt(weights)

    @property
    def level(self) -> float:
        """The eigenvalues of x - z above this have full weight, and those below it none."""
        return float(np.linalg.eigvalsh(self.quotients)[0]) if self.is_tight and len(self.weights) else 0.0

    def align(self) -> None:
        """Turn the vectors of full weight, which theta leaves free, to eigenvectors of x - z."""
        if (full := self.is_full.sum()) > 1:
            turn = np.eye(len(self.weights))
            turn[:full, :full] = factors.eigh(self.quotients[:full, :full])[1]
            self.vectors, self.factor, self.gradient = (
                self.vectors @ turn,
                self.factor @ turn,
                self.gradient @ turn,
            )
            self.quotients, self.multipliers = (
                turn.T @ self.quotients @ turn,
                turn.T @ self.multipliers @ turn,
            )

    def normals(self) -> Array:
        """A basis of the directions that leave the face."""
        first, second = np.nonzero(np.triu(self.held))
        normals, each = np.zeros((len(first) + self.shared.any(), *self.factor.shape)), np.arange(len(first))
        normals[each, :, first], normals[each, :, second] = self.factor.T[second], self.factor.T[first]
        normals[len(first) :] = self.factor * self.shared
        return normals

    def room(self, direction: Array, cap: float) -> float:
        """How far along the direction another weight reaches the cap, to first order."""
        if (partial := ~self.is_full).sum() <= self.is_tight:
            return math.inf
        inner, scale = (
            self.factor[:, partial].T @ direction[:, partial],
            (cap - self.weights[partial]) ** -0.5,
        )
        rise = np.linalg.eigvalsh((inner + inner.T) * np.outer(scale, scale))[-1]
        return 1 / float(rise) if rise > 0 else math.inf

    def unturned(self, direction: Array) -> Array:
        """Without the part that only turns the columns among themselves, and so leaves theta alone."""
        inner = self.factor.T @ direction
        return direction - self.factor @ ((inner - inner.T) / np.add.outer(self.weights, self.weights))

    def normal(self, direction: Array) -> Array:
        """The S for which V S is the part of a direction that leaves the face."""
        inner = self.factor.T @ direction
        normal = (inner + inner.T) * self.held
        normal.flat[:: len(inner) + 1] += self.shared * (self.shared @ inner.diagonal())
        return normal

    def tangent(self, direction: Array) -> Array:
        return direction - self.factor @ self.normal(direction)


def times(matrices: list[tuple[Block, Array]], vectors: Array) -> Array:
    out, vectors = (
        np.zeros(vectors.shape),
        vectors.astype(matrices[0][1].dtype if matrices else float, copy=False),
    )
    for block, matrix in matrices:
        out[block.rows] = matrix @ vectors[block.columns]
        if block.rows != block.columns:
            out[block.columns] = matrix.T @ vectors[block.rows]
    return out


class Hessian:
    """Half the Lagrangian's, on the face, with each row's own part as the preconditioner."""

    def __init__(self, method: "Multipliers", point: Point) -> None:
        self.point, self.products, factor = point, 0, point.factor
        size, rank = factor.shape
        lengths, stiff, pairs = np.einsum("ia,ia->i", factor, factor), [], [np.empty((0, 2), np.int32)]
        diagonal = np.zeros(size)
        for block, dual in point.duals:
            stiffness, found = np.empty_like(dual), np.empty((dual.size, 2), np.int32)
            count = kernels.free_entries(
                dual, block.x, block.lower, block.upper, block.rows.start, block.columns.start,
                method.steps, lengths / method.curvature, stiffness, found,
            )  # fmt: skip
            stiff.append((block, stiffness))
            pairs.append(found[:count])
            if block.rows == block.columns:
                diagonal[block.rows] = dual.diagonal()
        self.pairs = np.concatenate(pairs)
        self.stiffness = method.multiple / method.steps[self.pairs].sum(axis=1)
        squares = (factor[:, :, None] * factor[:, None, :]).reshape(size, -1)
        self.own = method.multiple * times(stiff, squares).reshape(size, rank, rank)
        base = np.maximum(point.quotients.diagonal() - diagonal[:, None], method.curvature)
        self.inverses = kernels.inverses(self.own, base)
        self.linked, self.cholesky = np.unique(self.pairs), None
        order = len(self.linked) * rank
        if 0 < order <= MOST_ORDER and method.most_products >= min(order**3 / 6e6 + 10, MOST_CG):
            self.cholesky = self.factored(base)
        self.constraints = np.zeros((0, factor.size))
        if np.count_nonzero(point.held) * factor.size <= MOST_NORMALS and len(normals := point.normals()):
            # Projecting in the preconditioner's own metric keeps a step clear of the stiff directions.
            images = (normals.transpose(1, 0, 2) @ self.inverses).transpose(1, 0, 2)
            if self.cholesky is not None:
                right = normals[:, self.linked].reshape(len(normals), -1).T
                images[:, self.linked] = dpotrs(self.cholesky, right)[0].T.reshape(len(normals), -1, rank)
            images = images.reshape(len(normals), -1)
            gram = images @ normals.reshape(len(normals), -1).T
            scale = 1 / np.sqrt(gram.diagonal())
            values, turn = factors.eigh(gram * np.outer(scale, scale))
            self.constraints = (turn * scale[:, None] / np.sqrt(np.maximum(values, 1e-13))).T @ images

    def factored(self, base: Array) -> Array | None:
        """The stiff part whole, on the rows that it links. This pays once conjugate gradients are slow."""
        size, rank, factor = len(self.linked), base.shape[1], self.point.factor
        matrix, (i, j), each = (
            np.zeros((size, rank, size, rank)),
            np.searchsorted(self.linked, self.pairs).T,
            np.arange(size),
        )
        coupling = (
            self.stiffness[:, None, None] * factor[self.pairs[:, 1], :, None] * factor[self.pairs[:, 0], None]
        )
        matrix[i, :, j], matrix[j, :, i] = coupling, coupling.transpose(0, 2, 1)
        matrix[each, :, each] = self.own[self.linked] + base[self.linked, None] * np.eye(rank)
        cholesky, failure = dpotrf(matrix.reshape(size * rank, -1).T, overwrite_a=True, clean=False)
        return None if failure else cholesky

    def work(self) -> float:
        """Roughly the multiplications of one Newton step. Setting it up costs about a dozen products."""
        (size, rank), order = self.point.factor.shape, 0 if self.cholesky is None else len(self.cholesky)
        entries = sum(dual.size for _, dual in self.point.duals)
        product = entries * (1 + rank / 4) + 5 * rank * len(self.pairs) + 6 * size * rank**2 + order**2
        return (self.products + 12) * product + order**3 / 30

    def preconditioned(self, residual: Array) -> Array:
        out = np.zeros_like(residual)
        kernels.add_rowwise(out, self.inverses, residual)
        if self.cholesky is not None:
            out[self.linked] = dpotrs(self.cholesky, residual[self.linked].ravel())[0].reshape(
                len(self.linked), -1
            )
        out -= ((self.constraints @ residual.ravel()) @ self.constraints).reshape(residual.shape)
        return self.point.tangent(out)

    def times(self, direction: Array, damping: float) -> Array:
        point = self.point
        out = direction @ point.multipliers + damping * direction - times(point.duals, direction)
        kernels.add_rowwise(out, self.own, direction)
        kernels.add_coupling(out, direction, point.factor, self.pairs, self.stiffness)
        return point.tangent(out)

    def solve(self, damping: float, enough: float) -> Array:
        """Newton's step by conjugate gradients, cut short where the curvature is not positive."""
        residual = -self.point.tangent(self.point.gradient)
        step, direction = np.zeros_like(residual), self.preconditioned(residual)
        size = np.vdot(residual, direction)
        enough = max(enough, 1e-5 * size)
        for count in range(MOST_CG):
            image, self.products = self.times(direction, damping), count + 1
            if not (curvature := np.vdot(direction, image)) > 0:
                return step if count else direction
            step += size / curvature * direction
            residual -= size / curvature * image
            scaled, last = self.preconditioned(residual), size
            if (size := np.vdot(residual, scaled)) <= enough:
                break
            direction = scaled + size / last * direction
        return step


class Multipliers:
    """`error` estimates how far the factor is from a stationary one of its rank."""

    def __init__(
        self, blocks: list[Block], spectrum: Spectrum, symmetric: bool, vectors: Array, weights: Array
    ) -> None:
        self.blocks, self.spectrum, self.multiple = blocks, spectrum, 1.0 if symmetric else 2.0
        self.step, self.error, self.last_move, self.damping = FIRST_STEP, math.inf, math.inf, 1e-2
        self.work = 0.0
        self.tries, self.most_products, self.is_stuck = 0, 0, False
        duals = [(block, block.x - block.z) for block in blocks]
        self.least_curvature = max([1e-14, *(0.1 * np.abs(block.z).mean() for block in blocks)])
        self.restart(vectors, weights, duals, np.einsum("ia,ia->a", vectors, times(duals, vectors)))

    def restart(
        self, vectors: Array, weights: Array, duals: list[tuple[Block, Array]], quotients: Array
    ) -> None:
        """Choose the steps. The curvature is that of a typical row, so one large variable does not set it."""
        diagonal = [dual.diagonal() for _, dual in duals if self.multiple == 1] or [np.zeros(1)]
        distances = np.sort(np.abs((quotients.min() if len(weights) else 0.0) - np.concatenate(diagonal)))
        self.curvature = max(float(distances[len(distances) // 2]), self.least_curvature)
        # How far each row yields to a change in z. A vector far above the level yields little.
        yields = vectors**2 / (self.curvature + 0.3 * (quotients - quotients.min(initial=np.inf)))
        short = SHORT * self.spectrum.cap * yields.max(axis=0, initial=0.0).min(initial=1 / self.curvature)
        self.steps = self.step * (yields @ weights + short)
        self.point = Point(self, vectors, weights)

    def advance(self) -> None:
        """A Newton step, and then the multipliers' if the point is close enough to the minimum."""
        if len(self.point.weights):
            self.change_face()
            self.point.align()
        if not len(self.point.weights):
            self.error = 0.0
            return
        start, hessian = self.point, Hessian(self, self.point)
        direction = hessian.solve(
            self.damping * self.curvature, 0.01 * INNER * start.move * (self.step / FIRST_STEP) ** 0.5
        )
        direction = start.unturned(direction)
        length, turn = self.search(direction)
        self.is_stuck = not length
        self.work += hessian.work()
        self.most_products = max(self.most_products, hessian.products)
        point, self.tries = self.point, self.tries + 1
        self.damping = max(self.damping / 4, 1e-9) if length > 0.1 else min(max(4 * self.damping, 1e-6), 1e-1)
        gradient = point.gradient @ turn
        left = abs(np.vdot(gradient, hessian.preconditioned(gradient)))
        move = math.sqrt(point.move * self.step / self.curvature)
        rounding = (
            64 * EPSILON * (np.abs(point.quotients).max() + self.curvature) * math.sqrt(point.weights.sum())
        )
        before, after = (
            max(float(np.linalg.norm(g)) - rounding, 0) / self.curvature for g in (start.gradient, gradient)
        )
        # Where solutions tie, rounding in the gradient makes long steps that change nothing.
        primal = move + min(float(np.linalg.norm(direction)), before / FLAT)
        self.error = max(primal, DUAL_SHARE * after)
        if self.tries > 1:  # the face is yet to be tested
            self.error = max(self.error, 1e-10)
        if left <= INNER * point.move * (self.step / FIRST_STEP) ** 0.5 or primal < 1e-10 or self.tries > 25:
            self.move_multipliers()
            # A shorter step makes the multipliers converge faster, and the minimum harder to find.
            if move < 1e-12:  # a short step magnifies rounding in the multipliers
                self.step = max(self.step, min(10 * self.step, 1e-3))
            elif self.tries > 5:
                self.step = min(self.step * 2, 1.0)
            elif move > 0.2 * self.last_move and self.tries <= 2:
                self.step = max(self.step / 3, LEAST_STEP)
            self.last_move, self.tries = move, 0
            point.align()
            self.restart(point.vectors, point.weights, point.duals, point.quotients.diagonal())

    def move_multipliers(self) -> None:
        for block, dual in self.point.duals:
            np.subtract(block.x, dual, out=block.z)

    def search(self, direction: Array) -> tuple[float, Array]:
        """Move to where the slope has mostly gone. Returns the length, and how the columns have turned."""
        start, reach = self.point, 0.5 * math.sqrt(self.spectrum.cap)
        length = min(1.0, reach / (float(np.linalg.norm(direction)) or 1.0))
        edge = start.room(direction, self.spectrum.cap)
        length, slope = min(length, edge), np.vdot(start.gradient, direction)
        rounding = self.rounding()
        low, high, found = (0.0, slope), None, (0.0, np.eye(len(start.weights)))
        for attempt in range(20):
            factor = start.factor + length * direction
            vectors, roots, turn = factors.svd(factor)
            weights = self.on_face(roots**2, start.is_full.sum() + (length == edge))
            # The product keeps the digits of faint rows, but not those of faint columns.
            is_firm, kept = roots > 1e-3 * roots[0], weights > 1e-15 * self.spectrum.cap
            vectors[:, is_firm], turn = factor @ turn[is_firm].T / roots[is_firm], turn[kept]
            point = Point(self, vectors[:, kept], weights[kept])
            change, new = point.value - start.value, np.vdot(point.gradient, direction @ turn.T)
            if change < -rounding or (change <= rounding and new <= -slope):
                self.point, found = point, (length, turn)
                if high is None or new > 0.7 * slope or attempt > 6:
                    break
                low = length, new
            else:
                high = length, new
            # A kink makes the slope convex, so that its chord crosses 0 too early.
            share = low[1] / (low[1] - high[1]) if high[1] > 0 > low[1] else 0.06
            length = low[0] + (high[0] - low[0]) * min(max(math.sqrt(share), 0.1), 0.7)
        return found

    def on_face(self, weights: Array, least_full: int) -> Array:
        """Descending weights, scaled to the face of the point or to one of its edges."""
        point, (cap, least, most) = self.point, self.spectrum
        weights = np.maximum(weights, 1e-100)
        total = point.weights.sum() if point.is_tight else None
        for full in range(least_full, len(weights) + 1):
            weights[:full], rest = cap, weights[full:]
            if len(rest):
                wanted = total or min(max(weights.sum(), least), most)
                rest *= max(wanted - full * cap, 1e-100) / rest.sum()
            if not len(rest) or rest[0] <= cap:
                break
        return weights

    def change_face(self, extra: Array | None = None) -> None:
        """Take a projected gradient step in the span of the vectors, if it changes the face."""
        point = self.point
        vectors, quotients = point.vectors, point.quotients
        weights = np.diag(point.weights)
        if extra is not None:
            vectors = np.linalg.qr(np.hstack([vectors, extra]))[0]
            every = [(block, block.x - block.z) for block in self.blocks]
            quotients, old = vectors.T @ times(every, vectors), vectors.T @ point.factor
            weights = old @ old.T
        lengths = np.einsum("ia,ia->i", vectors, vectors)
        step = 4 / (self.multiple * lengths.sum() * (lengths / self.steps).sum()) * 1
        for attempt in range(12):
            values, turn = factors.eigh(weights + step * 4**attempt * (quotients + quotients.T) / 2)
            kernels.fill(values, *self.spectrum)
            kept = np.flatnonzero(values > 1e-15 * self.spectrum.cap)[::-1]
            if not attempt and extra is None and not self.is_stuck:
                is_full, is_tight = self.spectrum.face(values)
                is_released = is_full.sum() < point.is_full.sum() or is_tight < point.is_tight
                is_bound = (
                    len(kept) < len(values)
                    or is_full.sum() > point.is_full.sum()
                    or is_tight > point.is_tight
                )
                # Away from the face's minimum, the slopes may be wrong about which bound to let go.
                if not (is_bound or (is_released and not self.tries)):
                    return
            trial = Point(self, vectors @ turn[:, kept], values[kept])
            if attempt and not trial.value < self.point.value - self.rounding():
                return
            self.point = trial

    def rounding(self) -> float:
        """In the Lagrangian's value."""
        return 64 * EPSILON * (np.abs(self.point.quotients.diagonal()) + self.curvature) @ self.point.weights
