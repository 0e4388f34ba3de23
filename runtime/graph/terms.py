"""The terms that emitted code adds to a graph form."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cse.errors import InputError
from cse.runtime.core.arrays import Array
from cse.runtime.graph.affine import Affine, stacked
from cse.runtime.graph.functions import Interval, Outer
from cse.runtime.graph.magnitudes import EigenvalueBound, Norms, OfMagnitudes, Spectrum
from cse.runtime.graph.points import Points


class Composition(NamedTuple):
    outer: Outer
    argument: Affine


def of_norms(scalar: Outer, within: Points, *arguments: Affine | Array) -> Composition:
    """Each outer point has one norm, of all the arguments' entries at the points `within` it."""
    argument = stacked(arguments, len(within))
    if np.ndim(within.weights):
        argument *= np.tile(np.sqrt(within.weights), len(arguments))
    kept = np.flatnonzero(_may_be_nonzero(argument))
    cells = np.tile(within.parents, len(arguments))[kept]
    return Composition(OfMagnitudes(scalar, Norms(cells, within.outer)), argument.take(kept))


def of_spectra(scalar: Outer, argument: Affine, shape: Sequence[int], singular: bool = False) -> Composition:
    """`argument` holds one matrix of this shape after another."""
    spectrum = Spectrum(_may_be_nonzero(argument).reshape(-1, *shape), singular)
    outer = OfMagnitudes(scalar, spectrum)
    if isinstance(scalar, Interval) and not singular and len(spectrum.kept) == spectrum.size**2:
        is_uniform = np.ndim(scalar.lower) == np.ndim(scalar.upper) == 0
        if is_uniform and np.isinf(scalar.lower) != np.isinf(scalar.upper):
            outer = EigenvalueBound(scalar, spectrum)
    return Composition(outer, argument.take(spectrum.kept))


def require_unweighted(weights: Array | None, cause: str) -> None:
    if weights is not None:
        raise InputError(f"sample_weight {cause}")


def _may_be_nonzero(argument: Affine) -> Array:
    return argument.varies() | (argument.offset != 0)
