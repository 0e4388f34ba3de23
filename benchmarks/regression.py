"""Regression paths against the fastest peer, with each of 100 values within 1e-6 of the null objective."""

import sys
import time
from functools import cache, partial

import numpy as np
from harness import best_time, peak_bytes, report, report_mean
from regression_cases import ACCURACY, STEPS, Problem, load, synthetic, worst_error
from regression_peers import Peers

import cse

TIGHT = 1e-10
CASES = (
    *("golub-linear", "golub-logistic", "gordon-linear", "gordon-logistic", "chowdary-logistic"),
    *("stocks-linear", "usps-linear", "usps-logistic", "sms-logistic", "khan-multinomial"),
    *("amgut-poisson", "gordon-group", "epi-ising"),
)
GROUP_LASSO = """estimator group_lasso {
  input  y : vector(n)
  design X : matrix(n, p) with intercept
  param  lam >= 0
  param  groups : partition(p, m)
  generator sum_squares(eta) / 2
  support   norm(z[g]) <= n * lam * sqrt(size(g)) for g in groups
}"""
OWN_LOSS = """estimator own {
  input  y : vector(n)
  design X : matrix(n, p) with intercept
  param  lam >= 0
  loss    LOSS
  support abs(z[j]) <= n * lam
}"""


@cache
def estimator_of(family):
    if family == "group":
        return cse.compile(GROUP_LASSO)
    return cse.load("ising_pseudolikelihood" if family == "ising" else f"{family}_regression")


def trace(problem, estimator=None, **options):
    """The public call, with every coefficient read out."""
    options = {"lam": problem.values} | options
    if problem.family == "group":
        options["groups"] = problem.groups
    path = (estimator or estimator_of(problem.family)).path(problem.y, X=problem.X, **options)
    return path.intercepts, path.coefficients


def score(problem, traced, values=None):
    intercepts, theta = traced
    answer = np.column_stack([intercepts, theta.toarray()])
    return problem.objectives(answer.reshape(STEPS, problem.X.shape[1] + 1, -1), values)


def checked_error(problem, traced, optima):
    error = worst_error(score(problem, traced), optima)
    assert error <= ACCURACY, error
    return f"{error:.0e}"


def item_by_item(problem, peers):
    """The peer fits each item on the others. Its logits are twice our eta, so it gets half the penalty."""
    values, y = problem.values / 2, (problem.y + 1) / 2
    items = [Problem("logistic", np.delete(problem.X, j, axis=1), y[:, j].copy()) for j in range(y.shape[1])]
    optima = [score(item, trace(item, lam=values, tol=TIGHT), values) for item in items]

    def error_of(answer):
        parts = (np.delete(answer[:, :, [j]], j + 1, axis=1) for j in range(len(items)))
        scores = map(partial(Problem.objectives, values=values), items, parts)
        return np.max(list(map(worst_error, scores, optima)))

    return peers.race("items", problem.X, y, values, error_of)


def race(case, peers):
    problem = load(case)
    X, y, values = problem.X, problem.y, problem.values
    optima = score(problem, trace(problem, tol=TIGHT))
    error = checked_error(problem, trace(problem, tol=ACCURACY), optima)

    def call(**options):
        if problem.family == "ising":
            return estimator_of("ising").select(y, X=X, lam=values, by="ebic", **options).theta
        return trace(problem, **options)

    def error_of(answer):
        error = worst_error(objectives := problem.objectives(answer), optima)
        assert not worst_error(optima, objectives) > ACCURACY / 100, "a peer beat the tight solution"
        return error

    seconds, by_default = best_time(partial(call, tol=ACCURACY))[0], best_time(call)[0]
    if problem.family == "ising":
        timings = item_by_item(problem, peers)
    else:
        timings = peers.race(problem.family, X, y, values, error_of)
    name = min(timings, key=timings.get)
    fastest = timings[name]
    assert np.isfinite(fastest.seconds), timings
    default = f"{by_default:.3g} s ({fastest.seconds / by_default:.3g}x)"
    ratio = report(f"{case}, {name}", seconds, fastest.seconds, error=error, default_tol=default)
    every = ", ".join(f"{peer} {timing.text}" for peer, timing in timings.items())
    print(f"    {every}; process time of {name} {fastest.process_seconds:.3g} s", flush=True)
    return ratio, fastest.seconds / by_default


def time_of(problem, estimator=None):
    return best_time(lambda: trace(problem, estimator, tol=ACCURACY))


def own_spelling():
    own = cse.compile(OWN_LOSS.replace("LOSS", "sum(log(1 + exp(-(2 * y[i] - 1) * eta[i])))"))
    for case in ("gordon-logistic", "usps-logistic"):
        problem = load(case)
        optima = score(problem, trace(problem, tol=TIGHT))
        error = checked_error(problem, trace(problem, own, tol=ACCURACY), optima)
        report(f"{case}, own spelling, library", time_of(problem, own)[0], time_of(problem)[0], error=error)


def memory():
    trace(synthetic(100, 20)), trace(synthetic(100, 20, 0.5))  # Loading the kernels is not counted.
    for n, p, density in ((50_000, 100, None), (200, 50_000, None), (2_000, 50_000, 0.01)):
        problem = synthetic(n, p, density)
        X = problem.X
        size = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if density else X.nbytes
        peak = peak_bytes(partial(trace, problem, lam=problem.values, tol=ACCURACY))
        design = f"{'sparse' if density else 'dense'} {n:,} by {p:,}"
        print(f"memory beyond a {design}: {peak / 2**20:.3g} MiB, {peak / size:.2f} copies", flush=True)


def growth():
    for what, *shapes in (("rows", (5_000, 100), (50_000, 100)), ("columns", (200, 5_000), (200, 50_000))):
        small, large = (time_of(synthetic(*shape))[0] for shape in shapes)
        print(f"ten times the {what} of {shapes[0]}: {small:.3g} s to {large:.3g} s, {large / small:.1f}x")


def first_fit():
    """The solver's kernels are compiled already. A fresh constant keeps the loss out of the cache."""
    problem, scale = synthetic(200, 50), np.random.default_rng().uniform(1, 2)
    trace(problem)
    started = time.perf_counter()
    own = cse.compile(OWN_LOSS.replace("LOSS", f"sum(log(1 + exp({scale} * eta[i])) - y[i] * eta[i])"))
    assert own.fit(problem.y, X=problem.X, lam=problem.values[STEPS // 2]).status == "optimal"
    print(f"first fit of a new program: {time.perf_counter() - started:.3g} s")


CHECKS = {"spelling": own_spelling, "memory": memory, "growth": growth, "first-fit": first_fit}


def main(names=(*CASES, *CHECKS)):
    if unknown := [name for name in names if name not in (*CASES, *CHECKS)]:
        sys.exit(f"there is no case '{unknown[0]}'; choose from {', '.join((*CASES, *CHECKS))}")
    with Peers() as peers:
        ratios = [race(name, peers) for name in names if name in CASES]
    for setting, column in zip((f"tol {ACCURACY:g}", "default tol"), zip(*ratios)):
        print(f"{setting}: ", end="")
        report_mean(column)
    for name in names:
        if name in CHECKS:
            CHECKS[name]()


if __name__ == "__main__":
    main(sys.argv[1:] or (*CASES, *CHECKS))
