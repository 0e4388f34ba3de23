"""Whether the support mentions every entry of `z` at the real sizes and parameter values."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from cse.compiler.dense import dense_code, evaluator
from cse.compiler.extensions import registry
from cse.dsl import program as tree
from cse.dsl.checks.coverage import doubtful_sets, unmentioned
from cse.dsl.checks.trials import Grid, TrialSizes, coordinate
from cse.dsl.traversal import free_indices, walk
from cse.errors import InputError
from cse.runtime.core.arrays import pick
from cse.runtime.core.signature import Params


@dataclass
class Coverage:
    """For modules whose program could not be checked once and for all."""

    name: str
    sources: tuple[tuple[Any, ...], ...]
    # The values that last passed. On a path they seldom change.
    passed: list[Any] = field(default_factory=list)

    @cached_property
    def program(self) -> tree.TypedProgram:
        return registry.program_of(self.name, self.sources)

    @cached_property
    def sets(self) -> list[tuple[tree.Constrained, tree.Type]]:
        return doubtful_sets(self.program)

    @cached_property
    def names(self) -> list[str]:
        """The sizes and parameters that decide which entries are mentioned."""
        names = [size for size in self.program.space.shape if isinstance(size, str)]
        for node in (node for each, _ in self.sets for node in walk(each)):
            if isinstance(node, tree.Condition):
                names += [part.name for part in walk(node) if isinstance(part, tree.Given)]
            elif isinstance(node, tree.Index):
                names += [name for name in (node.size, node.partition) if isinstance(name, str)]
            elif isinstance(node, tree.Given):
                names += [size for size in node.shape if isinstance(size, str)]
        return list(dict.fromkeys(names))

    def __call__(self, params: Params) -> None:
        values = [getattr(params, name) for name in self.names]
        are_numbers = all(isinstance(value, int | float) for value in values)
        if are_numbers and values == self.passed and values:
            return
        types = self.program.types
        actual = Actual(types, vars(params) | dict(zip(self.names, values)), 0, 0)
        for constrained, space in self.sets:
            missing = unmentioned(constrained, space, actual)
            if count := np.count_nonzero(missing):
                first = ",".join(map(str, np.unravel_index(missing.argmax(), missing.shape)))
                shown = [f"{n} = {v:g}" for n, v in zip(self.names, values) if isinstance(v, int | float)]
                more = f" or {count - 1:,} more" if count > 1 else ""
                raise InputError(
                    f"with {', '.join(shown) or 'these parameters'}, no constraint on line "
                    f"{constrained.span.line} mentions z[{first}]{more}, which would silently force theta "
                    "to zero there. Add `== 0` on those entries for no penalty, or `free` to force the zeros."
                )
        self.passed = values if are_numbers else []


class Actual(TrialSizes):
    """A trial whose `sizes` are all that a fit is given."""

    def length(self, size: tree.Size) -> int:
        return self.sizes[size] if isinstance(size, str) else size

    def labels(self, partition: str) -> np.ndarray:
        return np.asarray(self.sizes[partition])

    def value(self, node: tree.Expr, grid: Grid) -> Any:
        match node:
            case tree.IndexValue() | tree.GroupSize() | tree.Given():
                return super().value(node, grid)
            case tree.Entry(tree.Given(name), subscripts):
                places = [coordinate(place, grid) for place in subscripts if isinstance(place, tree.Position)]
                return pick(self.sizes[name], *places)
        # A total or a norm of parameters, once for each value of the indices that it reads.
        names = sorted(free_indices(node))
        rule = partial(evaluator(dense_code(node), *names), None, Params(**self.sizes))
        if not names:
            return rule()
        rows, inverse = np.unique([grid[name] for name in names], axis=1, return_inverse=True)
        return np.array([rule(*row) for row in rows.T])[inverse.ravel()]
