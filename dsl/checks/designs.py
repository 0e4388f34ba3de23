"""The design of a regression, and the values that come with it: `theta`'s space, `eta` and `intercept`."""

from dataclasses import replace

from cse.dsl.checks.declarations import Namespace, check_statistic
from cse.dsl.diagnostics import refusal
from cse.dsl.program import (
    Binary,
    DesignStatement,
    Entry,
    Expr,
    Generator,
    Given,
    InputStatement,
    Negate,
    Node,
    Statistic,
    Type,
    Unknown,
)
from cse.dsl.syntax import Syntax
from cse.dsl.traversal import reads_eta, rewritten, walk


def check_design(
    statement: Syntax, response: Syntax, given: InputStatement, names: Namespace
) -> DesignStatement:
    """`response` is the statement that declares the input."""
    name = statement.parts[0].word
    declared, written = names.types[name], statement.every("type")[0]
    if declared.kind != "matrix":
        cause = f"a design is a matrix, but this is `{declared}`"
        raise refusal(written.span, cause, "Write `matrix(n, p)`: n samples of p features.")
    rows = declared.shape[0]
    if given.space.kind not in ("vector", "matrix"):
        cause = f"with a design the input is a vector or a matrix, but this is `{given.space}`"
        raise refusal(
            response.every("type")[0].span, cause, f"Write `vector({rows})` or `matrix({rows}, k)`."
        )
    if given.space.shape[0] != rows:
        cause = f"the design has {rows} rows, but the input `{given.name}` has {given.space.shape[0]}"
        fix = f"Both have a row for each sample. Give the design {given.space.shape[0]} rows."
        raise refusal(written.span, cause, fix)
    statistic = check_statistic(statement, has_design=True)
    _check_rows(response, given.statistic, ("response", "rows") if given.space.shape[1:] else ("response",))
    _check_rows(statement, statistic, ("features", "rows"))
    has_intercept = statement.first("with_intercept") is not None
    return DesignStatement(name, declared, statistic, has_intercept, span=statement.span)


def _check_rows(statement: Syntax, statistic: Statistic | None, fitting: tuple[str, ...]) -> None:
    if statistic and statistic.name not in fitting:
        cause = f"the {statement.kind} of a regression cannot come from `{statistic.name}` here"
        fix = f"It needs an entry for each sample. Choose from: {', '.join(fitting)}."
        raise refusal(statement.every("statistic")[0].span, cause, fix)


def check_space(
    statement: Syntax | None, given: InputStatement, design: DesignStatement | None, names: Namespace
) -> Type:
    """The type of theta. `statement` is the `unknown`, if there is one."""
    usual = Type(given.space.kind, (design.type.shape[1], *given.space.shape[1:])) if design else given.space
    if statement is None:
        return usual
    name, written = statement.parts
    if design is None:
        fix = "Without one, `theta` lives in the input's space. Remove this, or add a `design` statement."
        raise refusal(statement.span, "`unknown` needs a design", fix)
    if name.word != "theta":
        raise refusal(name.span, "the unknown is always called `theta`", "Name it with an `output` instead.")
    space = names.type(written, is_input=False)
    if space.shape != usual.shape or space.kind not in ("vector", "matrix", "symmetric"):
        cause = f"`{design.name} @ theta` must have the input's shape, so `theta` cannot be `{space}`"
        fix = f"Write `{usual}`. A symmetric `theta` needs an input of the design's shape."
        raise refusal(written.span, cause, fix)
    return space


def predictors(design: DesignStatement, given: InputStatement) -> dict[str, Expr]:
    shape = given.space.shape
    intercept = Unknown("intercept", shape=shape[1:], span=design.span)
    eta = Unknown("eta", shape=shape, span=design.span)
    return {"eta": eta, "intercept": intercept} if design.has_intercept else {"eta": eta}


def refuse_whole_loss(generator: Generator, given: InputStatement) -> None:
    """A residual or a likelihood's `y * eta` in a generator would count the response twice."""
    for node in walk(generator.formula):
        match node:
            case Binary("-" | "*", left, right) if {_name(left), _name(right)} == {given.name, "eta"}:
                cause = f"the objective already subtracts <{given.name}, eta> from a generator"
                fix = "If this formula is the whole data term, write `loss` in place of `generator`."
                raise refusal(node.span, cause, fix)


def _name(node: Expr) -> str | None:
    match node:
        case Negate(inner) | Entry(inner):
            return _name(inner)
        case Given(name) | Unknown(name):
            return name
    return None


def in_terms_of_eta(design: DesignStatement, generator: Generator) -> Generator:
    """A formula that never names `eta` may spell it `X @ theta`, unless that leaves out an intercept."""
    if reads_eta(generator):
        return generator
    if design.has_intercept:
        fix = f"Write `eta`, which is `{design.name} @ theta + intercept`, or remove `with intercept`."
        raise refusal(generator.formula.span, "this does not use `eta`, so the intercept has no value", fix)

    def respelled(node: Node) -> Node:
        match node:
            case Binary("@", Given(design.name), Unknown("theta")):
                return Unknown("eta", shape=node.shape, span=node.span)
        return node

    return replace(generator, formula=rewritten(generator.formula, respelled))
