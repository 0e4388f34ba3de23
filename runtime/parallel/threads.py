"""How many threads a job may use. We follow BLAS, so that whatever limits it limits us."""

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# More threads than this do not help a pass that memory limits.
MEMORY_THREADS = 4
STRETCH = 1 << 19
# The name of threads that Ctrl-C does not wait for.
ABANDONED = "cse-native"
_lock = threading.Lock()


class Team(ThreadPoolExecutor):
    """The calling thread and `count - 1` helpers."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(max(count - 1, 1))

    def map(self, work: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:  # type: ignore[override]
        tasks = list(enumerate(zip(*arguments)))[::-1]
        results: list[Any] = [None] * len(tasks)

        def serve() -> None:
            try:
                while True:
                    try:
                        place, task = tasks.pop()
                    except IndexError:
                        return
                    results[place] = work(*task)
            finally:
                tasks.clear()  # after an error or Ctrl-C, the others stop too

        helpers = [self.submit(serve) for _ in range(min(self.count, len(tasks)) - 1)]
        serve()
        for helper in helpers:
            helper.result()
        return results


def in_stretches(work: Callable[[int, int], Any], size: int) -> list[Any]:
    """`work(start, stop)` for stretches that cover a vector, on threads if it is long."""
    if size <= STRETCH:
        return [work(0, size)]
    starts = range(0, size, STRETCH)
    with Team(min(allowed(), MEMORY_THREADS)) as team:
        return team.map(work, starts, [*starts[1:], size])


def interruptibly(work: Callable[..., Any], *arguments: Any) -> Any:
    """One long native call. After Ctrl-C it runs to its end unheeded, so it must write nothing shared."""
    if threading.current_thread() is not threading.main_thread():
        return work(*arguments)
    helper = ThreadPoolExecutor(1, ABANDONED)
    try:
        return helper.submit(contextvars.copy_context().run, work, *arguments).result()
    finally:
        helper.shutdown(wait=False)


def has_abandoned_work() -> bool:
    """Python waits for such work when it exits."""
    return any(thread.name.startswith(ABANDONED) for thread in threading.enumerate())


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def allowed() -> int:
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """For work that has threads of its own. Meanwhile `allowed` is 1.

    The limit is the whole process's. Of callers that overlap, only the first sets it and lifts it.
    """
    with contextlib.ExitStack() as stack:
        if _lock.acquire(blocking=False):
            stack.callback(_lock.release)
            stack.enter_context(_blas().limit(limits=1))
        yield


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has its own BLAS, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
