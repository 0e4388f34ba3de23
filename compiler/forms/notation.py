"""Formulas and expressions as text, in the notation of the language."""

import sympy

from cse.compiler.forms.symbols import ArrayEntry, Formula, Test
from cse.dsl import program as ast

# How tightly a piece of text binds.
SUM, PRODUCT, POWER, ATOM = range(4)
Printed = tuple[str, int]


class Printer:
    """Takes a formula apart and places the brackets. Printers of code override how parts are written."""

    def __call__(self, formula: Formula, context: int = SUM) -> str:
        text, strength = self._print(formula)
        return f"({text})" if strength < context else text

    def _print(self, formula: Formula) -> Printed:
        if formula.is_number:
            value = float(formula) if formula.is_extended_real else float("nan")
            return self.number(value), SUM if value < 0 else ATOM
        return self.compound(formula)

    def compound(self, formula: Formula) -> Printed:
        if formula.is_Symbol:
            return self.symbol(formula), ATOM
        if isinstance(formula, ArrayEntry):
            return self.entry(formula), ATOM
        if formula.is_Add:
            first, *rest = formula.as_ordered_terms()
            signed = [
                f"- {self(-p, PRODUCT)}" if p.could_extract_minus_sign() else f"+ {self(p)}" for p in rest
            ]
            return " ".join([self(first), *signed]), SUM
        if formula.is_Mul or (formula.is_Pow and formula.exp.is_negative):
            if formula.could_extract_minus_sign() and formula.as_coeff_Mul()[0] < 0:
                return f"-{self(-formula, PRODUCT)}", SUM
            factors = formula.as_ordered_factors()
            below = [1 / f for f in factors if f.is_Pow and f.exp.is_negative]
            above = [f for f in factors if not (f.is_Pow and f.exp.is_negative)]
            return self.quotient(sympy.Mul(*above), sympy.Mul(*below)) if below else self.product(above)
        if formula.is_Pow:
            return self.power(formula.base, formula.exp)
        if isinstance(formula, Test):
            return self.test(f" {formula.operator} ".join(map(self, formula.sides)))
        return self.function(formula)

    def call(self, name: str, *arguments: Formula) -> Printed:
        return f"{name}({', '.join(map(self, arguments))})", ATOM

    def number(self, value: float) -> str:
        return repr(value + 0.0).removesuffix(".0")

    def symbol(self, symbol: Formula) -> str:
        return symbol.name

    def entry(self, entry: ArrayEntry) -> str:
        return f"{entry.name}[{','.join(map(self, entry.args))}]"

    def test(self, comparison: str) -> Printed:
        return f"[{comparison}]", ATOM

    def quotient(self, top: Formula, bottom: Formula) -> Printed:
        return f"{self(top, PRODUCT)} / {self(bottom, POWER)}", PRODUCT

    def product(self, factors: list[Formula]) -> Printed:
        return " * ".join(self(factor, PRODUCT) for factor in factors), PRODUCT

    def power(self, base: Formula, exponent: Formula) -> Printed:
        if exponent == sympy.S.Half:
            return self.call("sqrt", base)
        return f"{self(base, ATOM)}^{self(exponent, ATOM)}", POWER

    def function(self, formula: Formula) -> Printed:
        return self.call(formula.func.__name__.lower(), *formula.args)


readable = Printer()


def spelled(node: ast.Node | ast.Subscript) -> str:
    """An expression as a program could write it. Its span will not do, as the checker rewrites some."""
    match node:
        case ast.Number(value):
            return readable.number(value)
        case (
            ast.Given(name)
            | ast.Unknown(name)
            | ast.PartValue(name)
            | ast.IndexValue(name)
            | ast.Members(name)
        ):
            return name
        case ast.GroupSize(index):
            return f"size({index})"
        case ast.Negate(operand):
            return f"(-{spelled(operand)})"
        case ast.Binary(operator, left, right):
            return f"({spelled(left)} {operator} {spelled(right)})"
        case ast.Call(ast.PADDED, (array,)):
            return spelled(array)
        case ast.Call(function, arguments):
            return f"{ast.SPELLINGS.get(function, function)}({', '.join(map(_bare, arguments))})"
        case ast.Entry(array, subscripts):
            return f"{spelled(array)}[{','.join(map(spelled, subscripts))}]"
        case ast.Position(index, offset):
            return f"{index}{offset:+d}" if index and offset else index or str(offset)
        case ast.Sum(body, _, conditions):
            tests = " and ".join(f"{spelled(c.left)} {c.operator} {spelled(c.right)}" for c in conditions)
            return f"sum({_bare(body)}{tests and ' for '}{tests})"
    return ":"


def _bare(node: ast.Expr) -> str:
    """With no brackets round the whole."""
    return spelled(node)[1:-1] if isinstance(node, ast.Binary | ast.Negate) else spelled(node)
