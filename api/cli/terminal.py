"""What reaches the terminal. Names come from files, so their control characters are shown and not obeyed."""

import contextlib
import re
from collections.abc import Iterator

import click

from cse.runtime.cache import cache_folder, preferred_folder

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def echo(text: object) -> None:
    click.echo(_printable(str(text)))


def tell(text: object, opening: str = "") -> None:
    """On stderr."""
    click.echo(opening + _printable(str(text)), err=True)


def _printable(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


@contextlib.contextmanager
def announcing_compilation() -> Iterator[None]:
    from numba.core import event

    class Announcer(event.Listener):
        announced = False

        def on_start(self, _: object) -> None:
            if not self.announced:
                tell(f"compiling kernels for this machine; {_outlook()}")
            self.announced = True

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        yield


def _outlook() -> str:
    if cache_folder() == preferred_folder():
        return "later runs skip this"
    return f"they cannot be kept in {preferred_folder()}, so set CSE_CACHE_DIR to a folder of your own"
