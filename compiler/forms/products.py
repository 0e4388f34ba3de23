"""Terms and constraints that read theta through a product `left @ theta @ right`, however it is spelt."""

import copy
from dataclasses import dataclass, replace
from typing import TypeVar

from cse.compiler.forms.losses import TOTAL, RowLoss, as_total, entry_formula, is_by_entry, on_rows, row_loss
from cse.compiler.forms.scalars import ProgramContext, leaves
from cse.compiler.forms.stable import stable
from cse.compiler.forms.symbols import Formula, T, Unsupported, printable
from cse.compiler.forms.terms import Clause, terms
from cse.dsl import program as ast
from cse.dsl.traversal import children, free_indices, reads_eta, rewritten, varies

Tree = TypeVar("Tree", bound=ast.Node)


@dataclass(frozen=True)
class Product:
    """A missing factor is the identity. With neither, it is the eta of a design."""

    left: ast.Expr | None
    right: ast.Expr | None
    shape: ast.Shape


@dataclass(frozen=True)
class ProductLoss:
    """A loss of the product, added over its rows, and then `outer` of that total t."""

    product: Product
    loss: RowLoss
    outer: Formula | None = None


def with_products(node: ast.Generator) -> ast.Generator:
    """Indexed sums such as `sum(X[i,j] * theta[j,c])` as entries of products, which are written with `@`."""
    return rewritten(node, _as_matrix_product)


def _as_matrix_product(node: ast.Node) -> ast.Node:
    match node:
        case ast.Binary("@", left, ast.Entry(array, (ast.All(), ast.Position() as column))) if _is_linear(
            array
        ) and not free_indices(left):
            return ast.Entry(_times(left, array), (ast.All(), column), span=node.span, shape=node.shape)
        case ast.Sum(body, (index,), ()) if not body.shape and not index.partition:
            return _contracted(body, ast.Position(index.name)) or node
        case ast.Sum(body, (), ()) if len(body.shape) == 1:
            return _contracted(body, ast.All()) or node
    return node


def _contracted(body: ast.Expr, summed: ast.Subscript) -> ast.Expr | None:
    """The sum of `body` along one axis, if it is a matrix's entry times an unknown one."""
    if not (isinstance(body, ast.Binary) and body.operator == "*"):
        return None
    (matrix, places), (unknown, own) = map(_subscripted, sorted((body.left, body.right), key=varies))
    if varies(matrix) or free_indices(matrix) or len(places) != 2 or not _is_linear(unknown):
        return None
    kept = [place for place in (*places, *own) if place != summed]
    names = [summed.index, *(place.index for place in kept)]
    is_plain = all(isinstance(place, ast.Position) and place.index and not place.offset for place in kept)
    if not (places.count(summed) == own.count(summed) == 1 and is_plain and len(set(names)) == len(names)):
        return None
    is_left = own[0] == summed
    if (places[1] == summed) != is_left:
        matrix = ast.Call(ast.TRANSPOSE, (matrix,), span=matrix.span, shape=matrix.shape[::-1])
    product = _times(matrix, unknown) if is_left else _times(unknown, matrix)
    return ast.Entry(product, tuple(kept if is_left else kept[::-1]), span=body.span)


def _subscripted(node: ast.Expr) -> tuple[ast.Expr, tuple[ast.Subscript, ...]]:
    if isinstance(node, ast.Entry):
        return node.array, node.subscripts
    return node, (ast.All(),) * len(node.shape)


def _times(left: ast.Expr, right: ast.Expr) -> ast.Expr:
    return ast.Binary("@", left, right, span=left.span, shape=(left.shape[0], *right.shape[1:]))


def _is_linear(node: ast.Expr) -> bool:
    return _product(node) is not None


def _product(node: ast.Node) -> Product | None:
    match node:
        case ast.Unknown("theta") if len(node.shape) < 3:
            return Product(None, None, node.shape)
        case ast.Binary("@", left, right) if not free_indices(node):
            if not varies(left) and (inner := _product(right)):
                return Product(_times(left, inner.left) if inner.left else left, inner.right, node.shape)
            if not varies(right) and (inner := _product(left)):
                return Product(inner.left, _times(inner.right, right) if inner.right else right, node.shape)
    return None


def products_in(node: ast.Node) -> dict[ast.Expr, Product]:
    """The outermost ones."""
    if isinstance(node, ast.Unknown):
        return {node: Product(None, None, node.shape)} if node.name == "eta" else {}
    if isinstance(node, ast.Binary) and (product := _product(node)):
        return {node: product}
    return {part: each for child in children(node) for part, each in products_in(child).items()}


def as_eta(node: Tree, *parts: ast.Expr) -> Tree:
    """These parts are called eta, and a design's own eta goes by another name unless it is one of them."""

    def renamed(part: ast.Node) -> ast.Node:
        return replace(part, name="z") if isinstance(part, ast.Unknown) and part.name == "eta" else part

    def named(part: ast.Node) -> ast.Node:
        if isinstance(part, ast.Expr) and part in chosen:
            return ast.Unknown("eta", span=part.span, shape=part.shape)
        return part

    chosen = [rewritten(part, renamed) for part in parts]
    return rewritten(rewritten(node, renamed), named)


def on_product(context: ProgramContext, product: Product) -> ProgramContext:
    """The same declarations, as if the product were the eta of a `loss`."""
    own, program = copy.copy(context), context.program
    space = ast.Type("matrix" if product.shape[1:] else "vector", product.shape)
    own.program = replace(program, is_loss=True, input=replace(program.input, space=space))
    return own


def product_losses(context: ProgramContext, formula: ast.Expr) -> list[ProductLoss]:
    """Those of the terms that read a product. The eta of a design comes first."""
    found, losses = products_in(formula), []
    for product in sorted(dict.fromkeys(found.values()), key=lambda each: bool(each.left or each.right)):
        own, plain = on_product(context, product), []
        spelt = as_eta(formula, *(part for part in found if found[part] == product))
        for clause in filter(lambda each: reads_eta(each.body), terms(spelt)):
            if clause.indices or clause.body.shape or leaves(clause.body)[0].shape:
                plain.append(clause)
            else:
                losses.append(_of_total(own, product, clause))
        subtracts = not (product.left or product.right or context.program.is_loss)
        if plain or subtracts:
            losses.append(ProductLoss(product, row_loss(context if subtracts else own, plain)))
    return losses


def _of_total(context: ProgramContext, product: Product, clause: Clause) -> ProductLoss:
    leaf, *others = leaves(clause.body)
    if others or clause.conditions:
        raise Unsupported
    total, value = as_total(leaf)
    outer = printable(context.formula(clause.body, None, {leaf: value})).xreplace({TOTAL: T})
    return ProductLoss(product, row_loss(context, terms(total)), stable(outer))


def formula_of_product(context: ProgramContext, constraint: ast.Constraint) -> tuple[Product, Formula]:
    """The left side less the right, as a formula of each entry of one product."""
    found = products_in(constraint)
    if len(found) != 1:
        raise Unsupported
    (product,), clause = found.values(), Clause.of(as_eta(constraint, *found))
    if not is_by_entry(clause):
        raise Unsupported
    return product, entry_formula(on_rows(on_product(context, product)), clause)
