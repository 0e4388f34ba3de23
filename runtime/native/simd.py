"""Vectors of 16 floats for kernels.

On short rows the loops that LLVM vectorises spend most of their time on set-up and remainders. Rows
that are padded to whole vectors need neither. LLVM splits these to fit the machine's registers.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import kernel

LANES = 16
_FLAGS = ("contract",)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), LANES), picks))


def _as_lanes(context: Any, builder: Any, value: Any, value_type: Any, wanted: Lanes) -> Any:
    """A number is repeated, and narrower floats are widened."""
    vector = context.get_value_type(wanted)
    if isinstance(value_type, Lanes):
        return value if value_type == wanted else builder.fpext(value, vector)
    number = context.cast(builder, value, value_type, wanted.dtype)
    first = builder.insert_element(ir.Constant(vector, ir.Undefined), number, ir.IntType(32)(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _pointer(context: Any, builder: Any, array: Any, value: Any, row: Any, column: Any) -> Any:
    item = cgutils.get_item_pointer(
        context, builder, array, context.make_array(array)(context, builder, value), [row, column]
    )
    return builder.bitcast(item, context.get_value_type(Lanes(array.dtype)).as_pointer())


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column : column + LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, *values), align=1)

    return Lanes(array.dtype)(array, types.intp, types.intp), generate


@intrinsic
def load_as(_: Any, integers: Any, row: Any, column: Any, like: Any) -> Any:
    """As `load`, converted to the floats of the array `like`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = builder.load(_pointer(context, builder, integers, *values[:3]), align=1)
        return builder.sitofp(lanes, context.get_value_type(signature.return_type))

    return Lanes(like.dtype)(integers, types.intp, types.intp, like), generate


@intrinsic
def store_rounded(_: Any, integers: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Each to the nearest integer, which must fit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        floats, pointer = values[3].type, _pointer(context, builder, integers, *values[:3])
        name = f"llvm.rint.v{LANES}f{lanes.dtype.bitwidth}"
        rint = cgutils.get_or_insert_function(builder.module, ir.FunctionType(floats, [floats]), name)
        whole = builder.fptosi(builder.call(rint, values[3:]), context.get_value_type(Lanes(integers.dtype)))
        builder.store(whole, pointer, align=1)

    return types.void(integers, types.intp, types.intp, lanes), generate


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Also takes a number, for all lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        stored = _as_lanes(context, builder, values[3], lanes, Lanes(array.dtype))
        builder.store(stored, _pointer(context, builder, array, *values[:3]), align=1)

    return types.void(array, types.intp, types.intp, lanes), generate


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    """Of the array's type."""
    return Lanes(array.dtype)(array), lambda context, builder, signature, _: context.get_constant_null(
        signature.return_type
    )


def _elementwise(build: Any, result: Any = None) -> Any:
    """An intrinsic of two vectors, or of a vector and a number, at the widest vector's precision."""

    def typer(_: Any, first: Any, second: Any) -> Any:
        common = max(
            (t for t in (first, second) if isinstance(t, Lanes)), key=lambda lanes: lanes.dtype.bitwidth
        )

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return build(
                builder, *(_as_lanes(context, builder, v, t, common) for v, t in zip(values, signature.args))
            )

        return (result or common)(first, second), generate

    return intrinsic(typer)


def _bits(builder: Any, first: Any, second: Any) -> Any:
    return builder.zext(
        builder.bitcast(builder.fcmp_ordered(">", first, second), ir.IntType(LANES)), ir.IntType(64)
    )


larger = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
# 1 in each lane where the first is greater, else 0; or the same as the bits of an integer.
exceeds = _elementwise(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), a.type))
exceeding_bits = _elementwise(_bits, types.int64)


def _define(operation: Any, instruction: str) -> None:
    compute = _elementwise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FLAGS))

    @overload(operation, strict=False)
    def _(first: Any, second: Any) -> Any:
        if isinstance(first, Lanes) or isinstance(second, Lanes):
            return lambda first, second: compute(first, second)
        return None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        for shift in (8, 4, 2, 1):
            vector = builder.fadd(
                vector, _shuffle(builder, vector, vector, [k ^ shift for k in range(LANES)])
            )
        return builder.extract_element(vector, ir.IntType(32)(0))

    return lanes.dtype(lanes), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, values: builder.cttz(values[0], cgutils.false_bit)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def transpose_tile(_: Any, source: Any, row: Any, column: Any, target: Any, top: Any, left: Any) -> Any:
    """Write the transpose of the square tile at [row, column] to [top, left] of `target`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def line(array: Any, place: list[Any], k: int) -> Any:
            value, first, start = place
            return _pointer(context, builder, array, value, builder.add(first, first.type(k)), start)

        rows = [builder.load(line(source, values[:3], k), align=1) for k in range(LANES)]
        half = LANES // 2
        zips = [[start + k // 2 + LANES * (k % 2) for k in range(LANES)] for start in (0, half)]
        for _ in range(4):
            rows = [_shuffle(builder, rows[k], rows[k + half], picks) for k in range(half) for picks in zips]
        for k, vector in enumerate(rows):
            builder.store(vector, line(target, values[3:], k), align=1)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


@kernel
def padded(size: int) -> int:
    return (size + LANES - 1) // LANES * LANES


@kernel
def aligned(buffer: Array, rows: int, width: int) -> Array:
    """A matrix that starts on a cache line, cut from a buffer with LANES entries to spare."""
    skip = (-np.int64(buffer.ctypes.data) % 64) // buffer.itemsize
    return buffer[skip : skip + rows * width].reshape(rows, width)


@kernel
def mirror_rows(array: Array, top: int, bottom: int) -> None:
    """Copy what these rows of a padded square hold beyond column `bottom` into their columns."""
    for left in range(padded(bottom), len(array), LANES):
        for row in range(top, bottom, LANES):
            transpose_tile(array, row, left, array, left, row)
