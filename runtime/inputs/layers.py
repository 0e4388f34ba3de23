"""A stack whose classes are inputs of their own, so that none has to be copied."""

from collections.abc import Sequence

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks, Layout, Subset
from cse.runtime.core.memory import require_room_to_read
from cse.runtime.inputs.stored import Input


class Layers(Input):
    """Class c is `weights[c] * layers[c]`."""

    def __init__(self, layers: Sequence[Input], weights: Array | float = 1.0) -> None:
        self.layers, self.weights = layers, np.broadcast_to(weights, len(layers))
        self.shape = (len(layers), *layers[0].shape)
        self.least_strip = max(layer.least_strip for layer in layers)

    def weighted(self, weights: Array) -> Input:
        return Layers(self.layers, self.weights * weights)

    def take(self, layout: Layout) -> Array:
        require_room_to_read(1.5, layout)
        values, space = np.empty(layout.size), self.shape[1:]
        for c, (layer, weight) in enumerate(zip(self.layers, self.weights)):
            if isinstance(layout, Blocks):
                blocks = Blocks(space, layout.rows, layout.heights, layout.columns, layout.widths)
                np.multiply(layer.take(blocks), weight, out=values[c * layout.area : (c + 1) * layout.area])
            else:
                own = np.flatnonzero(layout.axis("c") == c)
                values[own] = weight * layer.take(Subset(space, layout.coordinates(own)[1:], own))
        return values

    def dense(self) -> Array:
        self.require_room(1.5)
        array = np.empty(self.shape)
        for layer, weight, target in zip(self.layers, self.weights, array):
            np.multiply(layer.dense(), weight, out=target)
        return array

    def linked_pairs(self, lower: float, upper: float) -> tuple[Array, Array] | None:
        found = []
        for layer, weight in zip(self.layers, self.weights):
            if not lower <= 0 <= upper or (stored := layer.linked_pairs(0.0, 0.0)) is None:
                return None
            values = weight * layer.take(Subset(layer.shape, stored, stored[0]))
            found.append(np.array(stored)[:, (values < lower) | (values > upper)])
        codes = np.unique(np.ravel_multi_index(tuple(np.hstack(found)), self.shape[1:]))
        return np.divmod(codes, self.shape[-1])

    def require_unchanged(self) -> None:
        for layer in self.layers:
            layer.require_unchanged()
