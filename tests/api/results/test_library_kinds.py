"""Trends, completed tables, biclusters and networks in time."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from published.case import differences

import cse
from cse.cli.commands import main


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def bent(n=80, sd=0.5):
    signal = np.abs(np.arange(n) - 30.0) / 2
    return signal, signal + sd * noise(n)


@pytest.mark.parametrize("order", range(4))
def test_trend_and_its_knots(order):
    _, x = bent(40)
    fit, theta = cse.load("trend_filter").fit(x, lam=2, order=order), cp.Variable(40)
    objective = cp.sum_squares(theta - x) / 2 + 2 * cp.norm1(cp.diff(theta, order + 1))
    cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    np.testing.assert_allclose(fit.trend, theta.value, atol=1e-5)
    bends = np.flatnonzero(np.abs(np.diff(theta.value, order + 1)) > 1e-6)
    assert np.array_equal(fit.knots, bends + (order + 2) // 2)
    assert fit.degrees_of_freedom == len(bends) + order + 1


@pytest.mark.parametrize("order", range(4))
def test_a_path_of_trends_starts_at_the_polynomial(order):
    _, x = bent()
    path, time = cse.load("trend_filter").path(x, order=order, steps=10), np.arange(len(x))
    np.testing.assert_allclose(path[0].trend, np.polynomial.Polynomial.fit(time, x, order)(time), atol=1e-6)
    assert len(path.at(0.99 * path.values[0]).knots) > 0
    assert path.frame()["knots"].iloc[-1] > len(x) / 4


@pytest.mark.parametrize("by, gaps", [("ebic", []), ("cv", []), ("ebic", [5, 6, 50]), ("cv", [5, 6, 50])])
def test_a_selected_trend_is_near_the_signal(by, gaps):
    signal, x = bent()
    x[gaps] = np.nan
    fit = cse.load("trend_filter").select(x, by=by, steps=12)
    assert np.sqrt(np.mean((fit.trend - signal) ** 2)) < 0.25 and np.abs(fit.knots - 30).min() <= 1
    if by == "ebic":
        n = 80 - len(gaps)
        score = n * np.log(np.nanmean((x - fit.trend) ** 2)) + fit.degrees_of_freedom * np.log(n * 80)
        assert fit.selection.scores.min() == pytest.approx(score)


def test_freedom_under_two_orders_of_difference():
    fit = cse.compile(
        """estimator e { input x : vector(n) generator sum_squares(theta) / 2 symmetry none
        support dual(sum(abs(theta[i+1] - theta[i])) + sum(abs(theta[i+2] - 2 * theta[i+1] + theta[i]))) }"""
    ).fit([0.1, 0, -0.1, 0.05])
    assert fit.degrees_of_freedom == 1 and not len(fit.knots)


def incomplete():
    whole = noise(30, 2) @ np.array([np.linspace(-3, 3, 12), np.cos(np.arange(12)) * 2])
    random = np.random.default_rng(1)
    return whole, np.where(
        random.random(whole.shape) < 0.2, np.nan, whole + random.normal(0, 0.7, whole.shape)
    )


def soft_impute(x, lam):
    theta = np.zeros(x.shape)
    for _ in range(600):
        left, values, right = np.linalg.svd(np.where(np.isnan(x), theta, x), full_matrices=False)
        theta = left * np.maximum(values - lam, 0) @ right
    return theta


def test_completion_is_soft_impute():
    _, x = incomplete()
    fit, theta = cse.load("matrix_completion").fit(x, lam=7), soft_impute(x, 7)
    np.testing.assert_allclose(fit.completed, np.where(np.isnan(x), theta, x), atol=1e-3)
    assert fit.rank == np.linalg.matrix_rank(theta) == 2
    np.testing.assert_allclose(cse.load("low_rank").fit(x, lam=7).theta, theta, atol=1e-3)


def test_completion_holds_out_observed_cells():
    whole, x = incomplete()
    fit = cse.load("matrix_completion").select(x, by="cv", steps=8)
    assert fit.selection.edges[0] == 0 and fit.selection.settled
    errors = [np.linalg.norm((soft_impute(x, lam) - whole)[np.isnan(x)]) for lam in fit.selection.values]
    assert np.linalg.norm((fit.completed - whole)[np.isnan(x)]) < 1.1 * min(errors)
    # At the top every fold predicts 0, so the score is the mean square of the observed cells.
    assert fit.selection.scores[0] == pytest.approx(np.nanmean(x**2), rel=0.01)


ROWS, COLUMNS = np.arange(24) % 2, np.arange(24) % 3


def checkerboard():
    return np.array([[4.0, -4, 0], [-3, 0, 5]])[np.ix_(ROWS, COLUMNS)] + 0.3 * noise(24, 24)


def test_biclusters():
    x = checkerboard()
    fit = cse.load("convex_biclustering").fit(x, gamma=1.5)
    w, v, theta = fit.params["w"], fit.params["v"], cp.Variable(x.shape)
    rows, columns = (cp.sum(cp.norm(differences(g) @ t, axis=1)) for g, t in ((w, theta), (v, theta.T)))
    cp.Problem(cp.Minimize(cp.sum_squares(theta - x) / 2 + 1.5 * (rows + columns))).solve(solver="CLARABEL")
    np.testing.assert_allclose(fit.centroids, theta.value, atol=0.02)
    assert np.array_equal(fit.labels, ROWS) and np.array_equal(fit.column_labels, COLUMNS)
    assert v.sum() == pytest.approx(w.sum())
    assert np.count_nonzero(np.diff(COLUMNS[fit.orders[1]])) == 2


def test_selecting_biclusters():
    x = checkerboard()[:12, :12]
    near = (
        np.exp(-((x[:, None] - x) ** 2).mean(axis=2) / 8),
        np.exp(-((x.T[:, None] - x.T) ** 2).mean(axis=2) / 8),
    )
    for given in ({}, dict(zip("wv", near))):
        fit = cse.load("convex_biclustering").select(x, cv=3, gamma=[0.01, 0.7, 1, 1e3], **given)
        assert np.array_equal(fit.labels, ROWS[:12]) and np.array_equal(fit.column_labels, COLUMNS[:12])
        assert fit.selection.summary()["score"] == pytest.approx(0.3**2, rel=0.4)


def test_selecting_what_is_an_outlier():
    random = np.random.default_rng(1)
    low = np.outer(random.uniform(1, 2, 20), random.uniform(1, 2, 15))
    x = low + 30 * (random.random(low.shape) < 0.04)
    x[3, 4] = np.nan
    fit = cse.load("robust_pca").select(x, cv=3, lam=[0.95, 0.3, 0.02])
    assert fit.selection.by == "cv" and fit.params["lam"] == 0.3
    np.testing.assert_allclose(fit.low_rank, low, atol=0.01)


def test_a_missing_value_has_no_residual():
    x = bent()[1]
    x[7] = np.nan
    path = cse.load("trend_filter").path(x, lam=[5])
    np.testing.assert_allclose(path[0].residuals, x - path[0].trend, atol=1e-12)
    assert path.frame()["nonzeros"][0] == np.count_nonzero(path[0].theta)


def test_an_output_called_knots_keeps_its_file(tmp_path):
    (spec := tmp_path / "steps.cse").write_text(
        """estimator steps {
          input x : vector(n)
          generator sum_squares(theta) / 2
          symmetry none
          support dual(sum(abs(theta[i+1] - theta[i])))
          output knots = 2 * theta
        }"""
    )
    np.savetxt(data := tmp_path / "x.csv", [0, 0, 9, 9])
    result = CliRunner().invoke(
        main, ["fit", str(spec), "--input", str(data), "--out", str(tmp_path / "out")]
    )
    assert result.exit_code == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out/knots.csv")["knots"], [1, 1, 17, 17])


def periods():
    """Eight periods. From the fifth, c follows a."""
    values = noise(8 * 300, 3)
    values[4 * 300 :, 2] += 1.5 * values[4 * 300 :, 0]
    days = np.repeat(pd.date_range("2020-01-01", periods=8).strftime("%Y-%m-%d"), 300)
    return pd.DataFrame(values, columns=list("abc")).assign(day=days).iloc[::-1]


def test_what_changed_when():
    fit = cse.load("time_varying_graphical_lasso").fit(data=periods(), classes="day", lam=0.12, beta=0.2)
    steps = np.diff(fit.theta, axis=0)
    np.testing.assert_allclose(fit.deviations()["deviation"], np.linalg.norm(steps, axis=(1, 2)), atol=1e-9)
    assert fit.deviations()["deviation"].idxmax() == "2020-01-05"
    change = fit.changes().set_index("class").loc["2020-01-05"]
    assert (change["source"], change["target"]) == ("a", "c")
    assert [change["before"], change["after"]] == pytest.approx(fit.partial_correlation[3:5, 0, 2])


def test_selecting_how_much_may_change():
    estimator = cse.load("time_varying_graphical_lasso")
    fit = estimator.select(data=periods(), classes="day", lam=0.1, over="beta", steps=12)
    assert fit.deviations()["deviation"].idxmax() == "2020-01-05" and len(fit.changes()) <= 2
    top = estimator.path(data=periods(), classes="day", lam=0.1, over="beta", steps=2)[0]
    assert top.changes().empty


@pytest.mark.parametrize(
    "command, table, files",
    [
        ("select trend_filter --steps 10 --input", {"level": bent()[1]}, ["trend", "knots"]),
        ("fit trend_filter --set lam=9 --set order=2 --input", {"level": bent()[1]}, ["trend", "knots"]),
        ("path trend_filter --steps 3 --input", {"level": bent()[1]}, ["path", "theta"]),
        ("fit matrix_completion --set lam=7 --data", incomplete()[1], ["completed"]),
        ("path matrix_completion --steps 3 --data", incomplete()[1], ["singular_values"]),
        ("fit convex_biclustering --set gamma=1.5 --data", checkerboard(), ["labels", "column_labels"]),
        ("path convex_biclustering --set gamma=0,1.5 --clusters 2 --data", checkerboard(), ["column_labels"]),
        (
            "fit time_varying_graphical_lasso --set lam=0.1 --set beta=0.2 --classes day --data",
            periods(),
            ["changes", "deviations"],
        ),
    ],
)
def test_from_the_command_line(command, table, files, tmp_path):
    pytest.importorskip("matplotlib")
    frame = pd.DataFrame(table).rename(columns=lambda name: name if isinstance(name, str) else f"v{name}")
    frame.to_csv(tmp_path / "x.csv", index=False)
    places = [tmp_path / "x.csv", "--out", tmp_path / "out", "--plot", tmp_path / "x.png"]
    result = CliRunner().invoke(main, [*command.split(), *map(str, places)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert (tmp_path / "x.png").stat().st_size and all(
        len(pd.read_csv(tmp_path / f"out/{f}.csv")) for f in files
    )


@pytest.mark.parametrize("gap, answer", [("NA", "[5]"), ('""', "[5]"), ("", "Line 4 is blank")])
def test_a_gap_in_a_series_never_shifts_it(gap, answer, tmp_path):
    (tmp_path / "x.csv").write_text(f"level\n1\n2.5\n{gap}\n4\n3\n")
    command = ["fit", "trend_filter", "--set", "lam=0.1", "--input", str(tmp_path / "x.csv")]
    assert answer in CliRunner().invoke(main, command).output


@pytest.mark.parametrize("order", range(3))
def test_a_path_of_trends_has_the_knots_of_an_interior_point_method(order):
    rng = np.random.default_rng(1)
    x, trend = np.cumsum(rng.standard_normal(400)) / 5 + rng.standard_normal(400), cse.load("trend_filter")
    # The constant of a loss keeps a program from the prox.
    text = trend.program.sources[0][1].replace("generator sum_squares(theta)", "loss sum_squares(theta - x)")
    plain, path = cse.compile(text), trend.path(x, order=order, steps=30)
    for value, fit in list(zip(path.values, path))[1::4]:
        other = plain.fit(x, lam=value, order=order)
        assert (fit.solver, other.solver) == ("one prox" if order < 2 else "interior point", "interior point")
        assert fit.status == "optimal" and not fit.undecided
        assert fit.objective + x @ x / 2 == pytest.approx(other.objective, rel=1e-7)
        bends = np.abs(np.diff(other.theta, order + 1)) > 1e-11
        assert np.array_equal(fit.knots, np.flatnonzero(bends) + (order + 2) // 2)


@pytest.mark.parametrize("order", range(4))
def test_a_trend_far_from_zero_is_the_same_trend(order):
    x, trend = np.cumsum(np.random.default_rng(0).standard_normal(300)), cse.load("trend_filter")
    near, far = (trend.fit(x + shift, lam=500, order=order) for shift in (0, 1e7))
    np.testing.assert_allclose(far.trend - 1e7, near.trend, atol=1e-3)
