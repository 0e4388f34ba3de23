"""Under row and column signs, large entries link rows to columns, and the components are biclusters."""

import numpy as np

import cse

x = np.random.default_rng(0).normal(size=(7, 6)) / 5
x[:3, :2] += 3
x[3:5, 2:5] -= 2

estimator = cse.load("sparse_svd")
reduction = estimator.reduce(x, lam=1, k=2)
fit = estimator.fit(x, lam=1, k=2, reduce=False)
again = estimator.fit(reduction.x, lam=1, k=2)

print(reduction)
print("blocks of rows   ", reduction.labels[:7])
print("blocks of columns", reduction.labels[7:])
print(fit.theta.round(2))
print(f"replacing x by Qx moves the solution by {np.abs(fit.theta - again.theta).max():.1g}")
