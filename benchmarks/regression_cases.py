"""The regression problems, and one objective that scores every side and shares no code with any."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse
from harness import DATA, samples
from peers.python_paths import GROUP_SIZE
from scipy.special import logsumexp, xlogy

ACCURACY = 1e-6
STEPS = 100

# The total loss, less that of the saturated model.
LOSSES = {
    "linear": lambda eta, y: np.sum((y - eta) ** 2) / 2,
    "logistic": lambda eta, y: np.sum(np.logaddexp(0, eta) - y * eta),
    "multinomial": lambda eta, y: np.sum(logsumexp(eta, axis=1)) - np.sum(y * eta),
    "poisson": lambda eta, y: np.sum(np.exp(eta) - y * eta - y + xlogy(y, y)),
    "ising": lambda eta, y: np.sum(np.logaddexp(0, -2 * y * eta)),
}
LOSSES["group"] = LOSSES["linear"]


@dataclass
class Problem:
    family: str
    X: np.ndarray | scipy.sparse.csc_array
    y: np.ndarray

    @cached_property
    def groups(self):
        return np.arange(self.X.shape[1]) // GROUP_SIZE

    def group_norms(self, vector):
        return np.sqrt(np.bincount(self.groups, vector.ravel() ** 2))

    @cached_property
    def values(self):
        """From the least penalty that leaves only the intercept, down to 1% of it."""
        z = self.X.T @ (self.y - self.y.mean(axis=0)) / len(self.y)
        if self.family == "ising":
            np.fill_diagonal(z, 0)
        if self.family == "group":
            z = self.group_norms(z) / np.sqrt(np.bincount(self.groups))
        return np.abs(z).max() * np.geomspace(1, 0.01, STEPS)

    def penalty(self, theta):
        if self.family == "group":
            return self.group_norms(theta) @ np.sqrt(np.bincount(self.groups))
        return np.abs(theta).sum()

    def objectives(self, answer, values=None):
        """For each value, `answer` has a row of intercepts above the coefficients."""
        y, totals = self.y.reshape(len(self.y), -1), []
        used = np.flatnonzero(answer[:, 1:].any(axis=(0, 2)))
        X = self.X[:, used]
        for value, rows in zip(self.values if values is None else values, answer, strict=True):
            loss = LOSSES[self.family](X @ rows[1 + used] + rows[0], y)
            totals.append(loss / len(y) + value * self.penalty(rows[1:]))
        return np.array(totals)


def worst_error(objectives, optima):
    """Relative to the null objective, which is the optimum at the first value. NaN if a value is missing."""
    return np.max((objectives - optima) / optima[0])


def standardised(X):
    if scipy.sparse.issparse(X):
        deviations = np.sqrt(X.power(2).mean(axis=0) - X.mean(axis=0) ** 2)
        return scipy.sparse.csc_array(X @ scipy.sparse.diags_array(1 / deviations))
    return np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0))


def load(case):
    name, family = case.split("-")
    if name == "sms":
        X = scipy.sparse.csc_array(scipy.sparse.load_npz(DATA / "sms.npz"), dtype=float)
        labels = pd.read_csv(DATA / "sms_labels.csv").iloc[:, 0].to_numpy()
        return Problem(family, standardised(X), (labels != labels[0]) * 1.0)
    X = samples(name)
    if name == "epi":
        spins = np.sign(X - X.mean(axis=0))
        return Problem(family, spins, spins)
    if name == "stocks":
        X, y = X[:, 1:], X[:, 0]
    elif name == "amgut":
        commonest = X.sum(axis=0).argmax()
        X, y = np.log1p(np.delete(X, commonest, axis=1)), X[:, commonest]
    else:
        labels = np.load(DATA / f"{name}.npz")["labels"]
        if family == "multinomial":
            y = labels[:, None] == np.unique(labels)
        else:
            y = labels.astype(int) == 3 if name == "usps" else labels == labels[0]
    return Problem(family, standardised(X), np.array(y, float))


def synthetic(n, p, density=None):
    """A logistic problem in which ten columns matter."""
    random = np.random.default_rng(0)
    if density:
        X = scipy.sparse.random_array((n, p), density=density, format="csc", rng=random)
    else:
        X = random.standard_normal((n, p))
    X = standardised(X)
    return Problem("logistic", X, (X[:, :10].sum(axis=1) / 2 > random.logistic(size=n)) * 1.0)
