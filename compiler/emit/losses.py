"""The arithmetic of a loss, as loops that numba compiles and LLVM vectorises.

The rows are the innermost loop, and nothing in it branches. `cse.runtime.generators.regression.Loss` says
what the arrays hold.
"""

import textwrap

import sympy

from cse.compiler.emit.writer import Writer
from cse.compiler.forms.losses import RowLoss, RowTerm
from cse.compiler.forms.notation import ATOM, POWER, PRODUCT, Printed, Printer
from cse.compiler.forms.stable import derivative, unclipped
from cse.compiler.forms.symbols import (
    COORDINATE,
    ArrayEntry,
    Formula,
    ParameterEntry,
    ScalarParameter,
    T,
    When,
)

TOTAL, SHARE = sympy.symbols("total share", real=True)
# A row's norm is taken to be at least this, since its slope and curvature divide by it.
LEAST_NORM = 1e-50
_NAMES = {sympy.Max: "maximum", sympy.Min: "minimum", sympy.Heaviside: "step"}


class ScalarPrinter(Printer):
    def number(self, value: float) -> str:
        return repr(value) if abs(value) < float("inf") else f'float("{value}")'

    def power(self, base: Formula, exponent: Formula) -> Printed:
        if exponent.is_Integer:
            return f"{self(base, ATOM)} ** {exponent}", POWER
        if exponent == sympy.S.Half:
            return self.call("elementary.sqrt", base)
        if (2 * exponent).is_Integer:
            return self.product([base ** (exponent - sympy.S.Half), sympy.sqrt(base)])
        return self.call("elementary.power", base, exponent)

    def function(self, formula: Formula) -> Printed:
        first, *rest = formula.args
        if isinstance(formula, sympy.Abs):
            return self.call("abs", first)
        if isinstance(formula, When):
            return f"elementary.where({self(first, PRODUCT)} != 0, {', '.join(map(self, rest))})", ATOM
        if isinstance(formula, unclipped):
            return f"elementary.where(abs({self(first)}) <= {self(rest[0])}, 1.0, 0.0)", ATOM
        if isinstance(formula, sympy.Max | sympy.Min):
            rest = [formula.func(*rest)]
        name = _NAMES.get(formula.func, formula.func.__name__)
        return self.call(f"elementary.{name}", first, *([] if name == "step" else rest))


show = ScalarPrinter()


