"""Places in source text, and the one renderer of errors in programs."""

from dataclasses import dataclass

from cse.errors import SpecError


@dataclass(frozen=True)
class Source:
    name: str
    text: str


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
    def text(self) -> str:
        """The source text on one line, without comments."""
        lines = self.source.text[self.start : self.end].split("\n")
        return " ".join(word for line in lines for word in line.partition("#")[0].split())


def refusal(span: Span, cause: str, fix: str, notes: tuple[str, ...] = ()) -> SpecError:
    """The error to raise for a fault at `span`."""
    line = span.source.text.split("\n")[span.line - 1]
    margin = " " * len(str(span.line))
    width = max(1, min(span.end - span.start, len(line) - span.column + 1))
    rows = [
        cause,
        f"{margin}--> {span.source.name}:{span.line}:{span.column}",
        f"{margin} |",
        f"{span.line} | {line}",
        f"{margin} | {' ' * (span.column - 1)}{'^' * width}",
        *(f"{margin} = note: {note}" for note in notes),
        f"{margin} = help: {fix}",
    ]
    return SpecError("\n".join(rows))
