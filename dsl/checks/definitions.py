"""Named sets as written. Their bodies are typed where they are used."""

import keyword
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from cse.dsl.diagnostics import refusal
from cse.dsl.program import Vocabulary
from cse.dsl.syntax import Syntax
from cse.dsl.words import FUNCTIONS, RESERVED_VALUES, SET_FUNCTIONS, SOFT_FUNCTIONS, SOFT_SETS, keyword_fix
from cse.errors import suggestion


@dataclass(frozen=True, eq=False)
class SetDefinition:
    """`visible` holds the named sets of the defining file and its imports."""

    name: Syntax
    formals: tuple[str, ...]
    body: Syntax
    visible: Mapping[str, "SetDefinition"]


def define_sets(
    items: tuple[Syntax, ...], imported: list[dict[str, SetDefinition]], vocabulary: Vocabulary
) -> dict[str, SetDefinition]:
    """The named sets that a file can use."""
    visible: dict[str, SetDefinition] = {}
    own = [_definition(item, visible) for item in items if item.kind == "set_definition"]
    for definition in (*(definition for sets in imported for definition in sets.values()), *own):
        name = definition.name
        first = visible.setdefault(name.word, definition)
        if first is not definition:
            note = f"the first definition is at {first.name.span.place}"
            raise refusal(
                name.span, f"the set `{name.word}` is defined twice", "Rename one of them.", (note,)
            )
    _check_calls(own, visible, vocabulary)
    return visible


def check_word(name: Syntax) -> None:
    """Refuse a name that nothing in a program may take."""
    word = name.word
    if word in RESERVED_VALUES:
        raise refusal(name.span, f"`{word}` is reserved by the language", keyword_fix(word))
    if keyword.iskeyword(word):
        raise refusal(name.span, f"`{word}` is a Python keyword, so it cannot be a name", keyword_fix(word))
    if word.startswith("_"):
        raise refusal(name.span, "a name cannot start with an underscore", keyword_fix(word))


def _definition(item: Syntax, visible: dict[str, SetDefinition]) -> SetDefinition:
    name, formals, body = item.parts
    if name.word in (*FUNCTIONS, *SET_FUNCTIONS, *RESERVED_VALUES):
        raise refusal(name.span, f"`{name.word}` is built into the language", keyword_fix(name.word))
    seen: dict[str, None] = {}
    for formal in formals.parts:
        check_word(formal)
        if formal.word in seen:
            raise refusal(formal.span, f"the argument `{formal.word}` is named twice", "Rename one of them.")
        seen[formal.word] = None
    return SetDefinition(name, tuple(seen), body, visible)


def _check_calls(own: list[SetDefinition], visible: dict[str, SetDefinition], vocabulary: Vocabulary) -> None:
    known = {
        *FUNCTIONS,
        *SOFT_FUNCTIONS,
        *SOFT_SETS,
        *SET_FUNCTIONS,
        *visible,
        *vocabulary.sets,
        *vocabulary.atoms,
    }
    for definition in own:
        for node in definition.body.walk():
            if node.callee and node.callee not in known:
                cause = f"there is no function or set `{node.callee}`"
                raise refusal(node.parts[0].span, cause, suggestion(node.callee, known))
    uses = {definition.name.word: _sets_used(definition.body, definition) for definition in own}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        cause = f"the set `{cycle[0]}` is defined in terms of itself: {' -> '.join(cycle)}"
        raise refusal(visible[cycle[0]].name.span, cause, "Write the set out without recursion.") from None


def _sets_used(node: Syntax, definition: SetDefinition) -> list[str]:
    name = node.callee or (node.word if node.word not in definition.formals else "")
    if name in definition.visible:
        return [name]
    if node.kind not in ("clauses", "binary", "parentheses"):
        return []
    return [used for part in node.parts for used in _sets_used(part, definition)]
