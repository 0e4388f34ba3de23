"""A program's terms and constraints by their place in the text, and the program without some of them."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import reduce

from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import Pieces, normal_set, or_opaque, penalty_piece
from cse.compiler.forms.terms import terms
from cse.dsl import program as ast
from cse.dsl.diagnostics import Span
from cse.dsl.traversal import varies


def generator_terms(generator: ast.Generator) -> list[Span]:
    return list(dict.fromkeys(term.span for term in terms(generator.formula) if varies(term.body)))


def set_terms(context: ProgramContext, node: ast.SetExpr) -> Iterator[tuple[Span, Pieces]]:
    """Each term of a penalty, constraint or registered set, with the normal form that it has alone."""
    match node:
        case ast.Minkowski(parts=parts):
            yield from (term for part in parts for term in set_terms(context, part))
        case ast.Parts(parts=named):
            for part in named:
                yield from set_terms(context.within(part.space), part.support)
        case ast.Scaled(base=base):
            yield from set_terms(context, base)
        case ast.Dual(penalty=penalty):
            for term in terms(penalty):
                if varies(term.body):
                    yield term.span, (or_opaque(context, term.span, penalty_piece, term),)
        case ast.Constrained(constraints=constraints) | ast.Polar(constraints=constraints):
            yield from (
                (each.span, normal_set(context, replace(node, constraints=(each,)))) for each in constraints
            )
        case _:
            yield node.span, normal_set(context, node)


def formula_without(formula: ast.Expr, spans: Collection[Span]) -> ast.Expr | None:
    """Terms that shared a sum no longer skip each other's indices, so this serves only to plan."""
    kept: list[ast.Expr] = [
        term.as_sum() for term in terms(formula) if term.span not in spans and varies(term.body)
    ]
    if not kept:
        return None
    return reduce(lambda left, right: ast.Binary("+", left, right, span=formula.span), kept)


def set_without(node: ast.SetExpr, spans: Collection[Span]) -> ast.SetExpr | None:
    """None if nothing is left."""
    match node:
        case ast.Minkowski(parts=parts):
            kept = tuple(filter(None, (set_without(part, spans) for part in parts)))
            return replace(node, parts=kept) if kept else None
        case ast.Parts(parts=named):
            sets = [(part, set_without(part.support, spans)) for part in named]
            left = tuple(replace(part, support=support) for part, support in sets if support)
            if len(left) > 1:
                return replace(node, parts=left)
            return next((part.support for part in left), None)
        case ast.Scaled(base=base):
            return (rest := set_without(base, spans)) and replace(node, base=rest)
        case ast.Dual(penalty=penalty):
            formula = formula_without(penalty, spans)
            return replace(node, penalty=formula) if formula else None
        case ast.Constrained(constraints=constraints) | ast.Polar(constraints=constraints):
            others = tuple(each for each in constraints if each.span not in spans)
            return replace(node, constraints=others) if others else None
    return None if node.span in spans else node
