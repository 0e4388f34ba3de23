"""Under switching, variables with no chain of correlations above lam between them are solved apart."""

import numpy as np

import cse

random = np.random.default_rng(0)
samples = np.repeat(random.normal(size=(200, 3)), 3, axis=1) + random.normal(size=(200, 9))
x = cse.statistic(samples, "correlation")

estimator = cse.load("graphical_lasso")
reduction = estimator.reduce(x, lam=0.3)
fit = estimator.fit(x, lam=0.3, reduce=False)
again = estimator.fit(reduction.x, lam=0.3)

print(reduction)
print("blocks", reduction.labels)
print("knots ", estimator.tree(x).knots.round(2))
print(fit.edges())
print(f"replacing x by Qx moves the solution by {np.abs(fit.theta - again.theta).max():.1g}")
