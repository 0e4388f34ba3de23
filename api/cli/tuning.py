"""The commands path, select and bootstrap."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from cse.cli.arguments import (
    number_list,
    picture_options,
    prepare,
    problem_options,
    refit_option,
    refitted,
    report_options,
    spec_options,
    with_options,
)
from cse.cli.networks import bootstrap_files
from cse.cli.reports import aligned_lines, path_summary, path_text
from cse.cli.terminal import announcing_compilation
from cse.display import summary_text

if TYPE_CHECKING:
    import pandas as pd

    from cse.tuning.paths import Path

SHOWN_EDGES = 20


def _numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    return None if text is None else number_list(str(option.name), text)


def _progress(context: click.Context, option: click.Parameter, wanted: bool | None) -> bool:
    return sys.stderr.isatty() if wanted is None else wanted


def _one_or_more(
    kind: click.ParamType, context: click.Context, option: click.Parameter, text: str | None
) -> Any:
    if text is None:
        return None
    items = tuple(kind(part.strip(), option, context) for part in text.split(","))
    return items if len(items) > 1 else items[0]


path_options = [
    click.option(
        "--over",
        metavar="NAME",
        callback=partial(_one_or_more, click.STRING),
        help="The parameter to vary; select takes two, as lam,lam2. --set NAME=A,B,C lists its values.",
    ),
    click.option(
        "--steps",
        metavar="N",
        callback=partial(_one_or_more, click.INT),
        help="The length of an automatic grid, or of two, as 30,8.",
    ),
    click.option("--max-block", type=int, help="Stop before a block has more variables."),
    click.option("--max-edges", type=int, help="Stop before a fit has more edges or coefficients."),
    click.option(
        "--progress/--no-progress", default=None, callback=_progress, help="[default: on a terminal]"
    ),
]

min_size_option = click.option(
    "--min-size", type=click.IntRange(1), metavar="N", help="Clusters of fewer rows join the nearest."
)


class SelectingCommand(click.Command):
    """Adds --by and the options that the criteria declare, but only when run: importing them loads numba."""

    def get_params(self, context: click.Context) -> list[click.Parameter]:
        from cse.tuning.criteria import CRITERIA, OPTIONS

        if all(known.name != "by" for known in self.params):
            about = "The criterion that chooses the parameter.  [default for select: ebic, cv or gap]"
            names = [*CRITERIA, "gap"] if self.name == "select" else list(CRITERIA)
            self.params.append(click.Option(["--by"], type=click.Choice(names), help=about))
            for name, default, kind, about in OPTIONS.values():
                reading: dict[Any, Any] = {bool: {"is_flag": True}, list: {"callback": _numbers}}
                how = reading.get(kind) or {"type": click.Choice(kind) if isinstance(kind, tuple) else kind}
                about += "" if default is None or kind is bool else f"  [default: {default}]"
                self.params.append(
                    click.Option([f"--{name.replace('_', '-')}"], default=None, help=about, **how)
                )
        return super().get_params(context)


@click.command()
@with_options(spec_options, problem_options, path_options, report_options)
@click.option("--clusters", type=int, metavar="N", help="Also cut a clustering path into so many clusters.")
@min_size_option
def path(clusters: int | None, min_size: int | None, **options: Any) -> None:
    """Fit along one parameter, and print a line for each fit."""
    from cse.clusters.paths import ClusterPath

    if min_size is not None and clusters is None:
        raise click.UsageError("--min-size is for a cut, so it needs --clusters")
    if options["groups"] is not None:
        raise click.UsageError("--groups is for one network, and a path has many")
    estimator, arguments, report = prepare(options, takes_lists=True)
    if clusters is not None and estimator.program.result != "clusters":
        raise click.UsageError(
            f"--clusters is for programs that fuse rows, which '{estimator.name}' does not"
        )
    with announcing_compilation():
        fits = estimator.path(**arguments)
        if isinstance(fits, ClusterPath):
            from cse.cli.clusters import report_path

            return report_path(fits, clusters, min_size, report)
        summary = path_summary(fits)
        report.deliver(
            summary,
            path_text(fits),
            lambda: {"path.csv": fits.frame(), **_files_along(fits)},
            lambda: [fits.plot],
            summary["status"] == "optimal" and not fits.stop_reason,
            fits,
        )


def _files_along(fits: "Path") -> dict[str, "pd.DataFrame"]:
    """The rows of every fit, under the value of the parameter."""

    from cse.fit import unshadowed

    files = [unshadowed(fit).path_files() for fit in fits]
    return {name: fits.stacked([tables[name] for tables in files]) for name in files[0]}


@click.command(cls=SelectingCommand)
@with_options(spec_options, problem_options, path_options, report_options, picture_options("selection"))
@refit_option
@min_size_option
@click.option("--max-clusters", type=int, help="Gap statistic: the most clusters to try.  [default: 20]")
@click.option("--references", type=int, help="Gap statistic: the number of noise tables.  [default: 20]")
def select(refit: bool, **options: Any) -> None:
    """Choose a parameter, and print a summary of that fit."""
    from cse.cli.pictures import Pictures

    estimator, arguments, report = prepare(options, takes_lists=True)
    with announcing_compilation():
        fit = refitted(estimator.select(**arguments), arguments, refit)
        summary, selection = fit.summary(), fit.selection
        tables = {"selection.csv": selection.frame()}
        if selection.frequencies is not None:
            tables["frequencies.csv"] = selection.frequencies
        report.deliver(
            summary | {"selection": selection.summary()},
            f"{summary_text(summary)}\n\n{aligned_lines(selection.summary())}",
            lambda: fit.files() | tables,
            Pictures(estimator, arguments, fit, report.drawing).of_selection,
            fit.status == "optimal" and selection.settled,
            fit,
        )


@click.command(cls=SelectingCommand)
@with_options(spec_options, problem_options, path_options, report_options)
@with_options(picture_options("intervals", "case-dropping", "edge-differences", "strength-differences"))
@click.option(
    "--reselect/--no-reselect", default=None, help="Choose again in each resample.  [default: with --by]"
)
@click.option("--resamples", type=int, help="[default: 1000]")
@click.option("--confidence", type=float, help="[default: 0.95]")
@click.option(
    "--drop",
    callback=lambda context, option, text: text == "auto" or _numbers(context, option, text),
    is_flag=False,
    flag_value="auto",
    metavar="[SHARES]",
    help="Also drop these shares of rows, as 0.1,0.3,0.5. Alone, it takes ten from 5% to 75%.",
)
def bootstrap(**options: Any) -> None:
    """Resample the rows, and print intervals for the strongest edges or coefficients."""
    from cse.cli.pictures import Pictures
    from cse.fit import unshadowed

    if "case-dropping" in options["picture"] and options["drop"] is None:
        raise click.UsageError("--picture case-dropping needs --drop, such as --drop 0.1,0.3,0.5,0.7")
    estimator, arguments, report = prepare(options, takes_lists=True)
    with announcing_compilation():
        result = estimator.bootstrap(**arguments)
        result.groups = report.groups
        fit = unshadowed(result.fit)
        summary, edges = fit.summary(), result.edges()
        file, order = "edges.csv", edges["weight"].abs().nlargest(SHOWN_EDGES).index
        if result.has_coefficients:
            file, edges = "intervals.csv", edges.rename(columns={"weight": "coefficient"})
        strongest = edges.loc[order]
        texts = [summary_text(summary), aligned_lines(result.summary() | {"stability": None})]
        if result.stability:
            lines = (f"{measure:<27}{share:.2f}" for measure, share in result.stability.items())
            texts.append("\n".join(["CS coefficients", *lines]))
        texts += [strongest.to_string(index=False, float_format="{:.3g}".format)] * bool(len(edges))
        tables = {file: edges}
        if result.case_dropping is not None:
            tables["case_dropping.csv"] = result.case_dropping
        failed = [{"resample": number, "reason": reason} for number, reason in result.failures.items()]
        report.deliver(
            summary | {"bootstrap": result.summary() | {"failed": failed}},
            "\n\n".join(texts),
            lambda: bootstrap_files(result) | fit.files() | tables,
            partial(Pictures(estimator, arguments, fit, report.drawing).of_bootstrap, result),
            fit.status == "optimal" and not result.stop_reason,
            fit,
        )
