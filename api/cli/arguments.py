"""The options that say what to fit, shared by the commands that fit."""

import csv
import logging
import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from cse.cli.networks import COMMUNITIES, check_groups, groups_file, read_groups
from cse.cli.reports import Report
from cse.errors import InputError, WorkerError
from cse.estimator import Estimator
from cse.loading import load

if TYPE_CHECKING:
    from cse.fit import Fit
    from cse.runtime.core.signature import Declaration

_READING = ("index_col", "delimiter", "decimal", "header", "sheet")
_BY_ROW = ("response", "offset", "sample_weight")
CONNECT_SECONDS = 5


def _list(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    """Each text is a line of CSV, so an empty one is the empty list."""
    rows = (next(csv.reader([text], skipinitialspace=True)) for text in texts)
    try:
        return [item.strip() for row in rows for item in row if item.strip()] if texts else None
    except csv.Error:
        raise click.BadParameter("separate the items with commas, on one line") from None


def _list_option(flag: str, metavar: str, help: str) -> Any:
    return click.option(flag, metavar=metavar, multiple=True, callback=_list, help=help)


spec_options = [
    click.argument("spec"),
    click.option("--name", help="Which estimator, if the file has several."),
]
problem_options = [
    click.option(
        "--data", metavar="FILE", multiple=True, help="Samples in rows. For a stack, one file a class."
    ),
    click.option("--input", "inputs", metavar="FILE", multiple=True, help="The input x itself."),
    click.option(
        "--set", "settings", metavar="NAME=VALUE", multiple=True, help="A parameter; @FILE reads an array."
    ),
    click.option(
        "--statistic", metavar="NAME", help="How samples become x, in place of the program's choice."
    ),
    click.option(
        "--missing",
        type=click.Choice(["error", "pairwise", "complete"]),
        help="[default: error, unless the estimator takes missing cells]",
    ),
    click.option("--classes", metavar="COLUMN", help="The column that gives each sample's class."),
    _list_option("--response", "A,B", "The column or columns that a regression predicts; @FILE reads them."),
    click.option("--design", metavar="FILE", help="With --input, the design itself."),
    _list_option("--offset", "COLUMN", "What a regression adds to eta; @FILE reads it."),
    click.option("--sample-weight", metavar="COLUMN", help="The weight of each row; @FILE reads them."),
    click.option(
        "--predict", metavar="FILE", help="New rows. Their predictions or scores are printed, or go to --out."
    ),
    _list_option("--columns", "A,B", "The columns to use, in this order."),
    _list_option("--exclude", "A,B", "Columns to leave out."),
    click.option("--transpose", is_flag=True, default=None, help="Samples are in columns."),
    _list_option("--na-values", "CODES", "Codes that mean missing. --na-values= says that there are none."),
    click.option("--index-col", metavar="COLUMN", help="The column of row names."),
    click.option("--delimiter", metavar="CHARACTER", help="What separates cells."),
    click.option("--decimal", metavar="CHARACTER", help="The decimal mark."),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--tol", type=float, help="The relative duality gap to reach."),
    click.option("--max-iter", type=int),
    click.option("--time-limit", type=float, metavar="SECONDS"),
    click.option("--reduce/--no-reduce", default=True, help="Whether to apply the reduction."),
    click.option("--backend", type=click.Choice(["native", "cvxpy"])),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Share out the work on this Dask scheduler's cluster."
    ),
]
refit_option = click.option("--refit", is_flag=True, help="Fit again with the same zeros and no penalty.")
report_options = [
    _list_option(
        "--groups", "FILE", "The nodes' groups: a file of names and groups, A,A,B,B or communities."
    ),
    click.option("--out", metavar="FOLDER", help="Write the results here."),
    click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON."),
    click.option(
        "--plot", metavar="FILE", multiple=True, help="Draw the result in a .png, .svg or .pdf file."
    ),
]
FIT_PICTURES = ("network", "matrix", "centrality", "dendrogram", "loadings")
style_options = [
    _list_option(
        "--colours", "A,B", "The colours of positive and negative weights.  [default: blue and red]"
    ),
    click.option("--minimum", type=click.FloatRange(min=0), help="Draw no edge that is smaller in size."),
    click.option(
        "--limit", type=click.FloatRange(0, min_open=True), help="The weight at which edges are widest."
    ),
    click.option(
        "--layout", type=click.Choice(["circle"]), help="Put the nodes on a circle, group by group."
    ),
    click.option("--hubs", type=click.IntRange(min=0), metavar="N", help="Name only the N strongest nodes."),
]


def picture_options(*own: str) -> list[Any]:
    """A command draws its `own` pictures, of which the first is the default, and those of its fit."""
    about = "What --plot draws. Repeat the two for several pictures."
    choice = click.Choice([*own, *FIT_PICTURES])
    return [click.option("--picture", type=choice, multiple=True, help=about), *style_options]


