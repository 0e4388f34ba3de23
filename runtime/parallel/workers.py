"""Tasks on the caller's executor."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import nullcontext
from typing import Any

from cse.runtime.parallel.threads import cores, single_threaded_blas, with_own_limit

Task = tuple[Any, ...]
TASKS_PER_WORKER = 8


class Workers:
    """The caller's executor, which runs `count` tasks at once. These workers are threads of this process."""

    are_threads = True

    def __init__(self, executor: Any, count: int | None = None) -> None:
        self.executor, self.count = executor, count or getattr(executor, "_max_workers", None) or cores()

    def start(self, function: Callable[..., Any], tasks: Sequence[Task], shared: Task = ()) -> list[Any]:
        """A future of `function(*shared, *task)` for each task."""
        function = with_own_limit(function)
        return [self.executor.submit(function, *shared, *task) for task in tasks]

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.start(function, [arguments])[0]


def gathered(
    executor: Workers | None, function: Callable[..., Any], tasks: Sequence[Task], shared: Task = ()
) -> list[Any]:
    """`function(*shared, *task)` for each task, in order. An error or Ctrl-C cancels those not yet started.

    A large array anywhere in `shared`, or in leading arguments that all tasks have in common, goes to each
    worker only once. Arguments may hold the functions of emitted modules, but no executor.
    """
    return list(in_turn(executor, function, tasks, shared))


def in_turn(
    executor: Workers | None, function: Callable[..., Any], tasks: Sequence[Task], shared: Task = ()
) -> Generator[Any, None, None]:
    """As `gathered`, for results that are merged one by one and then let go."""
    if executor is None:
        yield from (function(*shared, *task) for task in tasks)
        return
    while len(tasks) > 1 and all(task and task[0] is tasks[0][0] for task in tasks):
        shared, tasks = (*shared, tasks[0][0]), [task[1:] for task in tasks]
    is_crowded = executor.are_threads and min(executor.count, len(tasks)) > 1
    with single_threaded_blas() if is_crowded else nullcontext():
        futures = deque(executor.start(function, tasks, shared))
        try:
            while futures:
                yield futures[0].result()
                futures.popleft()
        finally:
            for future in futures:
                future.cancel()


def on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    with single_threaded_blas():
        return function(*arguments)


def task_count(executor: Workers | None) -> int:
    """Into how many tasks to cut even work: a few for each worker, so that they finish together."""
    return 1 if executor is None else TASKS_PER_WORKER * executor.count
