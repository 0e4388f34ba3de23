"""The regression solver on hard designs, judged by the optimality conditions worked out here."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit, softmax

import cse
from cse.runtime.solvers.regression import paths, preparation, workspace

MEANS = {
    "linear": lambda eta: eta,
    "logistic": expit,
    "poisson": np.exp,
    "multinomial": lambda eta: softmax(eta, axis=1),
}
FORMS = (np.asarray, np.asfortranarray, scipy.sparse.csc_array, lambda X: X.astype(np.float32))


def problem(seed):
    """Correlated columns, some constant, repeated, far from 0 or in wild units; with weights that match."""
    random = np.random.default_rng(seed)
    kind, (n, p) = list(MEANS)[seed % 4], [(40, 150), (300, 12), (90, 60), (25, 1), (700, 150)][seed % 5]
    X = random.normal(size=(n, p)) + random.choice([0, 1, 5]) * random.normal(size=(n, 1))
    X *= random.random((n, p)) < random.choice([1, 0.2])
    eta = X[:, :3] / (X[:, :3].std(axis=0) + 1e-9) @ random.normal(size=(min(p, 3), 3))
    y = {
        "linear": random.choice([0, 1e6])
        + random.choice([1e-4, 1, 1e4]) * (eta[:, 0] + random.normal(size=n)),
        "logistic": np.append([0, 1], random.random(n - 2) < expit(3 * eta[2:, 0])),
        "poisson": random.poisson(random.choice([0.3, 1e4]) * np.exp(np.tanh(eta[:, 0])))
        + (np.arange(n) == 0),
        "multinomial": np.eye(3)[
            np.append([0, 1, 2], (eta + random.gumbel(size=eta.shape)).argmax(axis=1)[3:])
        ],
    }[kind].astype(float)
    form = FORMS[random.integers(4)]
    if p > 8:
        X[:, 4], X[:, 5], X[:, 6], X[:, 7] = 3.3, X[:, 0], 0, X[:, 7] + 1e3 * (form is not FORMS[2])
    units = 10.0 ** random.integers(-6, 7, p) if random.random() < 0.5 else np.ones(p)
    design = form(X * units)
    dense = design.toarray() if scipy.sparse.issparse(design) else design.astype(float)
    options = {"weights": units * (random.random(p) > 0.02 * (kind == "linear"))}
    if random.random() < 0.4:
        options["sample_weight"] = np.append([1, 1, 1], random.integers(0, 4, n - 3))
    if random.random() < 0.3:
        options["lam2"] = 0.05
    return kind, y, design, dense, options


def assert_optimal(kind, y, X, options, lam, theta, intercept, slack):
    rows = options.get("sample_weight", np.ones(len(y)))
    residual = ((y - MEANS[kind](X @ theta + intercept)).T * rows / rows.sum()).T
    centred, spread = X - X.mean(axis=0), np.std(y)
    z = centred.T @ residual - options.get("lam2", 0) * theta
    bound = (lam * options["weights"] * np.ones(theta.shape).T).T
    miss = np.where(theta == 0, np.maximum(np.abs(z) - bound, 0), np.abs(z - bound * np.sign(theta)))
    # A ridge far above a column's own curvature makes its condition that much stiffer.
    sizes = np.sqrt(np.mean(centred**2, axis=0) + options.get("lam2", 0) + 1e-20 * np.mean(X**2, axis=0))
    assert np.all(slack * spread * sizes + 1e-9 * bound.T >= miss.T)
    assert np.abs(residual.sum(axis=0)).max() <= slack * spread


def check(seed):
    kind, y, design, X, options = problem(seed)
    estimator = cse.load(f"{kind}_regression")
    path = estimator.path(y, X=design, steps=32, **options)
    assert len(path) == 32
    for k in (0, 10, 22, 31):
        fit, alone = path[k], estimator.fit(y, X=design, lam=path.values[k], **options)
        for each in (fit, alone):
            assert each.status == "optimal" and 0 <= each.gap < np.inf
            assert_optimal(kind, y, X, options, path.values[k], each.theta, each.intercept, 1e-3)
        assert abs(fit.objective - alone.objective) <= fit.gap + alone.gap
    with pytest.warns(cse.ConvergenceWarning) if alone.iterations > 3 else np.errstate():
        early = estimator.fit(
            y, X=design, lam=path.values[-1], max_iter=1 if alone.iterations > 3 else 99, **options
        )
    assert -alone.gap <= early.objective - alone.objective <= early.gap < np.inf
    assert not alone.theta[alone.reduction.labels < 0].any()


@pytest.mark.parametrize("seed", range(40))
def test_hard_designs(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(40, 60))
def test_with_little_room_and_two_threads(seed, monkeypatch):
    """The routes of large problems: columns read in place, no factor, no Hessian, and a path cut in two."""
    monkeypatch.setattr(preparation, "SMALL_BYTES", 0)
    monkeypatch.setattr(preparation, "FIRST_CAPACITY", 4)
    monkeypatch.setattr(workspace, "FACTORED_SLOTS", 8)
    monkeypatch.setattr(workspace, "HESSIAN_SLOTS", 30 if seed % 3 else 3000)
    monkeypatch.setattr(paths, "FORKED_ENTRIES", 0)
    monkeypatch.setattr(paths, "allowed", lambda: 2)
    check(seed)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("shape", [(30, 60), (60, 3)])
def test_separable_classes_have_no_unpenalised_fit(seed, shape):
    X = np.random.default_rng(seed).normal(size=shape)
    classes = np.argsort(np.argsort(X[:, 0])) * 3 // len(X)
    for kind, y in (("logistic", 1.0 * (classes > 0)), ("multinomial", np.eye(3)[classes])):
        estimator = cse.load(f"{kind}_regression")
        with pytest.raises(cse.NoSolutionError, match="separable"):
            estimator.fit(y, X=X, lam=0)
        with pytest.warns(cse.ConvergenceWarning, match="ends after 2 fits"):
            estimator.path(y, X=X, lam=[0.1, 1e-3, 0])
        assert estimator.fit(y, X=X, lam=1e-6).status == "optimal"


@pytest.mark.parametrize("seed", range(6))
def test_a_level_with_one_outcome_needs_a_penalty(seed):
    random = np.random.default_rng(seed)
    X = np.c_[np.arange(200) < 4, random.normal(size=(200, 3))]
    y = (random.random(200) < 0.5) * (X[:, 0] == 0)
    for kind in ("logistic", "poisson"):
        estimator = cse.load(f"{kind}_regression")
        with pytest.raises(cse.NoSolutionError, match="column 0"):
            estimator.fit(y, X=X, lam=0.1, weights=[0, 1, 1, 1])
        assert estimator.fit(y + (np.arange(200) == 0), X=X, lam=0).status == "optimal"


def declared(loss, support, more=""):
    return cse.compile(
        f"estimator own {{\n input y : vector(n)\n design X : matrix(n, p) with intercept\n param lam >= 0\n"
        f" {more}\n loss {loss}\n support {support}\n}}"
    )


GROUPS = {"support": "norm(z[g]) <= lam for g in groups", "more": "param groups : partition(p, m)"}


@pytest.mark.parametrize("lam", [0, 1e-8, 1e-5])
def test_groups_on_a_singular_face_interpolate(lam):
    estimator = declared("sum(huber(eta[i] - y[i], 1))", **GROUPS)
    for seed in range(10):
        random = np.random.default_rng(seed)
        X, y = random.normal(size=(20, 30)), random.normal(size=20)
        fit = estimator.fit(y, X=X, lam=lam, groups=np.arange(30) // 3)
        exact = np.linalg.lstsq(X, y)[0].reshape(10, 3)
        assert fit.objective <= lam * np.linalg.norm(exact, axis=1).sum() + 1e-6 and fit.gap < 1e-6


def test_a_squared_hinge_attains_its_minimum_on_separable_classes():
    estimator = declared("sum(max(1 - y[i] * eta[i], 0) ^ 2)", "abs(z[j]) <= lam")
    for seed in range(10):
        X = np.random.default_rng(seed).normal(size=(40, 30))
        assert estimator.fit(np.sign(X[:, 0]), X=X, lam=0).objective < 1e-6


def test_huber_goes_on_while_the_objective_falls():
    estimator = declared("sum(huber(eta[i] - y[i], 0.5))", "abs(z[j]) <= lam")
    for seed in range(10):
        random = np.random.default_rng(seed)
        X, y = random.normal(size=(40, 60)), 1000 * random.normal(size=40)
        assert estimator.fit(y, X=X, lam=1e-3).status == "optimal"
