"""Facts about a program come from its proof, so no spelling or odd formula can mislead a path or a score."""

import numpy as np
import pytest

import cse

DIPPING = """
estimator dipping {
  input x : symmetric(p) from correlation
  param lam >= 0
  generator -logdet(-theta)
  symmetry  switching
  support   abs(z[i,j]) <= max(0, lam - 3 * max(0, 0.1 - abs(lam - 0.6))) for i != j, z[i,i] == 0
}"""
ISING = """
estimator spelt {{
  input x : symmetric(p) from covariance of spins
  param m : vector(p) >= -1 <= 1 default 0 from mean of spins
  param lam >= 0
  generator {}
  symmetry  switching
  support   abs(z[i,j]) <= lam for i != j, z[i,i] == 0
}}"""


def test_a_path_follows_a_bound_that_dips():
    x = np.eye(4)
    x[0, 1] = x[1, 0] = 0.45
    x[2, 3] = x[3, 2] = 0.2
    path = cse.compile(DIPPING).path(x, lam=[0.9, 0.8, 0.7, 0.6, 0.2])
    # At 0.6 the bound is 0.3, which leaves a correlation of 0.15.
    assert path[3].objective == pytest.approx(4 + np.log(1 - 0.15**2), abs=1e-7)


def test_ebic_follows_a_bound_that_dips():
    x = np.eye(4)
    x[0, 1] = x[1, 0] = 0.45
    values = np.linspace(0.9, 0.05, 18).round(2)
    with pytest.warns(cse.DataWarning, match="end"):
        selection = cse.compile(DIPPING).select(x, n=100, lam=values).selection
    bounds = np.maximum(0, values - 3 * np.maximum(0, 0.1 - np.abs(values - 0.6)))
    assert selection.edges.tolist() == (bounds < 0.45).astype(int).tolist()


@pytest.mark.xfail(strict=True, reason="the likelihood is not yet derived")
@pytest.mark.filterwarnings("ignore:.*end of the grid")
def test_ebic_of_a_rescaled_ising_model():
    random = np.random.default_rng(0)
    spins = np.sign(random.normal(size=(300, 1)) + random.normal(size=(300, 4)))
    plain, rescaled = (
        cse.compile(ISING.format(generator)).select(data=spins, lam=[0.5, 0.2, 0.02, 0.001]).selection.scores
        for generator in ("ising(theta, m)", "2 * ising(theta / 2, m)")
    )
    assert np.allclose(plain, rescaled, rtol=1e-6)
