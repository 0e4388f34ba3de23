"""Under sign flips, a group inside its ball can go, and a kept group keeps its small entries."""

import numpy as np

import cse

x = np.array([3.0, 0.1, 0.5, -0.5, 0.8, 0.8])
groups = ["a", "a", "b", "b", "c", "c"]

estimator = cse.load("group_lasso")
reduction = estimator.reduce(x, lam=1, groups=groups)
fit = estimator.fit(x, lam=1, groups=groups, reduce=False)
again = estimator.fit(reduction.x, lam=1, groups=groups)

print(reduction)
print("Qx   ", reduction.x)
print("theta", fit.theta.round(3))
print(f"replacing x by Qx moves the solution by {np.abs(fit.theta - again.theta).max():.1g}")
