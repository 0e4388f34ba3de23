"""How many threads a job may use. We follow BLAS, so that whatever limits it limits us."""

import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# More threads than this do not help a pass that is limited by memory bandwidth.
MEMORY_THREADS = 4
CHUNK_ENTRIES = 1 << 19
# The name of threads that run on after Ctrl-C.
BACKGROUND = "cse-native"
_lock = threading.Lock()
_limit = contextvars.ContextVar("threads", default=sys.maxsize)


class ThreadPool(ThreadPoolExecutor):
    """The calling thread and `count - 1` helpers, which inherit its context and its limit on BLAS."""

    def __init__(self, count: int, name: str = "") -> None:
        self.count = count
        super().__init__(max(count - 1, 1), name)

    def submit(self, work: Callable[..., Any], /, *arguments: Any) -> Any:  # type: ignore[override]
        return super().submit(contextvars.copy_context().run, with_own_limit(work), *arguments)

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


def in_chunks(work: Callable[[int, int], Any], size: int, length: int = CHUNK_ENTRIES) -> list[Any]:
    """`work(start, stop)` for chunks that cover `size` items, on threads if there are several."""
    if size <= length:
        return [work(0, size)]
    starts = range(0, size, length)
    with ThreadPool(min(allowed(), MEMORY_THREADS)) as pool:
        return pool.map(work, starts, [*starts[1:], size])


def in_background(
    calls: Iterable[Callable[[], Any]], count: int = 1, timeout: float | None = None
) -> list[Any]:
    """The results of the calls, from `count` threads, while this one only waits and so can take Ctrl-C.

    After that, an error or a timeout, the calls that have begun run on and their results are dropped.
    """
    pool = ThreadPool(count + 1, BACKGROUND)
    try:
        return [future.result(timeout) for future in [*map(pool.submit, calls)]]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def interruptibly(work: Callable[..., Any], *arguments: Any) -> Any:
    """One long native call. It runs on after Ctrl-C, so it must write nothing shared."""
    if threading.current_thread() is not threading.main_thread():
        return work(*arguments)
    return in_background([functools.partial(work, *arguments)])[0]


def has_background_work() -> bool:
    """Python waits for such work when it exits."""
    return any(thread.name.startswith(BACKGROUND) for thread in threading.enumerate())


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def allowed() -> int:
    counts = [library.num_threads for library in _blas().lib_controllers] or [_without_blas()]
    return min(*counts, _limit.get())


def _without_blas() -> int:
    """Apple's Accelerate cannot be asked, so we read the variables that limit it and its peers."""
    settings = (os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"))
    return min([cores(), *(int(text) for text in settings if text.isdecimal() and int(text))])


@contextlib.contextmanager
def _limited(count: int) -> Iterator[None]:
    """A library's limit is the whole process's or, with MKL and OpenMP, one thread's.

    So each thread lowers, and later restores, just the libraries that it finds above `count`.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(_limit.reset, _limit.set(count))
        with _lock:
            if above := [each.filepath for each in _blas().lib_controllers if each.num_threads > count]:
                stack.enter_context(_blas().select(filepath=above).limit(limits=count))
        yield


def single_threaded_blas() -> contextlib.AbstractContextManager[None]:
    """For work that has threads of its own, which run `with_own_limit`. Meanwhile `allowed` is 1."""
    return _limited(1)


@contextlib.contextmanager
def one_blas_pool() -> Iterator[None]:
    """For work that calls NumPy and SciPy in turn: the idle threads of one BLAS spin against the other's."""
    with contextlib.ExitStack() as stack:
        with _lock:
            pools = sorted(_blas().lib_controllers, key=lambda each: "numpy" not in each.filepath)
            if others := [each.filepath for each in pools[1:] if each.num_threads > 1]:
                stack.enter_context(_blas().select(filepath=others).limit(limits=1))
        yield


def with_own_limit(work: Callable[..., Any]) -> Callable[..., Any]:
    """`work` for another thread, under the limit that this thread has now."""
    return _limited(allowed())(work)


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has its own BLAS, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
