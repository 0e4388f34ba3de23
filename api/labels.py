"""The names that pandas objects bring, and putting labelled arrays in one order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from cse.data.naming import Names, label_text, only_count
from cse.data.reading import AS_GIVEN
from cse.data.tables import as_table, is_frame
from cse.errors import InputError
from cse.runtime.core.signature import Declaration


@dataclass
class Labelled:
    """Values, with the names along each axis where they are known. As an input, they count as read."""

    values: Any
    axes: tuple[Names, ...]


def is_pandas(value: Any) -> bool:
    return is_frame(value) or is_frame(value, "Series")


def names_of(index: Any) -> Names:
    """None for the positions that pandas gives by default."""
    import pandas as pd

    return None if isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1) else tuple(index)


def labelled_input(declared: Declaration, x: Any) -> Labelled:
    if isinstance(x, Labelled):
        return x
    if declared.kind == "stack" and isinstance(x, list | tuple | dict) and len(x):
        layers = list(x.values()) if isinstance(x, dict) else list(x)
        names = next((names_of(layer.columns) for layer in layers if is_frame(layer)), None)
        values = [aligned(f"{declared.name}[{c}]", layer, (names, names)) for c, layer in enumerate(layers)]
        return Labelled(values, (tuple(x) if isinstance(x, dict) else None, names, names))
    if type(x) is np.ndarray or not is_pandas(x):
        return Labelled(x, (None,) * len(declared.shape))
    if declared.kind == "matrix" and x.ndim == 2:
        table = as_table(x, AS_GIVEN, rows_are_input=True)
        return Labelled(table.values, (table.rows, table.columns))
    axes = tuple(map(names_of, x.axes))
    if declared.kind == "symmetric" and x.ndim == 2:
        axes = (axes[1] or axes[0],) * 2
        return Labelled(aligned(declared.name, x, axes) if x.shape[0] == x.shape[1] else x, axes)
    return Labelled(x.to_numpy(), axes)


def group_names(partition: Any) -> Names:
    """The labels of a partition's groups, in the order in which they are numbered."""
    import pandas as pd

    return tuple(pd.Series(partition).unique().tolist()) if np.ndim(partition) == 1 else None


def aligned(name: str, value: Any, axes: tuple[Names, ...]) -> Any:
    """The values of a pandas object or a dict, in the order of `axes` wherever both sides have names."""
    if isinstance(value, Mapping) and not issparse(value):
        import pandas as pd

        if axes[0] is None and set(value) != set(range(len(value))):
            raise InputError(f"{name} is a dict, but the input has no names to match its keys. Pass a list")
        value, axes = pd.Series(value), (axes[0] or tuple(range(len(value))),)
    if not is_pandas(value):
        return value
    own = list(map(names_of, value.axes))
    if len(own) == 2 and value.shape[0] == value.shape[1] and len(axes) == 2 and axes[0] == axes[1]:
        own = [own[0] or own[1], own[1] or own[0]]  # a square table may name one axis only
    array = value.to_numpy()
    for axis, (have, wanted) in enumerate(zip(own, axes)):
        if have is None and wanted and set(wanted) == set(range(array.shape[axis])):
            have = tuple(range(len(wanted)))  # pandas' own numbers are labels where the others are the same
        if have is None or wanted is None or have == wanted:
            continue
        places = {label_text(label): position for position, label in enumerate(have)}
        wanted_text = list(map(label_text, wanted))
        if only_count(list(places)) and places.keys().isdisjoint(wanted_text):
            continue
        strangers = [label for label in wanted_text if label not in places]
        if strangers := strangers or sorted(places.keys() - wanted_text):
            raise InputError(
                f"the labels of {name} do not match the variables, classes or groups: "
                f"{strangers[0]!r} is in only one of them"
            )
        if len(places) < len(have):
            raise InputError(f"{name} repeats a label, so it cannot be put in order")
        array = array.take([places[label] for label in wanted_text], axis=axis)
    return array
