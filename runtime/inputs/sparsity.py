"""SciPy sparse matrices as inputs and parameters. An absent entry is 0."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array, triu

from cse.runtime.core.arrays import Array, pick, read_only
from cse.runtime.core.layout import Layout
from cse.runtime.core.memory import require_room_to_read
from cse.runtime.inputs.stored import Input, Subject, not_numbers
from cse.runtime.inputs.triangles import worst_asymmetry


class Sparse(Input):
    def __init__(self, matrix: csr_array) -> None:
        self.matrix, self.shape = matrix, matrix.shape

    def take(self, layout: Layout) -> Array:
        require_room_to_read(1, layout)
        return layout.take(self.matrix)

    def dense(self) -> Array:
        self.require_room()
        return self.matrix.toarray()

    def linked_pairs(self, lower: float, upper: float) -> tuple[Array, Array] | None:
        if not lower <= 0 <= upper:
            return None
        entries = self.matrix.tocoo()
        linked = (entries.row < entries.col) & ((entries.data < lower) | (entries.data > upper))
        return entries.row[linked].astype(np.int64), entries.col[linked].astype(np.int64)


def compressed(name: str, value: Any) -> csr_array:
    """A copy in doubles, with duplicates summed and each row in order."""
    if value.dtype.kind not in "biuf":
        raise not_numbers(name)
    matrix = csr_array(value, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix.astype(np.float64, copy=False)


def require_entries(subject: Subject, matrix: csr_array, test: Callable[[Any], Any], rule: str) -> None:
    """Refuse the first entry, stored or not, that fails `test`."""
    height, width = matrix.shape
    failed = np.flatnonzero(~test(matrix.data))[:1]
    lacks_zero = matrix.nnz < height * width and not test(0.0)
    if not (len(failed) or lacks_zero):
        return
    entries = matrix.tocoo()
    codes = entries.row.astype(np.int64) * width + entries.col
    absent = [int(np.sum(codes == np.arange(len(codes))))] if lacks_zero else []
    position = divmod(min([*codes[failed].tolist(), *absent]), width)
    raise subject.invalid(position, matrix[position], rule)


def symmetrised(subject: Subject, matrix: csr_array) -> csr_array:
    """The mean of the two triangles, which may differ only by rounding."""
    rows, columns = triu(matrix != matrix.T, 1, format="csr").nonzero()
    if not len(rows):
        return matrix
    ends = np.column_stack([rows, columns])
    worst, pair, _, _ = worst_asymmetry(read_only(pick(matrix, ends[:, :, None], ends[:, None, :])))
    subject.require_rounding(worst, matrix, (int(rows[pair]), int(columns[pair])))
    return compressed(subject.name, matrix / 2 + matrix.T / 2)
