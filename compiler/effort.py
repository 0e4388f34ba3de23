"""A limit on the algebra spent on one estimator.

It counts function calls through the thread's profiling hook. Unlike an alarm, that works in any thread,
and unlike a clock it does not depend on the machine's load.
"""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import sympy

from cse.dsl import program as ast
from cse.dsl.diagnostics import refusal
from cse.dsl.limits import MAX_EXACT_BITS, MAX_PROOF_STEPS

# Calls are sampled, and count only in the algebra: an atom's kernel may run, or compile, during a proof.
_STRIDE = 101
_ALGEBRA = ("sympy.", "mpmath.", "cse.compiler.", "cse.dsl.")


class _Exhausted(BaseException):
    """Not an `Exception`, so that no handler in sympy takes it for a failed attempt."""


@contextmanager
def limited_effort(program: ast.TypedProgram, limit: int | None = None) -> Iterator[None]:
    """Within another limit, the steps count only toward this one: a search given up costs no proof."""
    calls = steps = 0
    outer = sys.getprofile()

    def count(frame: FrameType, event: str, _: object) -> None:
        nonlocal calls, steps
        if event != "call":
            return
        calls += 1
        if frame.f_code.co_name == "_eval_power" and _is_enormous_power(frame):
            raise OverflowError
        if calls % _STRIDE == 0 and frame.f_globals.get("__name__", "").startswith(_ALGEBRA):
            steps += _STRIDE
            # Python drops an error that is raised while a generator is being discarded.
            if steps > (limit or MAX_PROOF_STEPS) and not frame.f_code.co_flags & inspect.CO_GENERATOR:
                raise _Exhausted

    is_free = outer is None or getattr(outer, "__module__", None) == __name__
    if is_free:  # a profiler keeps the hook
        sys.setprofile(count)
    try:
        yield
    except (_Exhausted, RecursionError):
        cause = f"the proofs for `{program.name}` take more than the limit of {MAX_PROOF_STEPS:,} steps"
        fix = "write the generator and the support as sums of fewer, simpler terms"
        raise refusal(program.span, cause, fix) from None
    except OverflowError:
        cause = f"the proofs for `{program.name}` meet a number that is too large to compute"
        raise refusal(program.span, cause, "use smaller constants in exponents") from None
    finally:
        if is_free:
            sys.setprofile(outer)


def _is_enormous_power(frame: FrameType) -> bool:
    """An exact power of two numbers is a single step, however long it takes."""
    base, exponent = (frame.f_locals[name] for name in frame.f_code.co_varnames[:2])
    if not isinstance(base, sympy.Rational) or not isinstance(exponent, sympy.Rational):
        return False
    return bool((max(abs(base.p), base.q).bit_length() - 1) * abs(exponent.p) > MAX_EXACT_BITS)
