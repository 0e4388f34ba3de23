"""Under rotations, a singular value below lam can go, with its vectors."""

import numpy as np

import cse

random = np.random.default_rng(0)
x = random.normal(size=(8, 2)) @ random.normal(size=(2, 6)) + random.normal(size=(8, 6)) / 10

estimator = cse.load("low_rank")
reduction = estimator.reduce(x, lam=1)
fit = estimator.fit(x, lam=1, reduce=False)
again = estimator.fit(reduction.x, lam=1)

print(reduction)
print("singular values of x ", np.linalg.svdvals(x).round(2))
print("singular values of Qx", np.linalg.svdvals(reduction.x).round(2))
print(f"replacing x by Qx moves the solution by {np.abs(fit.theta - again.theta).max():.1g}")
