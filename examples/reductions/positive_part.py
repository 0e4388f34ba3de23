"""Under sign flips, a constraint theta >= 0 needs only the positive entries of x."""

import numpy as np

import cse

x = np.array([1.5, -0.4, 0.2, -2.5])

estimator = cse.load("nonnegative")
reduction = estimator.reduce(x)
fit = estimator.fit(x, reduce=False)
again = estimator.fit(reduction.x)

print(reduction)
print("Qx   ", reduction.x)
print("theta", fit.theta)
print(f"replacing x by Qx moves the solution by {np.abs(fit.theta - again.theta).max():.1g}")
