"""Building small programs, and printing typed ones."""

from pathlib import Path

from cse.dsl import program as typed
from cse.dsl.diagnostics import Source
from cse.dsl.loader import read_programs

GOLDEN = Path(__file__).parent / "golden" / "language"
SPACES = ("vector", "symmetric", "matrix", "stack")
VOCABULARY = typed.Vocabulary(
    groups={
        "none": SPACES,
        "signs": SPACES,
        "switching": ("symmetric", "stack"),
        "row_column_signs": ("matrix",),
        "orthogonal": ("vector", "symmetric", "matrix"),
        "permutations": ("vector", "matrix"),
    },
    sets={"sorted_ball": 1},
    atoms={"huber": 2},
)


def read(text, name="test.cse", folder=None, vocabulary=VOCABULARY):
    return read_programs(Source(name, text), vocabulary, folder)


def estimator(support="z == 0", generator="sum_squares(theta)", space="vector(n)", extra=""):
    return f"""estimator e {{
  input x : {space}
  param lam >= 0
  {extra}
  generator {generator}
  symmetry none
  support {support}
}}
"""


def outline(program):
    """Every field of a typed program, a statement to a line."""
    lines = [*map(show, (program.input, *program.parameters, program.generator, program.symmetry))]
    if program.design:
        lines[1:1] = [show(program.design), f"unknown theta : {show(program.space)}"]
    if program.is_loss:
        lines[-2] = lines[-2].replace("generator", "loss", 1)
    lines += [f"support {show(program.support)}", *map(show, program.outputs)]
    return "\n  ".join([f"estimator {program.name} {program.description!r}", *lines]) + "\n"


def show(node):
    match node:
        case tuple():
            return ", ".join(map(show, node))
        case typed.Number(value):
            return f"{value:g}"
        case typed.Unknown(name) | typed.Given(name) | typed.PartValue(name):
            return name
        case typed.IndexValue(name):
            return f"#{name}"
        case typed.GroupSize(index, partition):
            return f"size({index} of {partition})"
        case typed.Negate(operand):
            return f"(-{show(operand)})"
        case typed.Binary(operator, left, right) | typed.Condition(left, operator, right):
            return f"({show(left)} {operator} {show(right)})"
        case typed.Call(name, arguments) | typed.Registered(name, arguments):
            return f"{name}({show(arguments)})"
        case typed.Position(index, offset):
            return str(offset) if index is None else f"{index}{offset:+}" if offset else index
        case typed.Members(index, partition):
            return f"{index} of {partition}"
        case typed.All():
            return ":"
        case typed.Entry(array, subscripts):
            return f"{show(array)}[{show(subscripts)}]"
        case typed.Index(name, size, partition):
            return f"{name} in {partition}" if partition else f"{name} < {size}"
        case typed.Sum(body):
            return f"sum({show(body)}{_range(node)})"
        case typed.Constraint(left, operator, right):
            return f"{show(left)} {operator} {show(right)}{_range(node)}"
        case typed.Constrained(constraints):
            return "{ " + "; ".join(map(show, constraints)) + " }"
        case typed.Polar(constraints):
            return f"polar({'; '.join(map(show, constraints))})"
        case typed.Minkowski(parts):
            return "(" + " + ".join(map(show, parts)) + ")"
        case typed.Parts(parts):
            return "; ".join(f"part {p.name} : {show(p.space)} in {show(p.support)}" for p in parts)
        case typed.Scaled(factor, base):
            return f"{show(factor)} * {show(base)}"
        case typed.Slope(weights):
            return f"slope({show(weights)})"
        case typed.Dual(penalty):
            return f"dual({show(penalty)})"
        case typed.Type(kind, shape, groups):
            return kind + (str(list(shape)) if shape else "") + (f" in {groups}" if groups else "")
        case typed.Statistic(name, of_spins):
            return name + " of spins" * of_spins
        case typed.Bound(operator, limit):
            return f"{operator} {show(limit)}"
        case typed.InputStatement(name, space, statistic, weights):
            return f"input {name} : {show(space)}{_part('from', statistic)}{_part('weighted by', weights)}"
        case typed.DesignStatement(name, kind, statistic, has_intercept):
            return (
                f"design {name} : {show(kind)}{_part('from', statistic)}" + " with intercept" * has_intercept
            )
        case typed.Parameter(name, kind, bounds, default, statistic):
            options = _part("with", bounds) + _part("default", default) + _part("from", statistic)
            return f"param {name} : {show(kind)}{options}"
        case typed.Generator(formula, constraints):
            return f"generator {show(formula)}{_part('subject to', constraints)}"
        case typed.Symmetry(group):
            return f"symmetry {group}"
        case typed.OutputStatement(name, value):
            return f"output {name} : {list(value.shape)} = {show(value)}"
    return node


def _part(label, node):
    return f" {label} {show(node)}" if node else ""


def _range(binder):
    return _part("over", binder.indices) + _part("if", binder.conditions)
