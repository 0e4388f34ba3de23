"""How results look in a terminal and in a notebook."""

from collections.abc import Iterable
from html import escape
from typing import Any

from cse.data.naming import listing

# The class tells a notebook's MathJax to leave dollar signs alone.
_OPENING = '<div class="tex2jax_ignore mathjax_ignore">'


class Text(str):
    """A string that a notebook shows as it prints, with its line breaks and columns."""

    __slots__ = ()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return f"{_OPENING}<pre>{escape(self)}</pre></div>"


def summary_text(summary: dict[str, Any]) -> str:
    return "\n".join(f"{name:<10} {text}" for name, text in _summary_rows(summary))


def summary_html(summary: dict[str, Any], strongest: Iterable[tuple[Any, float]] = ()) -> str:
    """The summary and its notes, beside the strongest edges if there are any."""
    tables = _table("Fit", _summary_rows(summary))
    if edges := [(edge, f"{weight:.4g}") for edge, weight in strongest]:
        tables += _table("Strongest edges", edges)
    notes = "".join(f"<p>Note: {escape(note)}</p>" for note in summary["notes"])
    return f'{_OPENING}<div style="display:flex;gap:2em;align-items:start">{tables}</div>{notes}</div>'


def _table(caption: str, rows: Iterable[tuple[str, str]]) -> str:
    cells = "".join(f"<tr><th>{escape(name)}</th><td>{escape(text)}</td></tr>" for name, text in rows)
    return f"<table><caption>{caption}</caption>{cells}</table>"


def _summary_rows(summary: dict[str, Any]) -> list[tuple[str, str]]:
    texts = {name: _text(name, value) for name, value in summary.items() if name != "notes"}
    if "variables" in summary:
        count = summary["p"] if "p" in summary else summary["shape"][-1]
        texts["variables"] = listing(summary["variables"], count=count)
    return list(texts.items())


def _text(name: str, value: Any) -> str:
    if name == "blocks":
        sizes = f"size{'s' * (len(value) > 1)} {listing(value, 10)}"
        return f"{len(value):,} of {sizes}" if value else "none"
    if name == "reduction" and "SLT" in value:
        return f"into independent blocks, by single-linkage thresholding ({value})"
    if name == "params":
        return ", ".join(f"{key}={number:g}" for key, number in value.items()) or "none"
    formats = {"objective": ".11g", "gap": ".2g"}
    return format(value, formats.get(name, ".8g")) if isinstance(value, float) else str(value)