def with_options(*groups: list[Any]) -> Callable[[Callable[..., Any]], Any]:
    def decorate(command: Callable[..., Any]) -> Any:
        for option in reversed([option for group in groups for option in group]):
            command = option(command)
        return command

    return decorate


def prepare(options: dict[str, Any], takes_lists: bool = False) -> tuple[Estimator, dict[str, Any], Report]:
    """A command's estimator, the keyword arguments of its Python call, and where the results go."""
    spec = options.pop("spec")
    estimator = load(spec, options.pop("name"))
    texts = [*options["settings"], *(text for name in _BY_ROW for text in _texts(options[name]))]
    arrays = [os.path.expanduser(text.partition("@")[2].strip()) for text in texts]
    arrays += [*_texts(options["design"]), *_texts(options["predict"])]
    arrays += _texts(groups_file(groups := options.pop("groups")))
    inputs = [*program_files(spec, estimator), *options["data"], *options["inputs"], *arrays]
    style = {name: options.pop(name, None) for name in ("colours", "minimum", "limit", "layout")}
    style = {name: v for name, v in (style | {"names": options.pop("hubs", None)}).items() if v is not None}
    if style and not options["plot"]:
        raise click.UsageError("--colours, --minimum, --limit, --layout and --hubs need --plot FILE")
    report = Report(options.pop("out"), options.pop("as_json"), _plots(options), inputs, style=style)
    report.check()
    if groups is not None:
        if not estimator.program.signature.space.is_symmetric:
            raise click.UsageError(
                f"--groups is for networks, and '{estimator.name}' does not give one. "
                "The groups of a penalty are a parameter, as in --set groups=A,A,B,B."
            )
        report = replace(report, groups=read_groups(groups))
    if estimator.program.signature.design is None:
        refused = ["response", "offset", "design", *(() if estimator.program.has_components else ["predict"])]
        for name in (name for name in refused if options[name] is not None):
            raise click.UsageError(
                f"--{name} is for regressions such as linear_regression, and '{estimator.name}' has no design"
            )
    if (path := options.pop("predict")) is not None:
        report = replace(report, new_rows=_read_new_rows(path, options))
    arguments = _read_arguments(estimator, options, takes_lists)
    if groups not in (None, [COMMUNITIES]):
        command = click.get_current_context().command.name
        # Bridge centrality needs a group for every node, where a picture leaves some grey.
        is_asked = report.out is not None or "centrality" in report.plots.values()
        has_bridges = command == "bootstrap" or (is_asked and command != "compare")
        check_groups(estimator.program.signature, arguments, report.groups, has_bridges)
    return estimator, arguments, replace(report, labels=_variable_labels(arguments.get("data")))


def _variable_labels(data: Any) -> dict[Any, str] | None:
    from cse.data.frames import VARIABLE_LABELS

    return getattr(data[0] if isinstance(data, list) else data, "attrs", {}).get(VARIABLE_LABELS)


def _plots(options: dict[str, Any]) -> dict[str, str | None]:
    files, pictures = options.pop("plot"), options.pop("picture", ())
    if pictures and not files:
        raise click.UsageError("--picture needs --plot FILE")
    if not len(set(files)) == len(files) == (len(pictures) or min(len(files), 1)):
        raise click.UsageError("for several pictures, give each --picture a --plot FILE of its own")
    return dict(zip(files, pictures or [None]))


def _texts(option: str | list[str] | None) -> list[str]:
    return [option] if isinstance(option, str) else option or []


def _read_new_rows(path: str, options: dict[str, Any]) -> Any:
    from cse.data.files import read_table

    if any(text.startswith("@") for text in _texts(options["offset"])):
        raise click.UsageError("--predict needs --offset to name a column, which the new rows have too")
    reading = {name: options[name] for name in _READING}
    transposed = bool(options["transpose"])
    rows: Any = read_table(path, row_names=transposed, transposed=transposed, sparse=True, **reading)
    return rows.T if transposed else rows


def refitted(fit: "Fit", arguments: dict[str, Any], wanted: bool) -> "Fit":
    """The fit that a command reports."""
    from cse.fit import unshadowed

    limits = {name: arguments.get(name) for name in ("tol", "max_iter", "time_limit")}
    return unshadowed(unshadowed(fit).refit(**limits) if wanted else fit)


def program_files(spec: str, estimator: Estimator) -> list[str]:
    return [spec, *(source.name for source in estimator.artefact.sources[1:])]


