"""Ctrl-C and SIGTERM."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is how batch queues and containers ask a job to end."""


@contextmanager
def terminable() -> Iterator[None]:
    """Meanwhile the first SIGTERM acts as Ctrl-C does, unless the program has a handler of its own."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise Terminated("the process got SIGTERM")

    is_main = threading.current_thread() is threading.main_thread()
    if is_ours := is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


class plain_interrupts(ContextDecorator):
    """numba calls Python to hand back a kernel's arrays, and wraps an interrupt there in SystemErrors."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        cause = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if cause is not error and isinstance(cause, KeyboardInterrupt):
            raise cause from None
