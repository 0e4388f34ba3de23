"""Calling a program's own compiled function from kernels that are cached once for all programs."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from cse.runtime.core.arrays import Array
from cse.runtime.modules import digest
from cse.runtime.native import elementary
from cse.runtime.native.jit import cache_for, kernel

_LOSS = types.float64[:, ::1], types.float64[:, :, ::1], types.float64[::1], types.float64[:, :, ::1]


def callback(function: Callable[..., None]) -> CFunc:
    """Compile a loss. Its `address` is valid while the result lives."""
    options = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
    function = _named_by_content(function)
    compiled = CFunc(function, (_LOSS, types.void), {}, options)
    compiled._cache = cache_for(function, home=callback)
    compiled.compile()
    return compiled


def _named_by_content(function: Callable[..., None]) -> Callable[..., None]:
    """A copy whose cache needs neither the file nor the name of its module. Equal losses share one."""
    code = function.__code__
    read = {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
    name = f"loss_{digest(repr((code.co_code, code.co_consts, code.co_names, read)))}"
    scope = {"elementary": elementary, **read, "__name__": __name__}
    return FunctionType(code.replace(co_name=name, co_qualname=name, co_firstlineno=1), scope)


@intrinsic
def call_loss(_: Any, address: Any, eta: Any, data: Any, constants: Any, out: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(context.get_value_type(types.void), [each.type for each in values[1:]])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.void(types.int64, *_LOSS), generate


@kernel
def run_loss(address: int, eta: Array, data: Array, constants: Array, out: Array) -> None:
    call_loss(address, eta, data, constants, out)