def _read_arguments(estimator: Estimator, options: dict[str, Any], takes_lists: bool) -> dict[str, Any]:
    from cse.data.files import read_array, read_table

    signature = estimator.program.signature
    reading = {name: options.pop(name) for name in _READING}
    tables, inputs, settings = (options.pop(name) for name in ("data", "inputs", "settings"))
    scheduler, design = options.pop("scheduler"), options.pop("design")
    by_row = {name: texts for name in _BY_ROW if (texts := _texts(options.pop(name)))}
    if bool(tables) == bool(inputs):
        raise click.UsageError("give either --data (samples) or --input (the input x itself)")
    several = len(tables or inputs) > 1
    if several and signature.input.kind != "stack" and click.get_current_context().command.name != "compare":
        raise click.UsageError(f"'{estimator.name}' takes one file")
    arguments = {name: value for name, value in options.items() if value is not None}
    if signature.design and bool(design) != bool(inputs):
        raise click.UsageError("give either --data with --response, or --input (the response) with --design")
    for name, texts in by_row.items():
        arguments[name] = _by_row(texts)
    if signature.design and design:
        arguments[signature.design.name] = read_array(design, 2, **reading)
    if tables:
        transposed = bool(options["transpose"])
        # An archive holds such columns beside its table.
        named = [text for texts in by_row.values() for text in texts if not text.startswith("@")]
        beside = named if tables[0].lower().endswith(".npz") else []
        keep = () if transposed else (*_texts(options["classes"]), *beside)
        reading["sparse"] = signature.design is not None
        # The estimator finds the row names, once it has chosen the columns.
        values = [
            read_table(path, keep=keep, row_names=False, transposed=transposed, **reading) for path in tables
        ]
    elif signature.design:
        values = [_read_by_row(inputs[0], **reading)]
    else:
        reading |= dict.fromkeys(("symmetric", "correlations"), signature.input.is_symmetric)
        reading["series"] = estimator.program.result == "trend"
        ndim = len(signature.input.shape) - several
        values = [read_array(path, ndim, numeric=True, **reading) for path in inputs]
    arguments["data" if tables else "x"] = values if several else values[0]
    declared = {parameter.name: parameter for parameter in signature.parameters}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals or not text:
            raise click.UsageError(f"--set takes NAME=VALUE, but got '{setting}'")
        if "=" in text and not text.startswith("@"):
            raise click.UsageError(f"give each parameter a --set of its own, but got '{setting}'")
        signature.require_known({name: text})
        if name not in declared:
            raise click.UsageError(f"--set is for parameters, and {name} is not one")
        if name in arguments:
            raise click.UsageError(f"--set gives {name} twice")
        if takes_lists and "," in text and not declared[name].shape:
            arguments[name] = number_list(name, text)
        elif text.startswith("@") and declared[name].shape:
            arguments[name] = _read_parameter(text[1:], declared[name])
        elif "," in text and declared[name].kind == "partition":
            arguments[name] = [label.strip() for label in text.removesuffix(",").split(",")]
            if not all(arguments[name]):
                raise InputError(f"{name} has an empty label in '{text}'")
        else:
            arguments[name] = _value(name, text, bool(declared[name].shape))
    if scheduler is not None:
        arguments["executor"] = click.get_current_context().with_resource(_client(scheduler))
    return arguments


def _by_row(texts: list[str]) -> Any:
    """The name of a column, a list of names, or the values in @FILE."""
    if len(texts) > 1:
        return texts
    return _read_by_row(os.path.expanduser(texts[0][1:])) if texts[0].startswith("@") else texts[0]


def _read_by_row(path: str, **reading: Any) -> Any:
    """One column, which may hold labels, or else several."""
    from cse.data.files import read_array

    try:
        return read_array(path, 1, **reading)
    except InputError:
        return read_array(path, 2, **reading)


def _read_parameter(path: str, parameter: "Declaration") -> Any:
    from cse.data.files import read_array

    try:
        # A shell leaves the ~ after @ alone.
        return read_array(
            os.path.expanduser(path),
            len(parameter.shape),
            numeric=parameter.kind != "partition",
            symmetric=parameter.is_symmetric,
        )
    except InputError as error:
        if " --" not in str(error):
            raise
        raise InputError(
            f"{error} Flags serve --data and --input only, so change this file itself."
        ) from None


def _client(address: str) -> Any:
    if not address.strip():  # Dask would start a cluster of its own
        raise click.UsageError("--scheduler needs an address, such as tcp://HOST:8786")
    try:
        from distributed import Client
    except ImportError:
        raise WorkerError("--scheduler needs Dask: pip install 'cse-lang[dask]'") from None
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it would print tracebacks
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise WorkerError(f"cannot reach a Dask scheduler at {address}: {error}") from None


def number_list(name: str, text: str) -> list[Any]:
    return [_value(name, part.strip(), False) for part in text.removesuffix(",").split(",")]


def _value(name: str, text: str, is_array: bool) -> float | str:
    try:
        return float(text)
    except ValueError:
        if is_array and text.isidentifier():  # a statistic
            return text
        hint = " Write decimals with a point; lists are for cse path and cse select." * ("," in text)
        hint = f" For an array, write {name}=@FILE." if is_array else hint
        raise InputError(f"{name} must be a number, but it is '{text}'.{hint}") from None
