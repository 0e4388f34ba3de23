"""Threads that split steps of a few microseconds inside one kernel.

A lock would cost more than such a step, so each worker spins on its mailbox, a row of one integer array.
Worker 0 is the leader, which posts the steps. It takes back any part that its helper has not begun, so
a late or absent helper never blocks it.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inner_kernel
from cse.runtime.parallel.threads import ThreadPool

# A mailbox holds one of these states, then the step's number, then whatever the kernel needs.
IDLE, POSTED, TAKEN, DISMISSED = range(4)
MAILBOX_WIDTH = 16  # two cache lines, so that workers share none
SPINS = 2000  # before a waiting thread starts to yield its core

if sys.platform == "win32":
    _yield_function = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_function = ctypes.CDLL(None).sched_yield
llvmlite.binding.add_symbol("cse_yield", ctypes.cast(_yield_function, ctypes.c_void_p).value)


@contextmanager
def helpers_running(pool: ThreadPool, assist: Callable[[int], None], mailboxes: Array) -> Iterator[None]:
    """Meanwhile, `assist(worker)` runs for each worker but the first. Mailboxes serve only once."""

    def serve(worker: int) -> None:
        try:
            assist(worker)
        finally:
            mailboxes[worker, 0] = DISMISSED

    try:
        for worker in range(1, len(mailboxes)):
            pool.submit(serve, worker)
        yield
    finally:
        mailboxes[:, 0] = DISMISSED


def _state_pointer(context: Any, builder: Any, mailboxes: Any, values: Any) -> Any:
    array = context.make_array(mailboxes)(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, mailboxes, array, [values[1], values[1].type(0)])


@intrinsic
def _state(_: Any, mailboxes: Any, worker: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_state_pointer(context, builder, mailboxes, values), "acquire", 8)

    return types.int64(mailboxes, types.intp), generate


@intrinsic
def _compare_and_swap(_: Any, mailboxes: Any, worker: Any, old: Any, new: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _state_pointer(context, builder, mailboxes, values)
        return builder.extract_value(builder.cmpxchg(pointer, *values[2:], "acq_rel", "acquire"), 1)

    return types.boolean(mailboxes, types.intp, types.int64, types.int64), generate


@intrinsic
def _yield(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        plain = ir.FunctionType(ir.IntType(32), [])
        return builder.call(cgutils.get_or_insert_function(builder.module, plain, "cse_yield"), [])

    return types.int32(), generate


@inner_kernel
def _next_state(mailboxes: Array, worker: int, current: int) -> int:
    """The first state other than `current`."""
    spins = 0
    while True:
        state, spins = _state(mailboxes, worker), spins + 1
        if state != current:
            return state
        if spins > SPINS:
            _yield()


@inner_kernel
def post(mailboxes: Array, step: int) -> None:
    """The leader offers a step to every helper."""
    for worker in range(1, len(mailboxes)):
        mailboxes[worker, 1] = step
        _compare_and_swap(mailboxes, worker, IDLE, POSTED)


@inner_kernel
def must_do(mailboxes: Array, worker: int) -> bool:
    """Whether the leader must do this worker's part itself. If not, wait until it is done."""
    if worker == 0 or _compare_and_swap(mailboxes, worker, POSTED, IDLE):
        return True
    if _next_state(mailboxes, worker, np.int64(TAKEN)) == DISMISSED:
        raise MemoryError("a helper thread ran out of memory")
    return False


@inner_kernel
def next_step(mailboxes: Array, worker: int) -> int:
    """A helper marks its last step as done and waits for the next. Returns -1 when it is dismissed."""
    _compare_and_swap(mailboxes, worker, TAKEN, IDLE)
    while _next_state(mailboxes, worker, np.int64(IDLE)) != DISMISSED:
        if _compare_and_swap(mailboxes, worker, POSTED, TAKEN):
            return mailboxes[worker, 1]
    return -1
