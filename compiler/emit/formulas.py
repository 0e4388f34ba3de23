"""sympy formulas as NumPy code on a layout."""

import sympy

from cse.compiler.dense import dense_code, number_code, scalar_code, size_code
from cse.compiler.forms.notation import ATOM, POWER, PRODUCT, Printed, Printer
from cse.compiler.forms.stable import Stable
from cse.compiler.forms.symbols import (
    COORDINATE,
    DECLARED,
    INFINITY,
    ArrayEntry,
    ConstantEntry,
    Formula,
    GroupSizeEntry,
    RowCount,
    RowTotal,
    ScalarConstant,
    ScalarParameter,
    T,
    When,
)


class NumpyPrinter(Printer):
    """Reads array parameters on the layout that `at` names. `names` holds local variables for some parts."""

    def __init__(self, at: str, names: dict[Formula, str] | None = None) -> None:
        self.at, self.names = at, names or {}

    def number(self, value: float) -> str:
        return "np.nan" if value != value else number_code(value)

    def symbol(self, symbol: Formula) -> str:
        if symbol in self.names:
            return self.names[symbol]
        if symbol in COORDINATE.values():
            return f'{self.at}.axis("{symbol.name}")'
        if isinstance(symbol, RowCount):
            return "params._design.total_weight"
        if isinstance(symbol, ScalarConstant):
            return dense_code(symbol.node)
        return size_code(symbol.name) if isinstance(symbol, ScalarParameter) else symbol.name

    def entry(self, entry: ArrayEntry) -> str:
        if entry in self.names:
            return self.names[entry]
        if isinstance(entry, GroupSizeEntry):
            return f"np.bincount(params.{entry.partition})[{self(entry.args[0])}]"
        array = dense_code(entry.node) if isinstance(entry, ConstantEntry) else f"params.{entry.name}"
        if all(place in COORDINATE.values() for place in entry.args):
            return f'{self.at}.read({array}, "{"".join(place.name for place in entry.args)}")'
        return f"pick({array}, {', '.join(map(self, entry.args))})"

    def test(self, comparison: str) -> Printed:
        return f"1.0 * ({comparison})", PRODUCT

    def quotient(self, top: Formula, bottom: Formula) -> Printed:
        return self.call("ratio", top, bottom)

    def product(self, factors: list[Formula]) -> Printed:
        """`times` keeps an infinite weight infinite at a factor of 0."""
        arrays = [f for f in factors if isinstance(f, ArrayEntry) and f not in self.names]
        others = sympy.Mul(*(f for f in factors if f not in arrays[-1:]))
        if not others.is_number and not any(f.has(T) for f in factors):
            if arrays:
                return self.call("times", others, arrays[-1])
            if others.has(INFINITY):
                return self.call("times", factors[0], sympy.Mul(*factors[1:]))
        return super().product(factors)

    def power(self, base: Formula, exponent: Formula) -> Printed:
        if exponent == sympy.S.Half:
            return self.call("np.sqrt", base)
        if not exponent.is_Integer:
            return self.call("np.float_power", base, exponent)
        return f"{self(base, ATOM)} ** {self(exponent, ATOM)}", POWER

    def function(self, formula: Formula) -> Printed:
        if isinstance(formula, sympy.Heaviside):
            return self.call("np.heaviside", formula.args[0], sympy.S.Half)
        if isinstance(formula, RowTotal):
            space = f"{self.at}.space"
            return f"np.repeat(np.resize({self(formula.args[0])}, {space}).sum(axis=1), {space}[1])", ATOM
        if isinstance(formula, Stable):
            return self.call(f"functions.{formula.func.__name__}", *formula.args)
        if formula.func in DECLARED:
            return self.call(scalar_code(DECLARED[formula.func]), *formula.args)
        return self.call(_DERIVED.get(formula.func, f"np.{formula.func.__name__}"), *formula.args)


# What normal forms, derivatives and inverses bring in, where NumPy has no function of the same name.
_DERIVED = {
    When: "np.where",
    sympy.asinh: "np.arcsinh",
    sympy.acosh: "np.arccosh",
    sympy.atanh: "np.arctanh",
}
