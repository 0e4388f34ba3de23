"""Calling an extension's functions, which take whole arrays, on the entries of a layout."""

import math
from typing import Any

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks, Layout
from cse.runtime.core.memory import require_room
from cse.runtime.functions import resolve


class Embedding:
    """The other entries are 0, and by the proof they stay so. If `separable`, each block goes alone."""

    def __init__(self, layout: Layout, arguments: tuple[Any, ...], separable: bool = False) -> None:
        self.layout, self.blocks = layout, layout if separable and isinstance(layout, Blocks) else None
        self.arguments = [np.array(value) if np.ndim(value) else float(value) for value in arguments]

    def number(self, address: str, values: Array) -> float:
        return float(sum(self._results(address, values)))

    def array(self, address: str, values: Array, *more: float) -> Array:
        results = [np.asarray(result, float) for result in self._results(address, values, *more)]
        return np.concatenate(results, axis=None) if self.blocks else np.array(self.layout.take(results[0]))

    def _results(self, address: str, values: Array, *more: float) -> list[Any]:
        if self.blocks:
            arrays = [block.copy() for run in self.blocks.matrices(values) for block in run[0]]
        else:
            require_room(
                3, math.prod(self.layout.space), "an extension's function, which takes the whole array,"
            )
            arrays = [np.zeros(self.layout.space)]
            self.layout.put(arrays[0], values)
        return [resolve(address)(array, *more, *self.arguments) for array in arrays]
