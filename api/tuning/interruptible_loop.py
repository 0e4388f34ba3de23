"""Many steps in turn, with a progress bar. What is finished survives a limit or Ctrl-C."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cse.runtime.parallel.interrupts import plain_interrupts

WIDTH = 24


class Stopped(Exception):
    """A walk cannot go on. `reason` is its stop_reason, and `error` is raised if nothing was finished."""

    def __init__(self, reason: str, error: BaseException) -> None:
        super().__init__(reason, error)
        self.reason, self.error = reason, error

    @property
    def cause(self) -> str:
        return str(self.error) or "interrupted"


@contextmanager
def stops_as_errors() -> Iterator[None]:
    """For work that has nothing to show if it is cut short."""
    try:
        yield
    except Stopped as stop:
        raise stop.error from None


class Walk:
    """The results of `step` at each value, until something stops it. `stop` then says what did."""

    def __init__(self, step: Callable[[Any], Any], values: Sequence[Any], progress: str | None) -> None:
        self.stop: Stopped | None = None
        self.step, self.values, self.progress = step, values, progress

    @property
    def stop_reason(self) -> str | None:
        return self.stop.reason if self.stop else None

    def run(self, is_enough: Callable[[list[Any]], bool] = lambda _: False) -> list[Any]:
        """As `attempt`, but a stop before the first result raises its error."""
        results = self.attempt(is_enough)
        if self.stop and not results:
            raise self.stop.error from None
        return results

    def attempt(self, is_enough: Callable[[list[Any]], bool] = lambda _: False) -> list[Any]:
        """`is_enough` sees the results after each step, and may add to `values`."""
        results: list[Any] = []
        try:
            with plain_interrupts():
                for value in _with_bar(self.values, self.progress) if self.progress else self.values:
                    results.append(self.step(value))
                    if is_enough(results):
                        break
        except Stopped as stop:
            self.stop = stop
        except KeyboardInterrupt as interrupt:
            self.stop = Stopped("interrupted", interrupt)
        return results


def _with_bar(items: Sequence[Any], title: str) -> Iterator[Any]:
    """The items, which may grow in number. A terminal's bar is redrawn; a log gets a line now and then."""
    is_terminal, started, drawn, done = sys.stderr.isatty(), time.perf_counter(), 0.0, 0

    def draw(is_last: bool) -> None:
        bar = "#" * (WIDTH * done // len(items))
        text = f"{title} [{bar:<{WIDTH}}] {done}/{len(items)} {time.perf_counter() - started:.1f} s"
        print("\r" * is_terminal + text, end="\n" * (is_last or not is_terminal), file=sys.stderr, flush=True)

    try:
        for item in items:
            if time.perf_counter() - drawn > (0.1 if is_terminal else 5):
                draw(False)
                drawn = time.perf_counter()
            yield item
            done += 1
    finally:
        draw(True)
