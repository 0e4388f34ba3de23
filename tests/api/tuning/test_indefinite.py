"""Selection on a matrix with negative eigenvalues."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cse

pytestmark = pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
LASSO = cse.load("graphical_lasso")
rng = np.random.default_rng(0)
ITEMS = (rng.normal(size=(60, 14)) + rng.normal(size=(60, 1)) > 0).astype(float)


@pytest.mark.parametrize("units", [np.ones(14), np.geomspace(0.5, 2, 14)])
def test_ebic_scores_with_the_eigenvalues_made_positive(units):
    x, levels = cse.statistic(ITEMS, "polychoric"), [0.6, 0.4, 0.25]
    values, vectors = np.linalg.eigh(x)
    assert values[0] < -0.05
    x, s = (each * np.outer(units, units) for each in (x, (vectors * abs(values)) @ vectors.T))
    expected = [
        60 * (np.sum(s * fit.precision) - np.linalg.slogdet(fit.precision)[1])
        + len(fit.edges()) * (np.log(60) + 2 * np.log(14))
        for fit in LASSO.path(x, lam=levels)
    ]
    with pytest.warns(cse.DataWarning, match="negative eigenvalues"):
        assert_allclose(LASSO.select(x, n=60, lam=levels).selection.scores, expected, rtol=1e-5)


def test_the_last_fit_with_a_solution_is_not_chosen():
    best = LASSO.select(data=ITEMS[:30], statistic="polychoric")
    assert len(best.selection.values) < 100
    assert best.selection.settled
    assert len(best.edges()) < 0.7 * best.selection.edges[-1]
