"""The commands. Results go to stdout; notes, warnings and errors go to stderr."""

import contextlib
import shutil
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import cse
from cse.cli.arguments import problem_options, read_arguments, report_options, spec_options, with_options
from cse.dsl.sources import library_names
from cse.errors import Error
from cse.loading import load
from cse.runtime.cache import cache_folder

if TYPE_CHECKING:
    from cse.fit import Fit

REFUSED, STOPPED_EARLY, INTERRUPTED = 1, 3, 130


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
            try:
                return super().invoke(context)
            except (Error, MemoryError) as error:
                click.echo(
                    f"{click.style('error', fg='red', bold=True)}: {str(error) or 'out of memory'}", err=True
                )
                context.exit(REFUSED)
            except KeyboardInterrupt:
                click.echo("interrupted", err=True)
                context.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(cse.__version__, prog_name="cse")
def main() -> None:
    """Compile and run penalised estimators. SPEC is a library name or a .cse file."""


@main.command("list")
def list_library() -> None:
    """The estimators in the library."""
    for name in library_names():
        click.echo(f"{name:<24}{load(name).description}")


@main.command()
@with_options(spec_options)
def check(spec: str, name: str | None) -> None:
    """Print the proof, or the error."""
    click.echo(load(spec, name).explain())


@main.command()
@with_options(spec_options)
@click.option("-o", "--output", metavar="FILE", help="Write here in place of stdout.")
def emit(spec: str, name: str | None, output: str | None) -> None:
    """Print the solver as a Python module."""
    source = load(spec, name).source
    if output is None:
        click.echo(source, nl=False)
    else:
        from cse.data.writing import write_text

        write_text(output, source)


@main.command()
@with_options(spec_options, problem_options, report_options)
def fit(spec: str, name: str | None, out: str | None, as_json: bool, **options: Any) -> None:
    """Fit an estimator, and print a summary."""
    estimator = load(spec, name)
    with announcing_compilation():
        result = estimator.fit(**read_arguments(estimator, options))
        report(result, out, as_json)


@main.command()
@with_options(spec_options)
@click.option("--trials", type=click.IntRange(min=1), default=8, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def verify(spec: str, name: str | None, trials: int, seed: int) -> None:
    """Check on random inputs that reduced, unreduced and cvxpy solutions agree."""
    estimator = load(spec, name)
    with announcing_compilation():
        outcome = estimator.verify(trials, seed)
    click.echo(outcome)
    if not outcome:
        raise click.exceptions.Exit(REFUSED)


@main.command("clear-cache")
def clear_cache() -> None:
    """Delete compiled programs and kernels."""
    shutil.rmtree(cache_folder(), ignore_errors=True)
    click.echo(f"cleared {cache_folder()}")


def report(result: "Fit", out: str | None, as_json: bool, files: dict[str, Any] | None = None) -> None:
    from cse.data.writing import to_json, write_files
    from cse.fit import summary_text

    summary = result.summary()
    if out is not None:
        tables = {f"{name}.csv": result.frame(name) for name in result._tables()}
        edges = {"edges.csv": result.edges()} if "edges" in summary or "blocks" in summary else {}
        write_files(out, {**tables, **edges, **(files or {}), "summary.json": summary})
    click.echo(to_json(summary).rstrip() if as_json else summary_text(summary))
    if result.status != "optimal":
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
