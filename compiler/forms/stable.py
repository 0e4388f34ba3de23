"""Formulas in functions whose values and derivatives do not overflow."""

import sympy

from cse.compiler.forms.symbols import INFINITY, ONE, ZERO, Formula, T


class Stable(sympy.Function):
    """A real function that both runtimes have under the same name."""

    is_real = True

    @staticmethod
    def values(*ranges: tuple[float, float]) -> tuple[float, float]:
        """Its range, from those of its arguments."""
        return 0.0, float("inf")


class log_cosh(Stable):
    is_nonnegative = True

    def fdiff(self, argindex: int = 1) -> Formula:
        return sympy.tanh(self.args[0])


class softplus(Stable):
    is_positive = True

    def fdiff(self, argindex: int = 1) -> Formula:
        return logistic(self.args[0])


class logistic(Stable):
    is_positive = True

    @classmethod
    def eval(cls, inner: Formula) -> Formula:
        return {INFINITY: ONE, -INFINITY: ZERO}.get(inner)

    @staticmethod
    def values(*ranges: tuple[float, float]) -> tuple[float, float]:
        return 0.0, 1.0

    def fdiff(self, argindex: int = 1) -> Formula:
        return logistic_slope(self.args[0])


class logistic_slope(Stable):
    is_positive = True

    @staticmethod
    def values(*ranges: tuple[float, float]) -> tuple[float, float]:
        return 0.0, 0.25


class huber(Stable):
    """It has these derivatives only if its threshold is not negative, so only then have they a range."""

    @classmethod
    def eval(cls, residual: Formula, delta: Formula) -> Formula:
        if residual.is_comparable and delta.is_comparable:
            return (slope := clip(residual, delta)) * (residual - slope / 2)
        return cls(-residual, delta) if residual.could_extract_minus_sign() else None

    @staticmethod
    def values(*ranges: tuple[float, float]) -> tuple[float, float]:
        return 0.0 if ranges[1][0] >= 0 else -float("inf"), float("inf")

    def fdiff(self, argindex: int = 1) -> Formula:
        return clip(*self.args) if argindex == 1 else super().fdiff(argindex)


class clip(Stable):
    @classmethod
    def eval(cls, residual: Formula, delta: Formula) -> Formula:
        if residual.is_comparable and delta.is_comparable:
            return sympy.Max(-delta, sympy.Min(residual, delta))
        return {INFINITY: delta, -INFINITY: -delta, ZERO: ZERO}.get(residual)

    @staticmethod
    def values(*ranges: tuple[float, float]) -> tuple[float, float]:
        (low, high), (least, most) = ranges
        if least < 0:
            return -float("inf"), float("inf")
        return max(min(low, 0.0), -most), min(max(high, 0.0), most)

    def fdiff(self, argindex: int = 1) -> Formula:
        return unclipped(*self.args) if argindex == 1 else super().fdiff(argindex)


class unclipped(Stable):
    """1 where `clip` changes nothing, else 0."""

    @staticmethod
    def values(*ranges: tuple[float, float]) -> tuple[float, float]:
        return (0.0, 1.0) if ranges[1][0] >= 0 else (-float("inf"), float("inf"))


def stable(formula: Formula) -> Formula:
    # sympy would differentiate the size of a logarithm or a root as that of a complex number.
    real = formula.replace(sympy.Abs, lambda inner: abs(inner) if inner.is_real else sympy.Max(inner, -inner))
    return _one_softplus(real.replace(sympy.log, _logarithm))


def _logarithm(inner: Formula) -> Formula:
    """Takes apart products, quotients and sums of exponentials."""
    growing = inner.atoms(sympy.exp, sympy.cosh, sympy.sinh, sympy.tanh)
    growing |= {power for power in inner.atoms(sympy.Pow) if power.exp.has(T)}
    if not any(part.has(T) for part in growing):
        return sympy.log(inner)
    found = _of_product(inner)
    if found is None:
        top, bottom = sympy.fraction(
            sympy.together(inner.rewrite([sympy.cosh, sympy.sinh, sympy.tanh], sympy.exp))
        )
        found = _of_product(sympy.expand_mul(top) / bottom)
    return sympy.log(inner) if found is None else found


def _of_product(product: Formula) -> Formula | None:
    logarithms = list(map(_of_factor, sympy.Mul.make_args(product)))
    return None if None in logarithms else sympy.Add(*logarithms)


def _of_factor(factor: Formula) -> Formula | None:
    if not factor.has(T):
        return sympy.log(factor) if factor.is_nonnegative else None
    if isinstance(factor, sympy.exp):
        return factor.args[0]
    if isinstance(factor, sympy.cosh):
        return log_cosh(factor.args[0])
    if factor.is_Pow:
        base = _of_product(factor.base)
        return None if base is None else factor.exp * base
    if not factor.is_Add:
        return None
    constant, rest = factor.as_independent(T, as_Add=True)
    summands = [*([constant] if constant != 0 else []), *sympy.Add.make_args(rest)]
    # The others are measured against the first, so that one must not vanish.
    summands.sort(key=lambda summand: not summand.is_positive)
    exponents: list[Formula] = list(map(_of_product, summands))
    if None in exponents or not summands[0].is_positive:
        return None
    total, *others = exponents
    for exponent in others:
        gap, middle = sympy.expand_mul(exponent - total), sympy.expand_mul((exponent + total) / 2)
        total = total + softplus(gap) if middle.has(T) else middle + sympy.log(2) + log_cosh(gap / 2)
    return total


def _one_softplus(formula: Formula) -> Formula:
    """Where both softplus(u) and softplus(-u) occur, as in a cross-entropy, one of them is enough."""
    present = formula.atoms(softplus)
    mirrored = {
        part: softplus(-part.args[0]) + part.args[0]
        for part in present
        if part.args[0].could_extract_minus_sign() and softplus(-part.args[0]) in present
    }
    return sympy.expand_mul(formula.xreplace(mirrored), deep=False) if mirrored else formula


def derivative(formula: Formula) -> Formula:
    """Away from the kinks."""
    slope = formula.diff(T).replace(sympy.DiracDelta, lambda *_: ZERO)
    steps = [
        p for p in slope.atoms(sympy.Pow) if p.exp == 2 and isinstance(p.base, sympy.Heaviside | sympy.sign)
    ]
    slope = slope.xreplace({p: ONE if isinstance(p.base, sympy.sign) else p.base for p in steps})
    # sympy writes the slope of u^p as p u^p / u, which has no value at 0.
    return (
        sympy.powsimp(slope, combine="exp")
        if any(not p.exp.is_number for p in slope.atoms(sympy.Pow))
        else slope
    )


def second_derivative(formula: Formula) -> Formula:
    return derivative(derivative(formula))
