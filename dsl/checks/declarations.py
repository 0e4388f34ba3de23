"""The input and the parameters: names, types, statistics, bounds and defaults."""

import math
from dataclasses import replace
from typing import Any

from cse.dsl.checks.arithmetic import RELATIONS, constant, whole
from cse.dsl.checks.definitions import check_word
from cse.dsl.checks.expressions import expression, scalar
from cse.dsl.checks.scope import Scope
from cse.dsl.diagnostics import refusal
from cse.dsl.limits import MAX_DECLARATIONS, MAX_INTEGER
from cse.dsl.program import Bound, Expr, InputStatement, Parameter, Size, SizeFormula, Statistic, Type
from cse.dsl.syntax import Syntax
from cse.dsl.words import (
    DESIGN_NAMES,
    FIT_ARGUMENTS,
    FIT_ATTRIBUTES,
    FIT_OPTIONS,
    INPUT_STATISTICS,
    STATISTICS,
    TABLE_PARTS,
    keyword_fix,
)
from cse.errors import SpecError, suggestion

# What a statistic gives for a stack, with one value for each class.
_PER_CLASS: dict[str, Any] = {"real": "vector", "vector": "matrix", "symmetric": "stack"}
_SPACES = ("vector", "symmetric", "matrix", "stack")
_TYPES = {
    "real": ("real", 0),
    "int": ("int", 0),
    "vector": ("vector(n)", 1),
    "symmetric": ("symmetric(p)", 1),
    "matrix": ("matrix(n, d)", 2),
    "stack": ("stack(m, symmetric(p))", 2),
    "partition": ("partition(n, m)", 2),
    "graph": ("graph(n)", 1),
}


class Namespace:
    """The names of one estimator: its input, sizes, parameters and outputs."""

    def __init__(self, has_design: bool) -> None:
        self.has_design = has_design
        self.types: dict[str, Type] = {}
        self.sizes: set[str] = set()
        self.formulas: dict[str, Syntax] = {}
        self._declared: dict[str, tuple[str, Syntax]] = {}

    def declare(self, name: Syntax, role: str) -> None:
        word = name.word
        check_word(name)
        if word in FIT_OPTIONS or word in FIT_ATTRIBUTES:
            hidden = "an option" if word in FIT_OPTIONS else "an attribute"
            raise refusal(
                name.span, f"`{word}` is {hidden} of every fit, so it cannot name {role}", keyword_fix(word)
            )
        if word in FIT_ARGUMENTS and role in ("a parameter", "the design"):
            cause = f"`{word}` is an argument of every fit, so it cannot name {role}"
            raise refusal(name.span, cause, keyword_fix(word))
        if word in DESIGN_NAMES and self.has_design:
            cause = f"with a design `{word}` is {DESIGN_NAMES[word]}, so it cannot name {role}"
            raise refusal(name.span, cause, keyword_fix(word))
        if word in self._declared:
            earlier_role, earlier = self._declared[word]
            note = f"it is declared at {earlier.span.place}"
            raise refusal(name.span, f"`{word}` already names {earlier_role}", "Rename one of them.", (note,))
        if len(self._declared) == MAX_DECLARATIONS:
            cause = f"an estimator may declare at most {MAX_DECLARATIONS} names"
            raise refusal(name.span, cause, "Gather numbers into array parameters.")
        self._declared[word] = role, name

    def declare_typed(self, statement: Syntax) -> None:
        name, written = statement.parts[0], statement.first("type")
        is_input = statement.kind == "input"
        self.declare(name, "a parameter" if statement.kind == "param" else f"the {statement.kind}")
        self.types[name.word] = self.type(written, is_input) if written else Type("real")

    def type(self, node: Syntax, is_input: bool) -> Type:
        name, *arguments = node.parts
        kind: Any = name.word
        known = _SPACES if is_input else tuple(_TYPES)
        if kind not in known:
            cause = f"`{kind}` is not a {'space for an input' if is_input else 'type'}"
            raise refusal(name.span, cause, suggestion(kind, known))
        form, count = _TYPES[kind]
        if len(arguments) != count:
            cause = f"`{kind}` takes {count} argument{'' if count == 1 else 's'}, not {len(arguments)}"
            raise refusal(node.span, cause, f"Write `{form}`.")
        if kind == "stack":
            if arguments[1].callee != "symmetric":
                raise refusal(arguments[1].span, "a stack holds symmetric matrices", f"Write `{form}`.")
            return Type(kind, (self._size(arguments[0]), *self.type(arguments[1], is_input).shape))
        sizes = tuple(self._size(argument) for argument in arguments)
        if kind == "partition":
            if sizes[0] == sizes[1]:
                cause = "a partition's number of groups must have a size of its own"
                raise refusal(arguments[1].span, cause, f"Write `{form}`: n entries in m groups.")
            return Type(kind, sizes[:1], sizes[1])
        return Type(kind, sizes * 2 if kind in ("symmetric", "graph") else sizes)

    def _size(self, node: Syntax) -> Size:
        node = node.bare
        if node.kind == "number" and whole(float(node.word)) and float(node.word) >= 1:
            return int(float(node.word))
        if node.kind == "binary" and any(part.kind == "name" for part in node.walk()):
            text = _formula_text(node)
            self.formulas.setdefault(text, node)
            return text
        if node.kind != "name":
            raise _not_a_size(node)
        if node.word not in self.sizes:
            self.declare(node, "a size")
            self.sizes.add(node.word)
            self.types[node.word] = Type("int")
        return node.word


