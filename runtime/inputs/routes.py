"""Choosing how the caller's x is held: copied, read in place, or sparse."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from cse.runtime.core.memory import require_room
from cse.runtime.inputs.layers import Layers
from cse.runtime.inputs.sparsity import Sparse, compressed, require_entries, symmetrised
from cse.runtime.inputs.stored import (
    COPIED_ENTRIES,
    Input,
    Subject,
    checked_in_place,
    checked_input,
    numeric,
)

# Up to this size, converting an array in memory costs little, and C-ordered doubles are the fastest to read.
CONVERTED_ENTRIES = 1 << 22


def stays_sparse(value: Any) -> bool:
    return scipy.sparse.issparse(value) and value.ndim == 2 and math.prod(value.shape) > COPIED_ENTRIES


def _is_plain(value: Any) -> bool:
    return (
        type(value) in (np.ndarray, np.memmap)
        and value.dtype in (np.float32, np.float64)
        and value.flags.aligned
    )


def _stays_in_place(value: Any) -> bool:
    if not isinstance(value, np.ndarray) or value.size <= COPIED_ENTRIES or value.ndim < 2:
        return False
    is_ready = value.dtype == np.float64 and value.flags.c_contiguous
    return _is_plain(value) and (
        isinstance(value, np.memmap) or (value.size > CONVERTED_ENTRIES and not is_ready)
    )


def as_array(name: str, value: Any) -> Any:
    """Like `numeric`, but it also takes a sparse matrix or a list of them."""
    if scipy.sparse.issparse(value):
        require_room(1, math.prod(value.shape), f"{name} as a dense array")
        return numeric(name, value.toarray())
    if isinstance(value, list | tuple) and any(map(scipy.sparse.issparse, value[:1000])):
        value = [as_array(name, layer) for layer in value]
    return numeric(name, value)


def held(name: str, x: Any) -> tuple[Any, tuple[int, ...]]:
    """x in the form that is kept, and its shape. A list holds the classes of a stack."""
    if type(x) is np.ndarray and x.size <= CONVERTED_ENTRIES:
        return numeric(name, x), x.shape
    if stays_sparse(x):
        return compressed(name, x), x.shape
    if scipy.sparse.issparse(x) and x.ndim == 3 and math.prod(x.shape[1:]) > COPIED_ENTRIES:
        (c, i, j), shape = x.coords, x.shape[1:]
        x = [
            scipy.sparse.coo_array((x.data[c == k], (i[c == k], j[c == k])), shape) for k in range(x.shape[0])
        ]
    if _stays_in_place(x):
        return (list(x) if x.ndim == 3 else x), x.shape
    if isinstance(x, list | tuple) and len(x) and (stays_sparse(x[0]) or _stays_in_place(x[0])):
        layers, shapes = zip(*(held(name, layer) for layer in x))
        if len(set(shapes)) == 1:
            return list(layers), (len(x), *shapes[0])
    array = as_array(name, x)
    return array, array.shape


def checked(subject: Subject, x: Any, symmetric: bool) -> Input:
    """Check what `held` returned."""
    if isinstance(x, list):
        return Layers([checked(replace(subject, layer=(c,)), each, symmetric) for c, each in enumerate(x)])
    if not isinstance(x, np.ndarray):
        require_entries(subject, x, np.isfinite, "the input must be finite")
        return Sparse(symmetrised(subject, x) if symmetric else x)
    if subject.layer or _stays_in_place(x):
        return checked_in_place(subject, np.asarray(x), symmetric)
    return checked_input(subject, x, symmetric)
