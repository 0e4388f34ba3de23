"""Code that builds the generator on `layout`, with the derivatives that sympy works out."""

import sympy
from sympy.solvers.solveset import invert_real

from cse.compiler.dense import dense_code
from cse.compiler.emit.compiled_formulas import compiled_code
from cse.compiler.emit.formulas import NumpyPrinter
from cse.compiler.emit.sets import everywhere, piece_code
from cse.compiler.emit.writer import Writer, call, sequence
from cse.compiler.extensions import registry
from cse.compiler.forms.generators import (
    Coupling,
    Moved,
    OfLinearMap,
    SeparableTerm,
    one_kink,
    quadratic_slope,
)
from cse.compiler.forms.stable import stable
from cse.compiler.forms.symbols import COORDINATE, INFINITY, ArrayEntry, Formula, T, is_smooth
from cse.compiler.planning.problem import NormalProblem
from cse.dsl import program as ast

Y = sympy.Symbol("y", real=True)


def generator_code(writer: Writer, problem: NormalProblem, prefix: str = "") -> list[str]:
    """The terms of the generator, the main one first. Their formulas become functions of the module."""
    context, form = problem.context, problem.generator
    terms = [coupling_code(writer, term, f"{prefix}fidelity_{k}") for k, term in enumerate(form.couplings)]
    regions = [
        call("Inside", piece_code(context, region.piece), centre=everywhere(region.centre))
        if isinstance(region, Moved)
        else call("Inside", piece_code(context, region))
        for region in form.regions
    ]
    if form.spectral.spans:
        at = "layout.spectrum" if any(part.depends_on("c") for part in form.spectral.parts) else "layout"
        formula = _scalar_formula(writer, f"{prefix}spectral_formula", form.spectral, at)
        singular = not context.mirrored or None
        terms.append(call("Spectral", "layout", formula, singular=singular, total=_total(form.spectral)))
    # With nothing else, a ball is a better main term than a flat formula: its conjugate is finite.
    slope = quadratic_slope(form.entrywise.formula.off)
    if not terms and regions and slope is not None and slope[0] == slope[2] == 0:
        terms.append(regions.pop(0))
    if form.entrywise.spans or not terms:
        terms.append(_entrywise(writer, form.entrywise, prefix))
    return [*terms, *(call("Norm", piece_code(context, piece)) for piece in form.norms), *regions]


def _total(scalar: SeparableTerm) -> str | None:
    return scalar.total and sequence([everywhere(end) for end in scalar.total])


def _entrywise(writer: Writer, scalar: SeparableTerm, prefix: str) -> str:
    if scalar.is_uniform:
        formula = _scalar_formula(writer, f"{prefix}formula", scalar, "layout")
        return call("Entrywise", "layout", formula, total=_total(scalar))
    off = _scalar_formula(writer, f"{prefix}formula", scalar, "layout.off_diagonal")
    on = _scalar_formula(writer, f"{prefix}diagonal_formula", scalar, "layout.diagonal", on=True)
    return call("Entrywise", "layout", off, diagonal=on, total=_total(scalar))


def _scalar_formula(writer: Writer, name: str, scalar: SeparableTerm, at: str, on: bool = False) -> str:
    about = "; ".join(dict.fromkeys(f"line {span.line}: {span.text}" for span in scalar.spans)) or "zero"
    formula, lower, upper = (part.on if on else part.off for part in scalar.parts)
    prox = None
    if quadratic_slope(formula) is None:
        prox = f"{compiled_code(writer, f'{name}_loss', 'layout', formula, lower, upper)}.argmin"
    write_formula(writer, name, f"From {about}.", formula, lower, upper, prox)
    return f"{name}({at}, params)"


def write_formula(
    writer: Writer,
    name: str,
    about: str,
    formula: Formula,
    lower: Formula,
    upper: Formula,
    prox: str | None = None,
) -> None:
    # Read each array once, not at every evaluation.
    arrays = sorted(formula.atoms(ArrayEntry) | (formula.free_symbols & set(COORDINATE.values())), key=str)
    names = {array: f"coefficient_{k}" for k, array in enumerate(arrays)}
    built = formula_code(NumpyPrinter("layout", names), formula, lower, upper, prox)
    body = [f"{local} = {everywhere(array)}" for array, local in names.items() if f"{local}" in built]
    writer.function(f"{name}(layout, params)", about, *body, f"return {built}")


def formula_code(
    show: NumpyPrinter, formula: Formula, lower: Formula, upper: Formula, prox: str | None = None
) -> str:
    bounds = {
        "lower": None if lower == -INFINITY else show(lower),
        "upper": None if upper == INFINITY else show(upper),
    }
    value = stable(formula)
    if (coefficients := quadratic_slope(formula)) is not None:
        given = {letter: show(part) for letter, part in zip("abc", coefficients) if part != 0}
        return call("Quadratic", value=f"lambda t: {show(value)}", **given, **bounds)
    if (kink := one_kink(formula)) is not None:
        given = dict(zip(("centre", "left", "right"), map(show, kink)))
        return call("Kinked", value=f"lambda t: {show(value)}", **given, **bounds)
    slope, curvature = (value.diff(T, order).replace(sympy.DiracDelta, lambda *_: 0) for order in (1, 2))
    inverse = _inverse(slope)
    return call(
        "Formula",
        value=f"lambda t: {show(value)}",
        slope=f"lambda t: {show(slope)}",
        curvature=f"lambda t: {show(curvature)}",
        inverse_slope=None if inverse is None else f"lambda y: {show(inverse)}",
        smooth=None if is_smooth(formula) else False,
        prox=prox,
        **bounds,
    )


def _inverse(slope: Formula) -> Formula | None:
    """The t at which the slope is y, where undoing one function after another finds it."""
    if slope.count(T) != 1 or not is_smooth(slope) or slope.has(sympy.sign, sympy.Heaviside):
        return None
    variable, values = invert_real(slope, Y, T)
    finite = values.atoms(sympy.FiniteSet)
    if variable != T or len(finite) != 1 or len(roots := finite.pop().args) != 1:
        return None
    return None if roots[0].has(sympy.I, sympy.re, sympy.im) else roots[0]


def coupling_code(writer: Writer, term: Coupling | OfLinearMap, name: str) -> str:
    if isinstance(term, OfLinearMap):
        write_formula(
            writer, name, "The formula for each entry of the product.", term.formula, -INFINITY, INFINITY
        )
        matrix = dense_code(term.matrix)
        formula = f"{name}(whole((len({matrix}), *layout.space[1:])), params)"
        return call("Composed", matrix, formula, columns="layout.size // layout.space[0]")
    built = atom_code(writer, term.name, term.arguments, "layout")
    if term.weight == term.factor == 1:
        return built
    return call("Rescaled", built, everywhere(term.weight), everywhere(term.factor))


def atom_code(writer: Writer, name: str, constants: tuple[ast.Expr, ...], layout: str) -> str:
    atom, arguments = registry.ATOMS[name], [dense_code(argument) for argument in constants]
    if atom.kernel:
        return call(writer.kernel(atom.kernel), layout, *arguments)
    kernels = {name: getattr(atom, name) for name in ("value", "prox", "gradient", "conjugate")}
    addresses = {name: address and repr(address) for name, address in kernels.items()}
    is_apart = atom.separable and layout == "layout"
    return call("DeclaredAtom", layout, sequence(arguments), separable=is_apart, **addresses)
