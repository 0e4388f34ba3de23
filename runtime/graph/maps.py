"""The linear part of an affine function, as an operator on all the unknowns."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array
from cse.runtime.core.memory import require_room
from cse.runtime.graph.affine import Affine, Product, Variable, between

# A matrix with more than this share of nonzeros is quicker dense.
DENSE = 0.25
# A product is multiplied out if that takes no more than this many times the entries of its factors.
GROWTH = 4
# Or if it has so few entries that calls cost more than arithmetic.
FEW = 20_000


class LinearMap:
    """`explicit @ u`, plus the `products` that are quicker left as their factors."""

    def __init__(self, affine: Affine, unknowns: int) -> None:
        self.affine, self.shape = affine, (len(affine), unknowns)
        self.products: list[tuple[Any, Product, LinearMap]] = []
        self.explicit: Any = scipy.sparse.csr_array(self.shape)
        for source, block in affine.blocks.items():
            if isinstance(source, Variable):
                self.explicit = self.explicit + _widened(block @ source.basis, source.start, unknowns)
                continue
            inner = LinearMap(source.inner, unknowns)
            if inner.products or _entries(source) > max(FEW, GROWTH * _stored(source)):
                self.products.append((block, source, inner))
            else:
                self.explicit = self.explicit + _multiplied_out(block, source, inner.explicit)
        self.explicit = in_best_format(self.explicit)
        self.transposed = self.explicit.T

    def __call__(self, u: Array) -> Array:
        image = self.explicit @ u
        for block, source, inner in self.products:
            image += block @ source.apply(inner(u))
        return image

    def adjoint(self, y: Array) -> Array:
        total = self.transposed @ y
        for block, source, inner in self.products:
            total += inner.adjoint(source.adjoint(y @ block))
        return total

    @cached_property
    def matrix(self) -> Any:
        """The whole map, as a CSR array or a dense one."""
        parts = (_multiplied_out(block, source, inner.matrix) for block, source, inner in self.products)
        return in_best_format(sum(parts, self.explicit))

    @property
    def entries(self) -> int:
        """About how many numbers `matrix` stores."""
        return self.explicit.size + sum(
            _entries(source) + inner.entries for _, source, inner in self.products
        )

    def bounding(self, power: int = 1) -> "LinearMap":
        """The map with this power of the size of each coefficient, which bounds what rounding can do."""
        return LinearMap(_sizes(self.affine, power), self.shape[1])

    @cached_property
    def absolute(self) -> "LinearMap":
        return self.bounding()

    @cached_property
    def squared(self) -> "LinearMap":
        return self.bounding(2)

    @cached_property
    def simple_rows(self) -> tuple[Array, Array, Array]:
        """The rows that read one unknown alone, with that unknown and its coefficient."""
        return self._rows_of_length(1)

    @cached_property
    def differences(self) -> tuple[Array, Array, Array]:
        """The rows that are a multiple of the difference of two unknowns, and those two."""
        rows, columns, values = self._rows_of_length(2)
        is_difference = values[::2] == -values[1::2]
        return rows[is_difference], columns[::2][is_difference], columns[1::2][is_difference]

    def _rows_of_length(self, length: int) -> tuple[Array, Array, Array]:
        matrix = self.shape if self.products else self.explicit
        if isinstance(matrix, np.ndarray):  # its long rows would be slow to convert
            matrix = (
                matrix * short[:, None]
                if (short := np.count_nonzero(matrix, axis=1) == length).any()
                else self.shape
            )
        matrix = scipy.sparse.csr_array(matrix)
        rows = np.flatnonzero(np.diff(matrix.indptr) == length)
        places = (matrix.indptr[rows, None] + np.arange(length)).ravel()
        return rows, matrix.indices[places], matrix.data[places]


def in_best_format(matrix: Any) -> Any:
    is_dense = isinstance(matrix, np.ndarray)
    if (np.count_nonzero(matrix) if is_dense else matrix.nnz) > DENSE * matrix.shape[0] * matrix.shape[1]:
        return matrix if is_dense else matrix.toarray()
    matrix = scipy.sparse.csr_array(matrix)
    matrix.eliminate_zeros()
    return matrix


def _widened(matrix: Any, start: int, columns: int) -> Any:
    matrix = matrix.tocsr()
    return scipy.sparse.csr_array(
        (matrix.data, matrix.indices + start, matrix.indptr), (matrix.shape[0], columns)
    )


def _factor_sizes(source: Product) -> list[int]:
    factors = zip((source.left, source.right), source.inner.shape)
    return [side if factor is None else factor.size for factor, side in factors]


def _entries(source: Product) -> int:
    left, right = _factor_sizes(source)
    return left * right


def _stored(source: Product) -> int:
    return sum(_factor_sizes(source))


def _multiplied_out(block: Any, source: Product, inner: Any) -> Any:
    require_room(6, _entries(source), "a product of matrices, written out as one map,")
    rows, columns = source.inner.shape
    if columns == 1 and source.right is None:
        return block @ between(source.left, inner, None)
    left = scipy.sparse.eye_array(rows) if source.left is None else source.left
    right = scipy.sparse.eye_array(columns) if source.right is None else source.right.T
    return block @ scipy.sparse.kron(scipy.sparse.csr_array(left), right, format="csr") @ inner


def _sizes(affine: Affine, power: int) -> Affine:
    def size(matrix: Any) -> Any:
        return None if matrix is None else abs(matrix) ** power

    def sized(source: Variable | Product) -> Variable | Product:
        if isinstance(source, Variable):
            return Variable(source.start, size(source.basis))
        return Product(size(source.left), _sizes(source.inner, power), size(source.right))

    blocks = {sized(source): size(block) for source, block in affine.blocks.items()}
    return Affine(blocks, affine.offset, affine.shape)
