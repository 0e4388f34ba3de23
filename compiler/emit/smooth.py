"""Code for a generator that is smooth losses of products, plus terms with a prox."""

from dataclasses import replace

from cse.compiler.dense import dense_code, size_code
from cse.compiler.emit.formulas import NumpyPrinter
from cse.compiler.emit.generators import generator_code, write_formula
from cse.compiler.emit.regression import bound_code, constant_code, loss_code, unless_zero
from cse.compiler.emit.sets import everywhere
from cse.compiler.emit.writer import Writer, call, sequence
from cse.compiler.forms.products import ProductLoss, on_product
from cse.compiler.forms.symbols import INFINITY, ByDiagonal
from cse.compiler.planning.problem import NormalProblem
from cse.compiler.planning.smooth import LinearBounds
from cse.compiler.proofs.losses import curvature_bound


def write_smooth(writer: Writer, problem: NormalProblem, has_constants: bool) -> str:
    """Unless it `has_constants`, the formulation adds the terms without theta."""
    form, context = problem.smooth, problem.context
    assert form
    losses = [_write_loss(writer, problem, term, f"product_{k}") for k, term in enumerate(form.losses)]
    rest = replace(problem, generator=form.rest)
    extras = generator_code(writer, rest, "smooth_") if rest.terms else []
    for k, (test, term) in enumerate(form.restricted):
        name = f"restricted_formula_{k}"
        write_formula(writer, name, f"From line {term.spans[0].line}.", *(part.off for part in term.parts))
        extras.append(call("Restricted", "layout", everywhere(test), f"lambda some: {name}(some, params)"))
    extras += [_bounds_code(problem, each) for each in form.bounds]
    constant = constant_code(context, form.rest.constants if has_constants else (), form.at_zero)
    generator = call(
        "Smooth",
        "layout",
        sequence(losses),
        ridge=unless_zero(form.ridge),
        slope=unless_zero(form.slope),
        constant=constant,
        subtracts=False if context.program.design or context.program.is_loss else None,
        mirrored=context.mirrored or None,
    )
    model = call(
        "Model",
        "layout",
        generator,
        "support(layout, params)",
        scale='"deviance"' if context.program.design else '"objective"',
        extras=sequence(extras) if extras else None,
        mirrored=context.mirrored or None,
    )
    head = [f"entries = whole(params.{context.program.input.name}.shape)"] if "entries." in model else []
    about = "The problem as smooth losses of products, plus terms with a prox."
    writer.function("smooth_model(layout, params)", about, *head, f"return {model}")
    return "smooth_model"


def _write_loss(writer: Writer, problem: NormalProblem, term: ProductLoss, name: str) -> str:
    left, right, shape = term.product.left, term.product.right, term.product.shape
    design, loss = "params._design", f"{name}_loss".upper()
    if left or right:
        design = (
            f"Design(np.ascontiguousarray({dense_code(left) if left else 'np.eye(layout.space[0])'}, float))"
        )
    sizes = list(map(size_code, shape))
    bound = curvature_bound(on_product(problem.context, term.product), term.loss)
    regression = call(
        "Regression",
        design,
        loss,
        columns=sizes[1] if sizes[1:] else 1,
        **loss_code(writer, problem, term.loss, loss),
        curvature_bound=bound_code(bound),
    )
    if term.outer is not None:
        write_formula(
            writer, f"{name}_outer", "A function of the loss's total.", term.outer, -INFINITY, INFINITY
        )
    built = call(
        "LossOfProduct",
        regression,
        right=right and dense_code(right),
        outer=None if term.outer is None else f"{name}_outer(layout, params)",
    )
    head = [f"entries = whole({sequence(sizes)})"] if "entries." in built else []
    writer.function(f"{name}(layout, params)", "A loss of a product with theta.", *head, f"return {built}")
    return f"{name}(layout, params)"


def _bounds_code(problem: NormalProblem, bounds: LinearBounds) -> str:
    equal = bounds.is_equality or None
    if bounds.matrix is None:
        at_zero = constant_code(problem.context, bounds.constants, ByDiagonal.constant(bounds.at_zero))
        row = f"np.broadcast_to({everywhere(bounds.slope)}, (1, layout.size))"
        return call("AffineBounds", row, "1.0", at_zero or "0.0", is_equality=equal)
    matrix = dense_code(bounds.matrix)
    on_rows = NumpyPrinter(f"whole((len({matrix}),))")
    return call("AffineBounds", matrix, on_rows(bounds.slope), on_rows(bounds.at_zero), is_equality=equal)
