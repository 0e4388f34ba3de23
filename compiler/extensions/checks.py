"""Try every outside set and atom of a program, with arguments drawn as the program would give them."""

from typing import Any

import numpy as np

from cse.compiler.dense import dense_code, evaluator
from cse.compiler.extensions import registry
from cse.compiler.extensions.atom_checks import try_atom
from cse.compiler.extensions.random_inputs import RandomInputs, Refuted
from cse.compiler.extensions.set_checks import try_set
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.proofs.counterexamples import sample_params, show
from cse.dsl import program as ast
from cse.dsl.diagnostics import refusal

SIZES = (2, 3, 4, 6)
TRIALS_PER_SIZE = 15


def try_declarations(context: ProgramContext) -> list[str]:
    """Returns their names, or refuses one with a counterexample."""
    names = []
    for node in ast.walk(context.program):
        if isinstance(node, ast.Registered):
            _try(context, node, registry.SETS[node.name], context.space.shape, node.arguments)
            names.append(node.name)
        elif isinstance(node, ast.Call) and (atom := registry.ATOMS.get(node.function)) and not atom.kernel:
            if context.space.kind not in atom.spaces or node.arguments[0].shape != context.space.shape:
                fix = f"apply it to all of theta, in a {' or '.join(atom.spaces)} estimator"
                raise refusal(node.span, f"'{atom.name}' does not take this argument", fix)
            _try(context, node, atom, context.space.shape, node.arguments[1:])
            names.append(atom.name)
    return names


def _try(
    context: ProgramContext,
    node: ast.Node,
    declaration: Any,
    shape: ast.Shape,
    arguments: tuple[ast.Expr, ...],
) -> None:
    random = np.random.default_rng(0)
    evaluate = evaluator(f"[{', '.join(map(dense_code, arguments))}]")
    for size in np.repeat(SIZES, TRIALS_PER_SIZE).tolist():
        params = sample_params(context, random, size)
        values = tuple(
            np.array(value) if np.ndim(value) else float(value) for value in evaluate(None, params)
        )
        sized = tuple(n if isinstance(n, int) else getattr(params, n) for n in shape)
        try:
            (try_set if isinstance(declaration, registry.Set) else try_atom)(
                RandomInputs(context, declaration, sized, values, random)
            )
        except Refuted as refuted:
            claim, *evidence = refuted.args
            evidence += [f"with the arguments {', '.join(map(show, values))}"] if values else []
            fix = "correct the extension's functions or its claims, or bound the parameters that it is given"
            raise refusal(
                node.span, f"the extension '{declaration.name}' is refused: {claim}", fix, tuple(evidence)
            ) from None
