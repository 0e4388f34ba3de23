"""Under permutations, an order constraint needs only the means of the pools of adjacent violators."""

import numpy as np

import cse

x = np.array([1.0, 3.0, 2.0, 4.0, 7.0, 6.0, 5.0])

estimator = cse.load("isotonic")
reduction = estimator.reduce(x)
fit = estimator.fit(x, reduce=False)
again = estimator.fit(reduction.x)

print(reduction)
print("pools", reduction.labels)
print("Qx   ", reduction.x)
print(f"replacing x by Qx moves the solution by {np.abs(fit.theta - again.theta).max():.1g}")
