"""Threads that share steps of some microseconds inside one kernel.

A lock would cost more than such a step, so helpers watch a board. It has a row for each share of the
step, and the leader takes share 0. The leader also takes back any share that no helper has begun, so a
helper that is late, or absent, only costs its help.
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
from cse.runtime.parallel.threads import Team

# Column 0 of the board. The other columns are the kernel's own; two cache lines keep the rows apart.
IDLE, POSTED, TAKEN, DISMISSED = range(4)
BOARD_WIDTH = 16
PATIENCE = 2000

if sys.platform == "win32":
    _step_aside = ctypes.windll.kernel32.SwitchToThread
else:
    _step_aside = ctypes.CDLL(None).sched_yield
llvmlite.binding.add_symbol("cse_step_aside", ctypes.cast(_step_aside, ctypes.c_void_p).value)


@contextmanager
def assisted(team: Team, assist: Callable[[int], None], board: Array) -> Iterator[None]:
    """Meanwhile, `assist(share)` runs for each share but the first. A board serves once."""

    def serve(share: int) -> None:
        try:
            assist(share)
        finally:
            board[share, 0] = DISMISSED

    try:
        for share in range(1, len(board)):
            team.submit(serve, share)
        yield
    finally:
        board[:, 0] = DISMISSED


def _state_pointer(context: Any, builder: Any, board: Any, values: Any) -> Any:
    array = context.make_array(board)(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, board, array, [values[1], values[1].type(0)])


@intrinsic
def _state(_: Any, board: Any, share: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_state_pointer(context, builder, board, values), "acquire", 8)

    return types.int64(board, types.intp), generate


@intrinsic
def _changed(_: Any, board: Any, share: Any, old: Any, new: Any) -> Any:
    """Compare and swap."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _state_pointer(context, builder, board, values)
        return builder.extract_value(builder.cmpxchg(pointer, *values[2:], "acq_rel", "acquire"), 1)

    return types.boolean(board, types.intp, types.int64, types.int64), generate


@intrinsic
def _give_way(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        plain = ir.FunctionType(ir.IntType(32), [])
        return builder.call(cgutils.get_or_insert_function(builder.module, plain, "cse_step_aside"), [])

    return types.int32(), generate


@inner_kernel
def _awaited(board: Array, share: int, current: int) -> int:
    """The first state other than `current`."""
    looks = 0
    while True:
        state, looks = _state(board, share), looks + 1
        if state != current:
            return state
        if looks > PATIENCE:
            _give_way()


@inner_kernel
def post(board: Array, step: int) -> None:
    """The leader offers a step, whose number goes in column 1."""
    for share in range(1, len(board)):
        board[share, 1] = step
        _changed(board, share, IDLE, POSTED)


@inner_kernel
def is_left(board: Array, share: int) -> bool:
    """Whether the leader must do this share. If not, it has been done by the time this returns."""
    if share == 0 or _changed(board, share, POSTED, IDLE):
        return True
    if _awaited(board, share, np.int64(TAKEN)) == DISMISSED:
        raise MemoryError("a helper thread ran out of memory")
    return False


@inner_kernel
def next_step(board: Array, share: int) -> int:
    """A helper hands in its last step and waits for another; -1 when it is dismissed."""
    _changed(board, share, TAKEN, IDLE)
    while _awaited(board, share, np.int64(IDLE)) != DISMISSED:
        if _changed(board, share, POSTED, TAKEN):
            return board[share, 1]
    return -1
