import numpy as np
import pytest

import cse

PROGRAM = """estimator ordered {{
  input x : vector(n)
  generator sum_squares(theta) / 2
  symmetry  permutations
  support   polar(theta[i] {} theta[i+1])
}}"""


@pytest.mark.parametrize(("comparison", "sign"), [("<=", 1), (">=", -1)])
@pytest.mark.parametrize("size", [1, 2, 25])
def test_tied_data_meet_the_max_min_formula(comparison, sign, size):
    x = (np.random.default_rng(size).integers(4, size=size) + np.arange(size) // 5) / 10
    expected = [
        max(min(x[a : b + 1].mean() for b in range(k, size)) for a in range(k + 1)) for k in range(size)
    ]
    fit = cse.compile(PROGRAM.format(comparison)).fit(sign * x)
    assert fit.status == "optimal" and np.allclose(sign * fit.theta, expected, rtol=0, atol=1e-12)
