import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.optimize import minimize_scalar
from scipy.special import log_ndtr, ndtri
from scipy.stats import multivariate_normal

import cse
from cse.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
GLASSO = cse.load("graphical_lasso")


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
