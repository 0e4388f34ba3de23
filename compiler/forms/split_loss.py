"""A `loss` without a design as `A(theta) - <x, theta>` plus a constant, where that can be proved."""

from dataclasses import replace

import sympy

from cse.compiler.forms.generators import GeneratorForm, SeparableTerm, form_of
from cse.compiler.forms.losses import response_entry
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.symbols import (
    COORDINATE,
    ZERO,
    ArrayEntry,
    ByDiagonal,
    Formula,
    GroupSizeEntry,
    ParameterEntry,
    ScalarConstant,
    T,
    Unsupported,
    is_smooth,
    value_at,
)
from cse.compiler.forms.terms import Clause, terms
from cse.dsl import program as ast
from cse.dsl.traversal import reads, rewritten, varies


def split_loss(context: ProgramContext) -> GeneratorForm | None:
    """The normal form of A, with the constant among its own."""
    program, name = context.program, context.program.input.name
    if program.input.weighted_by or any(
        reads(n, name) for n in (program.support, *program.generator.constraints)
    ):
        return None
    clauses = terms(program.generator.formula)
    mixed = [clause for clause in clauses if reads(clause.body, name) and varies(clause.body)]
    if any(reads(condition, name) for clause in clauses for condition in clause.conditions):
        return None
    form = form_of(context, mixed, ())
    if form.clauses or not mixed:
        return None
    x = response_entry(context)
    on_diagonal = x.xreplace({COORDINATE["j"]: COORDINATE["i"]}) if context.mirrored else x
    try:
        (off, has_off), (on, has_on) = map(_own_part, form.entrywise.formula, (x, on_diagonal))
    except Unsupported:
        return None
    for seen in (entry for entry in off.atoms(ParameterEntry) if entry.name == program.mask):
        off, on = (part.subs(seen * x, x) for part in (off, on))  # x is 0 wherever the mask is
    own = ByDiagonal(off, on)
    constants: tuple[Clause, ...] = ()
    if has_off or has_on:
        # The constant is the terms' value at theta = 0, so A must vanish there.
        own = own.map(lambda formula: formula - value_at(formula, ZERO))
        constants = tuple(_at_zero(program.input, clause) for clause in mixed)
    term = replace(form.entrywise, formula=own)
    if any(_reads(formula, name) or formula.has(sympy.nan) for part in term.parts for formula in part):
        return None
    if set(own) == {ZERO} and term.is_unconstrained:
        term = SeparableTerm()
    rest = form_of(
        context, [clause for clause in clauses if clause not in mixed], program.generator.constraints
    )
    return replace(rest, entrywise=term + rest.entrywise, constants=(*rest.constants, *constants))


def _own_part(formula: Formula, x: Formula) -> tuple[Formula, bool]:
    """`formula` as `a(t) - x t + c(x)`: a, and whether there is a c."""
    own, mixed = sympy.expand_mul(formula, deep=False).as_independent(x, as_Add=True)
    total = mixed + x * T
    if not is_smooth(total) or any(p.exp.is_number and p.exp > 2 for p in total.atoms(sympy.Pow)):
        raise Unsupported
    constant, rest = sympy.expand(total).as_independent(T, as_Add=True)
    return own + rest, constant != 0


def _reads(formula: Formula, name: str) -> bool:
    """Also within values that the algebra does not look into, such as `norm(x)`."""
    parts = formula.atoms(ScalarConstant, ArrayEntry)
    return any(
        part.name == name if isinstance(part, ParameterEntry) else reads(part.node, name)
        for part in parts
        if not isinstance(part, GroupSizeEntry)
    )


def _at_zero(given: ast.InputStatement, clause: Clause) -> Clause:
    def as_input(node: ast.Node) -> ast.Node:
        x = ast.Given(given.name, shape=given.space.shape, span=node.span)
        zero = ast.Number(0.0, span=node.span)
        match node:
            case ast.Unknown():
                return ast.Binary("*", zero, x, shape=x.shape, span=node.span)
            case ast.Entry(ast.Binary()):
                return ast.Binary("*", zero, replace(node, array=x), shape=node.shape, span=node.span)
        return node

    return replace(clause, body=rewritten(clause.body, as_input))
