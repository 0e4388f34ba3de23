"""Formulas of the normal forms, in the names and indices that the program's author chose."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence

import sympy

from cse.compiler.forms.notation import ATOM, POWER, PRODUCT, Printed, Printer
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.symbols import (
    COORDINATE,
    ONE,
    ZERO,
    ArrayEntry,
    Formula,
    GroupSizeEntry,
    RowTotal,
    Test,
    Unsupported,
    When,
    compare,
)
from cse.compiler.forms.term_patterns import ALL, SINGLE, Cell
from cse.dsl import program as ast
from cse.dsl.traversal import names_read, walk

# A rule with more cases than this is no help as a formula.
MOST_TESTS = 4
_OPPOSITE = {"<": ">=", "<=": ">", "==": "!=", "!=": "=="}


class Names(Printer):
    """`index` and `group` name the index and the group along each axis. Formulas are read on a `cell`."""

    def __init__(self, context: ProgramContext) -> None:
        program = context.program
        self.context, self.input, self.cell = context, program.input.name, dict.fromkeys(context.axes, SINGLE)
        self.taken = {*program.types, *names_read(program)}
        subscripts = [
            node.subscripts
            for statement in (program.support, program.generator)
            for node in walk(statement)
            if isinstance(node, ast.Entry) and len(node.subscripts) == len(self.cell)
            if isinstance(node.array, ast.Unknown) and node.array.name != "eta"
        ]
        # One that names every axis apart comes first, as z[i,j] does before z[i,i] and z[i,:].
        subscripts.sort(key=lambda places: -len({place.index for place in places} - {None}))
        self.written = {
            (axis, kind): [
                str(places[k].index)
                for places in subscripts
                if isinstance(places[k], kind) and places[k].index
            ]
            for k, axis in enumerate(context.axes)
            for kind in (ast.Position, ast.Members)
        }
        self.index = {axis: self.new([*self.written[axis, ast.Position], axis]) for axis in context.axes}
        self.group = {axis: self.new([*self.written[axis, ast.Members], *"gh"]) for axis in context.axes[-2:]}

    def new(self, wanted: Iterable[str]) -> str:
        """The first of these that names nothing else, or another letter."""
        spare = (letter + "'" * primes for primes in range(9) for letter in "klmuvw")
        name = next(name for names in (wanted, spare) for name in names if name not in self.taken)
        self.taken.add(name)
        return name

    def letter(self, wanted: str) -> str:
        """A name for something that a rule brings in."""
        return next(name for primes in range(9) if (name := wanted + "'" * primes) not in self.taken)

    def on(self, cell: Cell) -> "Names":
        names = copy.copy(self)
        names.cell = dict(zip(self.context.axes, cell))
        return names

    def on_diagonal(self) -> "Names":
        names = copy.copy(self)
        names.index = {**self.index, "j": self.index["i"]}
        return names

    def along_rows(self) -> "Names":
        """For formulas of eta, whose axes are not those of theta."""
        program, names = self.context.program, copy.copy(self)
        entries = [node for node in walk(program.generator) if isinstance(node, ast.Entry)]
        rows = [entry.subscripts for entry in entries if entry.array.shape == program.input.space.shape]
        names.taken = self.taken - {*self.index.values()}
        names.index = {
            axis: names.new([*(str(p.index) for row in rows for p in row[k : k + 1] if p.index), axis])
            for k, axis in enumerate("ij")
        }
        names.cell = dict.fromkeys("ij", SINGLE)
        return names

    def place(self, axis: str) -> str:
        tag = self.cell[axis]
        return self.index[axis] if tag == SINGLE else ":" if tag == ALL else self.group.get(axis, "g")

    def of(self, array: str) -> str:
        """The cell of this array, as in `x[:,j]`."""
        places = [self.place(axis) for axis in self.context.axes]
        return array if set(places) == {":"} else f"{array}[{','.join(places)}]"

    def _axis(self, formula: Formula) -> str | None:
        return next((axis for axis in self.cell if formula == COORDINATE[axis]), None)

    def symbol(self, symbol: Formula) -> str:
        if not (axis := self._axis(symbol)):
            return symbol.name
        if self.place(axis) != self.index[axis]:  # it has no one value on the cell
            raise Unsupported
        return self.index[axis]

    def entry(self, entry: ArrayEntry) -> str:
        if isinstance(entry, GroupSizeEntry):
            return f"size({self(entry.args[0])})"
        axes = [self._axis(argument) for argument in entry.args]
        if len(axes) == 1 and axes[0] and self.cell[axes[0]] == entry.name:
            return self.place(axes[0])
        places = [self.place(axis) if axis else self(argument) for axis, argument in zip(axes, entry.args)]
        return entry.name if set(places) == {":"} else f"{entry.name}[{','.join(places)}]"

    def _print(self, formula: Formula) -> Printed:
        if formula == sympy.E:
            return "exp(1)", ATOM
        if formula.is_number and not formula.is_Number and formula.is_real:
            return self.compound(formula)
        factor, rest = formula.as_coeff_Mul()
        # A fraction such as 1/2 or 1/3 stays one, and a decimal such as 0.1 stays one too.
        if (
            factor.is_Rational
            and factor > 0
            and factor.q > 1
            and (10**9 % factor.q or (rest != 1 and factor.q < 5))
        ):
            top, bottom = sympy.fraction(factor.p * rest)
            below = str(factor.q) if bottom == 1 else f"({factor.q} * {self(bottom, POWER)})"
            return f"{self(top, PRODUCT)} / {below}", PRODUCT
        return super()._print(formula)

    def test(self, comparison: str) -> Printed:
        return f"(1 if {comparison} else 0)", ATOM

    def function(self, formula: Formula) -> Printed:
        if isinstance(formula, When):
            tests, chosen, otherwise = formula.args
            holds = " and ".join(
                self.condition(test) if isinstance(test, Test) else f"{self(test)} != 0"
                for test in sympy.Mul.make_args(tests)
            )
            return f"({self(chosen)} if {holds} else {self(otherwise)})", ATOM
        if isinstance(formula, RowTotal):
            return f"sum({self(formula.args[0])} for {self(COORDINATE['j'])})", ATOM
        if isinstance(formula, sympy.Max | sympy.Min):
            name = formula.func.__name__.lower()
            return (
                f"{name}({', '.join(sorted(map(self, formula.args), key=lambda text: text[0].isdigit()))})",
                ATOM,
            )
        return super().function(formula)

    def condition(self, test: Test, holds: bool = True) -> str:
        sides, relation = test.sides, test.operator if holds else _OPPOSITE[test.operator]
        if sides[0].is_number:
            sides, relation = sides[::-1], relation.translate(str.maketrans("<>", "><"))
        return f"{self(sides[0])} {relation} {self(sides[1])}"

    def by_cases(self, text: Callable[..., str], *formulas: Formula) -> str:
        """`text(*formulas)`, for each outcome of the conditions in them. Empty where it can never hold."""
        if len({test for formula in formulas for test in formula.atoms(Test)}) > MOST_TESTS:
            raise Unsupported
        cases: dict[str, list[str]] = {}
        for conditions, decided in self._outcomes(formulas):
            cases.setdefault(text(*decided), []).append(" and ".join(conditions))
        if "" in cases:
            return ", or ".join(f"{case} and {' or '.join(cases[case])}" for case in cases if case)
        # The case that is longest to state needs no stating.
        *stated, last = sorted(cases, key=lambda case: len(cases[case]))
        parts = [f"{case} if {', or '.join(cases[case])}" for case in stated]
        return f"{', '.join(parts)}, and otherwise {last}" if parts else last

    def _outcomes(self, formulas: Sequence[Formula]) -> Iterator[tuple[list[str], Sequence[Formula]]]:
        tests = sorted({test for formula in formulas for test in formula.atoms(Test)}, key=str)
        if not tests:
            yield [], formulas
            return
        test = tests[0]
        opposite = compare(test.args[0], _OPPOSITE[test.operator], ZERO)
        for value in (ONE, ZERO):
            decided = [formula.xreplace({test: value, opposite: 1 - value}) for formula in formulas]
            for conditions, rest in self._outcomes(decided):
                yield [self.condition(test, value == 1), *conditions], rest
