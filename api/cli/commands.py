"""The commands. Results go to stdout; notes, warnings and errors go to stderr."""

import shutil
import warnings
from typing import Any

import click

import cse
from cse.cli import tuning
from cse.cli.arguments import problem_options, read_arguments, report_options, spec_options, with_options
from cse.cli.reports import STOPPED_EARLY as STOPPED_EARLY
from cse.cli.reports import announcing_compilation, check_picture, finish, fit_files, report
from cse.dsl.sources import library_names
from cse.errors import Error
from cse.loading import load
from cse.runtime.cache import cache_folder

REFUSED, INTERRUPTED = 1, 130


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
@click.option("--picture", type=click.Choice(["network", "matrix", "dendrogram"]), help="What --plot draws.")
def fit(
    spec: str,
    name: str | None,
    out: str | None,
    as_json: bool,
    plot: str | None,
    picture: str | None,
    **options: Any,
) -> None:
    """Fit an estimator, and print a summary."""
    from cse.fit import summary_text

    if picture is not None and plot is None:
        raise click.UsageError("--picture needs --plot FILE")
    estimator = load(spec, name)
    check_picture(plot)
    with announcing_compilation():
        arguments = read_arguments(estimator, options)
        result = estimator.fit(**arguments)
        summary = result.summary()
        report(summary, summary_text(summary), fit_files(result) if out else {}, out, as_json)
        if plot is not None:
            from cse.cli import pictures

            pictures.save_fit(estimator, arguments, result, picture or "network", plot)
    finish(result.status == "optimal")


for command in (tuning.path, tuning.select, tuning.bootstrap):
    main.add_command(command)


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