def _not_a_size(node: Syntax) -> SpecError:
    cause = f"a size is a name, a whole number from 1 to {MAX_INTEGER:,}, or arithmetic on named sizes"
    return refusal(node.span, cause, "A name such as `n` takes its value from the data, as does `n - 1`.")


def _formula_text(node: Syntax) -> str:
    """With regular spaces, since sizes are the same when their texts are."""
    if node.kind in ("name", "number"):
        return node.word
    if node.kind == "parentheses":
        return f"({_formula_text(node.parts[0])})"
    if node.kind != "binary":
        raise _not_a_size(node)
    left, operator, right = node.parts
    return f"{_formula_text(left)} {operator.word} {_formula_text(right)}"


def check_size_formulas(names: Namespace, scope: Scope) -> tuple[SizeFormula, ...]:
    for node in names.formulas.values():
        for name in node.walk():
            if name.kind == "name" and name.word not in names.sizes:
                cause = f"`{name.word}` is not the size of any array, so it cannot be part of a size"
                raise refusal(name.span, cause, f"Use it alone in a type too, as in `vector({name.word})`.")
    scope = replace(scope, place="declaration")
    return tuple(
        SizeFormula(text, expression(node, scope), span=node.span) for text, node in names.formulas.items()
    )


def check_input(statement: Syntax, names: Namespace) -> InputStatement:
    name = statement.parts[0].word
    space = names.types[name]
    statistic = check_statistic(statement, names.has_design)
    layer = "symmetric" if space.kind == "stack" else space.kind
    fitting = [word for word, (kind, *_) in INPUT_STATISTICS.items() if kind == layer]
    if statistic and not names.has_design and statistic.name not in fitting:
        cause = f"an input in `{space}` cannot come from `{statistic.name}`"
        fix = f"Change the space, or choose from: {', '.join(fitting)}."
        raise refusal(statement.every("statistic")[0].span, cause, fix)
    weighting = statement.first("weighting")
    if weighting is None:
        return InputStatement(name, space, statistic, span=statement.span)
    weights = weighting.parts[0]
    if space.kind != "stack":
        raise refusal(weighting.span, "only the classes of a stack can be weighted", "Remove `weighted by`.")
    if names.types.get(weights.word) != Type("vector", space.shape[:1]):
        cause = f"`{weights.word}` must be a parameter with one weight for each class"
        raise refusal(weights.span, cause, f"Declare `param {weights.word} : vector({space.shape[0]}) > 0`.")
    return InputStatement(name, space, statistic, weights.word, span=statement.span)


def check_parameter(statement: Syntax, scope: Scope, table: InputStatement) -> Parameter:
    """`scope` shows the sizes and the earlier scalar parameters. `table` is what the samples become."""
    name = statement.parts[0].word
    scope = replace(scope, place="declaration")
    kind = scope.types[name].kind
    written = statement.first("default")
    if kind == "partition" and (extra := statement.first("bound") or written):
        raise refusal(extra.span, "a partition has no bounds and no default", "Remove this.")
    bounds = tuple(_bound(bound, scope) for bound in statement.every("bound"))
    fix = "A number stands for a constant array."
    default = scalar(written.parts[0], scope, "a default", fix) if written else None
    _check_constants(name, kind, bounds, default)
    statistic = check_statistic(statement)
    if statistic:
        _check_source(statement.every("statistic")[0], scope.types[name], table)
    return Parameter(name, scope.types[name], bounds, default, statistic, span=statement.span)


