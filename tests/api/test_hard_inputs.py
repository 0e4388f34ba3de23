"""Hard and bad numbers, for every estimator of the library and for programs on the general solver."""

import functools

import numpy as np
import pandas as pd
import pytest

import cse
from cse.runtime.core import memory

pytestmark = [
    pytest.mark.filterwarnings("ignore::cse.errors.DataWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]

PROGRAMS = {
    "capped_variance": """estimator capped_variance {
      input x : symmetric(p) from correlation
      param lam >= 0
      param least > 0
      generator -logdet(-theta) subject to eig(theta) <= -least
      symmetry  switching
      support   abs(z[i,j]) <= lam for i != j, z[i,i] == 0
    }""",
    "bounded_precision": """estimator bounded_precision {
      input x : symmetric(p) from correlation
      param lam >= 0
      param most > 0
      generator -logdet(-theta) subject to eig(theta) >= -most
      symmetry  switching
      support   abs(z[i,j]) <= lam for i != j, z[i,i] == 0
    }""",
    "ridge_precision": """estimator ridge_precision {
      input x : symmetric(p) from correlation
      param lam >= 0
      param ridge >= 0
      generator -logdet(-theta) + ridge * sum_squares(theta) / 2
      symmetry  switching
      support   abs(z[i,j]) <= lam for i != j, z[i,i] == 0
    }""",
    "trend": """estimator trend {
      input x : vector(n)
      param lam >= 0
      generator sum_squares(theta) / 2
      symmetry  none
      support   dual(lam * sum(abs(theta[i] - 2 * theta[i+1] + theta[i+2])))
    }""",
}
VECTORS = ["lasso", "group_lasso", "sparse_group_lasso", "nonnegative", "isotonic", "trend"]
TABLES = ["low_rank", "sparse_svd", "convex_clustering", "convex_clustering_l1"]
STACKS = ["joint_graphical_lasso", "fused_graphical_lasso"]
PRECISIONS = ["graphical_lasso", "mtp2", "capped_variance", *STACKS]
SPINS = ["ising", "ising_logdet"]
ALWAYS_BOUNDED = [
    "sparse_covariance",
    "sparse_correlation",
    "sparse_pca",
    "bounded_precision",
    "ridge_precision",
]
SYMMETRIC = [*PRECISIONS, *SPINS, *ALWAYS_BOUNDED]
ALL = [*VECTORS, *TABLES, *SYMMETRIC]
# The power of the unit of x that each parameter carries.
UNITS = {"lam": 1, "lam2": 1, "gamma": 1, "eps": 1, "most": -1, "least": -1, "ridge": 2}


@functools.cache
def estimator(name):
    return cse.compile(PROGRAMS[name]) if name in PROGRAMS else cse.load(name)


def parameters(name):
    return [parameter.name for parameter in estimator(name).program.signature.parameters]


def samples(n, p, seed=0):
    values = np.random.default_rng(seed).normal(size=(n, p))
    values[:, 1:] += 0.7 * values[:, :-1]
    return values


def input_from(name, values):
    if name in VECTORS:
        return values[0].copy()
    if name in TABLES:
        return values[: values.shape[1] + 2].copy()
    if name in STACKS:
        return np.array([input_from("mtp2", half) for half in np.array_split(values, 2)])
    if name in SPINS:
        return np.sign(values).T @ np.sign(values) / len(values)
    x = np.atleast_2d(np.corrcoef(values.T))
    return (x + x.T) / 2


def example(name, p=6, n=40):
    return input_from(name, samples(n, p))


def fitted(name, x, unit=1.0, **changes):
    size = np.shape(x)[0]
    usual = {"lam": 0.2, "lam2": 0.1, "gamma": 0.3, "eps": 0.6, "most": 1.1, "ridge": 0.5, "k": min(2, size)}
    usual |= {"groups": np.arange(size) // 2, "w": 1 - np.eye(size), "least": 0.7}
    values = {key: usual[key] for key in parameters(name) if key in usual}
    values |= {key: value for key, value in changes.items() if key in values or key not in usual}
    values |= {key: values[key] * unit**power for key, power in UNITS.items() if key in values}
    return estimator(name).fit(x, **values)


def assert_certified(fit):
    assert fit.status == "optimal" and np.isfinite(fit.theta).all() and np.isfinite(fit.z).all()
    assert fit.gap >= -1e-12 * (abs(fit.objective) + fit.theta.size)


def assert_agrees_with_cvxpy(name, x, **changes):
    fit, reference = fitted(name, x, **changes), fitted(name, x, backend="cvxpy", **changes)
    assert_certified(fit)
    slack = 1e-6 * (1 + abs(reference.objective))
    assert -slack <= fit.objective - reference.objective <= fit.gap + slack
    return fit


def labelled(x):
    names = [f"v{j}" for j in range(x.shape[-1])]
    if x.ndim == 3:
        return [labelled(layer) for layer in x]
    return pd.Series(x, names) if x.ndim == 1 else pd.DataFrame(x, columns=names)


def indefinite(name, p=6):
    x = example(name, p)
    x[..., :3, :3] = [[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]]
    return x


@pytest.mark.parametrize("name", ALL)
def test_the_gap_is_a_true_bound(name):
    x = example(name)
    best = assert_agrees_with_cvxpy(name, x, tol=1e-12)
    for tol in (1e-1, 1e-3, 1e-6, 1e-15):
        assert_certified(fit := fitted(name, x, tol=tol))
        assert fit.objective - fit.gap <= best.objective + 1e-12 * abs(best.objective)


@pytest.mark.parametrize("name", [*PRECISIONS, *SPINS])
def test_negative_variance_is_named(name):
    x = example(name)
    x[..., 4, 4] = -2
    with pytest.raises(cse.NoSolutionError, match=r"4 \(v4\).* variance -"):
        fitted(name, labelled(x))


@pytest.mark.parametrize("name", ALWAYS_BOUNDED)
def test_indefinite_input_is_solved_where_bounded(name):
    x = indefinite(name)
    x[4, 4] = -2
    assert_agrees_with_cvxpy(name, x)


@pytest.mark.parametrize("p", [3, 12])
@pytest.mark.parametrize("name", ["graphical_lasso", "capped_variance", *STACKS, *SPINS])
def test_indefinite_input_gets_a_level_that_works(name, p):
    x = indefinite(name, p)
    with pytest.raises(cse.NoSolutionError, match=r"v[012].*With lam=") as refusal:
        fitted(name, labelled(x), lam=0.02, lam2=0.02)
    assert name == "ising" or "smallest eigenvalue -" in str(refusal.value)
    lam = float(str(refusal.value).split("With lam=")[1].split()[0])
    assert_certified(fitted(name, x, lam=lam, lam2=0.02))
    assert_certified(fitted(name, x, lam=0.6, lam2=0.02))


@pytest.mark.parametrize("p", [8, 70])
@pytest.mark.parametrize("name", sorted({*ALL} - {*SPINS, "sparse_correlation"}))
def test_scale_does_not_matter(name, p):
    x = example(name, p, 2 * p + 20)
    plain = fitted(name, x)
    for unit in (1e-10, 1e10):
        scaled = fitted(name, unit * x, unit)
        assert scaled.status == "optimal" and np.array_equal(plain.theta != 0, scaled.theta != 0)
        shapes = [fit.theta / np.abs(fit.theta).max() for fit in (plain, scaled)]
        np.testing.assert_allclose(*shapes, atol=2e-3)
        assert scaled.iterations <= 1.5 * plain.iterations + 5


@pytest.mark.parametrize("name", sorted({*SYMMETRIC} - {"ising"}))
def test_far_more_variables_than_samples(name):
    fit = fitted(name, example(name, 90, 16), lam=0.6)
    assert_certified(fit)
    assert np.array_equal(fit.theta, fit.theta.mT) and np.mean(fit.theta != 0) < 0.3
    if name in PRECISIONS:
        assert np.linalg.eigvalsh(-fit.theta).min() > 0
    if "precision" in fit.outputs:
        assert np.abs(fit.precision @ fit.covariance - np.eye(90)).max() < 1e-10


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ALL)
def test_a_bad_entry_is_located(name, value):
    x = example(name)
    x[(1, 1, 3)[-x.ndim :]] = value
    with pytest.raises(cse.InputError, match=r"\b3\].*v3|row 1.*v3|v3.*row 1"):
        fitted(name, labelled(x), missing="error")


@pytest.mark.parametrize("name", SYMMETRIC)
def test_asymmetry_is_located_unless_it_is_rounding(name):
    x = example(name)
    plain = fitted(name, x)
    x[..., 1, 3] *= 1 + 1e-15
    assert fitted(name, x).objective == pytest.approx(plain.objective)
    x[..., 1, 3] = 0.9
    with pytest.raises(cse.InputError, match=r"symmetric.*1, 3\] \(v1, v3\)"):
        fitted(name, labelled(x))
    with pytest.raises(cse.InputError, match="shape"):
        fitted(name, x[..., :-1])


@pytest.mark.parametrize("value", [-1, np.nan])
@pytest.mark.parametrize("name", sorted({*SYMMETRIC, "lasso", "sparse_group_lasso"} - {*PROGRAMS}))
def test_a_bad_weight_is_located(name, value):
    x = example(name)
    weights = np.ones(x.shape[-2:])
    weights[(3,) * weights.ndim] = value
    with pytest.raises(cse.InputError, match=r"weights\[(3, )?3\] \(.*v3\)"):
        fitted(name, labelled(x), weights=weights)


@pytest.mark.parametrize("name", [*TABLES, *SYMMETRIC])
def test_identical_columns(name):
    values = samples(40, 6)
    values[:, 4] = values[:, 1]
    x = input_from(name, values)
    assert_agrees_with_cvxpy(name, x)
    if name in [*PRECISIONS, "ising"]:
        with pytest.raises(cse.NoSolutionError, match=r"v1.*v4|v4.*v1"):
            fitted(name, labelled(x), lam=0, lam2=0)


@pytest.mark.parametrize("name", sorted({*SYMMETRIC, "sparse_svd", "low_rank"} - {"ising"}))
def test_too_large_for_memory(name, monkeypatch):
    x = example(name, 300, 400)
    monkeypatch.setattr(memory, "GIB", 1 << 20)
    monkeypatch.setattr(memory, "available", lambda: 1 << 19)
    with pytest.raises(cse.LimitError, match="needs about") as refusal:
        fitted(name, x, lam=0.05)
    if name != "low_rank":
        lam = float(str(refusal.value).split("With lam=")[1].split()[0])
        assert fitted(name, x, lam=lam, tol=1e-2).status == "optimal"


@pytest.mark.parametrize("name", ALL)
def test_one_variable(name):
    assert_agrees_with_cvxpy(name, example(name, 1), k=1)


@pytest.mark.parametrize("level", [0, 1e3])
@pytest.mark.parametrize("name", ALL)
def test_no_penalty_and_a_penalty_above_everything(name, level):
    x = example(name, 4, 200)
    fit = assert_agrees_with_cvxpy(name, x, lam=level, lam2=level, gamma=level)
    if level and name in SYMMETRIC and name != "mtp2":
        assert not np.triu(fit.theta, 1).any()
    assert fitted(name, x, lam=1e300, lam2=1e300, gamma=1e300).status == "optimal"


@pytest.mark.parametrize("name", [*VECTORS, *TABLES, *ALWAYS_BOUNDED])
def test_an_input_of_zeros(name):
    fit = fitted(name, 0 * example(name))
    assert_certified(fit)
    assert not (np.triu(fit.theta, 1) if name in SYMMETRIC else fit.theta).any()


@pytest.mark.parametrize("p", [5, 50])
def test_as_many_components_as_variables(p):
    np.testing.assert_allclose(
        fitted("sparse_pca", example("sparse_pca", p), k=p).theta, np.eye(p), atol=1e-9
    )
    x = example("sparse_svd", p, 60)
    left, _, right = np.linalg.svd(x, full_matrices=False)
    np.testing.assert_allclose(fitted("sparse_svd", x, k=p, lam=0, tol=1e-10).theta, left @ right, atol=1e-4)


@pytest.mark.parametrize("name", ALL)
def test_array_kinds(name):
    unit = 1 if name in [*SPINS, "sparse_correlation"] else 64
    x = np.round(64 * example(name, n=64)) * unit / 64
    plain = fitted(name, x, unit)
    for dtype in (np.float64, np.float32, np.int64)[: 2 if unit == 1 else 3]:
        for order, writeable in (("C", True), ("F", True), ("C", False)):
            given = np.array(x, dtype, order=order)
            given.flags.writeable = writeable
            fit = fitted(name, given, unit)
            assert np.abs(fit.theta - plain.theta).max() <= 1e-9 * np.abs(plain.theta).max()
            assert np.array_equal(fit.theta == 0, plain.theta == 0) and np.array_equal(given, x)
            assert not np.shares_memory(fit.theta, given) and not np.shares_memory(fit.z, given)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize(("name", "p"), [("group_lasso", 6), ("lasso", 300_000), ("low_rank", 6)])
def test_numbers_whose_squares_leave_the_doubles_are_refused(name, p, unit):
    with pytest.raises(cse.InputError, match="Rescale"):
        estimator(name).fit(
            unit * example(name, p, 8), lam=unit, **({"groups": 0} if "group" in name else {})
        )


def test_columns_in_very_different_units_are_never_called_unbounded():
    units = np.outer(*[np.logspace(-4, 4, 6)] * 2)
    for name in ["graphical_lasso", "mtp2", *STACKS]:
        assert_certified(fitted(name, example(name) * units))
    with pytest.raises(cse.LimitError, match="Pass correlations"):
        fitted("capped_variance", example("mtp2") * units, least=1e-16)


def reverse(x):
    x[...] = np.flip(x).copy()


@pytest.mark.parametrize("change", [reverse, lambda x: np.negative(x, out=x), lambda x: np.abs(x, out=x)])
@pytest.mark.parametrize(("name", "p"), [("lasso", 300_000), ("graphical_lasso", 640)])
def test_a_large_input_that_is_rearranged_later_gives_no_wrong_z(name, p, change):
    x = example(name, p, 12)
    fit = estimator(name).fit(x, lam=0.95)
    change(x)
    with pytest.raises(cse.InputError, match="has changed"):
        _ = fit.z


@pytest.mark.parametrize("name", ["low_rank", "sparse_svd", "sparse_pca", "ridge_precision"])
def test_lapack_failing_to_converge(name, monkeypatch):
    plain = fitted(name, example(name))

    def failing(routine):
        def call(matrices, *arguments, **options):
            if matrices.shape[-1] >= 6:
                raise np.linalg.LinAlgError("did not converge")
            return routine(matrices, *arguments, **options)

        return call

    for routine in ("svd", "eigh"):
        monkeypatch.setattr(np.linalg, routine, failing(getattr(np.linalg, routine)))
    assert fitted(name, example(name)).objective == pytest.approx(plain.objective, abs=2 * plain.gap + 1e-9)


@pytest.mark.parametrize("lam", [1e-7, 1e-9])
def test_a_tiny_penalty_gives_spins_on_the_boundary_a_fit(lam):
    rng = np.random.default_rng(6)
    values = rng.normal(size=(20, 16)) + 0.7 * rng.normal(size=(20, 1))
    spins = np.sign(values - np.median(values, axis=0) - 0.1)
    spins[0], spins[1] = 1, -1
    fit = estimator("ising").fit(data=spins, lam=lam)
    assert_certified(fit)
    # The samples' own law has the right moments, so its entropy is a lower bound.
    shares = np.unique(spins, axis=0, return_counts=True)[1] / len(spins)
    assert -shares @ np.log(shares) <= fit.objective <= estimator("ising").fit(data=spins, lam=1e-4).objective
    with pytest.raises(cse.NoSolutionError):
        estimator("ising").fit(data=spins, lam=0)


@pytest.mark.parametrize("size", [20_000, 100_000])
def test_a_huge_penalty_on_a_long_trend_gives_a_line(size):
    places = np.linspace(-1, 1, size)
    x = np.sin(4 * places) + np.random.default_rng(0).normal(size=size)
    fit = estimator("trend").fit(x, lam=1e14, max_iter=2)
    np.testing.assert_allclose(fit.theta, np.polyval(np.polyfit(places, x, 1), places), atol=1e-5)
