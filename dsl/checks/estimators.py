"""Whole estimators."""

from collections.abc import Mapping
from dataclasses import replace

from cse.dsl.checks.constraints import constraints
from cse.dsl.checks.coverage import check_coverage
from cse.dsl.checks.declarations import Namespace, check_input, check_parameter, check_size_formulas
from cse.dsl.checks.definitions import SetDefinition
from cse.dsl.checks.designs import check_design, check_space, in_terms_of_eta, predictors, refuse_whole_loss
from cse.dsl.checks.expressions import expression, scalar
from cse.dsl.checks.parts import check_part_statements, declare_parts
from cse.dsl.checks.scope import Budget, Scope, measure
from cse.dsl.checks.sets import whole_set
from cse.dsl.diagnostics import Source, refusal
from cse.dsl.limits import MAX_ESTIMATORS
from cse.dsl.program import (
    Expr,
    Generator,
    Given,
    InputStatement,
    OutputStatement,
    Parameter,
    Part,
    Parts,
    SetExpr,
    Statistic,
    Symmetry,
    TypedProgram,
    Vocabulary,
)
from cse.dsl.syntax import Syntax
from cse.errors import suggestion

_REQUIRED = {
    "input": "Add one, such as `input x : vector(n)`.",
    "generator": "Add one, such as `generator sum_squares(theta) / 2`.",
    "symmetry": "Add one, such as `symmetry signs`, or `symmetry none` to claim nothing.",
    "support": "Add one, such as `support abs(z) <= 1`, or `support z == 0` for no penalty.",
}
_MERGES = {
    "input": "Pass further data as parameters.",
    "design": "Put all the features in one matrix, or pass further data as parameters.",
    "unknown": "Keep one.",
    "generator": "Add the formulas with `+`.",
    "loss": "Add the formulas with `+`.",
    "symmetry": "Keep one group.",
    "support": "Add the sets with `+`, or separate constraints with commas.",
}


def check_estimators(
    nodes: list[Syntax],
    sets: Mapping[str, SetDefinition],
    vocabulary: Vocabulary,
    sources: tuple[Source, ...],
) -> dict[str, TypedProgram]:
    if len(nodes) > MAX_ESTIMATORS:
        cause = f"a file may define at most {MAX_ESTIMATORS} estimators"
        raise refusal(nodes[MAX_ESTIMATORS].parts[0].span, cause, "Split the file.")
    programs: dict[str, TypedProgram] = {}
    for node in nodes:
        title = node.parts[0]
        if title.word in programs:
            note = f"the first definition is at {programs[title.word].span.place}"
            raise refusal(
                title.span, f"the estimator `{title.word}` is defined twice", "Rename one of them.", (note,)
            )
        programs[title.word] = _estimator(node, sets, vocabulary, sources)
    return programs


def _estimator(
    node: Syntax, sets: Mapping[str, SetDefinition], vocabulary: Vocabulary, sources: tuple[Source, ...]
) -> TypedProgram:
    statements = _statements(node)
    is_loss, names = "loss" in statements, Namespace("design" in statements)
    for statement in node.parts:
        if statement.kind in ("input", "design", "param"):
            names.declare_typed(statement)
    given, design = check_input(statements["input"], names), None
    if "design" in statements:
        design = check_design(statements["design"], statements["input"], given, names)
    space = check_space(statements.get("unknown"), given, design, names)
    rows = design.type.shape[0] if design and design.type.shape[0] not in space.shape else None
    values: dict[str, Expr] = predictors(design, given) if design else {}
    for name, declared in names.types.items():
        values[name] = Given(name, shape=declared.shape, rows=rows, span=node.span)
    values |= declare_parts(node.every("part"), space, names)
    hidden = None if design or is_loss else given.name
    scope = Scope(space, hidden, names.types, values, sets, vocabulary, Budget(), "generator")

    # To a parameter's statistic, a design is the table itself.
    table = InputStatement(design.name, design.type, Statistic("rows"), span=design.span) if design else given
    parameters = _parameters(node, names, scope, table)
    generator = _generator(statements["loss" if is_loss else "generator"], scope)
    if design:
        generator = in_terms_of_eta(design, generator)
        if not is_loss:
            refuse_whole_loss(generator, given)
    symmetry = Symmetry("none", span=node.parts[0].span)
    if "symmetry" in statements:
        symmetry = _symmetry(statements["symmetry"], scope, "`theta`" if design else "input")
    # A condition may read the data, which are then tried like unbounded parameters.
    data = [Parameter(each.name, names.types[each.name], span=each.span) for each in (given, design) if each]
    support = _support(node, (*parameters, *data), scope)
    outputs = _outputs(node, names, scope)
    quoted = node.first("string")
    description = " ".join(quoted.word[1:-1].split()) if quoted else ""
    fields = (given, parameters, generator, symmetry, support, outputs)
    sizes = check_size_formulas(names, scope)
    return TypedProgram(
        node.parts[0].word, description, *fields, sources, space, design, is_loss, sizes, span=node.span
    )


