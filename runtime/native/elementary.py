"""Elementary functions for compiled losses, accurate to a few ulps.

A call to libm stops LLVM from vectorising a loop. These have no branches and are inlined, so work that
several of them do on one argument is also done only once.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from cse.runtime.native.jit import scalar_kernel

# log(2) in two parts. The first times any exponent is exact.
_LOG_2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LOG_2_LOW = 1.9082149292705877e-10
# Adding this rounds to a whole number, which is left in the low bits.
_ROUNDER = 1.5 * 2**52
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Taylor coefficients, highest first: of (exp(r) - 1 - r) / r^2, and of (2 atanh(s) - 2 s) / s^3 in s^2.
_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(13, 1, -1)])
_LOG_SERIES = np.array([2 / k for k in range(21, 1, -2)])
# From here on tanh rounds to 1, and log(cosh) is a straight line.
_SATURATED = 20.0


@intrinsic
def _bits(_: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(types.int64))

    return types.int64(types.float64), generate


@intrinsic
def _from_bits(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(types.float64))

    return types.float64(types.int64), generate


@intrinsic
def where(_: Any, test: Any, chosen: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(*values)

    return types.float64(types.boolean, types.float64, types.float64), generate


@scalar_kernel
def maximum(a: float, b: float) -> float:
    return where((a > b) | (a != a), a, b)


@scalar_kernel
def minimum(a: float, b: float) -> float:
    return where((a < b) | (a != a), a, b)


@scalar_kernel
def sign(x: float) -> float:
    return where(x > 0, 1.0, where(x < 0, -1.0, x))


@scalar_kernel
def step(x: float) -> float:
    return 0.5 + 0.5 * sign(x)


@scalar_kernel
def sqrt(x: float) -> float:
    return math.sqrt(x)


@scalar_kernel
def _exp_parts(x: float) -> tuple[float, float, float]:
    """(p, a, b) with exp(x) = (1 + p) a b. One power of 2 would not reach both ends of the range."""
    x = where(x > 710.0, 710.0, where(x < -746.0, -746.0, x))
    rounded = x * (1 / math.log(2)) + _ROUNDER
    k = rounded - _ROUNDER
    r = (x - k * _LOG_2_HIGH) - k * _LOG_2_LOW
    series = _EXP_SERIES[0]
    for place in range(1, 12):
        series = series * r + _EXP_SERIES[place]
    whole = _bits(rounded) - _bits(_ROUNDER)
    half = whole >> 1
    return r + r * r * series, _from_bits((half + 1023) << 52), _from_bits((whole - half + 1023) << 52)


@scalar_kernel
def exp(x: float) -> float:
    p, a, b = _exp_parts(x)
    return (1.0 + p) * a * b


@scalar_kernel
def expm1(x: float) -> float:
    p, a, b = _exp_parts(x)
    return where(x > 40.0, (1.0 + p) * a * b, p * (a * b) + (a * b - 1.0))


@scalar_kernel
def _log_of_sum(x: float, rest: float) -> float:
    """`rest` is below the rounding of x."""
    is_tiny = x < 2.0**-1022
    bits = _bits(where(is_tiny, x * 2.0**54, x))
    k = (bits - _ROOT_HALF_BITS) >> 52
    f = (_from_bits(bits - (k << 52)) - 1.0) + rest * _from_bits((1023 - min(k, 1022)) << 52)
    s = f / (2.0 + f)
    series = _LOG_SERIES[0]
    for place in range(1, 10):
        series = series * (s * s) + _LOG_SERIES[place]
    twos = np.int32(k) - where(is_tiny, 54.0, 0.0)
    value = twos * _LOG_2_HIGH + (f - (s * (f - s * s * series) - twos * _LOG_2_LOW))
    return where(x > 0, where(x < math.inf, value, x), where(x == 0, -math.inf, math.nan))


@scalar_kernel
def log(x: float) -> float:
    return _log_of_sum(x, 0.0)


@scalar_kernel
def log1p(x: float) -> float:
    rounded = 1.0 + x
    return _log_of_sum(rounded, x - (rounded - 1.0))


@scalar_kernel
def power(base: float, exponent: float) -> float:
    """For a base that is not negative. The error grows with the logarithm of the result."""
    return where(exponent == 0, 1.0, exp(exponent * log(base)))


@scalar_kernel
def softplus(x: float) -> float:
    """log(1 + exp(x))."""
    return where(x > 0, x, 0.0) + log1p(exp(-abs(x)))


@scalar_kernel
def logistic(x: float) -> float:
    small = exp(-abs(x))
    return where(x > 0, 1.0, small) * (1.0 / (1.0 + small))


@scalar_kernel
def logistic_slope(x: float) -> float:
    small = exp(-abs(x))
    share = 1.0 / (1.0 + small)
    return small * share * share


@scalar_kernel
def cosh(x: float) -> float:
    root = exp(0.5 * abs(x))
    return 0.5 * root * root + 0.5 / (root * root)


@scalar_kernel
def sinh(x: float) -> float:
    grown = expm1(minimum(abs(x), _SATURATED))
    return math.copysign(where(abs(x) > _SATURATED, cosh(x), 0.5 * (grown + grown / (1.0 + grown))), x)


@scalar_kernel
def tanh(x: float) -> float:
    grown = expm1(minimum(abs(x), _SATURATED))
    twice = grown * (grown + 2.0)
    return math.copysign(twice / (twice + 2.0), x)


@scalar_kernel
def log_cosh(x: float) -> float:
    grown = expm1(minimum(abs(x), _SATURATED))
    return log1p(grown * grown / (2.0 + 2.0 * grown)) + maximum(abs(x) - _SATURATED, 0.0)


@scalar_kernel
def clip(x: float, delta: float) -> float:
    return maximum(minimum(x, delta), -delta)


@scalar_kernel
def huber(x: float, delta: float) -> float:
    inner = minimum(abs(x), delta)
    return inner * (abs(x) - 0.5 * inner)
