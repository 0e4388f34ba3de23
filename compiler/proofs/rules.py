"""The tests of a reduction, as formulas that a paper could print."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import sympy

from cse.compiler.forms.notation import POWER, PRODUCT
from cse.compiler.forms.pieces import (
    Ball,
    Bounded,
    Box,
    Chain,
    Clique,
    Intersection,
    Member,
    Piece,
    RegisteredSet,
    RowDifferences,
    WeightedBall,
)
from cse.compiler.forms.symbols import (
    COORDINATE,
    INFINITY,
    ONE,
    ZERO,
    ArrayEntry,
    Formula,
    Test,
    Unsupported,
    assuming,
    compare,
    negated,
)
from cse.compiler.forms.term_patterns import ALL, SINGLE, Cell, join
from cse.compiler.proofs.names import Names
from cse.dsl import program as ast


@dataclass(frozen=True)
class Outside:
    """Says when `array` lies outside a sum of pieces on one cell, or with `relation` ">=" on its edge too.

    With `is_between`, the cell lies between two blocks, and so off the diagonal.
    """

    names: Names
    array: str
    is_between: bool = False
    relation: str = ">"

    def __call__(self, pieces: Sequence[Piece], unit: Cell) -> str:
        """For any cell of the pieces that lies in one `unit`."""
        if isinstance(meet := pieces[0], Intersection) and len(pieces) == 1:
            sums = [part.pieces if isinstance(part, Member) else (part,) for part in meet.parts]
            return ", or when ".join(self(each, unit) for each in sums)
        names = self.names.on(join(*(piece.cell for piece in pieces)))
        try:
            test = self._formula(names, pieces, on_diagonal=False)
            if names.context.mirrored and not self.is_between and not all(map(_is_uniform, pieces)):
                if names.cell["j"] != SINGLE:
                    raise Unsupported
                on = self._formula(names.on_diagonal(), pieces, on_diagonal=True)
                off = f"{names.index['i']} != {names.index['j']} and {test}" if test else ""
                test = ", or ".join(filter(None, [off, on and f"on the diagonal when {on}"]))
            if not test:
                return f"{names.of(self.array)} lies outside C, which it never does"
        except Unsupported:
            test = self._sentence(names, pieces)
        loose = [
            names.index[axis] + ("" if wide == ALL else f" in {names.on(unit).place(axis)}")
            if own == SINGLE
            else names.place(axis)
            for axis, own, wide in zip(names.context.axes, names.cell.values(), unit)
            if own != wide
        ]
        return f"{test} for some {' and '.join(loose)}" if loose else test

    def _sentence(self, names: Names, pieces: Sequence[Piece]) -> str:
        if len(pieces) == 1 and isinstance(pieces[0], RegisteredSet):
            return f"{names.of(self.array)} lies outside the set `{pieces[0].name}`"
        return f"the proximal map of the penalty on that cell does not send {names.of(self.array)} to 0"

    def _formula(self, names: Names, pieces: Sequence[Piece], on_diagonal: bool) -> str:
        def bounds(piece: Bounded | None) -> list[Formula]:
            ends = (
                [ZERO, ZERO]
                if piece is None
                else [end.on if on_diagonal else end.off for end in (piece.lower, piece.upper)]
            )
            return [self._between(names, end) for end in ends]

        box = next((piece for piece in pieces if isinstance(piece, Box)), None)
        match [piece for piece in pieces if piece is not box]:
            case []:
                test = names.by_cases(lambda *ends: self._interval(names, *ends), *bounds(box))
            case [Ball() | WeightedBall() as ball]:
                weights = ball.weights if isinstance(ball, WeightedBall) else ONE
                formulas = *bounds(box), bounds(ball)[1], self._between(names, weights)
                test = names.by_cases(lambda *each: self._ball(names, ball.order, *each), *formulas)
            case [Chain() | Clique() as steps]:
                return self._sums(names, steps, *bounds(box), *bounds(steps))
            case _:
                raise Unsupported
        ends = [
            end.off for piece in pieces if isinstance(piece, Bounded) for end in (piece.lower, piece.upper)
        ]
        is_ordered = self.is_between and any(end.has(_ABOVE) for end in ends)
        return f"{test}, taking {names.index['i']} < {names.index['j']}" if is_ordered else test

    def _between(self, names: Names, bound: Formula) -> Formula:
        if not self.is_between:
            return bound
        i, j = COORDINATE["i"], COORDINATE["j"]
        bound = assuming(bound, {j: i + sympy.Dummy(integer=True, positive=True)})
        if names.cell["j"] in (SINGLE, ALL):
            return bound
        first, second = (names.context.parameter(names.cell["j"], each) for each in (i, j))
        return assuming(bound, {second: first + sympy.Dummy(integer=True, positive=True)})

    def _interval(self, names: Names, lower: Formula, upper: Formula) -> str:
        entry, below = names.of(self.array), self.relation.replace(">", "<")
        if lower == upper and self.relation == ">":
            return f"{entry} != {names(upper)}"
        if lower == negated(upper) and not upper.is_infinite:
            return f"abs({entry}) {self.relation} {names(upper)}"
        sides = (f"{entry} {below} ", lower), (f"{entry} {self.relation} ", upper)
        return " or ".join(text + names(end) for text, end in sides if not end.is_infinite)

    def _ball(
        self, names: Names, order: float, lower: Formula, upper: Formula, radius: Formula, weights: Formula
    ) -> str:
        entries = names.of(self.array)

        def less(value: str, bound: Formula) -> str:
            sign, bound = ("+", -bound) if bound.could_extract_minus_sign() else ("-", bound)
            return f"{value} {sign} {names(bound, PRODUCT)}" if bound != 0 else value

        if radius.is_infinite or (lower.is_infinite and upper.is_infinite):
            return ""
        if lower == negated(upper):
            excess = entries if upper == 0 else f"max({less(f'abs({entries})', upper)}, 0)"
        else:
            sides = (entries, upper), (f"-{entries}", negated(lower))
            excess = f"max({', '.join(less(value, end) for value, end in sides if not end.is_infinite)}, 0)"
        scaled = excess if weights == 1 else f"{excess} * {names(1 / weights, PRODUCT)}"
        if weights != 1 and sympy.denom(1 / weights) != 1:
            scaled = f"{excess} / {names(weights, POWER)}"
        return f"{norm_text(scaled, order)} {self.relation} {names(radius)}"

    def _sums(self, names: Names, steps: Chain | Clique, *bounds: Formula) -> str:
        """A flow within these bounds exists unless some set of places holds more than can leave it."""
        lower, level, fall, rise = bounds
        varies = any(each.has(COORDINATE[steps.axis], Test, INFINITY) for each in bounds)
        if varies or lower != negated(level) or fall != negated(rise):
            raise Unsupported
        single = names.on((SINGLE,) * len(names.cell))
        index, length = (
            single.index[steps.axis],
            names.context.space.shape[names.context.axes.index(steps.axis)],
        )
        run = names.letter("T")
        cut = f"ends({run})" if isinstance(steps, Chain) else f"size({run}) * ({length} - size({run}))"
        terms = [
            f"{single(each, PRODUCT)} * {count}"
            for each, count in ((level, f"size({run})"), (rise, cut))
            if each != 0
        ]
        total = f"abs(sum({single.of(self.array)} for {index} in {run}))"
        test = f"{total} {self.relation} {' + '.join(terms) or 0}"
        if isinstance(steps, Clique):
            return f"{test} for some set {run} of values of {index}"
        meaning = f"{cut} counts the values of {index} next to it: 0, 1 or 2"
        return f"{test} for some run {run} of consecutive {index}, where {meaning}"


_ABOVE = compare(COORDINATE["i"], "<", COORDINATE["j"])


def _is_uniform(piece: Piece) -> bool:
    return not isinstance(piece, Bounded) or piece.is_uniform


def cells_text(names: Names, cell: Cell) -> str:
    if set(cell) == {SINGLE}:
        return "single entries"
    return "one cell" if set(cell) == {ALL} else f"the cells {names.on(cell).of('z')}"


def interval_text(names: Names, subject: str, lower: Formula, upper: Formula) -> str:
    if lower == upper:
        return f"{subject} == {names(upper)}"
    if lower == -upper:
        return f"abs({subject}) <= {names(upper)}"
    if upper == INFINITY:
        return f"{subject} >= {names(lower)}"
    return f"{'' if lower == -INFINITY else f'{names(lower)} <= '}{subject} <= {names(upper)}"


def norm_text(entries: str, order: float) -> str:
    return f"norm({entries})" if order == 2 else f"norm({entries}, {'1' if order == 1 else 'inf'})"


def fusion_test(names: Names, piece: RowDifferences) -> str:
    """When a set of rows may be replaced by its mean."""
    context, first, rows = names.context, names.index["i"], names.letter("F")
    names.taken -= {names.index.get("j", "")}  # the columns need no name here
    second, third = names.new([*names.written["i", ast.Position], "j"]), names.new("k")
    i, j = COORDINATE["i"], COORDINATE["j"]
    pair = {i: sympy.Symbol(first), j: sympy.Symbol(second)}

    def row(index: str) -> str:
        return f"{names.input}[{index}{',:' if context.space.kind == 'matrix' else ''}]"

    difference = f"{row(first)} - {row(second)}"
    size = norm_text(difference, {1: math.inf, 2: 2}.get(int(min(piece.order, 3)), 1))
    size = size if context.space.kind == "matrix" else f"abs({difference})"
    factor, rest = piece.weight.as_independent(i, j, as_Add=False)
    bound, where = f"size({rows})", ""
    if rest != 1:
        is_entry = isinstance(rest, ArrayEntry) and rest.args == (i, j) and rest.name in context.types
        weight = rest.name if is_entry and context.types[rest.name].kind != "matrix" else names.letter("w")
        if not is_entry or weight != rest.name:
            where = (
                f", where {weight} is symmetric and is {names(rest.xreplace(pair))} for {first} < {second}"
            )
        others = f"abs({weight}[{first},{third}] - {weight}[{second},{third}]) for {third} outside {rows}"
        bound = f"{bound} * {weight}[{first},{second}] - sum({others})"
        bound = bound if factor == 1 else f"({bound})"
    bound = bound if factor == 1 else f"{names(factor, PRODUCT)} * {bound}"
    members = "rows" if context.space.kind == "matrix" else "entries"
    test = f"{size} <= {bound} for all {first} != {second} in {rows}{where}"
    return f"replace a set {rows} of {members} by its mean when {test}"
