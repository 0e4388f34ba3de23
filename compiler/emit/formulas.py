"""sympy formulas as NumPy code on a layout, or as text for a proof."""

import sympy
from sympy.core.function import AppliedUndef

from cse.compiler.emit.dense import number_code
from cse.compiler.forms.symbols import COORDINATE, INFINITY, Formula, T, Test, When

_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_NUMPY = {
    "Abs": "abs",
    "Max": "maximum",
    "Min": "minimum",
    "asinh": "arcsinh",
    "atanh": "arctanh",
    "acosh": "arccosh",
}


class Printer:
    """Code that reads array parameters on the layout that `at` names; with none, the language's notation."""

    def __init__(self, at: str | None, names: dict[Formula, str] | None = None) -> None:
        self.at, self.names = at, names or {}

    def __call__(self, formula: Formula, context: int = _SUM) -> str:
        text, strength = self._print(formula)
        return f"({text})" if strength < context else text

    def _call(self, name: str, *arguments: Formula) -> tuple[str, int]:
        return f"{name}({', '.join(map(self, arguments))})", _ATOM

    def _print(self, formula: Formula) -> tuple[str, int]:
        if formula in self.names:
            return self.names[formula], _ATOM
        if formula.is_number:
            return self._number(formula)
        if formula.is_Symbol:
            if formula in COORDINATE.values() and self.at:
                return f'{self.at}.axis("{formula.name}")', _ATOM
            return (formula.name if self.at else formula.name.replace("params.", "")), _ATOM
        if isinstance(formula, AppliedUndef):
            return self._parameter(formula), _ATOM
        if formula.is_Add:
            first, *rest = formula.as_ordered_terms()
            signed = [
                f"- {self(-p, _PRODUCT)}" if p.could_extract_minus_sign() else f"+ {self(p)}" for p in rest
            ]
            return " ".join([self(first), *signed]), _SUM
        if formula.is_Mul or (formula.is_Pow and formula.exp.is_negative):
            return self._product(formula)
        if formula.is_Pow:
            return self._power(formula)
        if isinstance(formula, Test):
            left = sympy.Add(
                *(p for p in sympy.Add.make_args(formula.args[0]) if not p.could_extract_minus_sign())
            )
            comparison = f"{self(left)} {formula.operator} {self(left - formula.args[0])}"
            return (f"1.0 * ({comparison})", _PRODUCT) if self.at else (f"[{comparison}]", _ATOM)
        return self._function(formula)

    def _number(self, formula: Formula) -> tuple[str, int]:
        value = float(formula) if formula.is_extended_real else float("nan")
        text = "np.nan" if value != value else number_code(value)
        return (text if self.at else text.replace("np.", "")), _SUM if value < 0 else _ATOM

    def _parameter(self, formula: Formula) -> str:
        name, places = formula.name, formula.args
        if name.startswith("size of "):
            partition = name.removeprefix("size of ")
            return f"np.bincount({partition})[{self(places[0])}]" if self.at else "size(g)"
        if not self.at:
            return f"{name.replace('params.', '')}[{','.join(map(self, places))}]"
        if all(place in COORDINATE.values() for place in places):
            return f'{self.at}.read({name}, "{"".join(place.name for place in places)}")'
        return f"pick({name}, {', '.join(map(self, places))})"

    def _product(self, formula: Formula) -> tuple[str, int]:
        if formula.could_extract_minus_sign() and formula.as_coeff_Mul()[0] < 0:
            return f"-{self(-formula, _PRODUCT)}", _SUM
        factors = formula.as_ordered_factors()
        below = [1 / f for f in factors if f.is_Pow and f.exp.is_negative]
        above = [f for f in factors if not (f.is_Pow and f.exp.is_negative)]
        if below:
            top, bottom = sympy.Mul(*above), sympy.Mul(*below)
            return (
                self._call("ratio", top, bottom)
                if self.at
                else (f"{self(top, _PRODUCT)} / {self(bottom, _POWER)}", _PRODUCT)
            )
        arrays = [f for f in above if isinstance(f, AppliedUndef) and f not in self.names]
        others = sympy.Mul(*(f for f in above if f not in arrays[-1:]))
        if self.at and not others.is_number and (arrays or formula.has(INFINITY)) and not formula.has(T):
            return self._call(
                "times", *((others, arrays[-1]) if arrays else (above[0], sympy.Mul(*above[1:])))
            )
        return " * ".join(self(factor, _PRODUCT) for factor in above), _PRODUCT

    def _power(self, formula: Formula) -> tuple[str, int]:
        if formula.exp == sympy.S.Half:
            return self._call("np.sqrt" if self.at else "sqrt", formula.base)
        if self.at and not formula.exp.is_Integer:
            return self._call("np.float_power", formula.base, formula.exp)
        return f"{self(formula.base, _ATOM)}{' ** ' if self.at else '^'}{self(formula.exp, _ATOM)}", _POWER

    def _function(self, formula: Formula) -> tuple[str, int]:
        name, inner = type(formula).__name__, formula.args[0]
        if not self.at:
            return self._call(name.lower(), *formula.args)
        if isinstance(formula, When):
            return self._call("np.where", *formula.args)
        if isinstance(formula, sympy.Heaviside):
            return self._call("np.heaviside", inner, sympy.S.Half)
        module = "functions" if name in ("Max", "Min", "log_cosh", "softplus", "logistic") else "np"
        return self._call(f"{module}.{_NUMPY.get(name, name)}", *formula.args)


class log_cosh(sympy.Function):
    def fdiff(self, argindex: int = 1) -> Formula:
        return sympy.tanh(self.args[0])


class softplus(sympy.Function):
    def fdiff(self, argindex: int = 1) -> Formula:
        return logistic(self.args[0])


class logistic(sympy.Function):
    def fdiff(self, argindex: int = 1) -> Formula:
        return self * logistic(-self.args[0])


def stable(formula: Formula) -> Formula:
    """The same formula in functions whose values and derivatives do not overflow."""

    def rewrite(inner: Formula) -> Formula:
        if isinstance(inner, sympy.cosh):
            return log_cosh(inner.args[0])
        return softplus((inner - 1).args[0]) if isinstance(inner - 1, sympy.exp) else sympy.log(inner)

    # sympy would differentiate the size of a logarithm or a root as that of a complex number.
    real = formula.replace(sympy.Abs, lambda inner: abs(inner) if inner.is_real else sympy.Max(inner, -inner))
    return real.replace(sympy.log, rewrite)


def readable(formula: Formula) -> str:
    return Printer(None)(formula)
