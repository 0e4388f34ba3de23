"""Code that builds the generator on the layout `at`, with the derivatives that sympy works out."""

import sympy
from sympy.core.function import AppliedUndef
from sympy.solvers.solveset import invert_real

from cse.compiler.emit.dense import dense_code
from cse.compiler.emit.formulas import Printer, stable
from cse.compiler.emit.sets import everywhere, piece_code
from cse.compiler.emit.writer import Writer, call, sequence
from cse.compiler.extensions import registry
from cse.compiler.forms.generators import Composed, Coupling, Moved, Scalar, is_smooth, quadratic_slope
from cse.compiler.forms.symbols import COORDINATE, INFINITY, Formula, T
from cse.compiler.planning.solvers import Reduced

Y = sympy.Symbol("y", real=True)


def generator_code(writer: Writer, problem: Reduced, prefix: str = "") -> list[str]:
    """The terms of the generator, the main one first. Their formulas become functions of the module."""
    facts, form = problem.facts, problem.generator
    terms = [_coupling(writer, term, f"{prefix}fidelity_{k}") for k, term in enumerate(form.couplings)]
    regions = [
        call("Inside", piece_code(facts, region.piece), centre=everywhere(region.centre))
        if isinstance(region, Moved)
        else call("Inside", piece_code(facts, region))
        for region in form.regions
    ]
    if form.spectral.spans:
        at = "at.spectrum" if any(part.depends_on("c") for part in _parts(form.spectral)) else "at"
        formula = _scalar_formula(writer, f"{prefix}spectral_formula", form.spectral, "off", at)
        terms.append(
            call("Spectral", "at", formula, singular=not facts.mirrored or None, total=_total(form.spectral))
        )
    # With nothing else, a ball is a better main term than a flat formula: its conjugate is finite.
    slope = quadratic_slope(form.entrywise.formula.off)
    if not terms and regions and slope is not None and slope[0] == slope[2] == 0:
        terms.append(regions.pop(0))
    if form.entrywise.spans or not terms:
        terms.append(_entrywise(writer, form.entrywise, prefix))
    return [*terms, *(call("Norm", piece_code(facts, piece)) for piece in form.norms), *regions]


def _parts(scalar: Scalar) -> tuple:
    return scalar.formula, scalar.lower, scalar.upper


def _total(scalar: Scalar) -> str | None:
    return scalar.total and sequence([everywhere(end) for end in scalar.total])


def _entrywise(writer: Writer, scalar: Scalar, prefix: str) -> str:
    if scalar.is_uniform:
        return call(
            "Entrywise",
            "at",
            _scalar_formula(writer, f"{prefix}formula", scalar, "off", "at"),
            total=_total(scalar),
        )
    off = _scalar_formula(writer, f"{prefix}formula", scalar, "off", "at.off_diagonal")
    on = _scalar_formula(writer, f"{prefix}diagonal_formula", scalar, "on", "at.diagonal")
    return call("Entrywise", "at", off, diagonal=on, total=_total(scalar))


def _scalar_formula(writer: Writer, name: str, scalar: Scalar, region: str, at: str) -> str:
    about = "; ".join(dict.fromkeys(f"line {span.line}: {span.text}" for span in scalar.spans)) or "zero"
    _write_formula(writer, name, f"From {about}.", *(getattr(part, region) for part in _parts(scalar)))
    return f"{name}({at}, given)"


def _write_formula(
    writer: Writer, name: str, about: str, formula: Formula, lower: Formula, upper: Formula
) -> None:
    # Read each array once, not at every evaluation.
    arrays = sorted(formula.atoms(AppliedUndef) | (formula.free_symbols & set(COORDINATE.values())), key=str)
    names = {array: f"coefficient_{k}" for k, array in enumerate(arrays)}
    show = Printer("at", names)
    bounds = {
        "lower": None if lower == -INFINITY else show(lower),
        "upper": None if upper == INFINITY else show(upper),
    }
    value = stable(formula)
    if (coefficients := quadratic_slope(formula)) is not None:
        given = {letter: show(part) for letter, part in zip("abc", coefficients) if part != 0}
        built = call("Quadratic", value=f"lambda t: {show(value)}", **given, **bounds)
    else:
        slope, curvature = (value.diff(T, order).replace(sympy.DiracDelta, lambda *_: 0) for order in (1, 2))
        inverse = _inverse(slope)
        built = call(
            "Formula",
            value=f"lambda t: {show(value)}",
            slope=f"lambda t: {show(slope)}",
            curvature=f"lambda t: {show(curvature)}",
            inverse_slope=None if inverse is None else f"lambda y: {show(inverse)}",
            smooth=None if is_smooth(formula) else False,
            **bounds,
        )
    body = [f"{local} = {everywhere(array)}" for array, local in names.items() if f"{local}" in built]
    writer.function(f"{name}(at, given)", about, *body, f"return {built}")


def _inverse(slope: Formula) -> Formula | None:
    """The t at which the slope is y, where undoing one function after another finds it."""
    if slope.count(T) != 1 or not is_smooth(slope) or slope.has(sympy.sign, sympy.Heaviside):
        return None
    variable, values = invert_real(slope, Y, T)
    finite = values.atoms(sympy.FiniteSet)
    if variable != T or len(finite) != 1 or len(roots := finite.pop().args) != 1:
        return None
    return None if roots[0].has(sympy.I, sympy.re, sympy.im) else roots[0]


def _coupling(writer: Writer, term: Coupling | Composed, name: str) -> str:
    if isinstance(term, Composed):
        _write_formula(
            writer, name, "The formula for each entry of the product.", term.formula, -INFINITY, INFINITY
        )
        matrix = dense_code(term.matrix)
        formula = f"{name}(whole((len({matrix}), *at.space[1:])), given)"
        return call("Composed", matrix, formula, columns="at.size // at.space[0]")
    atom = registry.ATOMS[term.name]
    arguments = [dense_code(argument) for argument in term.arguments]
    if atom.kernel:
        built = call(writer.kernel(atom.kernel), "at", *arguments)
    else:
        kernels = {name: getattr(atom, name) for name in ("value", "prox", "gradient", "conjugate")}
        addresses = {name: address and repr(address) for name, address in kernels.items()}
        built = call(
            "DeclaredAtom",
            "at",
            sequence(arguments) if arguments else "()",
            separable=atom.separable,
            **addresses,
        )
    if term.weight == term.factor == 1:
        return built
    return call("Rescaled", built, everywhere(term.weight), everywhere(term.factor))
