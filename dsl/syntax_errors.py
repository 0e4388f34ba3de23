"""Failures of the parser, in the user's words."""

from difflib import get_close_matches

from lark import Lark, Token, UnexpectedToken

from cse.dsl.diagnostics import Source, Span, refusal
from cse.dsl.words import KEYWORDS, SOFT_KEYWORDS, SOFT_STATEMENTS, STATEMENTS, keyword_fix
from cse.errors import SpecError

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_DEFINITIONS = ("import", "set", "estimator")
_CHARACTER_FIXES = {
    '"': 'Close the text with a second `"`.',
    "'": "Text goes in double quotes. For a transpose, write `transpose(M)`.",
    ";": "Remove it: statements need no separator, and constraints are separated by commas.",
    "|": "Write `abs(...)` or `norm(...)`.",
    "&": "Join conditions with `and`, and constraints with commas.",
    "!": "Write `!=` for 'is not equal to'.",
    "%": "The matrix product is `@`, and comments start with `#`. There is no remainder operator.",
    ".": "There are no attributes or methods, and arithmetic is already entry by entry.",
    "\\": "Remove it: a statement may continue on the next line as it is.",
    "\N{LESS-THAN OR EQUAL TO}": "Write `<=`.",
    "\N{GREATER-THAN OR EQUAL TO}": "Write `>=`.",
    "\N{NOT EQUAL TO}": "Write `!=`.",
    "\N{MINUS SIGN}": "Write `-`.",
    "\N{NO-BREAK SPACE}": "Replace it with an ordinary space.",
    "\N{GREEK SMALL LETTER LAMDA}": "Names are ASCII: write `lam`.",
    "\N{GREEK SMALL LETTER THETA}": "Names are ASCII: write `theta`.",
}
_FORMS = {
    "import": 'import "other.cse"',
    "set": "set box(r) = { abs(z[i]) <= r }",
    "estimator": "estimator NAME { ... }",
    "input": "input x : symmetric(p) from correlation",
    "design": "design X : matrix(n, p) from features with intercept",
    "unknown": "unknown theta : symmetric(p)",
    "loss": "loss sum(abs(y - eta))",
    "param": "param weights : vector(n) >= 0 default 1",
    "generator": "generator sum_squares(theta) / 2 subject to theta[i] <= 1",
    "symmetry": "symmetry signs",
    "support": "support abs(z[i,j]) <= lam for i != j, z[i,i] == 0",
    "part": "part hidden support eig(z) <= mu",
    "output": "output precision = -theta",
}
_DESCRIPTIONS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": "text in quotes",
    "RELATION": "a comparison",
}
_OPERATORS = {"`+`", "`-`", "`*`", "`/`", "`@`", "`^`", "`[`"}


def bad_character(source: Source, position: int) -> SpecError:
    character = source.text[position]
    shown = f"`{character}`" if character.isprintable() else f"U+{ord(character):04X}"
    cause = "this text is never closed" if character == '"' else f"the character {shown} is not allowed here"
    fix = _CHARACTER_FIXES.get(character, "Remove it. Names use ASCII letters, digits and underscores.")
    return refusal(Span(source, position, position + 1), cause, fix)


def bad_token(source: Source, error: UnexpectedToken, parser: Lark) -> SpecError:
    token, at_end = error.token, error.token.type == "$END"
    earlier = list(parser.lex(source.text if at_end else source.text[: token.start_pos]))
    expected = {_describe(terminal, parser) for terminal in error.accepts - {"$END"}}
    if "a name" in expected:
        expected -= {f"`{word}`" for word in SOFT_KEYWORDS}
    opener = _open_bracket(earlier)
    if opener and f"`{_CLOSERS[opener]}`" in expected:
        starts_statement = _starts_statement(token, source) and f"`{token}`" not in expected
        if at_end or starts_statement or token in (*_DEFINITIONS, *_CLOSERS.values()):
            where = "at the end" if at_end else f"before the `{token}` on line {token.line}"
            fix = f"Add `{_CLOSERS[opener]}` {where}."
            return refusal(_span(source, opener), f"this `{opener}` is never closed", fix)

    previous = earlier[-1] if earlier else None
    starts = [word for word in earlier if word in _DEFINITIONS or _starts_statement(word, source)]
    statement = str(starts[-1]) if starts else "estimator"
    if statement in SOFT_STATEMENTS and previous is starts[-1] and earlier[-2:-1] == [","]:
        cause = f"after a comma, `{statement}` is read as a name"
        return refusal(_span(source, earlier[-2]), cause, "Remove this comma.")
    if previous == "part" and token in ("support", ":") and "a name" in expected:
        return refusal(_span(source, token), "a part needs a name", f"For example: `{_FORMS['part']}`.")
    if token in KEYWORDS and "a name" in expected and previous and previous.line == token.line:
        cause = f"expected a name, but `{token}` is a keyword"
        if previous in _FORMS or token not in _FORMS:
            return refusal(_span(source, token), cause, keyword_fix(token))
    found = (
        "the end of the file" if at_end else "text in quotes" if token.type == "STRING" else f"`{token[:40]}`"
    )
    fix = _likely_fix(token, previous, statement, expected) or f"For example: `{_FORMS[statement]}`."
    return refusal(_span(source, token), f"expected {_summary(expected)}, but found {found}", fix)


