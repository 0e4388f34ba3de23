"""A problem in graph form, and the steps by which emitted code builds it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from cse.errors import NoSolutionError
from cse.runtime.core.arrays import SLACK, Array, Values, times
from cse.runtime.core.design import Design
from cse.runtime.core.layout import Layout, whole
from cse.runtime.core.memory import require_room
from cse.runtime.graph.affine import Affine, Variable, product, stacked
from cse.runtime.graph.functions import Conjugate, Interval, Kink, Multiple, Outer
from cse.runtime.graph.maps import LinearMap
from cse.runtime.graph.points import COPIES, Points
from cse.runtime.graph.terms import Composition, of_spectra


@dataclass(frozen=True, eq=False)
class Term:
    """`outer(map(u) + offset)`."""

    outer: Outer
    map: LinearMap
    offset: Array

    def image(self, u: Array) -> Array:
        return self.map(u) + self.offset

    def rounding(self, u: Array) -> Array:
        """How far an entry of the image may lie outside the domain and still count as inside."""
        return SLACK * (self.map.absolute(np.abs(u) + np.abs(u).mean()) + np.abs(self.offset))


@dataclass(frozen=True, eq=False)
class GraphForm:
    """Minimise `constant + linear @ u` plus the terms, over the unknowns u."""

    terms: tuple[Term, ...]
    linear: Array
    constant: float
    # theta first, or its parts; then any intercept, multipliers of sets, and bounds on maxima.
    variables: tuple[Variable, ...]
    layout: Layout
    theta: LinearMap
    summands: dict[str, LinearMap]
    intercept: LinearMap | None
    # The terms before this one, and this share of `linear`, are the generator less the inner product.
    generator_terms: int
    generator_linear: Array
    # Each sets the bounds on some maxima to those maxima.
    tighteners: tuple[Callable[[Array], None], ...]

    @property
    def size(self) -> int:
        return len(self.linear)

    def adjoint(self, duals: Sequence[Array]) -> Array:
        return sum((term.map.adjoint(y) for term, y in zip(self.terms, duals)), np.zeros(self.size))

    def z(self, duals: Sequence[Array]) -> Array:
        """The point of C that multipliers give, if they are feasible."""
        pull, first = self.generator_linear + self.adjoint(duals[: self.generator_terms]), self.variables[0]
        return first.basis @ -pull[first.unknowns]


class GraphBuilder:
    """First the unknown, then the generator's terms, then `start_support` and those of the penalty."""

    def __init__(self, layout: Layout, mirrored: bool) -> None:
        require_room(
            COPIES, math.prod(layout.space), "a problem with a linear map, which reads all of theta,"
        )
        self.layout, self.mirrored = layout, mirrored
        self.variables: list[Variable] = []
        self.compositions: list[Composition] = []
        self.linear = self.generator_linear = Affine({}, np.zeros(1))
        self.generator_terms = 0
        self.summands: dict[str, Affine] = {}
        self.intercept: Affine | None = None
        self.maxima: list[tuple[Variable, Affine, Callable[[Array], Array]]] = []
        self.positions = np.asarray(np.ravel_multi_index(layout.index, layout.space))

    @property
    def size(self) -> int:
        return self.variables[-1].unknowns.stop if self.variables else 0

    def _new(self, basis: Any) -> Affine:
        self.variables.append(Variable(self.size, basis))
        return Affine.of(self.variables[-1])

    def _free(self, count: int) -> Affine:
        return self._new(scipy.sparse.eye_array(count, format="csr"))

    def _array(self, mirrored: bool) -> Affine:
        """A new array of theta's shape, which is 0 outside the layout."""
        space, size = self.layout.space, self.layout.size
        placed = scipy.sparse.csr_array(
            (np.ones(size), (self.positions, np.arange(size))), (math.prod(space), size)
        )
        return self._new(_basis(self.layout, mirrored)).mapped(placed).shaped(*space)

    def unknown(self) -> Affine:
        self.theta = self._array(self.mirrored)
        return self.theta

    def part(self, name: str, is_matrix: bool = False) -> Affine:
        """Adds it to `theta`. If it `is_matrix`, it counts as its mean with its transpose."""
        space, array = self.layout.space, self._array(self.mirrored and not is_matrix)
        share = array
        if is_matrix:
            share = (array + array.take(np.arange(len(array)).reshape(space).mT.ravel())) / 2
        self.theta = (self.theta + share if self.summands else share).shaped(*space)
        self.summands[name] = array
        return array

    def on_layout(self, array: Affine) -> Affine:
        return array.take(self.positions)

    def predictor(self, design: Design) -> Affine:
        """eta."""
        matrix, shape = design.values, (design.matrix.shape[0], *self.layout.space[1:])
        columns = math.prod(shape[1:])
        # Columns far from zero are nearly parallel to the intercept, which slows any solver.
        is_centred = design.has_intercept and isinstance(matrix, np.ndarray)
        means = matrix.mean(axis=0) if is_centred else None
        eta = product(matrix - means if is_centred else matrix, self.theta, None)
        if design.has_intercept:
            level = self._free(columns)
            eta += level.take(np.arange(len(eta)) % columns)
            self.intercept = level - product(means, self.theta, None) if is_centred else level
        return (eta if design.offset is None else eta + design.offset.ravel()).shaped(*shape)

    def add_linear(self, values: Affine | Array, weights: Values = 1.0) -> None:
        row = np.broadcast_to(weights, (1, len(values))).astype(float)
        self.linear += (
            values.mapped(scipy.sparse.csr_array(row)) if isinstance(values, Affine) else row @ values
        )

    def add(self, term: Composition) -> None:
        """Entries on which the term is constant or linear need no iteration, and leave it here."""
        outer, argument = term
        varies = argument.varies()
        if isinstance(outer, Kink | Interval):
            lower, upper = (np.broadcast_to(bound, len(argument)) for bound in (outer.lower, outer.upper))
            is_linear = lower == upper if isinstance(outer, Kink) else np.isinf(lower) & np.isinf(upper)
            if isinstance(outer, Kink):
                self.add_linear(argument, np.where(is_linear, lower, 0.0))
            # Equalities are held more firmly than the rest, so they make a term of their own.
            is_equality = np.isinf(lower) & np.isinf(upper) if isinstance(outer, Kink) else lower == upper
            kinds = [varies & is_equality, varies & ~is_equality & ~is_linear]
            constant = ~varies & ~is_linear
        elif outer.is_separable:
            kinds, constant = [varies], ~varies
        elif varies.any():
            return self.compositions.append(term)
        else:
            return self._add_constant(outer, argument.offset)
        for rows in map(np.flatnonzero, kinds):
            if len(rows):
                self.compositions.append(Composition(outer.select(rows), argument.take(rows)))
        if len(rows := np.flatnonzero(constant)):
            self._add_constant(outer.select(rows), argument.offset[rows])

    def _add_constant(self, outer: Outer, values: Array) -> None:
        if (value := outer.value(values, SLACK * np.abs(values))) == np.inf:
            raise NoSolutionError("with these parameters a constraint fails, whatever theta is")
        self.linear += value

    def maximum(self, within: Points, *pieces: Affine | Array) -> Affine:
        """For each outer point, an unknown that is at least every piece at the points `within` it."""
        cells = np.tile(within.parents, len(pieces))
        values = stacked(pieces, len(within))

        def largest(entries: Array) -> Array:
            found = np.full(within.outer, -np.inf)
            np.maximum.at(found, cells, entries)
            return found

        bound = self._free(within.outer)
        self.maxima.append((self.variables[-1], values, largest))
        self.add(Composition(Interval(-np.inf, 0.0), values - bound.take(cells)))
        return bound

    def top_eigenvalue(self, matrices: Affine, side: int) -> Affine:
        """For each of the matrices, an unknown that is at least all its eigenvalues."""
        count = len(matrices) // side**2
        bound = self._free(count)
        self.maxima.append(
            (self.variables[-1], matrices, lambda w: np.linalg.eigvalsh(w.reshape(count, side, side))[:, -1])
        )
        identities = bound.take(np.repeat(np.arange(count), side**2)) * np.tile(np.eye(side).ravel(), count)
        self.add(of_spectra(Interval(-np.inf, 0.0), matrices - identities, (side, side)))
        return bound

    def start_support(self) -> None:
        self.generator_terms, self.generator_linear = len(self.compositions), self.linear

    def dual_point(self, is_matrix: bool = False) -> Affine:
        """z, for the constraints of `add_support`. It has all the entries of the space, and is no unknown."""
        basis = _basis(whole(self.layout.space), self.mirrored and not is_matrix)
        return Affine.of(Variable(0, basis)).shaped(*self.layout.space)

    def add_support(
        self, array: Affine, z: Affine, constraints: Sequence[Composition], factor: float
    ) -> None:
        """`factor` times the support function at `array` of the z that meet the constraints.

        That is the least cost of sharing the array among them. Bounds on single entries take what is left.
        """
        (point,) = z.blocks
        assert isinstance(point, Variable)
        count, rest = point.basis.shape[1], array.mapped(point.basis.T)
        lower, upper = np.full(count, -np.inf), np.full(count, np.inf)
        for outer, argument in constraints:
            if isinstance(outer, Interval):
                rows, entries, slopes = LinearMap(argument, count).simple_rows
                ends = [
                    np.broadcast_to(end, len(argument)) - argument.offset
                    for end in (outer.lower, outer.upper)
                ]
                low, high = np.sort([end[rows] / slopes for end in ends], axis=0)
                np.maximum.at(lower, entries, low)
                np.minimum.at(upper, entries, high)
                rows = np.setdiff1d(np.arange(len(argument)), rows)
                argument = argument.take(rows)
                support: Outer = Kink(*(times(factor, end[rows]) for end in ends))
            else:
                support = Multiple(Conjugate(outer), factor)
            if not len(argument):
                continue
            share, matrix = self._free(len(argument)), LinearMap(argument, count).matrix
            if not isinstance(outer, Interval):
                self.add_linear(share, -factor * argument.offset)
            self.add(Composition(support, share))
            is_dense = isinstance(matrix, np.ndarray)
            rest -= product(matrix.T, share.shaped(len(share)), None) if is_dense else share.mapped(matrix.T)
        self.add(Composition(Kink(times(factor, lower), times(factor, upper)), rest))

    def finish(self, x: Array | None) -> GraphForm:
        """`x` is the input on the layout, if its inner product with theta is to be subtracted."""
        size, one = self.size, np.ones(1)
        theta = LinearMap(self.on_layout(self.theta), size)
        pull = 0.0 if x is None else theta.adjoint(x)
        return GraphForm(
            terms=tuple(Term(outer, LinearMap(each, size), each.offset) for outer, each in self.compositions),
            linear=LinearMap(self.linear, size).adjoint(one) - pull,
            constant=float(self.linear.offset[0]),
            variables=tuple(self.variables),
            layout=self.layout,
            theta=theta,
            summands={name: LinearMap(self.on_layout(each), size) for name, each in self.summands.items()},
            intercept=None if self.intercept is None else LinearMap(self.intercept, size),
            generator_terms=self.generator_terms,
            generator_linear=LinearMap(self.generator_linear, size).adjoint(one) - pull,
            tighteners=tuple(_tightener(*each, size) for each in self.maxima),
        )


def _tightener(
    bound: Variable, values: Affine, largest: Callable[[Array], Array], size: int
) -> Callable[[Array], None]:
    linear = LinearMap(values, size)

    def tighten(u: Array) -> None:
        u[bound.unknowns] = largest(linear(u) + values.offset)

    return tighten


def _basis(layout: Layout, mirrored: bool) -> Any:
    """An orthonormal basis of the arrays on the layout."""
    if not mirrored:
        return scipy.sparse.eye_array(layout.size, format="csr")
    *layers, rows, columns = layout.index
    keys = np.ravel_multi_index((*layers, np.minimum(rows, columns), np.maximum(rows, columns)), layout.space)
    distinct, places = np.unique(keys, return_inverse=True)
    values = np.where(rows == columns, 1.0, math.sqrt(0.5))
    return scipy.sparse.csr_array((values, places, np.arange(layout.size + 1)), (layout.size, len(distinct)))
