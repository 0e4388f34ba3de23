"""The Newton equations of the graph form: `L du - R dy = h` and `L' dy = f`, for a diagonal R.

Rows that read one unknown are eliminated into a diagonal D. That leaves `[[D, A'], [A, -R]]`, whose
factorisation is chosen by the structure of A.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from cse.runtime.core.arrays import Array, largest
from cse.runtime.core.memory import require_room
from cse.runtime.linear.banded import factor_bands, solve_bands
from cse.runtime.linear.factors import factored

# From the right-hand sides of the unknowns and of the rows, to du and dy.
Solve = Callable[[Array, Array], tuple[Array, Array]]
# Factorises, given D and R.
Method = Callable[[Array, Array], Solve]
# A system with a wider band gets a sparse or a dense factor.
WIDEST_BAND = 40
# A dense factorisation of this side takes about as long as ordering a sparse one.
SMALL = 600
# How much sooner LAPACK does an operation than a sparse factorisation does.
DENSE_SPEED = 20
# Iterative refinement takes at most so many steps, and ends at this relative residual.
REFINEMENTS, ACCURATE = 4, 1e-11
# Where D or R would be 0, they are this share of their usual size.
REGULARISATION = 1e-12


class NewtonSystem:
    """L is the `matrices`, one above another. `rigid` marks the rows on which R is 0."""

    def __init__(self, matrices: Sequence[Any], rigid: Array) -> None:
        self.unknowns = matrices[0].shape[1]
        alone = [
            np.diff(each.indptr) == 1 if scipy.sparse.issparse(each) else np.zeros(len(each), bool)
            for each in matrices
        ]
        self.simple, self.coupled = _places(np.concatenate(alone)), _places(~np.concatenate(alone))
        firsts = [(each, each.indptr[:-1][rows]) for each, rows in zip(matrices, alone) if rows.any()]
        self.columns = np.concatenate([np.zeros(0, int), *(each.indices[at] for each, at in firsts)])
        self.weights = np.concatenate([np.zeros(0), *(each.data[at] for each, at in firsts)])
        blocks = [
            each[~rows] if rows.any() else each for each, rows in zip(matrices, alone) if not rows.all()
        ]
        self.matrix = _stacked(blocks, self.unknowns)
        self.transposed = self.matrix.T.tocsr() if scipy.sparse.issparse(self.matrix) else self.matrix.T
        self.size = len(rigid)
        self.free = np.bincount(self.columns, minlength=self.unknowns) == 0
        self.method = _method(self.matrix, self.free, rigid[self.coupled])
        self.usual_diagonal: Array | None = None

    def apply(self, u: Array) -> Array:
        return self._joined(self.weights * u[self.columns], self.matrix @ u)

    def adjoint(self, y: Array) -> Array:
        return self._gathered(self.weights * y[self.simple]) + self.transposed @ y[self.coupled]

    def absorbing(self, miss: Array) -> Array:
        """A change of y, on the rows that read one unknown, whose adjoint is `miss` where there are any."""
        return self._joined(self.weights * (miss / self.diagonal)[self.columns] / self.own, 0 * self.rows)

    def norms(self) -> tuple[Array, Array]:
        """Units for the unknowns that give the long rows' columns like sizes, and the rows' norms in them."""
        squares = self.matrix**2
        sizes = squares.sum(axis=0) / np.maximum((self.matrix != 0).sum(axis=0), 1)
        units = 1 / np.sqrt(np.where(sizes > 0, sizes, 1.0))
        return units, self._joined(np.abs(self.weights) * units[self.columns], np.sqrt(squares @ units**2))

    def _joined(self, simple: Array, coupled: Array) -> Array:
        values = np.empty(self.size)
        values[self.simple], values[self.coupled] = simple, coupled
        return values

    def _gathered(self, values: Array) -> Array:
        return np.bincount(self.columns, values, self.unknowns)

    def factor(self, compliance: Array, usual: Array, damping: float = 0.0) -> None:
        """`compliance` is R, and `usual` a guess at its size. R and D gain `damping` times theirs.

        It makes the step a proximal one, which exists where the optimum or its multipliers are not unique.
        """
        self.own, self.rows = compliance[self.simple], compliance[self.coupled]
        self.diagonal = self._gathered(self.weights**2 / self.own)
        if damping or self.free.any():
            if self.usual_diagonal is None:
                sizes = self.transposed**2 @ (1 / usual[self.coupled])
                self.usual_diagonal = np.where(sizes > 0, sizes, 1.0 * self.free)
            self.diagonal = self.diagonal + (damping + REGULARISATION * self.free) * self.usual_diagonal
            self.rows = self.rows + damping * usual[self.coupled]
        self.inverse = self.method(self.diagonal, self.rows)

    def solve(self, f: Array, h: Array, refine: bool = False) -> tuple[Array, Array]:
        own, h = h[self.simple], h[self.coupled]
        f = f + self._gathered(self.weights * own / self.own)
        du, dy = self.inverse(f, h)
        if refine:
            du, dy = self._refined(f, h, du, dy)
        return du, self._joined((self.weights * du[self.columns] - own) / self.own, dy)

    def _refined(self, f: Array, h: Array, du: Array, dy: Array) -> tuple[Array, Array]:
        best, least = (du, dy), np.inf
        for _ in range(REFINEMENTS):
            pull, image = self.transposed @ dy, self.matrix @ du
            misses = f - self.diagonal * du - pull, h - image + self.rows * dy
            sizes = largest(f) + largest(pull), largest(h) + largest(image)
            error = max(largest(miss) / (size or 1.0) for miss, size in zip(misses, sizes))
            if error < least:
                best = du, dy
            if not ACCURATE < error < least / 2:
                break
            more = self.inverse(*misses)
            du, dy, least = du + more[0], dy + more[1], error
        return best


def _places(mask: Array) -> Any:
    """A slice where that will do, since it copies nothing."""
    at = np.flatnonzero(mask)
    return slice(at[0], at[-1] + 1) if len(at) and at[-1] - at[0] + 1 == len(at) else at


def _stacked(blocks: list[Any], columns: int) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    entries = sum(block.shape[0] for block in blocks) * columns
    if sum(block.size for block in blocks) > entries / 20 and any(isinstance(b, np.ndarray) for b in blocks):
        require_room(3, entries, "the interior-point method")
        return np.vstack([block if isinstance(block, np.ndarray) else block.toarray() for block in blocks])
    empty = scipy.sparse.csr_array((0, columns))
    return scipy.sparse.vstack([empty, *map(scipy.sparse.csr_array, blocks)], format="csr")


def _method(matrix: Any, free: Array, rigid: Array) -> Method:
    rows, columns = matrix.shape
    if not rows:
        return lambda diagonal, _: lambda f, h: (f / diagonal, h)
    sides = rows + int(free.sum()), columns + int(rigid.sum())
    if scipy.sparse.issparse(matrix):
        if (
            np.diff(matrix.indptr).max() <= 2 * WIDEST_BAND
            and (banded := Banded(matrix)).width <= WIDEST_BAND
        ):
            return banded
        if min(sides) > SMALL and min(sides) ** 2 > 50 * matrix.nnz:
            return SparseLdl(matrix, min(sides), lambda: _dense_method(matrix, free, rigid))
    return _dense_method(matrix, free, rigid)


def _dense_method(matrix: Any, free: Array, rigid: Array) -> Method:
    sides = matrix.shape[0] + int(free.sum()), matrix.shape[1] + int(rigid.sum())
    require_room(4, min(sides) ** 2, "the interior-point method")
    if sides[0] < sides[1]:
        return Schur(matrix, free)
    swapped = Schur(matrix.T, rigid)

    def over_unknowns(diagonal: Array, compliance: Array) -> Solve:
        inverse = swapped(compliance, diagonal)

        def solve(f: Array, h: Array) -> tuple[Array, Array]:
            dy, du = inverse(h, -f)
            return du, -dy

        return solve

    return over_unknowns


class Schur:
    """Eliminates the unknowns, all but those in `kept`, and factorises what is left as a dense matrix."""

    def __init__(self, matrix: Any, kept: Array) -> None:
        self.kept, self.gone = np.flatnonzero(kept), _places(~kept)
        border, self.matrix = matrix[:, self.kept], matrix[:, self.gone] if kept.any() else matrix
        self.border = border.toarray() if scipy.sparse.issparse(border) else border
        # The Gram matrix of the columns whose D has not changed yet, which those of a quadratic never do.
        self.first: Array | None = None
        self.steady: tuple[Array, Array] | None = None

    def _gram(self, weights: Array, columns: Array | None = None) -> Array:
        part, weights = (
            (self.matrix, weights) if columns is None else (self.matrix[:, columns], weights[columns])
        )
        if scipy.sparse.issparse(part):
            return (part @ (part.T * weights[:, None])).toarray()
        part = part * np.sqrt(weights)
        return part @ part.T

    def _complement(self, weights: Array) -> Array:
        if self.first is None:
            self.first = weights
        elif (same := weights == self.first).sum() > len(same) / 4:
            if self.steady is None or not np.array_equal(same, self.steady[0]):
                self.steady = same, self._gram(weights, same)
            return self.steady[1] + self._gram(weights, ~same)
        return self._gram(weights)

    def __call__(self, diagonal: Array, compliance: Array) -> Solve:
        weights, rows = 1 / diagonal[self.gone], len(compliance)
        square = self._complement(weights)
        square[np.diag_indices(rows)] += compliance
        inverse = _dense_inverse(square, self.border, diagonal[self.kept])

        def solve(f: Array, h: Array) -> tuple[Array, Array]:
            du, own = np.empty(len(f)), f[self.gone]
            dy, du[self.kept] = inverse(self.matrix @ (weights * own) - h, f[self.kept])
            du[self.gone] = weights * (own - dy @ self.matrix)
            return du, dy

        return solve


def _dense_inverse(square: Array, border: Array, corner: Array) -> Solve:
    """Solves `square a - border b = f` and `border' a + corner b = h`."""
    rows = len(square)
    if not len(corner):
        factor, failed = factored(lambda matrix: scipy.linalg.lapack.dpotrf(matrix.T, clean=False), square)
        if not failed:
            return lambda f, h: (scipy.linalg.lapack.dpotrs(factor, f)[0], h)
    scales = 1 / np.sqrt(square.diagonal())
    widths = 1 / np.sqrt(scales**2 @ border**2 + corner)
    scales = np.r_[scales, widths]
    whole = np.block([[square, -border], [border.T, np.diag(corner)]]) * scales * scales[:, None]
    whole[np.diag_indices(len(whole))] += 4 * np.finfo(float).eps  # rounding may have left it singular
    lu, pivots, _ = factored(scipy.linalg.lapack.dgetrf, whole)

    def solve(f: Array, h: Array) -> tuple[Array, Array]:
        both = scales * scipy.linalg.lapack.dgetrs(lu, pivots, scales * np.r_[f, h])[0]
        return both[:rows], both[rows:]

    return solve


def _augmented(matrix: Any) -> Any:
    rows, columns = matrix.shape
    blocks = [[scipy.sparse.eye_array(columns), matrix.T], [matrix, scipy.sparse.eye_array(rows)]]
    return scipy.sparse.block_array(blocks, format="csr")


class Banded:
    """The whole system, unsquared and with row exchanges, so that high differences keep their digits."""

    def __init__(self, matrix: Any) -> None:
        whole = _augmented(matrix)
        self.order = reverse_cuthill_mckee(whole, symmetric_mode=True).astype(np.intp)
        self.place = np.argsort(self.order)
        entries = whole.tocoo()
        self.rows, self.values = self.place[entries.row], entries.data
        self.offsets = self.place[entries.col] - self.rows
        self.width = int(self.offsets.max())
        self.template: Array | None = None

    def __call__(self, diagonal: Array, compliance: Array) -> Solve:
        size, width = len(self.order), self.width
        if self.template is None:
            require_room(2, size * (3 * width + 1), "the interior-point method")
            self.template, self.bands = np.zeros((2, size, 3 * width + 1))
            self.template[self.rows, width + self.offsets] = self.values
        self.bands[:] = self.template
        # Shrinking D against A makes the exchanges prefer entries of A, which squares nothing.
        shrink = min(np.sqrt(compliance.min() / diagonal.max()), 1.0)
        self.bands[:, width] = np.concatenate([shrink * diagonal, compliance / -shrink])[self.order]
        factor = self.bands, width, *np.empty((2, size), np.int64)
        factor_bands(*factor)

        def solve(f: Array, h: Array) -> tuple[Array, Array]:
            values = np.concatenate([shrink * f, h])[self.order]
            solve_bands(*factor, values)
            values = values[self.place]
            return values[: len(f)], values[len(f) :] / shrink

        return solve


class SparseLdl:
    """The whole system as LDL, by minimum degree. If that fills in, `dense` of this `side` follows."""

    def __init__(self, matrix: Any, side: int, dense: Callable[[], Method]) -> None:
        self.side, self.dense = side, dense
        self.successor: Method | None = None
        self.upper = scipy.sparse.triu(_augmented(matrix), format="csc")
        self.upper.sort_indices()
        self.ldl: Any = None

    def __call__(self, diagonal: Array, compliance: Array) -> Solve:
        import qdldl

        if self.successor:
            return self.successor(diagonal, compliance)
        self.upper.data[self.upper.indptr[1:] - 1] = np.r_[diagonal, -compliance]
        if self.ldl is None:
            self.ldl = factored(lambda upper: qdldl.Solver(upper, upper=True), self.upper)
            counts = np.diff(scipy.sparse.csc_array(self.ldl.factors()[0]).indptr)
            if DENSE_SPEED * np.square(counts, dtype=float).sum() > self.side**3 / 3:
                self.successor = self.dense()
        else:
            factored(lambda upper: self.ldl.update(upper, upper=True), self.upper)

        def solve(f: Array, h: Array) -> tuple[Array, Array]:
            both = self.ldl.solve(np.concatenate([f, h]))
            return both[: len(f)], both[len(f) :]

        return solve