class LossCode:
    """Writes a loss. The parts without eta become its `data` if they vary by entry, else its `constants`."""

    def __init__(self, loss: RowLoss) -> None:
        self.data: dict[Formula, Formula] = {}
        self.constants: dict[Formula, Formula] = {}
        slope = derivative(loss.entry)
        planes = {"VALUE": loss.entry, "SLOPE": slope, "CURVATURE": derivative(slope)}
        self.is_quadratic = loss.row is None and not planes["CURVATURE"].has(T)
        self.loops = self._coupled(loss.row, planes) if loss.row else self._by_entry(_stores(planes))

    def write(self, writer: Writer, name: str, about: str) -> None:
        constants = [f"{symbol} = constants[{k}]" for k, symbol in enumerate(self.constants.values())]
        head = "columns, rows = eta.shape", *constants
        writer.function(f"{name}(eta, data, constants, out)", about, *head, *self.loops)

    def _coupled(self, row: RowTerm, planes: dict[str, Formula]) -> list[str]:
        """The row's total waits in the coupling's plane, until the last loop replaces it."""
        total = "out[COUPLING, 0, i]"
        outer = [row.outer, first := derivative(row.outer), derivative(first)]
        value, first, second = (formula.xreplace({T: TOTAL}) for formula in outer)
        direction = derivative(row.inner)
        bend, reads = derivative(direction), {TOTAL: total}
        if row.kind == "logsumexp":
            loops = self._logsumexp(row.inner, total)
            bend, direction, second = SHARE * (bend + direction**2), SHARE * direction, second - first
            reads[SHARE] = "out[DIRECTION, k, i]"
        else:
            loops = _over_rows([f"{total} = 0.0"]) + self._by_entry({f"{total} +=": row.inner})
        if row.kind == "root":
            loops += _over_rows([f"{total} = elementary.maximum(elementary.sqrt({total}), {LEAST_NORM})"])
            first, second = first / (2 * TOTAL), (second - first / TOTAL) / (4 * TOTAL**2)
        planes = planes | {
            "SLOPE": planes["SLOPE"] + first * direction,
            "CURVATURE": planes["CURVATURE"] + first * bend,
            "DIRECTION": direction,
        }
        if direction == SHARE:
            del planes["DIRECTION"]
        last = self._body({"out[VALUE, 0, i] +=": value, f"{total} =": second}, reads, "0")
        return loops + self._by_entry(_stores(planes), reads) + _over_rows(last)

    def _logsumexp(self, exponent: Formula, total: str) -> list[str]:
        """Leaves each entry's share as the direction. The row's first value serves as scratch space."""
        peak, term = "out[VALUE, 0, i]", "out[DIRECTION, k, i]"
        highest = [*self._body({f"{term} =": exponent}), f"{peak} = elementary.maximum({peak}, {term})"]
        shifted = [f"term = elementary.exp({term} - {peak})", f"{term} = term", f"{total} += term"]
        return [
            *_over_rows([f"{peak} = -1e308", f"{total} = 0.0"]),
            *_over_entries(highest),
            *_over_entries(shifted),
            *_over_rows(
                [f"added = {total}", f"{total} = {peak} + elementary.log(added)", f"{peak} = 1.0 / added"]
            ),
            *_over_entries([f"{term} *= {peak}"]),
        ]

    def _by_entry(self, stores: dict[str, Formula], reads: dict[Formula, str] | None = None) -> list[str]:
        return _over_entries(self._body(stores, reads))

    def _body(
        self, stores: dict[str, Formula], reads: dict[Formula, str] | None = None, k: str = "k"
    ) -> list[str]:
        formulas = [self._hoisted(formula) for formula in stores.values()]
        data = {symbol: f"data[{m}, {k}, i]" for m, symbol in enumerate(self.data.values())}
        used = sympy.Tuple(*formulas).free_symbols
        loads = {T: "eta[k, i]", **data, **(reads or {})}
        shared, formulas = sympy.cse(formulas, sympy.numbered_symbols("part_", real=True))
        return [
            *(f"{symbol} = {source}" for symbol, source in loads.items() if symbol in used),
            *(f"{symbol} = {show(formula)}" for symbol, formula in shared),
            *(f"{target} {show(formula)}" for target, formula in zip(stores, formulas)),
        ]

    def _hoisted(self, formula: Formula) -> Formula:
        if formula.is_number or formula in (T, TOTAL, SHARE):
            return formula
        is_arithmetic = formula.is_Add or formula.is_Mul or (formula.is_Pow and formula.exp.is_Integer)
        if is_arithmetic or formula.has(T, TOTAL, SHARE):
            return formula.func(*map(self._hoisted, formula.args))
        varies = formula.has(ArrayEntry, *COORDINATE.values())
        table, stem = (self.data, "given") if varies else (self.constants, "constant")
        # No name of ours ends in an underscore, so a program's cannot hide one.
        own = f"{formula.name}_" if isinstance(formula, ParameterEntry | ScalarParameter) else None
        is_free = own and own not in map(str, table.values())
        return table.setdefault(formula, sympy.Symbol(own if is_free else f"{stem}_{len(table)}", real=True))


def _stores(planes: dict[str, Formula]) -> dict[str, Formula]:
    return {f"out[{plane}, k, i] =": formula for plane, formula in planes.items()}


def _over_rows(body: list[str]) -> list[str]:
    return ["for i in range(rows):", textwrap.indent("\n".join(body), "    ")]


def _over_entries(body: list[str]) -> list[str]:
    return ["for k in range(columns):", textwrap.indent("\n".join(_over_rows(body)), "    ")]