def _statements(node: Syntax) -> dict[str, Syntax]:
    """Those that come at most once, by kind."""
    title, statements = node.parts[0], {}
    optional = {"design", "unknown", "loss"}
    if node.first("loss"):
        optional |= {"generator", "symmetry"}
    if node.first("design"):
        optional.add("symmetry")
    if node.first("part"):
        check_part_statements(node)
        optional.add("support")
    for kind, merge in _MERGES.items():
        found = node.every(kind)
        if len(found) > 1:
            note = f"the first is at {found[0].span.place}"
            raise refusal(found[1].span, f"an estimator has only one `{kind}` statement", merge, (note,))
        if found:
            statements[kind] = found[0]
        elif kind not in optional:
            cause = f"the estimator `{title.word}` has no `{kind}` statement"
            raise refusal(title.span, cause, _REQUIRED[kind])
    if "loss" in statements and "generator" in statements:
        note = f"the generator is at {statements['generator'].span.place}"
        fix = "Keep one. A `loss` is the whole data term, and nothing is subtracted from it."
        raise refusal(statements["loss"].span, "a `loss` stands in place of the generator", fix, (note,))
    if "loss" in statements and (weighting := statements["input"].first("weighting")):
        cause = "`weighted by` scales the term that is subtracted from a generator, and a `loss` has none"
        raise refusal(weighting.span, cause, "Remove it, and multiply by the weights within the loss.")
    return statements


def _parameters(node: Syntax, names: Namespace, scope: Scope, table: InputStatement) -> tuple[Parameter, ...]:
    visible = {size: scope.values[size] for size in names.sizes}
    parameters = []
    for statement in node.every("param"):
        parameter = check_parameter(statement, replace(scope, values=visible), table)
        parameters.append(parameter)
        if not parameter.type.shape:
            visible[parameter.name] = scope.values[parameter.name]
    return tuple(parameters)


def _generator(statement: Syntax, scope: Scope) -> Generator:
    formula = scalar(statement.parts[0], scope, f"the {statement.kind}", "Add its entries with `sum(...)`.")
    clauses = statement.first("clauses")
    return Generator(formula, constraints(clauses.parts, scope) if clauses else (), span=statement.span)


def _symmetry(statement: Syntax, scope: Scope, acted_on: str) -> Symmetry:
    name, groups, kind = statement.parts[0], scope.vocabulary.groups, scope.space.kind
    if name.word not in groups:
        raise refusal(name.span, f"there is no group `{name.word}`", suggestion(name.word, groups))
    if kind not in groups[name.word]:
        fitting = ", ".join(sorted(group for group, kinds in groups.items() if kind in kinds))
        note = f"it acts on: {', '.join(groups[name.word])}"
        cause = f"the group `{name.word}` does not act on a `{kind}` {acted_on}"
        raise refusal(name.span, cause, f"Choose from: {fitting}.", (note,))
    return Symmetry(name.word, span=statement.span)


def _support(node: Syntax, tried: tuple[Parameter, ...], scope: Scope) -> SetExpr:
    def checked(statement: Syntax, scope: Scope) -> SetExpr:
        support = whole_set(statement.parts[-1], scope)
        measure(support, statement.span)
        check_coverage(support, tried, scope)
        return support

    if statement := node.first("support"):
        return checked(statement, scope)
    parts = []
    for statement in node.every("part"):
        name = statement.parts[0].word
        space = scope.types[name]
        parts.append(Part(name, space, checked(statement, replace(scope, space=space)), span=statement.span))
    return Parts(tuple(parts), span=replace(parts[0].span, end=parts[-1].span.end))


def _outputs(node: Syntax, names: Namespace, scope: Scope) -> tuple[OutputStatement, ...]:
    visible: dict[str, Expr] = dict(scope.values)
    outputs = []
    for statement in node.every("output"):
        name, formula = statement.parts
        names.declare(name, "an output")
        value = expression(formula, replace(scope, values=visible, place="output"))
        measure(value, formula.span)
        visible[name.word] = value
        outputs.append(OutputStatement(name.word, value, span=statement.span))
    return tuple(outputs)
