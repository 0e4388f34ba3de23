"""Quadratic losses as `trace(theta' S theta B) / 2 - <moments, theta> + at_zero`, at the best intercept."""

from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse

from cse.runtime.core.arrays import Array
from cse.runtime.generators.smooth import LossOfProduct, Smooth
from cse.runtime.solvers.smooth.kernels import Listing, spread

# Up to so many features for each column of theta, all of S costs no more than a fit's passes over the design.
CHEAP_FEATURES = 256
# With a smaller pivot, a Gram matrix of unit columns has lost too many digits to be inverted.
LEAST_PIVOT = 1e-8


class LossGram:
    """One loss's share of S: the Gram matrix of its columns, centred and with these weights on the rows."""

    def __init__(self, loss: LossOfProduct, weights: Array) -> None:
        self.loss, self.weights, self.roots = loss, weights, np.sqrt(weights)[:, None]
        self.shares = weights / (weights.sum() or 1.0) if loss.design.has_intercept else None

    def columns(self, features: Array | slice) -> Array:
        left, scale = self.loss.left[:, features], self.loss.design.scale
        left = left.toarray() if scipy.sparse.issparse(left) else left
        if self.shares is not None:
            left = left - left[self.shares.argmax()]  # so that a constant column becomes exactly 0
            left -= self.shares @ left
        return left * (self.roots if scale is None else self.roots / scale[features])

    def adjoint(self, image: Array) -> Array:
        """Of `columns`, for all the features."""
        image = self.roots * image
        if self.shares is not None:
            image -= np.outer(self.shares, image.sum(axis=0))
        return self.loss.design.unscaled((image.T @ self.loss.left).T)


class WorkingGram:
    """`left` is S on the `features` that have been asked for, and `places` says where each is among them."""

    def __init__(self, smooth: Smooth) -> None:
        space, right = smooth.layout.space, smooth.losses[0].right
        self.height, self.width, self.smooth = space[0], smooth.layout.size // space[0], smooth
        images = smooth.images(np.zeros(smooth.layout.size))
        points = [loss.total_at(image) for loss, image in zip(smooth.losses, images)]
        self.factors = [LossGram(loss, point.curvature[0]) for loss, point in zip(smooth.losses, points)]
        self.at_zero, self.moments = sum(point.value for point in points), -smooth.gradient(points)
        self.right = np.empty((0, 0)) if right is None else right @ right.T
        self.features, self.places = np.empty(0, int), np.full(self.height, -1)
        self.left, self.blocks = np.empty((0, 0)), [np.empty((0, len(each.weights))) for each in self.factors]
        self.is_whole = smooth.mirrored or self.height <= CHEAP_FEATURES * min(self.width, 8)
        if self.is_whole:
            self.features = self.places = np.arange(self.height)
            self.left = np.zeros((self.height, self.height))
            for block in (factor.columns(slice(None)) for factor in self.factors):
                self.left += block.T @ block

    def listing(self, positions: Array) -> Listing:
        """For these flat positions, once S has their features."""
        rows, columns = np.divmod(positions, self.width)
        if not self.is_whole and len(new := np.unique(rows[self.places[rows] < 0])):
            old = len(self.features)
            self.features, self.places[new] = np.append(self.features, new), old + np.arange(len(new))
            self.blocks = [np.vstack([held, f.columns(new).T]) for held, f in zip(self.blocks, self.factors)]
            left, self.left = self.left, np.empty((len(self.features),) * 2)
            self.left[:old, :old] = left
            self.left[old:] = sum(block[old:] @ block.T for block in self.blocks)
            self.left[:old, old:] = self.left[old:, :old].T
        return Listing(self.places[rows], columns, self.width, self.smooth.mirrored)

    def times(self, positions: Array, values: Array) -> Array:
        """S theta B, flat, from theta's nonzeros."""
        if not len(positions):
            return np.zeros(self.smooth.layout.size)
        entries = self.listing(positions)
        if self.is_whole:
            product = spread(self.left, entries, values).T
        else:
            theta = np.zeros((len(self.features), self.width))
            theta[entries.rows, entries.columns] = values
            product = sum(f.adjoint(block.T @ theta) for block, f in zip(self.blocks, self.factors))
        return self.smooth.symmetrised(product @ self.right if len(self.right) else product)

    @cached_property
    def _roots(self) -> list[Array]:
        """The Cholesky factors of S and B, if both are whole and far from singular."""
        roots = []
        for matrix in filter(len, (self.left, self.right) if self.is_whole else ()):
            root, failed = scipy.linalg.lapack.dpotrf(matrix, lower=True)
            if failed or not np.all(root.diagonal() ** 2 > LEAST_PIVOT * matrix.diagonal()):
                return []
            roots.append(root)
        return roots

    @property
    def has_full_rank(self) -> bool:
        return bool(self._roots)

    @cached_property
    def reach(self) -> Array:
        """For each entry, at least the root of its curvature."""
        lefts = (
            self.left.diagonal()
            if self.is_whole
            else sum(f.loss.lengths**2 * f.weights.max() for f in self.factors)
        )
        rights = self.right.diagonal() if len(self.right) else np.ones(self.width)
        return self.smooth.symmetrised(np.sqrt(np.outer(lefts, rights)))

    @cached_property
    def spreads(self) -> Array:
        """With full rank, how far each entry moves at most in a step of unit curvature."""
        sides = [
            np.linalg.norm(scipy.linalg.lapack.dtrtri(root, lower=True)[0], axis=0) for root in self._roots
        ]
        return np.outer(sides[0], sides[1] if len(self.right) else np.ones(self.width)).ravel()

    def excess(self, miss: Array) -> float:
        """`trace(miss' S^-1 miss B^-1) / 2`, which is what the conjugate has above its tangent."""
        matrix = miss.reshape(self.height, -1)
        for root in self._roots:
            matrix = scipy.linalg.solve_triangular(root, matrix, lower=True, check_finite=False).T
        return float(np.sum(matrix**2)) / 2 if self._roots else np.inf
