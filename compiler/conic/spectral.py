"""Semidefinite forms of functions of eigenvalues and singular values."""

from __future__ import annotations

from collections.abc import Callable

import cvxpy as cp
import numpy as np

from cse.compiler.conic import no_form
from cse.compiler.conic.formulas import Applied, entrywise, power
from cse.compiler.conic.limits import reserve_cones
from cse.compiler.conic.model import ConicModel, diagonal_blocks
from cse.compiler.conic.values import (
    ConicAtom,
    CvxpyValue,
    Leaf,
    Value,
    block_matrix,
    constant,
    diagonal,
    entries_of,
    joined,
    total,
)
from cse.dsl.diagnostics import Span

# Maps a vector that stands for the spectrum to a function's value at each entry.
Formula = Callable[[Value], Value]


def _trace(matrix: Value) -> Value:
    return total(diagonal(matrix))


def _times_identity(scalar: Value, side: int) -> Value:
    return scalar.spread((side,)).added_into(np.arange(side) * (side + 1), side**2).reshape(side, side)


def _affine(matrix: Value, span: Span, symmetric: bool) -> Value:
    """The checker has shown the symmetry, but the two triangles of a product may differ by rounding."""
    if not matrix.is_affine:
        raise no_form(span, "its argument must be affine")
    return (matrix + matrix.transposed()) * 0.5 if symmetric else matrix


def log_determinant(model: ConicModel, matrix: Value, span: Span) -> Value:
    matrix = _affine(matrix, span, symmetric=True)
    singles, blocks = diagonal_blocks(matrix)
    result = total(entrywise("log", singles, span))
    for block in blocks:
        model.count_cone(2 * block.shape[0])
        result += entries_of(CvxpyValue(cp.log_det(block.shaped()), span))
    return result


class Spectrum:
    """The eigenvalues or singular values of one affine matrix."""

    def __init__(self, model: ConicModel, matrix: Value, singular: bool, span: Span) -> None:
        matrix = _affine(matrix, span, symmetric=not singular)
        self.model, self.matrix, self.singular, self.span = model, matrix, singular, span
        self.count = min(matrix.shape)
        # The singular values are the largest eigenvalues of the dilation.
        self.square = self._dilation() if singular else matrix
        self.side = self.square.shape[0]

    def _dilation(self) -> Value:
        above, below = (constant(np.zeros((side, side))) for side in self.matrix.shape)
        return block_matrix([[above, self.matrix], [self.matrix.transposed(), below]])

    def _stand_ins(self, count: int) -> Value:
        """Variables for members of the spectrum. An odd power needs the sign of singular values."""
        leaf = self.model.leaf(count)
        if self.singular:
            leaf.lower[:] = 0
        return entries_of(leaf)

    def extremes(self) -> Value:
        """Variables that enclose the spectrum. A convex function is largest at one of them."""
        ends = self._stand_ins(1 if self.singular else 2)
        self.model.semidefinite(_times_identity(ends[:1], self.side) - self.square)
        if not self.singular:
            self.model.semidefinite(self.square - _times_identity(ends[1:], self.side))
        return ends

    def require_nonpositive(self, formula: Formula) -> None:
        probe = Leaf(1)
        value = formula(entries_of(probe))
        if not value.is_affine:
            self.model.nonpositive(formula(self.extremes()))
            return
        slope = _slope(value, probe)
        if self.singular and slope < 0:
            if set(value.terms) != {probe} or value.offset[0] > 0:
                raise no_form(self.span, "singular values can only be bounded above")
            return
        rest = Value(value.offset, {atom: w for atom, w in value.terms.items() if atom is not probe})
        self.model.semidefinite(-(self.square * slope + _times_identity(rest, self.side)))

    def total(self, formula: Formula) -> Value:
        """The sum of a convex function over the spectrum, or of a concave one that is maximised."""
        probe = Leaf(1)
        value = formula(entries_of(probe))
        builders = [self._closed_form(atom, weights.sum(), probe) for atom, weights in value.terms.items()]
        if not all(builders):
            return total(formula(self._majorant()))
        result = constant(value.offset * self.count)
        for build, weights in zip(filter(None, builders), value.terms.values()):
            result += build() * weights.sum()
        return result

    def _closed_form(self, atom: ConicAtom, weight: float, probe: Leaf) -> Callable[[], Value] | None:
        if atom is probe:
            return self._nuclear_norm if self.singular else lambda: _trace(self.matrix)
        if (
            not isinstance(atom, Applied)
            or atom.argument.shape != (1,)
            or set(atom.argument.terms) != {probe}
        ):
            return None
        slope, shift = _slope(atom.argument, probe), atom.argument.offset
        kind = atom.exponent if atom.function == "power" else atom.function
        if self.singular:
            if shift.any() or kind not in (2, "abs"):
                return None
            if kind == 2:
                return lambda: total(power(self.matrix * slope, 2, atom.span))
            return lambda: self._nuclear_norm() * abs(slope)
        matrix = self.matrix * slope + _times_identity(constant(shift), self.side)
        forms: dict[str | float, Callable[[], Value]] = {
            "log": lambda: log_determinant(self.model, matrix, atom.span),
            "positive": lambda: self._positive_part(matrix),
            "abs": lambda: self._positive_part(matrix) * 2 - _trace(matrix),
            2: lambda: total(power(matrix, 2, atom.span)),
            4: lambda: total(power(self._above_quotient(matrix, self._identity), 2, atom.span)),
            -1: lambda: self._upper_bound(_trace(self._above_quotient(self._identity, matrix))),
        }
        # The majorant lets a subtracted 1/t take whichever branch has the curvature that is needed.
        return None if kind == -1 and weight < 0 else forms.get(kind)

    @property
    def _identity(self) -> Value:
        return constant(np.eye(self.side))

    def _above_quotient(self, root: Value, divisor: Value) -> Value:
        """A matrix above `root @ inv(divisor) @ root`."""
        above = self.model.symmetric(self.side)
        self.model.semidefinite(block_matrix([[above, root], [root, divisor]]))
        return above

    def _positive_part(self, matrix: Value) -> Value:
        above = self.model.symmetric(self.side)
        self.model.semidefinite(above)
        self.model.semidefinite(above - matrix)
        return self._upper_bound(_trace(above))

    def _nuclear_norm(self) -> Value:
        self.model.count_cone(self.side)
        return entries_of(CvxpyValue(cp.normNuc(self.matrix.shaped()), self.span))

    def _upper_bound(self, value: Value) -> Value:
        """Mark a non-negative epigraph variable as convex, so that cvxpy checks how it is used."""
        return entrywise("positive", value, self.span)

    def _majorant(self) -> Value:
        """A sorted vector that majorises the spectrum.

        A symmetric convex function is least, among such vectors, at the spectrum itself. This covers
        every formula, at the price of two cones for each eigenvalue.
        """
        reserve_cones([self.side] * 2 * self.count)
        values = self._stand_ins(self.count)
        self.model.nonpositive(values[1:] - values[:-1])
        if not self.singular:
            self.model.zero(total(values) - _trace(self.matrix))
        excesses = []
        for leading in range(1, self.count + self.singular):
            level = self.model.variables(1)
            above = self._positive_part(self.square - _times_identity(level, self.side))
            excesses.append(above + level * leading - total(values[:leading]))
        self.model.nonpositive(joined(excesses))
        return values


def _slope(value: Value, probe: Leaf) -> float:
    return float(value.terms[probe].sum()) if probe in value.terms else 0.0
