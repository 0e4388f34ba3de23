"""The built-in sorted l1 norm."""

import cvxpy as cp
import numpy as np
import pytest
from conic_programs import correlation, minimum, normal
from scipy.linalg import block_diag

import cse
from cse import extensions
from cse.compiler.extensions import registry
from cse.errors import InputError
from cse.runtime.core.layout import whole
from cse.runtime.sets.sorted import SortedL1Ball

pytestmark = pytest.mark.filterwarnings("ignore:.*(cvxpy|uncertified)")


@pytest.fixture(autouse=True)
def no_registered_slope(monkeypatch):
    """The example of an extension has this name, and other tests run it."""
    monkeypatch.delitem(registry.SETS, "slope", raising=False)
    monkeypatch.delitem(extensions.FINGERPRINTS, "slope", raising=False)


def sorted_norm(entries, weights):
    """A positive combination of the sums of the k largest."""
    drops = weights - np.append(weights[1:], 0)
    return sum(drop * cp.sum_largest(cp.abs(entries), k + 1) for k, drop in enumerate(drops))


def denoiser(space="vector(n)", size="n", support="slope(lam * w)"):
    return cse.compile(f"""estimator e {{ input x : {space} param lam >= 0 default 1 param w : vector({size})
      generator sum_squares(theta) / 2 symmetry signs support {support} }}""")


NETWORK = """estimator e { input x : symmetric(p) from correlation param lam >= 0
  param w : vector(p * (p - 1) / 2) >= 0 default 1
  generator -logdet(-theta) symmetry switching support slope(lam * w) }"""


@pytest.mark.parametrize(
    ("space", "size", "shape"), [("vector(n)", "n", (12,)), ("matrix(n, d)", "n * d", (3, 4))]
)
@pytest.mark.parametrize("options", [{}, {"reduce": False}, {"backend": "cvxpy"}])
def test_denoising(space, size, shape, options):
    x, w, t = np.round(2 * normal(*shape), 1), np.linspace(2.5, 0.4, 12), cp.Variable(12)
    minimum(cp.sum_squares(t - x.ravel()) / 2 + sorted_norm(t, w))
    fit = denoiser(space, size).fit(x, w=w, **options)
    np.testing.assert_allclose(fit.theta.ravel(), t.value, atol=1e-4)
    if "backend" not in options:
        assert fit.status == "optimal" and np.array_equal(fit.theta.ravel() == 0, np.abs(t.value) < 1e-5)
        assert (np.cumsum(np.sort(np.abs(fit.z), None)[::-1]) <= np.cumsum(w) + 1e-12).all()


def test_a_point_outside_is_scaled_into_the_set():
    ball = SortedL1Ball(whole((3,)), np.array([3.0, 1.0, 1.0]), "w")
    np.testing.assert_allclose(ball.feasible_dual(np.array([0.0, -3.0, 2.0])), [0, -2.4, 1.6])
    np.testing.assert_array_equal(ball.feasible_dual(np.array([2.0, -2.0, 1.0])), [2, -2, 1])


def test_a_network_is_screened_by_the_least_weight_and_solved_jointly():
    x = 0.95 * block_diag(correlation(3), correlation(3, seed=1)) + 0.05
    w, t = np.linspace(2, 1, 15), cp.Variable((6, 6), symmetric=True)
    for fit in cse.compile(NETWORK).path(x, w=w, lam=[0.15, 0.06, 0.02]):
        penalty = 2 * fit.params["lam"] * sorted_norm(t[np.triu_indices(6, 1)], w)
        assert fit.status == "optimal"
        assert fit.objective == pytest.approx(minimum(-cp.log_det(t) + cp.trace(x @ t) + penalty), abs=1e-4)
    screened = cse.compile(NETWORK).fit(x, w=w, lam=0.06)
    assert screened.reduction.kind == "SLT" and not screened.theta[:3, 3:].any()
    assert cse.compile(NETWORK).fit(x, w=w, lam=0.06, backend="cvxpy").objective == pytest.approx(
        screened.objective, abs=1e-4
    )


def test_equal_weights_give_the_graphical_lasso():
    x = correlation(6)
    lasso = cse.load("graphical_lasso").fit(x, lam=0.2, tol=1e-10)
    np.testing.assert_allclose(cse.compile(NETWORK).fit(x, lam=0.2, tol=1e-10).theta, lasso.theta, atol=1e-4)


def test_verify_draws_sorted_weights():
    report = cse.compile(NETWORK).verify(trials=3)
    assert report and len(report.trials) == 3 and not report.notes


def test_a_level_is_selected():
    samples = normal(60, 5) + normal(60, 1, seed=1) * [1, 1, 0, 0, 0]
    fit = cse.compile(NETWORK).select(data=samples, w=np.linspace(1.5, 1, 10))
    assert fit.theta[0, 1] != 0 and np.count_nonzero(np.triu(fit.theta, 1)) < 5


def test_regression():
    design, w, t, level = normal(20, 6), np.linspace(6, 2, 6), cp.Variable(6), cp.Variable()
    y = design[:, :2].sum(axis=1) + 1 + 0.3 * normal(20, seed=1)
    fit = cse.compile("""estimator e { input y : vector(n) design X : matrix(n, p) with intercept
      param w : vector(p) loss sum_squares(y - eta) / 2 support slope(w) }""").fit(y, X=design, w=w)
    least = minimum(cp.sum_squares(y - design @ t - level) / 2 + sorted_norm(t, w))
    assert fit.objective == pytest.approx(least, abs=1e-4)
    assert fit.status == "optimal" and fit.solver != "cvxpy"
    assert np.array_equal(fit.theta == 0, np.abs(t.value) < 1e-5)


@pytest.mark.parametrize("options", [{}, {"lam": 1e3}, {"backend": "cvxpy"}])
@pytest.mark.parametrize(
    ("w", "message"),
    [
        ([3, 1, 2], "must not increase, but w rises"),
        ([3, 1, -1], "not negative, but w is -1 at 2"),
        ([np.inf, 2, 1], "must be finite"),
        ([3, 2], "each of the 3 entries of theta, but w has 2"),
    ],
)
def test_bad_weights_are_named(w, message, options):
    with pytest.raises(InputError, match=message):
        denoiser(size="m", support="lam * slope(w)").fit([5.0, 1, 0], w=w, **options)


def test_a_named_set_hides_it():
    fit = cse.compile("""set slope(r) = { z[i] <= r[i] } estimator e { input x : vector(n)
      generator sum_squares(theta) / 2 symmetry none support slope(1) }""").fit([3.0, -3.0])
    np.testing.assert_array_equal(fit.theta, [2, 0])


def test_a_set_registered_later_hides_it_from_the_cache_too(monkeypatch):
    x, w = np.array([3.0, -3.0]), np.array([2.0, 1.0])
    np.testing.assert_allclose(denoiser().fit(x, w=w).theta, [1.5, -1.5])
    monkeypatch.setattr(registry, "SETS", dict(registry.SETS))
    monkeypatch.setattr(extensions, "FINGERPRINTS", dict(extensions.FINGERPRINTS))
    cse.register(
        cse.Set(
            "slope", lambda t, w: np.abs(t * w).sum(), lambda z, w: np.clip(z, -abs(w), abs(w)), arguments=1
        )
    )
    np.testing.assert_allclose(denoiser().fit(x, w=w).theta, [1, -2])
