"""What the commands that fit print and write."""

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from cse.fit import Fit

STOPPED_EARLY = 3
# An output with more entries than this, under a tenth of them nonzero, is written as a list.
DENSE_ENTRIES = 5000**2


def _output_file(fit: "Fit", name: str) -> tuple[str, Any]:
    if fit._is_blockwise(name) and (size := math.prod(shape := fit._shape(name))) > DENSE_ENTRIES:
        import numpy as np

        from cse.tuning.selection import edge_table

        coordinates, values = fit._triplets(name)
        if 10 * len(values) < size:
            codes = np.ravel_multi_index(coordinates, shape)
            order = np.argsort(codes)
            return f"{name}_nonzeros.csv", edge_table(codes[order], shape, fit._axes, value=values[order])
    return f"{name}.csv", fit.frame(name)


def fit_files(fit: "Fit") -> dict[str, Any]:
    summary = fit.summary()
    files: dict[str, Any] = dict(_output_file(fit, name) for name in fit._tables())
    if "edges" in summary or "blocks" in summary:
        files |= {"edges.csv": fit.edges(), "network.graphml": fit.graphml()}
    if fit._estimator.module.TRAITS["mask"] == "fusion":
        from cse.cli.clusters import label_files

        files |= label_files(fit)
    return files


def report(summary: dict[str, Any], text: str, files: dict[str, Any], out: str | None, as_json: bool) -> None:
    from cse.data.writing import to_json, write_files

    if out is not None:
        write_files(out, {**files, "summary.json": summary})
    click.echo(to_json(summary).rstrip() if as_json else text)


def aligned_lines(facts: dict[str, Any]) -> str:
    """A line for each fact that has a value."""
    texts = {
        name: format(value, ".8g") if isinstance(value, float) else value for name, value in facts.items()
    }
    return "\n".join(f"{name:<12}{text}" for name, text in texts.items() if text is not None)


def check_picture(file: str | None) -> None:
    if file is not None:
        from cse.cli import pictures

        pictures.check(file)


def finish(is_complete: bool, drawable: Any = None, picture: str | None = None) -> None:
    if picture is not None:
        from cse.cli import pictures

        pictures.save(drawable, picture)
    if not is_complete:
        raise click.exceptions.Exit(STOPPED_EARLY)


@contextlib.contextmanager
def announcing_compilation() -> Iterator[None]:
    from numba.core import event

    class Announcer(event.Listener):
        announced = False

        def on_start(self, _: object) -> None:
            if not self.announced:
                click.echo("compiling kernels for this machine; later runs skip this", err=True)
            self.announced = True

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        yield
