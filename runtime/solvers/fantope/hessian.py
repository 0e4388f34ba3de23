"""A semismooth Newton step on the Fantope's face, by preconditioned conjugate gradients."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from cse.runtime.core.arrays import Array
from cse.runtime.linear import factors
from cse.runtime.solvers.fantope import kernels
from cse.runtime.solvers.fantope.face import FactorPoint, Lagrangian, times

# Conjugate gradients end after so many products, or at this share of the squared residual.
MOST_CG, CG_TOL = 300, 1e-5
# The largest Cholesky factor, and the most entries in the normals of a face.
MOST_ORDER, MOST_NORMALS = 1500, 1 << 23
# A Cholesky factor pays after a few products, and one more for each so much of its order cubed.
FEW_PRODUCTS, CUBE_PER_PRODUCT = 10, 6e6
# Setting up a step costs about so many products.
SETUP_PRODUCTS = 12
# Unit normals whose Gram matrix has a smaller eigenvalue are dependent.
DEPENDENT = 1e-13


class Hessian:
    """Half the Lagrangian's, on the face, with each row's own part as the preconditioner.

    `curvature` is a typical row's, and `most_products` the longest run of conjugate gradients so far.
    """

    def __init__(
        self, lagrangian: Lagrangian, point: FactorPoint, curvature: float, most_products: int
    ) -> None:
        self.point, self.products, factor = point, 0, point.factor
        size, rank = factor.shape
        lengths, steps = np.einsum("ia,ia->i", factor, factor) / curvature, lagrangian.steps
        diagonal, is_linked, stiff = np.zeros(size), np.zeros(size, bool), []
        # The rows and columns of each block that its zeros link, and the stiffness between them.
        self.couplings: list[tuple[Array, Array, Array]] = []
        for block, dual in point.duals:
            stiffness = np.empty_like(dual)
            per_row = ((each[block.rows], each[block.columns]) for each in (steps, lengths))
            links = kernels.free_entries(dual, block.x, block.lower, block.upper, *per_row, stiffness)
            stiff.append((block, stiffness))
            if block.rows == block.columns:
                diagonal[block.rows], links = dual.diagonal(), (links[0] + links[1],) * 2
            if links[0].any():
                rows, columns = (each.nonzero()[0] for each in links)
                between = stiffness.take(rows, 0).take(columns, 1)
                between *= lagrangian.multiple
                rows, columns = rows + block.rows.start, columns + block.columns.start
                is_linked[rows] = is_linked[columns] = True
                self.couplings.append((rows, columns, between))
                if block.rows != block.columns:
                    self.couplings.append((columns, rows, between.T.copy()))
        squares = (factor[:, :, None] * factor[:, None, :]).reshape(size, -1)
        self.own = lagrangian.multiple * times(stiff, squares).reshape(size, rank, rank)
        base = np.maximum(point.quotients.diagonal() - diagonal[:, None], curvature)
        self.inverses = kernels.inverses(self.own, base)
        self.linked, self.cholesky = is_linked.nonzero()[0], None
        order = len(self.linked) * rank
        if 0 < order <= MOST_ORDER and most_products >= min(
            order**3 / CUBE_PER_PRODUCT + FEW_PRODUCTS, MOST_CG
        ):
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
            self.constraints = (turn * scale[:, None] / np.sqrt(np.maximum(values, DEPENDENT))).T @ images

    def factored(self, base: Array) -> Array | None:
        """The stiff part whole, on the rows that it links. This pays once conjugate gradients are slow."""
        factor, (size, rank) = self.point.factor[self.linked], base[self.linked].shape
        stiffness, each = np.zeros((size, size)), np.arange(size)
        for rows, columns, between in self.couplings:
            stiffness[np.searchsorted(self.linked, rows)[:, None], np.searchsorted(self.linked, columns)] = (
                between
            )
        matrix = np.multiply((stiffness[:, None] * factor.T)[..., None], factor[:, None, None], order="C")
        matrix[each, :, each] = self.own[self.linked] + base[self.linked, None] * np.eye(rank)
        cholesky, failure = dpotrf(matrix.reshape(size * rank, -1).T, overwrite_a=True, clean=False)
        return None if failure else cholesky

    def work(self) -> float:
        """Roughly the multiplications of one Newton step."""
        (size, rank), order = self.point.factor.shape, 0 if self.cholesky is None else len(self.cholesky)
        entries = sum(dual.size for _, dual in self.point.duals)
        entries += 2 * sum(between.size for *_, between in self.couplings)
        product = entries * (1 + rank / 4) + 6 * size * rank**2 + order**2
        return (self.products + SETUP_PRODUCTS) * product + order**3 / 30

    def preconditioned(self, residual: Array) -> Array:
        out = np.zeros(residual.shape)
        kernels.add_rowwise(out, self.inverses, residual)
        if self.cholesky is not None:
            out[self.linked] = dpotrs(self.cholesky, residual[self.linked].ravel())[0].reshape(
                len(self.linked), -1
            )
        out -= np.dot(np.dot(self.constraints, residual.ravel()), self.constraints).reshape(residual.shape)
        return self.point.tangent(out)

    def times(self, direction: Array, multipliers: Array) -> Array:
        point = self.point
        out = np.dot(direction, multipliers) - times(point.duals, direction)
        kernels.add_rowwise(out, self.own, direction)
        for coupling in self.couplings:
            kernels.add_coupling(out, direction, point.factor, *coupling)
        return point.tangent(out)

    def solve(self, damping: float, enough: float, most_work: float) -> Array:
        """Newton's step by conjugate gradients, cut short by `most_work` or by a curvature of 0 or less."""
        residual = -self.point.tangent(self.point.gradient)
        step, direction = np.zeros_like(residual), self.preconditioned(residual)
        size = np.vdot(residual, direction)
        enough, is_limited = max(enough, CG_TOL * size), most_work < np.inf
        damped = self.point.multipliers + damping * np.eye(step.shape[1])
        for count in range(MOST_CG):
            image, self.products = self.times(direction, damped), count + 1
            if not (curvature := np.vdot(direction, image)) > 0:
                return step if count else direction
            step += size / curvature * direction
            residual -= size / curvature * image
            scaled, last = self.preconditioned(residual), size
            if (size := np.vdot(residual, scaled)) <= enough or (is_limited and self.work() > most_work):
                break
            direction = scaled + size / last * direction
        return step
