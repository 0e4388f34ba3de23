"""A progress bar on stderr."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

WIDTH = 24


def with_bar(items: Sequence[Any], title: str) -> Iterator[Any]:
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
