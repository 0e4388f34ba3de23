"""Changes of variables that take scale, sign and linear terms out of a generator.

If A(theta) is `weight * A0(factor * theta) + <slope, theta> + constant`, then `factor * theta` solves the
problem of A0, with x - slope and C divided by `weight * factor`.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace

import sympy

from cse.compiler.forms.generators import Coupling, GeneratorForm, SeparableTerm, quadratic_slope
from cse.compiler.forms.pieces import Bounded, Box, Chain, Piece
from cse.compiler.forms.symbols import NOTHING, ONE, ZERO, ByDiagonal, Formula, T, negated, value_at
from cse.compiler.planning.problem import NormalProblem


@dataclass(frozen=True)
class Substitution:
    """`problem` is that of A0."""

    problem: NormalProblem
    weight: Formula = ONE
    factor: Formula = ONE
    slope: ByDiagonal = NOTHING
    constant: ByDiagonal = NOTHING


def substitutions(problem: NormalProblem) -> Iterator[Substitution]:
    for change in _generator_changes(problem):
        pieces = [_divided(piece, change.weight * change.factor) for piece in problem.pieces]
        if all(pieces):
            yield replace(change, problem=replace(change.problem, pieces=tuple(filter(None, pieces))))


def _generator_changes(problem: NormalProblem) -> Iterator[Substitution]:
    form = problem.generator

    def having(generator: GeneratorForm) -> NormalProblem:
        return replace(problem, generator=generator)

    if problem.terms == ["couplings"] and isinstance(atom := form.couplings[0], Coupling):
        plain = replace(form, couplings=(replace(atom, weight=ONE, factor=ONE),))
        yield Substitution(having(plain), atom.weight, atom.factor)
    elif problem.terms == ["entrywise"] and form.entrywise.is_unconstrained:
        formula = form.entrywise.formula
        off, on = quadratic_slope(formula.off), quadratic_slope(formula.on)
        if not (off and on and off[0] == on[0] and off[2] == on[2] == 0):
            return
        if (a := off[0]).is_positive and not ByDiagonal.constant(a).depends_on("cij"):
            square = replace(form.entrywise, formula=ByDiagonal.constant(T**2 / 2))
            slope, at_zero = ByDiagonal(off[1], on[1]), formula.map(lambda part: value_at(part, ZERO))
            yield Substitution(having(replace(form, entrywise=square)), 1 / a, a, slope, at_zero)
    elif problem.terms in (["spectral"], ["spectral", "entrywise"]) and problem.context.mirrored:
        # A linear term in the eigenvalues is one in the diagonal.
        spectral, b = form.spectral, (quadratic_slope(form.spectral.formula.off) or (ZERO, ZERO))[1]
        if b != 0:
            spectral = replace(spectral, formula=spectral.formula.map(lambda f: sympy.expand(f - b * T)))
        entrywise, slope = form.entrywise, ByDiagonal(ZERO, b)
        rates = entrywise.formula.map(lambda formula: sympy.factor_terms(formula) / T)
        if entrywise.is_unconstrained and not any(rate.has(T) for rate in rates):
            entrywise, slope = SeparableTerm(), slope.map(operator.add, rates)
        yield Substitution(having(replace(form, spectral=spectral, entrywise=entrywise)), slope=slope)
        opposite = replace(form, spectral=_of_opposite(spectral), entrywise=_of_opposite(entrywise))
        yield Substitution(having(opposite), factor=-ONE, slope=slope)


def _of_opposite(term: SeparableTerm) -> SeparableTerm:
    """The same term, as a function of -theta."""
    return replace(
        term,
        formula=term.formula.map(lambda formula: formula.xreplace({T: -T})),
        lower=term.upper.map(negated),
        upper=term.lower.map(negated),
        total=term.total and (negated(term.total[1]), negated(term.total[0])),
    )


def _divided(piece: Piece, unit: Formula) -> Piece | None:
    """None if the sign of `unit` is unknown, or the piece's mirror image is."""
    if unit.is_positive:
        return piece if unit == 1 else piece.times(1 / unit)
    if not unit.is_negative or not isinstance(piece, Bounded):
        return None
    mirrored = replace(piece, lower=piece.upper.map(negated), upper=piece.lower.map(negated))
    return _divided(mirrored, -unit) if mirrored == piece or isinstance(piece, Box | Chain) else None
