import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.optimize import minimize_scalar
from scipy.special import log_ndtr, ndtri
from scipy.stats import multivariate_normal

import cse
from cse.errors import DataWarning, InputError, NoSolutionError
from cse.sklearn import Program

pytestmark = pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
GLASSO = cse.load("graphical_lasso")
# Added to a table, it makes the last column continuous in any rows.
HALVES = np.array([0, 0, 0.5])
PROGRAM = """estimator guided {
  input x : symmetric(p) from polychoric
  param lam >= 0
  param r : symmetric(p) from polychoric
  generator -logdet(-theta)
  symmetry switching
  support abs(z[i,j]) <= lam * (1 - abs(r[i,j])) for i != j, z[i,i] == 0
}"""


def polychoric(data, **options):
    return np.asarray(cse.statistic(data, "polychoric", **options))


def latent(seed, n, p, rho=0.5):
    steps = np.arange(p)
    return np.random.default_rng(seed).multivariate_normal(np.zeros(p), rho ** abs(steps[:, None] - steps), n)


def items(seed, n=300, p=5, cuts=(-1, 0, 0.7)):
    return np.digitize(latent(seed, n, p), cuts).astype(float)


def rows_of(table):
    table = np.array(table)
    return np.repeat(np.argwhere(table >= 0), table.ravel(), axis=0).astype(float)


def intervals(column):
    """Each row's lower and upper threshold."""
    levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    cuts = ndtri(np.r_[0, counts.cumsum()] / counts.sum()).clip(-12, 12)
    place = np.searchsorted(levels, np.nan_to_num(column))
    return np.where(np.isnan(column), np.nan, [cuts[place], cuts[place + 1]])


def maximiser(likelihood, bound=0.999):
    return minimize_scalar(lambda r: -likelihood(r), bounds=(-bound, bound), options={"xatol": 1e-9}).x


def log_between(low, high):
    low, high = np.where(low + high > 0, [-high, -low], [low, high])
    return log_ndtr(high) + np.log1p(-np.exp(log_ndtr(low) - log_ndtr(high)))


def by_scipy(a, b, c, d, rho):
    return np.log(max(multivariate_normal.cdf([b, d], cov=[[1, rho], [rho, 1]], lower_limit=[a, c]), 1e-300))


def by_conditioning(a, b, c, d, rho):
    """Accurate also far in the tails."""
    spread = np.sqrt(1 - rho**2)

    def log_density(x):
        return log_between((c - rho * x) / spread, (d - rho * x) / spread) - x * x / 2

    grid = np.linspace(a, b, 2000)
    peak = grid[log_density(grid).argmax()]
    near = np.clip(peak + np.array([-0.1, -0.01, 0.01, 0.1]), a, b)
    area = quad(lambda x: np.exp(log_density(x) - log_density(peak)), a, b, points=near, epsabs=0)[0]
    return log_density(peak) + np.log(area)


def expected_polychoric(pair, log_probability=by_scipy):
    boxes = np.vstack([intervals(pair[:, 0]), intervals(pair[:, 1])]).T
    boxes, counts = np.unique(boxes[~np.isnan(boxes).any(axis=1)], axis=0, return_counts=True)
    return maximiser(lambda rho: counts @ [log_probability(*box, rho) for box in boxes])


def expected_polyserial(item, measured):
    z, bounds = (measured - np.nanmean(measured)) / np.nanstd(measured), intervals(item)
    return maximiser(lambda rho: np.nansum(log_between(*(bounds - rho * z) / np.sqrt(1 - rho**2))), 0.995)


@pytest.mark.parametrize("rho", [-0.97, -0.4, 0.0, 0.6, 0.99])
@pytest.mark.parametrize("holes", [0, 0.2])
def test_each_kind_of_pair_maximises_its_likelihood(rho, holes):
    data = latent(1, 400, 4, rho)
    data[:, 0], data[:, 2] = (
        np.digitize(data[:, 0], [-1.2, 0, 0.4]),
        10 * np.digitize(data[:, 2], [-0.3, 0.9]),
    )
    data[:, 1] = 1e6 * data[:, 1] + 3e7
    data[np.random.default_rng(2).random(data.shape) < holes] = np.nan
    x = polychoric(data, missing="pairwise")
    assert x[0, 2] == pytest.approx(expected_polychoric(data[:, [0, 2]]), abs=1e-6)
    for item, measured in [(0, 1), (2, 1), (2, 3)]:
        assert x[item, measured] == pytest.approx(expected_polyserial(*data.T[[item, measured]]), abs=1e-6)
    assert x[1, 3] == pytest.approx(pd.DataFrame(data).corr().iloc[1, 3])
    assert (x == x.T).all() and (x.diagonal() == 1).all()
    assert polychoric(data, missing="complete") == pytest.approx(polychoric(pd.DataFrame(data).dropna()))


