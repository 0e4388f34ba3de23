"""Quotients and square roots of SIMD vectors."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from cse.runtime.native.simd import LANES


@intrinsic
def quotient(_: Any, first: Any, second: Any) -> Any:
    return first(first, first), lambda context, builder, signature, values: builder.fdiv(*values)


@intrinsic
def root(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, name = values[0].type, f"llvm.sqrt.v{LANES}f{lanes.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector]), name)
        return builder.call(function, values)

    return lanes(lanes), generate
