"""Joint and fused graphical lassos against GGLasso at 1e-6 per variable, and a user's own set."""

import contextlib
import io
from pathlib import Path

import numpy as np
from harness import DATA, best_time, correlation, report

import cse

ACCURACY, LAM, LAM2 = 1e-6, 0.3, 0.1
PENALTIES = {
    "GGL": ("joint_graphical_lasso", lambda off: np.linalg.norm(off, axis=0).sum()),
    "FGL": ("fused_graphical_lasso", lambda off: np.abs(np.diff(off, axis=0)).sum()),
}


def objective(x, precisions, coupling):
    signs, logdets = np.linalg.slogdet(precisions)
    off = precisions * (1 - np.eye(x.shape[-1]))
    value = np.vdot(x, precisions) - logdets.sum() + LAM * np.abs(off).sum() + LAM2 * coupling(off)
    return value if signs.min() > 0 else np.inf


def gglasso(x, kind, is_accurate, patience):
    """A lower bound on its time: the longest run, in doubling numbers of steps, that is inaccurate."""
    from gglasso.solver.admm_solver import ADMM_MGL

    def steps(x, count, state):
        with contextlib.redirect_stdout(io.StringIO()):
            return ADMM_MGL(x, LAM, LAM2, kind, *state, max_iter=count, tol=1e-14, rtol=1e-14)[0]

    steps(np.ascontiguousarray(x[:, :5, :5]), 2, [np.array([np.eye(5)] * len(x))])  # compiles its kernels
    count, previous = 10, 0.0
    while True:
        seconds, answer = best_time(
            lambda count=count: steps(x, count, [np.array([np.eye(x.shape[-1])] * len(x))]), 1
        )
        if is_accurate(answer["Theta"]):
            return previous, f"over {count // 2}"
        if seconds > patience:
            return seconds, f"{count} (cut short)"
        previous, count = seconds, 2 * count


def race(x, kind):
    name, coupling = PENALTIES[kind]
    estimator = cse.load(name)
    seconds, fit = best_time(lambda: estimator.fit(x, lam=LAM, lam2=LAM2, tol=ACCURACY))
    assert fit.status == "optimal" and np.isclose(objective(x, -fit.theta, coupling), fit.objective)
    target = fit.objective + ACCURACY * x[..., 0].size
    peer, steps = gglasso(x, kind, lambda answer: objective(x, answer, coupling) <= target, 12 * seconds)
    report(f"{name} p={x.shape[-1]}", seconds, peer, peer_steps=steps)


def main():
    stored = np.load(DATA / "breastcancer.npz")
    x = np.array(
        [
            np.corrcoef(stored["data"][stored["labels"] == label].T.astype(float))
            for label in np.unique(stored["labels"])
        ]
    )
    for size in (300, 1000):
        for kind in PENALTIES:
            race(np.ascontiguousarray(x[:, :size, :size]), kind)
    x, signed = correlation("stocks"), cse.load(Path(__file__).parents[1] / "examples/extending/signed.cse")
    built_in = cse.load("graphical_lasso")
    times = [
        best_time(call, 10)[0]
        for call in (lambda: signed.fit(x, lam=0.1, ratio=1), lambda: built_in.fit(x, lam=0.1))
    ]
    report("a named set, against the built-in", *times)
