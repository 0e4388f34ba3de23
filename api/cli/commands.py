"""The commands. Results go to stdout; notes, warnings and errors go to stderr."""

import warnings
from typing import Any

import click

import cse
from cse.cli import comparison, tuning
from cse.cli.arguments import (
    picture_options,
    prepare,
    problem_options,
    program_files,
    refit_option,
    refitted,
    report_options,
    spec_options,
    with_options,
)
from cse.cli.terminal import announcing_compilation, echo, tell
from cse.display import summary_text
from cse.dsl.sources import library_names
from cse.errors import Error
from cse.loading import load
from cse.runtime import cache

REFUSED, INTERRUPTED = 1, 130
ERROR = f"{click.style('error', fg='red', bold=True)}: "


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(message, "warning: ")
            try:
                return super().invoke(context)
            except (Error, MemoryError) as error:
                tell(str(error) or "out of memory", ERROR)
                context.exit(REFUSED)
            except click.NoSuchOption as error:
                if error.ctx and any(option.name == "settings" for option in error.ctx.command.params):
                    hint = "A program's parameters go in --set, as in --set lam=0.1."
                    raise click.UsageError(f"{error.format_message()} {hint}", error.ctx) from None
                raise
            except KeyboardInterrupt:
                tell("interrupted")
                context.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(cse.__version__, prog_name="cse")
def main() -> None:
    """Compile and run penalised estimators. SPEC is a library name or a .cse file."""


@main.command("list")
def list_library() -> None:
    """The estimators in the library."""
    width = max(map(len, names := library_names()))
    for name in names:
        echo(f"{name:<{width}}  {load(name).description}")


@main.command()
@with_options(spec_options)
def check(spec: str, name: str | None) -> None:
    """Print the proof, or the error."""
    echo(load(spec, name).explain())


@main.command()
@with_options(spec_options)
@click.option("-o", "--output", metavar="FILE", help="Write here in place of stdout.")
def emit(spec: str, name: str | None, output: str | None) -> None:
    """Print the solver as a Python module."""
    estimator = load(spec, name)
    if output is None:
        click.echo(estimator.source.encode(), nl=False)  # Python source is UTF-8 in every locale
    else:
        from cse.data.writing import spare_inputs, write_text

        spare_inputs([output], program_files(spec, estimator))
        write_text(output, estimator.source)


@main.command()
@with_options(spec_options, problem_options, report_options, picture_options())
@refit_option
def fit(refit: bool, **options: Any) -> None:
    """Fit an estimator, and print a summary."""
    from cse.cli.pictures import Pictures

    estimator, arguments, report = prepare(options)
    with announcing_compilation():
        result = refitted(estimator.fit(**arguments), arguments, refit)
        summary, panels = result.summary(), Pictures(estimator, arguments, result, report.drawing).of_fit
        report.deliver(
            summary, summary_text(summary), result.files, panels, result.status == "optimal", result
        )


for command in (tuning.path, tuning.select, tuning.bootstrap, comparison.compare):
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
    echo(outcome)
    if not outcome:
        raise click.exceptions.Exit(REFUSED)


@main.command("clear-cache")
def clear_cache() -> None:
    """Delete compiled programs and kernels."""
    folder = cache.preferred_folder()
    cache.clear(folder)
    echo(f"cleared {folder}")
