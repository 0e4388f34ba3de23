"""The command compare."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from cse.cli.arguments import (
    prepare,
    problem_options,
    report_options,
    spec_options,
    style_options,
    with_options,
)
from cse.cli.terminal import announcing_compilation
from cse.cli.tuning import SelectingCommand, path_options


@click.command(cls=SelectingCommand)
@with_options(spec_options, problem_options, path_options, report_options, style_options)
@click.option("--permutations", type=int, help="[default: 1000]")
@click.option("--paired", is_flag=True, default=None, help="Each row has a partner in the other group.")
def compare(**options: Any) -> None:
    """Test whether two groups have the same network. Give --classes, or --data twice."""
    files = options["data"]
    if options["inputs"] or options["predict"]:
        raise click.UsageError("compare takes samples as --data, and neither --input nor --predict")
    if len(files) > 1 and options["classes"]:
        raise click.UsageError("give either --classes, or --data once for each group")
    estimator, arguments, report = prepare(options, takes_lists=True)
    if len(files) > 1:
        stems = [Path(file).stem for file in files]
        arguments["data"] = dict(
            zip(stems if len(set(stems)) == len(files) else range(len(files)), arguments["data"])
        )
    with announcing_compilation():
        result = estimator.compare(**arguments)
        failed = [{"permutation": number, "reason": reason} for number, reason in result.failures.items()]
        report.deliver(
            result.summary() | {"failed": failed},
            repr(result),
            lambda: {
                "tests.csv": result.tests,
                "edges.csv": result.edges(),
                "draws.csv": result.draws.reset_index(),
            },
            lambda: [partial(result.plot, **report.drawing)],
            not result.stop_reason,
        )
