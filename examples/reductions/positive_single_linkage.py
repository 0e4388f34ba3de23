"""With a one-sided set only positive correlations link: a factor with mixed signs splits in two."""

import numpy as np

import cse

random = np.random.default_rng(0)
samples = random.normal(size=(200, 1)) * [1, 1, 1, -1, -1, -1] + random.normal(size=(200, 6))
x = cse.statistic(samples, "correlation")

estimator = cse.load("mtp2")
reduction = estimator.reduce(x, lam=0)
fit = estimator.fit(x, lam=0, reduce=False)
again = estimator.fit(reduction.x, lam=0)

print(reduction)
print("blocks", reduction.labels)
print(fit.edges())
print(f"replacing x by Qx moves the solution by {np.abs(fit.theta - again.theta).max():.1g}")
