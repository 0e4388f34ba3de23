"""The elementary functions of compiled losses, against NumPy."""

import numba
import numpy as np
import pytest
import scipy.special

from cse.runtime.native import elementary

REFERENCES = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "cosh", "sinh", "tanh", "sign")},
    "softplus": lambda x: np.logaddexp(0, x),
    "logistic": lambda x: np.where(x < -40, np.exp(x), scipy.special.expit(x)),
    "logistic_slope": lambda x: np.exp(-abs(x)) / (1 + np.exp(-abs(x))) ** 2,
    "log_cosh": lambda x: np.where(abs(x) > 30, abs(x) - np.log(2), np.log1p(2 * np.sinh(x / 2) ** 2)),
}


def points():
    rng = np.random.default_rng(0)
    edges = [0, 1, 5e-324, 2.0**-1022, 709.78, 709.79, 710.4, 745.1, 746, 1.797e308, np.inf, np.nan]
    near_one = 1 + rng.normal(size=2000) * 10.0 ** rng.uniform(-16, -1, 2000)
    spread = 10.0 ** rng.uniform(-320, 308, 5000), rng.uniform(0, 750, 5000), rng.uniform(0, 3, 5000)
    sizes = np.concatenate([edges, near_one, *spread])
    return np.concatenate([sizes, -sizes])


@pytest.mark.parametrize("name", REFERENCES)
def test_within_a_few_ulps(name):
    function, x = getattr(elementary, name), points()

    @numba.njit
    def apply(values, out):
        for i in range(len(values)):
            out[i] = function(values[i])

    apply(x, found := np.empty_like(x))
    with np.errstate(all="ignore"):
        expected = REFERENCES[name](x)
    np.testing.assert_allclose(found, expected, rtol=8 * np.finfo(float).eps, atol=2e-323)
