"""Places in source text, and the one renderer of errors in programs."""

from dataclasses import dataclass, field

from cse.errors import SpecError

EXCERPT_WIDTH = 120


@dataclass(frozen=True)
class Source:
    """The loader fills in `imports`: the name of the source that each import line led to."""

    name: str
    text: str
    imports: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Span:
    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def place(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    @property
    def text(self) -> str:
        """The source text on one line, without comments."""
        lines = self.source.text[self.start : self.end].split("\n")
        return " ".join(word for line in lines for word in line.partition("#")[0].split())


def refusal(span: Span, cause: str, fix: str, notes: tuple[str, ...] = ()) -> SpecError:
    """The error to raise for a fault at `span`."""
    before, marked, after = _excerpt(span)
    margin = " " * len(str(span.line))
    rows = [
        cause,
        f"{margin}--> {span.place}",
        f"{margin} |",
        f"{span.line} | {before}{marked}{after}".rstrip(),
        f"{margin} | {' ' * len(before)}{'^' * max(1, len(marked))}",
        *(f"{margin} = note: {note}" for note in notes),
        f"{margin} = help: {fix}",
    ]
    return SpecError("\n".join(rows))


def _excerpt(span: Span) -> tuple[str, str, str]:
    """The first line of `span`, cut to a readable length: the text before, inside and after it."""
    line = span.source.text.split("\n")[span.line - 1]
    start = span.column - 1
    end = start + span.end - span.start
    first = 0 if len(line) <= EXCERPT_WIDTH else max(0, start - EXCERPT_WIDTH // 2)
    last = first + EXCERPT_WIDTH
    return (
        ("..." if first else "") + _visible(line[first:start]),
        _visible(line[start : min(end, last)]),
        _visible(line[end:last]) + ("..." if last < len(line) else ""),
    )


def _visible(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text.replace("\t", "    "))