def _bound(node: Syntax, scope: Scope) -> Bound:
    relation, limit = node.parts
    operator: Any = relation.word
    if operator in ("==", "!="):
        fix = "Use `<`, `<=`, `>=` or `>`. To give a usual value, write `default`."
        raise refusal(relation.span, f"`{operator}` is not a bound", fix)
    return Bound(operator, scalar(limit, scope, "a bound", "It applies to every entry."), span=node.span)


def _check_constants(name: str, kind: str, bounds: tuple[Bound, ...], default: Expr | None) -> None:
    known = [(bound, limit) for bound in bounds if (limit := constant(bound.limit)) is not None]
    lows = [(limit, bound.operator == ">") for bound, limit in known if ">" in bound.operator]
    low, strict = max(lows, default=(-math.inf, False))
    for bound, limit in known:
        if "<" in bound.operator and not RELATIONS["<" if strict else bound.operator](low, limit):
            raise refusal(
                bound.span, f"no value of `{name}` meets its bounds", "Loosen or remove one of them."
            )
    value = constant(default) if default else None
    if default is None or value is None:
        return
    if kind == "int" and not value.is_integer():
        raise refusal(default.span, f"`{name}` is an `int`, but its default is not", "Use a whole number.")
    for bound, limit in known:
        if not RELATIONS[bound.operator](value, limit):
            cause = f"the default of `{name}` breaks its bound `{bound.span.text}`"
            raise refusal(default.span, cause, "Change the default or the bound.")


def check_statistic(statement: Syntax, has_design: bool = False) -> Statistic | None:
    node = statement.first("statistic")
    if node is None:
        return None
    name, *coding = node.parts
    if name.word in TABLE_PARTS and not (has_design and TABLE_PARTS[name.word] == statement.kind):
        cause = f"only the {TABLE_PARTS[name.word]} of a regression can come from `{name.word}`"
        fix = "Write `input y : vector(n) from response` and `design X : matrix(n, p) from features`."
        raise refusal(name.span, cause, fix)
    if name.word not in (known := (*STATISTICS, *(TABLE_PARTS if has_design else ()))):
        raise refusal(name.span, f"there is no statistic `{name.word}`", suggestion(name.word, known))
    if coding and coding[0].word != "spins":
        raise refusal(coding[0].span, "only `spins` can follow `of`", f"Write `from {name.word} of spins`.")
    return Statistic(name.word, bool(coding))


def _check_source(node: Syntax, declared: Type, given: InputStatement) -> None:
    """Refuse a parameter whose type is not what its statistic gives for the input's samples."""
    name, space = node.parts[0].word, given.space
    if name == "observed":
        return _check_mask(node, declared, given)
    classes = space.shape[:1] if space.kind == "stack" else ()
    kind, *sides = STATISTICS[name]
    if not sides and not classes:
        raise refusal(node.span, f"`{name}` needs an input that is a stack", f"Remove `from {name}`.")
    # The input fixes a side of the table only if it is itself made from that side.
    from_columns = given.statistic or space.is_symmetric
    columns = space.shape[-1] if from_columns or not declared.shape else declared.shape[-1]
    from_rows = given.statistic is not None and "rows" in STATISTICS[given.statistic.name]
    rows = space.shape[0] if from_rows else declared.shape[0] if declared.kind in ("matrix", "graph") else "n"
    shape = tuple(rows if side == "rows" else columns for side in sides)
    if classes and (stacked := _PER_CLASS.get(kind)):
        kind, shape = stacked, (*classes, *shape)
    wanted = Type(kind, shape)
    if declared != wanted:
        cause = f"`{name}` gives a `{wanted}` here, but the parameter is `{declared}`"
        raise refusal(node.span, cause, f"Declare the parameter as `{wanted}`.")


def _check_mask(node: Syntax, declared: Type, given: InputStatement) -> None:
    source = given.statistic.name if given.statistic else "rows"
    if given.space.kind not in ("vector", "matrix") or source != "rows":
        cause = "`observed` marks the cells of a vector or a matrix that is the data itself"
        raise refusal(node.span, cause, 'For other inputs, a fit takes missing="pairwise" or "complete".')
    if declared != given.space:
        cause = f"`observed` gives a `{given.space}` here, but the parameter is `{declared}`"
        raise refusal(node.span, cause, f"Declare the parameter as `{given.space}`.")
