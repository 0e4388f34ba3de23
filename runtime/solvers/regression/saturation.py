"""The least loss of each row: that of a model which fits it as well as any can."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.generators.regression import CURVATURE, SLOPE, VALUE, Regression
from cse.runtime.native.callbacks import call_loss
from cse.runtime.native.jit import vector_kernel
from cse.runtime.solvers.regression.duality import divide

# Enough for a step that grows fourfold each time to cross the range of doubles.
STEPS = 600


def saturated_loss(regression: Regression, tilt: Array | None = None) -> Array:
    """Without the rows' weights, and -inf where the response is beyond the slope's range."""
    data, constants = regression.arguments
    planes = np.zeros((regression.loss.planes, *data.shape[1:]))
    tilt = np.zeros(data.shape[1:]) if tilt is None else tilt
    return _descend(regression.loss.compiled.address, data, constants, tilt, planes, planes.copy())


@vector_kernel
def _descend(address: int, data: Array, constants: Array, tilt: Array, planes: Array, trial: Array) -> Array:
    """Newton's method in each row, with its own trust region. Toward an asymptote the steps lengthen."""
    responses, size = tilt.shape
    eta, point, move = np.zeros(tilt.shape), np.zeros(tilt.shape), np.zeros(tilt.shape)
    least, reach, boost, gain = np.full(size, np.inf), np.ones(size), np.ones(size), np.zeros(size)
    is_done, fallback = np.zeros(size, np.bool_), np.zeros(tilt.shape)
    for _ in range(STEPS):
        call_loss(address, point, data, constants, trial)
        for i in range(size):
            value = terms = steepest = 0.0
            for k in range(0 if is_done[i] else responses):
                value += trial[VALUE, k, i] - tilt[k, i] * point[k, i]
                terms += abs(trial[VALUE, k, i]) + abs(tilt[k, i] * point[k, i])
                steepest = max(steepest, abs(trial[SLOPE, k, i] - tilt[k, i]))
            if is_done[i]:
                continue
            if value < -1e100 or reach[i] > 1e100:
                least[i], is_done[i] = -np.inf, True
            elif value <= least[i]:
                gained = least[i] - value
                is_done[i] = steepest == 0 or gained <= 1e-16 * (terms + gain[i])
                boost[i] *= (
                    1.5 if steepest > 0.1 * abs(planes[SLOPE, 0, i] - tilt[0, i]) or boost[i] > 1 else 1.0
                )
                least[i], gain[i], reach[i] = (
                    value,
                    gain[i] + (gained if gained < np.inf else 0.0),
                    4 * reach[i],
                )
                for k in range(responses):
                    eta[k, i] = point[k, i]
                    for plane in range(len(planes)):
                        planes[plane, k, i] = trial[plane, k, i]
            else:
                longest = 0.0
                for k in range(responses):
                    longest = max(longest, abs(point[k, i] - eta[k, i]))
                is_done[i] = value - least[i] <= 1e-14 * (terms + gain[i]) < np.inf and boost[i] == 1
                reach[i], boost[i] = longest / 4, 1.0
        if is_done.all():
            return least
        for k in range(responses):
            for i in range(size):
                move[k, i] = tilt[k, i] - planes[SLOPE, k, i]
                fallback[k, i] = abs(move[k, i]) / reach[i]
                planes[CURVATURE, k, i] *= planes[CURVATURE, k, i] > 1e-30 * fallback[k, i]
        divide(planes, fallback, move)
        for i in range(size):
            longest = 0.0
            for k in range(responses):
                longest = max(longest, abs(move[k, i]))
            length = 0.0 if is_done[i] or not longest > 0 else min(boost[i], reach[i] / longest)
            reach[i] = min(reach[i], 4 * length * longest) if length else reach[i]
            for k in range(responses):
                point[k, i] = eta[k, i] + length * move[k, i] if length else eta[k, i]
    return np.where(is_done, least, -np.inf)
