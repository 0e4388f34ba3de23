"""How a piece says which runtime object stands for it. `emit/sets.py` turns this into code."""

from dataclasses import dataclass
from typing import Literal

from cse.compiler.forms.symbols import Formula
from cse.compiler.forms.term_patterns import Cell

# The argument that stands for the entries being solved.
LAYOUT = object()


class Construct:
    """A call of the runtime's `name`. Keywords that are None are left out.

    An argument is a formula, a `ByDiagonal`, a typed expression, a plain value, another `Construct`, one of
    the markers in this file, or a tuple of these.
    """

    def __init__(self, name: str, *arguments: object, **keywords: object) -> None:
        self.name, self.arguments, self.keywords = name, arguments, keywords


@dataclass(frozen=True)
class ValuesOn:
    """A formula on the diagonal, for each eigenvalue, or as a function of a graph's edges."""

    where: Literal["diagonal", "spectrum", "edges"]
    formula: Formula


@dataclass(frozen=True)
class CellLabels:
    """For each entry, the number of its cell."""

    cell: Cell