@pytest.mark.parametrize("size", [100, 3000, 100_000])
@pytest.mark.parametrize("sign", [1, -1])
def test_one_careless_answer_among_agreeing_ones(size, sign):
    data = rows_of([[size // 10, 0, 1], [0, size, 0], [0, 0, size // 10]]) * [1, sign]
    assert polychoric(data)[0, 1] == pytest.approx(expected_polychoric(data, by_conditioning), abs=1e-6)


def test_a_far_outlier_in_a_polyserial_correlation():
    measured = latent(3, 20_000, 1)[:, 0]
    item = 1.0 * (measured > 0)
    measured[item.argmax()] = -9
    found = polychoric(np.c_[item, measured], na_values=[])[0, 1]
    assert found == pytest.approx(expected_polyserial(item, measured), abs=1e-6)


@pytest.mark.parametrize(
    ("table", "rho"),
    [
        ([[30, 10], [10, 30]], np.cos(np.pi / 4)),
        ([[30, 0], [0, 12]], 1),
        ([[0, 30], [12, 0]], -1),
        ([[9, 0, 0], [0, 20, 0], [0, 0, 5]], 0.999),
        ([[0, 0, 3], [0, 0, 200], [3, 4, 5]], -0.999),
        ([[1, 0], [500, 0], [500, 1]], 0.999),
    ],
)
def test_closed_forms_and_bounds(table, rho):
    assert polychoric(rows_of(table))[0, 1] == pytest.approx(rho, abs=1e-9)


@pytest.mark.parametrize("turns", range(4))
def test_a_lone_empty_cell_of_four_gets_half_a_row(turns):
    doubled = rows_of(np.rot90([[39, 1], [15, 59]], turns))
    found = polychoric(rows_of(np.rot90([[20, 0], [7, 30]], turns)))[0, 1]
    assert found == pytest.approx(expected_polychoric(doubled), abs=1e-6)


def test_which_columns_are_ordinal():
    z = latent(4, 500, 2)
    seven, eight = (np.digitize(z[:, 1], np.linspace(-1.5, 1.5, k)).astype(float) for k in (6, 7))
    answer, words = z[:, 0] > 0, np.array([*"hgfedcba"])

    def beside(column):
        return polychoric(pd.DataFrame({"a": answer, "b": column}))[0, 1]

    assert beside(seven) == pytest.approx(expected_polychoric(np.c_[answer, seven]), abs=1e-6)
    for measured in (eight, seven / 2):
        assert beside(measured) == pytest.approx(expected_polyserial(1.0 * answer, measured), abs=1e-6)
    categories = pd.Categorical(words[eight.astype(int)], ["unused", *words], ordered=True)
    assert beside(categories) == pytest.approx(expected_polychoric(np.c_[answer, eight]), abs=1e-6)


def test_an_item_with_one_level_is_named():
    data = pd.DataFrame(items(5, p=3), columns=[*"abc"])
    with pytest.raises(InputError, match="constant in column 1"):
        polychoric(data.assign(b=2))
    for other in (data.b, latent(0, 300, 1)[:, 0]):
        with pytest.raises(InputError, match=r"column 0 .* and column 1 .* share, one of them is constant"):
            polychoric(data.assign(b=pd.Series(other).where(data.a == 1)), missing="pairwise")


def test_real_questionnaires(shared):
    bfi = pd.read_csv(shared / "bfi.csv").dropna()
    x = cse.statistic(bfi, "polychoric")
    assert pytest.approx([-0.421134, 0.775296], abs=1e-6) == [x.A1.A2, x.N1.N2]
    fit = GLASSO.select(data=bfi, statistic="polychoric", by="ebic")
    assert fit.params["lam"] == pytest.approx(0.0248038, abs=1e-7) and len(fit.edges()) == 184
    ability = pd.read_csv(shared / "ability.csv")
    assert polychoric(ability, missing="complete")[0, 1] == pytest.approx(0.454821, abs=1e-6)


def test_whole_weights_equal_repeated_rows():
    data = np.c_[items(6, 60, 3), latent(6, 60, 3)[:, :2], items(6, 60, 3)[:, :1] > [0, 2]]
    data[:5, 1] = data[3:9, 3] = np.nan
    weights = np.random.default_rng(0).integers(0, 4, 60)
    data[weights == 0, 2] = 4
    for missing in ("complete", "pairwise"):
        repeated = polychoric(np.repeat(data, weights, axis=0), missing=missing)
        assert polychoric(data, missing=missing, sample_weight=weights) == pytest.approx(repeated, abs=1e-9)


def test_the_scale_of_survey_weights_does_not_change_an_empty_cell():
    data = rows_of([[20, 0], [7, 30]])
    assert polychoric(data, sample_weight=np.full(57, 1 / 57)) == pytest.approx(polychoric(data))


def with_a_rare_eighth_value(n=120):
    """The last column is continuous for the sake of its first row. The first has a level in one row only."""
    data = np.c_[items(7, n, 2), np.digitize(latent(7, n, 3)[:, 2], np.linspace(-1.2, 1.2, 6))]
    data[0, 2], data[1, 0] = 7, 4
    return data


def as_decided(rows):
    return polychoric(rows + HALVES)


def test_classes_share_their_ordinal_columns():
    data, joint = with_a_rare_eighth_value(), cse.load("fused_graphical_lasso")
    parts, levels = [data[:60], data[60:]], {"lam": 0.05, "lam2": 0.02}
    expected = joint.fit(np.array([as_decided(part) for part in parts]), **levels).theta
    for given in ({"data": parts}, {"data": data, "classes": np.arange(120) // 60}):
        assert joint.fit(statistic="polychoric", **given, **levels).theta == pytest.approx(expected, abs=1e-6)


def test_ordered_categories_follow_their_columns_from_class_to_class():
    z = latent(8, 200, 2)
    frame = pd.DataFrame({"a": pd.cut(z[:, 0], 9), "b": z[:, 1]})
    joint = cse.load("fused_graphical_lasso")
    first, second = joint.fit(data=[frame, frame[["b", "a"]]], statistic="polychoric", lam=0, lam2=0).theta
    assert first == pytest.approx(second) and first == pytest.approx(-np.linalg.inv(polychoric(frame)))


def test_resamples_keep_the_ordinal_columns_and_may_lack_a_level():
    data = with_a_rare_eighth_value()
    ours, theirs = (
        GLASSO.bootstrap(data=data, statistic=statistic, lam=0.05, resamples=12).edges()
        for statistic in ("polychoric", as_decided)
    )
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("by", ["ebic", "cv", "stars"])
def test_selection(by):
    data = with_a_rare_eighth_value()
    options = {"data": data, "by": by, "lam": [0.7, 0.3, 0.1, 0.01]}
    with warnings.catch_warnings(action="ignore"):
        ours, theirs = (GLASSO.select(statistic=each, **options) for each in ("polychoric", as_decided))
    assert ours.selection.scores == pytest.approx(theirs.selection.scores)
    assert pickle.loads(pickle.dumps(ours)).theta == pytest.approx(theirs.theta, abs=1e-6)


def test_compared_groups_share_their_ordinal_columns():
    data = with_a_rare_eighth_value()
    options = {"classes": np.arange(120) // 60, "lam": 0.05, "permutations": 10}
    ours, theirs = (
        GLASSO.compare(data=each, statistic="polychoric", **options) for each in (data, data + HALVES)
    )
    pd.testing.assert_frame_equal(ours.tests, theirs.tests, atol=1e-6)
    assert np.asarray(ours.draws) == pytest.approx(np.asarray(theirs.draws), abs=1e-6)


def test_a_program_names_it_for_its_input_and_for_a_parameter(tmp_path):
    (path := tmp_path / "ordinal.cse").write_text(PROGRAM)
    data, program = with_a_rare_eighth_value(), cse.load(path)
    assert program.fit(data=data, lam=0.1).theta == pytest.approx(
        program.fit(as_decided(data), r=as_decided(data), lam=0.1).theta
    )
    ours, theirs = (
        program.bootstrap(data=table, statistic="correlation", lam=0.2, resamples=12).edges()
        for table in (data, data + HALVES)
    )
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-6)


def test_an_indefinite_matrix_is_left_as_it_is():
    data = items(9, 15, 10)
    x = polychoric(data)
    assert np.linalg.eigvalsh(x)[0] < -0.1
    assert GLASSO.fit(data=data, statistic="polychoric", lam=0.4).theta == pytest.approx(
        GLASSO.fit(x, lam=0.4).theta
    )
    with pytest.raises(NoSolutionError, match="unbounded"):
        GLASSO.fit(data=data, statistic="polychoric", lam=0.001)


def test_notes_and_words():
    data = pd.DataFrame(items(10, p=3), columns=[*"abc"])
    with pytest.warns(DataWarning, match=r"Taken as continuous: column 1 \('b'\)"):
        cse.statistic(data.assign(b=data.b.mask(data.a == 0, 1.5)), "polychoric")
    with pytest.warns(DataWarning, match="polychoric"):
        cse.statistic(data > 1, "correlation")
    with warnings.catch_warnings(action="error"):
        assert polychoric((data > 1).replace({True: "Yes", False: "No"})) == pytest.approx(
            polychoric(data > 1)
        )


def test_scikit_learn_takes_ordered_categories():
    z = latent(11, 200, 3)
    frame = pd.DataFrame({"a": pd.cut(z[:, 0], 9, labels=[*"ihgfedcba"]), "b": z[:, 1], "c": z[:, 2] > 0})
    model = Program("graphical_lasso", {"lam": 0.1}, statistic="polychoric").fit(frame)
    x = polychoric(frame)
    assert model.theta_ == pytest.approx(GLASSO.fit(x, lam=0.1).theta)
    assert model.score(frame) == pytest.approx(np.linalg.slogdet(-model.theta_)[1] + np.vdot(x, model.theta_))
