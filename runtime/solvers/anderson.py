"""Anderson acceleration of a fixed-point iteration."""

import numpy as np

from cse.runtime.core.arrays import Array


class Anderson:
    """Extrapolates from the last `depth` steps, and undoes an extrapolation that raised the residual."""

    def __init__(self, size: int, depth: int, dtype: type = np.float64) -> None:
        self.images: Array = np.empty((depth, size), dtype)
        self.residuals: Array = np.empty((depth, size), dtype)
        self.gram = np.zeros((depth, depth))
        self.reset()

    def reset(self) -> None:
        self.count = 0
        self.last: tuple[Array, Array, float] | None = None

    def next(self, image: Array, residual: Array) -> Array:
        """The next point, given the map's value at this one and `image - point`."""
        norm = float(residual @ residual)
        last, self.last = self.last, (image, residual, norm)
        if last is None:
            return image
        if self.count and norm > 2 * last[2]:
            self.reset()
            return last[0]
        slot = self.count % len(self.gram)
        self.count += 1
        used = min(self.count, len(self.gram))
        np.subtract(image, last[0], out=self.images[slot])
        np.subtract(residual, last[1], out=self.residuals[slot])
        self.gram[slot, :used] = self.gram[:used, slot] = self.residuals[:used] @ self.residuals[slot]
        gram = self.gram[:used, :used]
        # The ridge also grows with the residual, which bounds the weights when the iteration only drifts.
        ridge = 1e-10 * np.trace(gram) + 1e-10 * norm
        if not 0 < ridge < np.inf:
            return image
        weights = np.linalg.solve(gram + ridge * np.eye(used), self.residuals[:used] @ residual)
        return image - weights.astype(image.dtype) @ self.images[:used]