def _starts_statement(token: Token, source: Source) -> bool:
    """A word that may also be a name is taken for a statement if it begins its line."""
    if token not in SOFT_STATEMENTS:
        return token in STATEMENTS
    start = token.start_pos or 0
    return not source.text[start + 1 - (token.column or 1) : start].strip()


def _likely_fix(token: Token, previous: Token | None, statement: str, expected: set[str]) -> str | None:
    if token == "*" and previous == "*":
        return "Write powers with `^`."
    if token == "/" and "a number" in expected and previous == "/":
        return "Comments start with `#`, and division is a single `/`."
    if token == "=" and statement == "param":
        return "Give a default with `default`, as in `param lam >= 0 default 1`."
    if token == "=" and "a comparison" in expected:
        return "Compare with `==`, `<=` or `>=`."
    if token.type == "RELATION" and statement == "param":
        return "Put the bounds before `default` and `from`."
    if token in ("if", "where", "when", "forall") and "`for`" in expected:
        return "Conditions follow `for`, as in `for i != j`."
    if token in ("for", "if", "where") and "`and`" in expected:
        return "Join conditions with `and`."
    if token == "penalty" and "`param`" in expected:
        return "Give a penalty as `support dual(PENALTY)`, as in `support dual(lam * norm(theta, 1))`."
    if token == "or":
        return "There is no `or`. Write one constraint or sum for each case."
    if token == "and" and "`,`" in expected:
        return "Separate constraints with commas; `and` joins the conditions after `for`."
    if token == ":" or (previous == ":" and "`]`" in expected):
        return "`:` gives a type, or stands alone for a whole axis. For a range, write `for i < 3`."
    if token.type == "STRING" and statement != "import":
        return "A description goes first inside the estimator's braces."
    if previous == "with" and "`intercept`" in expected:
        return "Write `with intercept`, or nothing for a model without one."
    if token == "with" and "`param`" in expected:
        return "`with intercept` goes once, at the end of the `design` statement."
    if token.type not in ("NAME", "NUMBER") and token not in SOFT_KEYWORDS:
        return None
    keywords = [word for word in (*KEYWORDS, *SOFT_KEYWORDS) if f"`{word}`" in expected]
    if nearest := get_close_matches(token.lower(), keywords, n=1, cutoff=0.7):
        return f"Did you mean '{nearest[0]}'?"
    if previous and "`*`" in expected and previous.line == token.line:
        return "Put an operator between the two, such as `*`."
    if "`,`" in expected and expected & {"`for`", "`and`"}:
        return "Separate constraints with commas; a line break is not enough."
    if "`param`" in expected:
        return f"A statement starts with one of: {', '.join((*STATEMENTS, *SOFT_STATEMENTS))}."
    return None


def _describe(terminal: str, parser: Lark) -> str:
    return _DESCRIPTIONS.get(terminal) or f"`{parser.get_terminal(terminal).pattern.value}`"


def _summary(expected: set[str]) -> str:
    if {"a number", "`(`"} <= expected:
        return "an expression"
    if {"a name", "`free`"} <= expected:
        return "a name"
    choices = set(expected)
    if "`*`" in choices:
        choices = choices - _OPERATORS - {"`(`", "`free`"} | {"an operator"}
    if "`param`" in choices:
        choices = choices - {f"`{word}`" for word in (*STATEMENTS, *SOFT_STATEMENTS)} | {"a statement"}
    *others, last = sorted(choices, key=lambda choice: (choice.startswith("`"), choice))
    return f"{', '.join(others)} or {last}" if others else last


def _open_bracket(tokens: list[Token]) -> Token | None:
    opened: list[Token] = []
    for token in tokens:
        if token in _CLOSERS:
            opened.append(token)
        elif token in _CLOSERS.values():
            opened.pop()
    return opened[-1] if opened else None


def _span(source: Source, token: Token) -> Span:
    return Span(source, token.start_pos or 0, token.end_pos or 0)
