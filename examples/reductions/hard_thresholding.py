"""Under sign flips, an entry inside its interval can go: the lasso needs only the large entries."""

import numpy as np

import cse

x = np.array([3.0, -0.4, 0.9, -2.5, 0.1, 1.2])

estimator = cse.load("lasso")
reduction = estimator.reduce(x, lam=1)
fit = estimator.fit(x, lam=1, reduce=False)
again = estimator.fit(reduction.x, lam=1)

print(reduction)
print("Qx   ", reduction.x)
print("theta", fit.theta)
print(f"replacing x by Qx moves the solution by {np.abs(fit.theta - again.theta).max():.1g}")
