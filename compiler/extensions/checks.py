"""Try every outside set and atom of a program, with arguments drawn as the program would give them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cse.compiler.dense import dense_code, evaluator
from cse.compiler.extensions import registry
from cse.compiler.extensions.atom_checks import try_atom
from cse.compiler.extensions.random_inputs import Misfit, RandomInputs, Refuted
from cse.compiler.extensions.set_checks import try_set
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.proofs.counterexamples import sample_params, show
from cse.dsl import program as ast
from cse.dsl.checks.matrices import is_symmetric
from cse.dsl.checks.shapes import describe
from cse.dsl.diagnostics import refusal
from cse.dsl.traversal import free_indices, walk
from cse.errors import InputError

SIZES = (2, 3, 4, 6)
TRIALS_PER_SIZE = 15


def try_declarations(context: ProgramContext) -> list[str]:
    """Returns their names, or refuses one with a counterexample."""
    program, names = context.program, []
    places = [(program.generator, program.space), *program.supports]
    for place, space in [*places, *((output, program.space) for output in program.outputs)]:
        within = context.within(space)
        for node in walk(place):
            if isinstance(node, ast.Registered):
                theta = ast.Unknown("theta", shape=space.shape, span=node.span)
                Use(within, within, node, registry.SETS[node.name], (theta, *node.arguments)).check()
                names.append(node.name)
            elif (
                isinstance(node, ast.Call) and (atom := registry.ATOMS.get(node.function)) and not atom.kernel
            ):
                own = context.within(_argument_type(within, node, atom))
                Use(within, own, node, atom, node.arguments).check()
                names.append(atom.name)
    return names


def _argument_type(context: ProgramContext, call: ast.Call, atom: registry.Atom) -> ast.Type:
    array = call.arguments[0]
    kind: Any = ("vector", "matrix", "stack")[len(array.shape) - 1]
    if kind == "matrix" and "symmetric" in atom.spaces and is_symmetric(array, context):
        kind = "symmetric"
    if kind not in atom.spaces:
        fix = f"give it a {' or '.join(atom.spaces)} argument, or add to its `spaces`"
        note = f"the argument is {describe(array.shape)}"
        raise refusal(call.span, f"'{atom.name}' does not take this argument", fix, (note,))
    return ast.Type(kind, array.shape)


@dataclass(frozen=True)
class Use:
    """One call of a declaration. `own` has the space of its first argument, and `context` that of theta."""

    context: ProgramContext
    own: ProgramContext
    node: ast.Node
    declaration: Any
    arguments: tuple[ast.Expr, ...]

    @property
    def unrelated_sizes(self) -> list[str]:
        """Those of the constant arguments that nothing ties to the first one's."""
        types = self.context.types.values()
        tied = {*self.context.space.shape, *self.arguments[0].shape, *(each.groups for each in types)}
        sizes = dict.fromkeys(size for argument in self.arguments[1:] for size in argument.shape)
        return [size for size in sizes if isinstance(size, str) and size.isidentifier() and size not in tied]

    def check(self) -> None:
        random = np.random.default_rng(0)
        for size in SIZES:
            # The functions may need a size such as p * (p - 1) / 2, so each count of entries gets a turn.
            entries = math.prod(n if isinstance(n, int) else size for n in self.arguments[0].shape)
            faults = []
            for length in range(min(entries, 300), 0, -1) if self.unrelated_sizes else (size,):
                try:
                    self._try(random, size, dict.fromkeys(self.unrelated_sizes, length))
                    break
                except Misfit as misfit:
                    faults.append(misfit)
                except Refuted as refuted:
                    raise self._refusal(refuted) from None
            else:
                raise self._refusal(faults[-1])

    def _try(self, random: np.random.Generator, size: int, sizes: dict[str, int]) -> None:
        indices = sorted(free_indices(self.node))
        evaluate = evaluator(f"[{', '.join(map(dense_code, self.arguments))}]", *indices)
        for _ in range(TRIALS_PER_SIZE):
            params = sample_params(self.context, random, size, sizes=sizes)
            shape = tuple(vars(params).get(n, n) for n in self.context.space.shape)  # type: ignore[arg-type]
            params._summands = dict.fromkeys(_parts_read(self.node), np.ones(shape))
            try:
                with np.errstate(all="ignore"):
                    first, *others = evaluate(
                        np.ones(shape), params, *random.integers(size, size=len(indices)).tolist()
                    )
            except InputError:  # an index is out of range
                continue
            if not first.size:
                continue
            values = tuple(np.array(value) if np.ndim(value) else float(value) for value in others)
            trial = RandomInputs(self.own, self.declaration, first.shape, values, random)
            try:
                (try_set if isinstance(self.declaration, registry.Set) else try_atom)(trial)
            except Refuted as refuted:
                refuted.args += (f"with the arguments {', '.join(map(show, values))}",) if values else ()
                raise

    def _refusal(self, refuted: Refuted) -> Exception:
        claim, *evidence = refuted.args
        evidence += [
            f"nothing ties the size {size} to theta's; to tie it, write a formula such as `p - 1`"
            for size in self.unrelated_sizes
        ]
        fix = "correct the extension's functions or its claims, or bound the parameters that it is given"
        cause = f"the extension '{self.declaration.name}' is refused: {claim}"
        return refusal(self.node.span, cause, fix, tuple(evidence))


def _parts_read(node: ast.Node) -> list[str]:
    return [part.name for part in walk(node) if isinstance(part, ast.PartValue)]
