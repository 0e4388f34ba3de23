"""The normal equations `sum of L_k' W_k L_k u = b`, solved as the maps' structure allows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.memory import require_room
from cse.runtime.graph.form import GraphForm
from cse.runtime.graph.kronecker import Kronecker, grams_of
from cse.runtime.graph.linear_algebra import Inverse, factor, scaled_rows, vstacked
from cse.runtime.linear.iterative import conjugate_gradients

# Maps with more entries than this are not written out.
MOST_ENTRIES = 20_000_000


class NormalEquations:
    """What does not depend on the weights is worked out once."""

    def __init__(self, form: GraphForm) -> None:
        self.form = form

    def weighted(self, weights: Sequence[Values]) -> "WeightedSystem":
        """`weights` has a number for each term, or for each of its rows."""
        if self._kronecker:
            return WeightedSystem(self.form, weights, self._kronecker.inverse(weights))
        if sum(term.map.entries for term in self.form.terms) <= MOST_ENTRIES:
            return WeightedSystem(self.form, weights, self._factored(weights))
        diagonal = sum(
            term.map.squared.adjoint(weight * np.ones(len(term.offset)))
            for term, weight in zip(self.form.terms, weights)
        )
        return WeightedSystem(self.form, weights, factor(scipy.sparse.diags_array(diagonal, format="csr")))

    @cached_property
    def _kronecker(self) -> Kronecker | None:
        """For a matrix theta under dense products, or under maps of both its rows and its columns."""
        form = self.form
        if len(form.variables) > 1 or len(form.layout.space) != 2 or not form.layout.is_whole:
            return None
        grams = [grams_of(term, form) for term in form.terms]
        known = [each for each in grams if each is not None]
        has_both_sides = all(any(each[side] is not None for each in known) for side in (0, 1))
        is_wanted = has_both_sides or any(term.map.products for term in form.terms)
        is_cheap = sum(form.layout.space) < 100 * min(form.layout.space) + 1000
        return Kronecker(form, known) if len(known) == len(grams) and is_wanted and is_cheap else None

    @cached_property
    def _coupled(self) -> tuple[list[Array], Any]:
        """The rows of each term that read several unknowns, and all those rows as one matrix."""
        rows = []
        for term in self.form.terms:
            is_coupled = np.ones(len(term.offset), bool)
            is_coupled[term.map.simple_rows[0]] = False
            rows.append(np.flatnonzero(is_coupled))
        parts = [term.map.matrix[own] for term, own in zip(self.form.terms, rows) if len(own)]
        return rows, vstacked(parts, self.form.size)

    def _factored(self, weights: Sequence[Values]) -> Inverse:
        size, (coupled, matrix) = self.form.size, self._coupled
        diagonal, strengths = np.zeros(size), [np.empty(0)]
        for term, weight, own in zip(self.form.terms, weights, coupled):
            rows, unknowns, slopes = term.map.simple_rows
            weight = np.broadcast_to(weight, len(term.offset))
            diagonal += np.bincount(unknowns, weight[rows] * slopes**2, size)
            strengths.append(weight[own])
        matrix = scaled_rows(matrix, np.sqrt(np.concatenate(strengths)))
        if not matrix.shape[0]:
            return factor(scipy.sparse.diags_array(diagonal, format="csr"))
        is_dense = isinstance(matrix, np.ndarray)
        # What it costs to form the system on the unknowns, and that on the rows.
        by_unknowns, by_rows = (
            (size, matrix.shape[0])
            if is_dense
            else (
                np.square(counts, dtype=float).sum()
                for counts in (np.diff(matrix.indptr), np.bincount(matrix.indices))
            )
        )
        if is_dense or min(by_unknowns, by_rows) > MOST_ENTRIES:
            require_room(4, min(matrix.shape) ** 2, "the factor of a problem's linear maps")
        if by_unknowns <= by_rows or not diagonal.any():
            return factor(matrix.T @ matrix + scipy.sparse.diags_array(diagonal))
        # Woodbury's identity needs a diagonal that is not lost beside the rest.
        diagonal = np.maximum(diagonal, 1e-7 * np.asarray((matrix * matrix).sum(axis=0)))
        diagonal[diagonal == 0] = diagonal.max()
        spread = scaled_rows(matrix.T, 1 / diagonal)
        inner = factor(matrix @ spread + scipy.sparse.eye_array(matrix.shape[0]))
        return lambda b: b / diagonal - spread @ inner(b @ spread)


class WeightedSystem:
    """`inverse` is that of the matrix, or of something near it."""

    def __init__(self, form: GraphForm, weights: Sequence[Values], inverse: Inverse) -> None:
        self.form, self.weights, self.inverse = form, weights, inverse

    def apply(self, u: Array) -> Array:
        pairs = zip(self.form.terms, self.weights)
        return sum((term.map.adjoint(w * term.map(u)) for term, w in pairs if np.any(w)), np.zeros(len(u)))

    @cached_property
    def is_exact(self) -> bool:
        """Whether the inverse needs no help from conjugate gradients."""
        b = self.apply(np.sin(np.arange(1.0, self.form.size + 1) ** 2))
        u = self.inverse(b)
        miss = b - self.apply(u)
        return abs(float(miss @ self.inverse(miss))) <= 1e-10 * float(b @ u)

    def solve(self, b: Array, tol: float) -> Array:
        return (
            self.inverse(b) if self.is_exact else conjugate_gradients(self.apply, self.inverse, b, tol, 200)
        )
