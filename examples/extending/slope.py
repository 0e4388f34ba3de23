"""SLOPE: the k-th largest entry of theta pays the k-th largest weight."""

import numpy as np
from scipy.optimize import isotonic_regression

import cse


def penalty(theta, weights):
    return np.sort(np.abs(theta)) @ np.sort(weights)


def prox(v, step, weights):
    order = np.argsort(np.abs(v))
    sizes = np.empty(len(v))
    sizes[order] = isotonic_regression(np.abs(v[order]) - step * np.sort(weights)).x
    return np.sign(v) * np.maximum(sizes, 0)


cse.register(cse.Set("slope", penalty, prox=prox, arguments=1, invariant_under=("signs", "permutations")))

PROGRAM = """
estimator robust_slope {
  input x : vector(n)
  param weights : vector(n) >= 0
  generator sum(cosh(theta[i]))
  symmetry  signs
  support   slope(weights)
}
"""

if __name__ == "__main__":
    estimator = cse.compile(PROGRAM)
    print(estimator.explain())
    print(estimator.fit([4.0, -3.8, 0.3, 0.1], weights=[2.0, 1.5, 1.0, 0.5]).theta)
