"""Text to an untyped syntax tree of bounded depth."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from cse.dsl.diagnostics import Source, Span, refusal
from cse.dsl.limits import MAX_DEPTH, MAX_WORD_LENGTH
from cse.dsl.syntax_errors import bad_character, bad_token
from cse.errors import SpecError

_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f\ud800-\udfff]")


@dataclass(frozen=True)
class Syntax:
    """`kind` is the name of a rule of the grammar. Only leaves have a `word`."""

    kind: str
    span: Span
    parts: tuple[Syntax, ...] = ()
    word: str = ""

    def every(self, kind: str) -> list[Syntax]:
        return [part for part in self.parts if part.kind == kind]

    def first(self, kind: str) -> Syntax | None:
        return next(iter(self.every(kind)), None)

    def walk(self) -> Iterator[Syntax]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.parts))

    @property
    def bare(self) -> Syntax:
        """This node without the parentheses around it."""
        return self.parts[0].bare if self.kind == "parentheses" else self

    @property
    def callee(self) -> str | None:
        return self.parts[0].word if self.kind == "call" else None


def parse(source: Source) -> tuple[Syntax, ...]:
    """The imports and definitions of a file."""
    if control := _NOT_TEXT.search(source.text):
        raise bad_character(source, control.start())
    try:
        tree = _parser().parse(source.text)
        return tuple(_convert(child, source, 0) for child in tree.children if isinstance(child, Tree))
    except UnexpectedCharacters as error:
        refusal = bad_character(source, error.pos_in_stream or 0)
    except UnexpectedToken as error:
        refusal = bad_token(source, error, _parser())
    raise refusal  # not as the context of lark's error, which cannot be pickled


def too_deep(span: Span) -> SpecError:
    return refusal(
        span,
        f"this expression is nested more than {MAX_DEPTH} levels deep",
        "Each operator in a chain adds a level. Use `sum(...)` with an index, or put runs of terms in "
        "parentheses.",
    )


@cache
def _parser() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    return Lark(grammar, start="file", parser="lalr", lexer="basic", propagate_positions=True)


def _convert(tree: Tree[Token], source: Source, depth: int) -> Syntax:
    span = Span(source, 0, 0) if tree.meta.empty else Span(source, tree.meta.start_pos, tree.meta.end_pos)
    if depth > MAX_DEPTH:
        raise too_deep(span)
    word = "".join(child for child in tree.children if isinstance(child, Token))
    if len(word) > MAX_WORD_LENGTH and tree.data != "string":
        raise refusal(span, f"a name or number may have at most {MAX_WORD_LENGTH} characters", "Shorten it.")
    parts = tuple(_convert(child, source, depth + 1) for child in tree.children if isinstance(child, Tree))
    return Syntax(str(tree.data), span, parts, str(word))
