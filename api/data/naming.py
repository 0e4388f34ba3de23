"""The names of rows and columns. Messages give the position, counted from 0, and the name if there is one."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

Names = tuple[Hashable, ...] | None
MOST_LISTED = 8


def place(axis: str, position: int, labels: Names) -> str:
    """For example "column 3 ('height')"."""
    if labels is None or labels[position] == position:
        return f"{axis} {position}"
    return f"{axis} {position} ({labels[position]!r})"


def places(axis: str, positions: Iterable[int], labels: Names) -> str:
    return listing([place(axis, int(position), labels) for position in positions])


def listing(items: Sequence[object], most: int = MOST_LISTED, count: int | None = None) -> str:
    """The first few, and how many more there are. `count` is the total, if `items` is only the start."""
    rest = (count or len(items)) - len(shown := items[:most])
    return ", ".join(map(str, shown)) + (f" and {rest:,} more" if rest else "")


def unique(names: Sequence[Hashable]) -> list[Hashable]:
    """As pandas reads a header: a repeated `a` becomes `a.1`, `a.2` and so on, skipping names in use."""
    taken, repeats = set(names), Counter[Hashable]()
    result = []
    for name in names:
        renamed = name
        while repeats[name] and renamed in taken:
            renamed = f"{name}.{repeats[name]}"
            repeats[name] += renamed in taken
        repeats[name] += 1
        taken.add(renamed)
        result.append(renamed)
    return result


def only_count(labels: list[str]) -> bool:
    """Whether these are the labels that pandas and R write for an array that has none."""
    return any(
        all(label == f"{prefix}{count}" for count, label in enumerate(labels, start))
        for prefix, start in (("", 0), ("", 1), ("V", 1))
    )


def label_text(label: Hashable) -> str:
    """Labels match as text, since a file's header has no types."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
