"""The permutation test of two groups: its time against qgraph in a loop, and its level and power."""

import warnings

import numpy as np
from harness import best_time, report, samples
from scipy.stats import binom
from selection import in_r

import cse

LEVEL = 0.05


def speed(permutations=1000, peer_permutations=5):
    data, glasso = samples("bfi"), cse.load("graphical_lasso")
    first = len(data) // 3
    *theirs, per_permutation = in_r("permutations.R", data, first, peer_permutations)
    options = {"data": np.split(data, [first]), "statistic": "polychoric", "by": "ebic"}
    glasso.compare(permutations=1, **options)
    seconds, result = best_time(lambda: glasso.compare(permutations=permutations, **options), repeats=1)
    difference = np.abs(result.tests["statistic"] - theirs).max()
    assert difference < 0.01 and result.permutations == permutations
    details = {"difference": f"{difference:.0e}", "peer": f"extrapolated from {peer_permutations}"}
    report(f"{permutations} polychoric permutations", seconds, permutations * per_permutation, **details)


def groups(random, sizes, p, planted=0.0, link=0.0, shift=0.0, cuts=None):
    """Chains. The second has a further edge and its means shifted; partners correlate by `link`."""
    chain, tables = np.eye(p) - 0.3 * (np.eye(p, k=1) + np.eye(p, k=-1)), []
    shared = random.normal(size=(max(sizes), p))
    for is_second, size in enumerate(sizes):
        chain[0, -1] = chain[-1, 0] = -planted * is_second
        noise = np.sqrt(link) * shared[:size] + np.sqrt(1 - link) * random.normal(size=(size, p))
        table = noise @ np.linalg.cholesky(np.linalg.inv(chain)).T + shift * is_second
        tables.append(table if cuts is None else np.digitize(table, cuts))
    return tables


def rates(case, trials, name, options, sizes, p=8, **truth):
    """How often each test rejects, any other edge is found, and the planted edge is."""
    estimator, found = cse.load(name), []
    for trial in range(trials):
        data = groups(np.random.default_rng(trial), sizes, p, **truth)
        result = estimator.compare(data=data, seed=trial, **{"permutations": 19} | options)
        edges = result.edges().query("p_adjusted <= @LEVEL")
        is_planted = (edges["source"] == 0) & (edges["target"] == p - 1) & ("planted" in truth)
        found.append([*(result.tests["p"] <= LEVEL), (~is_planted).any(), is_planted.any()])
    strength, largest, false, true = shares = np.mean(found, axis=0)
    print(
        f"{case:<36} {trials} trials  global strength {strength:.3f}  largest difference {largest:.3f}  "
        f"any false edge {false:.3f}" + f"  planted edge {true:.3f}" * ("planted" in truth),
        flush=True,
    )
    most = binom.ppf(0.9995, trials, LEVEL) / trials
    assert true > 0.8 and false <= most if "planted" in truth else shares.max() <= most


def simulation(trials=1000):
    glasso, fixed, chosen = "graphical_lasso", {"lam": 0.1}, {"by": "ebic", "steps": 20}
    rates("equal sizes", trials, glasso, fixed, (150, 150))
    rates("unequal sizes", trials, glasso, fixed, (50, 400))
    rates("paired", trials, glasso, fixed | {"paired": True}, (150, 150), link=0.7)
    rates("EBIC, unequal sizes", trials, glasso, chosen, (100, 400))
    rates("EBIC, paired", trials, glasso, chosen | {"paired": True}, (200, 200), link=0.7)
    rates("polychoric", trials, glasso, fixed | {"statistic": "polychoric"}, (100, 200), cuts=[-1, 0, 1])
    rates("joint", trials, "joint_graphical_lasso", {"lam": 0.05, "lam2": 0.05}, (100, 200))
    rates("Ising", trials, "ising", {"lam": 0.02}, (100, 200), p=6, cuts=[0])
    rates("means half a deviation apart", trials, glasso, fixed, (150, 150), shift=0.55)
    many = {"lam": 0.05, "permutations": 99}
    rates("0.3 planted among 300 pairs", trials // 10, glasso, many, (500, 500), p=25, planted=0.3)


def main():
    speed()
    with warnings.catch_warnings(action="ignore"):
        simulation()


if __name__ == "__main__":
    main()
