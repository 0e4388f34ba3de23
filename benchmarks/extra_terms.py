"""The graphical lasso with one more term, as a multiple of its own time."""

import numpy as np
from harness import DATA, best_time, correlation, samples

import cse

CASES = [("stocks", 0.1), ("stocks", 0.3), ("breastcancer", 0.3)]
PROGRAM = """
estimator extra {{
  input x : symmetric(p)
  param lam >= 0
  param b >= 0
  generator -logdet(-theta) {}
  symmetry switching
  support abs(z[i,j]) <= lam for i != j, z[i,i] == 0
}}
"""
GROUPED = """
estimator grouped {
  input x : symmetric(p)
  param lam >= 0
  param groups : partition(p, m)
  generator -logdet(-theta)
  symmetry switching
  support dual(lam * sum(norm(theta[g,h]) for g in groups and h in groups and g != h))
}
"""
FORMULAS = {
    "ridge": "+ 0.1 * sum(theta[i,j]^2 for i != j)",
    "elastic net": "+ lam * sum(theta[i,j]^2 for i != j) / 2",
    "Frobenius ridge": "+ 0.1 * sum_squares(theta)",
    "cosh": "+ 0.1 * sum(cosh(theta[i,j]) for i != j)",
    "power 1.5": "+ 0.1 * sum(abs(theta[i,j])^1.5 for i != j)",
    "bound": "subject to abs(theta[i,j]) <= b for i != j",
}


def timed(estimator, x, **parameters):
    seconds, fit = best_time(lambda: estimator.fit(x, **parameters), repeats=100 if x.shape[-1] < 50 else 5)
    assert fit.status == "optimal"
    return seconds, fit


def report_multiple(case, seconds, plain_seconds, fit):
    times = f"{seconds:9.4g} s  plain {plain_seconds:9.4g} s  {seconds / plain_seconds:5.2f}x"
    print(f"{case:<40} {times}  {fit.solver}, {fit.iterations} iterations", flush=True)


def formulas():
    plain = cse.compile(PROGRAM.format(""))
    for name, lam in CASES:
        x = correlation(name)
        plain_seconds, fit = timed(plain, x, lam=lam, b=0)
        # A bound that a tenth of the edges would break.
        edges = np.abs(fit.theta[np.triu_indices(len(x), 1)])
        bound = np.quantile(edges[edges > 0], 0.9)
        for term, text in FORMULAS.items():
            seconds, fit = timed(cse.compile(PROGRAM.format(text)), x, lam=lam, b=bound)
            report_multiple(f"{name} {lam}, {term}", seconds, plain_seconds, fit)


def groups():
    """Each at the level that matches the lasso's on a block of typical size."""
    plain, grouped = cse.load("graphical_lasso"), cse.compile(GROUPED)
    for name, lam in CASES:
        x = correlation(name)
        labels = np.load(DATA / "stocks.npz")["sectors"] if name == "stocks" else np.arange(len(x)) // 5
        labels = np.unique(labels, return_inverse=True)[1]
        seconds, fit = timed(grouped, x, lam=lam * len(x) / (labels.max() + 1), groups=labels)
        report_multiple(f"{name} {lam}, groups", seconds, timed(plain, x, lam=lam)[0], fit)


def classes():
    """Against one graphical lasso for each class."""
    labels, genes = np.load(DATA / "breastcancer.npz")["labels"], samples("breastcancer")
    stacks = {
        "breastcancer": [genes[labels == label] for label in np.unique(labels)],
        "stocks in 3 periods": np.array_split(samples("stocks"), 3),
    }
    for name, tables in stacks.items():
        x = np.array([np.corrcoef(table, rowvar=False) for table in tables])
        plain_seconds = sum(timed(cse.load("graphical_lasso"), each, lam=0.3)[0] for each in x)
        for kind in ("joint", "fused"):
            seconds, fit = timed(cse.load(f"{kind}_graphical_lasso"), x, lam=0.3, lam2=0.1)
            report_multiple(f"{name}, {kind}", seconds, plain_seconds, fit)


def main():
    formulas()
    groups()
    classes()
