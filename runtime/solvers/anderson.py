"""Anderson acceleration of a fixed-point iteration."""

import numpy as np

from cse.runtime.core.arrays import Array

# A history has fewer steps if it would hold more numbers than this.
HISTORY_ENTRIES = 1 << 25
# The history of a longer point may be kept in single precision.
SINGLE_SIZE = 5000


class Anderson:
    """Extrapolates from up to `depth` past steps, and undoes that if it raises the residual.

    The squared residual may rise by the factor `growth`.
    """

    def __init__(self, size: int, depth: int, dtype: type = np.float64, growth: float = 2) -> None:
        self.growth, depth = growth, min(max(HISTORY_ENTRIES // max(size, 1), 2), depth)
        self.images: Array = np.empty((depth, size), dtype)
        self.residuals: Array = np.empty((depth, size), dtype)
        self.gram = np.zeros((depth, depth))
        self.reset()

    @classmethod
    def sized_for(cls, point: Array, growth: float = 2) -> "Anderson":
        """A long history is kept in single precision, if the size of its differences is sure to suit that."""
        is_single = point.size > SINGLE_SIZE and 1e-5 < np.linalg.norm(point) < 1e12
        return cls(point.size, 8, np.float32 if is_single else np.float64, growth)

    def reset(self) -> None:
        self.count = 0
        self.last: tuple[Array, Array, float] | None = None

    def next(self, image: Array, residual: Array) -> Array:
        """The next point, given the map's value at this one and `image - point`."""
        residual = residual.astype(self.residuals.dtype, copy=False).ravel()
        norm = float(residual @ residual)
        last, self.last = self.last, (image, residual, norm)
        if last is None:
            return image
        if self.count and norm > self.growth * last[2]:
            self.reset()
            return last[0]
        slot = self.count % len(self.gram)
        self.count += 1
        used = min(self.count, len(self.gram))
        np.subtract(image, last[0], out=self.images[slot].reshape(image.shape))
        np.subtract(residual, last[1], out=self.residuals[slot])
        self.gram[slot, :used] = self.gram[:used, slot] = self.residuals[:used] @ self.residuals[slot]
        gram = self.gram[:used, :used]
        # The ridge also grows with the residual, which bounds the weights when the iteration only drifts.
        ridge = 1e-10 * np.trace(gram) + 1e-10 * norm
        if not 1e-290 < ridge < np.inf:
            return image
        weights = np.linalg.solve(gram + ridge * np.eye(used), self.residuals[:used] @ residual)
        return image - (weights.astype(self.images.dtype) @ self.images[:used]).reshape(image.shape)
