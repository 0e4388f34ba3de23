"""The options that say which cells of a table are the samples."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from cse.data.cells import number
from cse.data.naming import listing
from cse.errors import InputError

READING_OPTIONS = ("columns", "exclude", "transpose", "na_values")


@dataclass(frozen=True)
class Reading:
    """With `as_given`, the values are not searched for identifiers, summaries or codes."""

    columns: tuple[Hashable, ...] | None = None
    exclude: tuple[Hashable, ...] = ()
    transpose: bool = False
    na_values: tuple[Hashable, ...] | None = None
    as_given: bool = False

    @classmethod
    def of(
        cls, columns: Any = None, exclude: Any = None, transpose: Any = None, na_values: Any = None
    ) -> "Reading":
        if not isinstance(transpose, bool | np.bool_ | None):
            raise InputError(f"transpose must be True or False, but it is {transpose!r:.60}")
        if isinstance(columns, set | frozenset):
            raise InputError("columns gives an order, so it must be a list and not a set")
        chosen, left_out = _listed("columns", columns), _listed("exclude", exclude)
        return cls(chosen, left_out or (), bool(transpose), _listed("na_values", na_values))

    def without(self, names: Collection[str]) -> "Reading":
        """The options for a table that has lost these columns, which they may still list."""
        columns, exclude = (
            listed and tuple(name for name in listed if str(name) not in names)
            for listed in (self.columns, self.exclude)
        )
        return replace(self, columns=columns, exclude=exclude or ())

    def masked(self, values: np.ndarray) -> np.ndarray:
        """`values`, or a copy with NaN for the codes in `na_values`."""
        codes = np.array([code for code in map(number, self.na_values or ()) if code is not None])
        if not codes.size:
            return values
        with np.errstate(over="ignore"):
            single = codes.astype(np.float32)  # -99.9 is another number in a float32 table
        return np.where(np.isin(values, [*codes, *single[np.isfinite(single)]]), np.nan, values)


USUAL, AS_GIVEN = Reading(), Reading(as_given=True)


def find_column(columns: Sequence[Hashable], name: Hashable) -> int:
    return find_columns(columns, [name])[0]


def find_columns(columns: Sequence[Hashable], names: Sequence[Hashable]) -> list[int]:
    """Every position of each name. The command line gives all names as text."""
    places: dict[str, list[int]] = {}
    for j, column in enumerate(columns if names else ()):
        places.setdefault(str(column), []).append(j)
    for name in names:
        if str(name) not in places:
            nearest = get_close_matches(str(name), places, n=1)
            known = f"The columns are {listing([repr(column) for column in columns])}."
            hint = f"Did you mean {nearest[0]!r}?" if nearest and isinstance(name, str) else known
            raise InputError(f"There is no column {name!r}. {hint}")
    return [j for name in names for j in places[str(name)]]


def _listed(option: str, value: Any) -> tuple[Hashable, ...] | None:
    if value is None:
        return None
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if isinstance(value, Mapping) or not all(isinstance(item, Hashable) for item in items):
        raise InputError(f"{option} must be one value or a list of them, but it is {value!r:.60}")
    return items
