"""The graphical lasso with one more term, as a multiple of its own time."""

import numpy as np
from harness import best_time, correlation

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
FORMULAS = {
    "ridge": "+ 0.1 * sum(theta[i,j]^2 for i != j)",
    "elastic net": "+ lam * sum(theta[i,j]^2 for i != j) / 2",
    "Frobenius ridge": "+ 0.1 * sum_squares(theta)",
    "cosh": "+ 0.1 * sum(cosh(theta[i,j]) for i != j)",
    "power 1.5": "+ 0.1 * sum(abs(theta[i,j])^1.5 for i != j)",
    "bound": "subject to abs(theta[i,j]) <= b for i != j",
}


def timed(estimator, x, **parameters):
    seconds, fit = best_time(lambda: estimator.fit(x, **parameters), repeats=100 if len(x) < 50 else 5)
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


def main():
    formulas()
