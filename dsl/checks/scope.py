"""What a piece of a program can see, and how much larger the program may still grow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from cse.dsl.checks.definitions import SetDefinition
from cse.dsl.diagnostics import Span, refusal
from cse.dsl.limits import MAX_DEPTH, MAX_NODES
from cse.dsl.program import Expr, Given, Node, Size, Type, Vocabulary
from cse.dsl.syntax import Syntax, too_deep
from cse.dsl.traversal import children
from cse.dsl.words import FUNCTIONS, SET_FUNCTIONS, SOFT_FUNCTIONS, SOFT_SETS
from cse.errors import SpecError

Place = Literal["declaration", "generator", "constraint", "dual", "polar", "constant", "condition", "output"]


@dataclass
class Budget:
    nodes: int = 0
    depth: int = 0

    def spend(self, nodes: int, span: Span) -> None:
        self.nodes += nodes
        if self.nodes > MAX_NODES:
            cause = (
                f"the estimator has more than {MAX_NODES:,} terms once its sets and outputs are written out"
            )
            raise refusal(span, cause, "Use indices and array parameters in place of repeated terms.")

    @contextmanager
    def descend(self, span: Span) -> Iterator[None]:
        self.spend(1, span)
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise too_deep(span)
        yield
        self.depth -= 1


@dataclass
class Slot:
    """An index being checked. `size` is learnt from `sized_at`, the first axis that it runs over."""

    name: str
    first_use: Span
    size: Size | None = None
    sized_at: Span | None = None
    partition: str | None = None


@dataclass(frozen=True)
class Scope:
    """`types` covers the estimator's own names; `values` is what each visible name stands for.

    `space` is the type of theta and z. `hidden_input` names the input if only outputs may read it.
    """

    space: Type
    hidden_input: str | None
    types: Mapping[str, Type]
    values: Mapping[str, Expr]
    sets: Mapping[str, SetDefinition]
    vocabulary: Vocabulary
    budget: Budget
    place: Place
    indices: Mapping[str, Slot] = field(default_factory=dict)
    calls: tuple[Syntax, ...] = ()

    def refuse(self, span: Span, cause: str, fix: str, *notes: str) -> SpecError:
        uses = (
            f"in `{call.callee or call.word}`, used at {call.span.place}" for call in reversed(self.calls)
        )
        return refusal(span, cause, fix, (*notes, *uses))

    def is_partition(self, value: Expr | None) -> bool:
        return isinstance(value, Given) and self.types[value.name].kind == "partition"

    def functions(self) -> list[str]:
        """The names that can be called for a value."""
        soft = [name for name in SOFT_FUNCTIONS if name not in self.sets and name not in self.vocabulary.sets]
        return list(dict.fromkeys((*FUNCTIONS, *soft, *self.vocabulary.atoms)))

    def set_names(self) -> list[str]:
        """The names that can be called for a set."""
        soft = [name for name in SOFT_SETS if name not in self.vocabulary.atoms]
        return list(dict.fromkeys((*SET_FUNCTIONS, *soft, *self.sets, *self.vocabulary.sets)))

    def partitions(self) -> list[str]:
        return [name for name, value in self.values.items() if self.is_partition(value)]


def measure(node: Node, span: Span) -> int:
    """The number of nodes in a tree, which is refused at `span` if inlining has made it too deep."""
    level, count = [node], 0
    for _ in range(MAX_DEPTH):
        count += len(level)
        level = [child for parent in level for child in children(parent)]
        if not level:
            return count
    raise too_deep(span)
