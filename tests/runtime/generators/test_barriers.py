"""Generators with a pole at a bound, which a double may miss by rounding."""

import numpy as np
import pytest
from scipy.optimize import brentq

import cse
from cse.runtime.generators.formula import Formula

# The formula of T, its slope, and an interval just inside its domain.
BARRIERS = [
    ("-log(2 - T^2)", lambda t: 2 * t / (2 - t * t), -1.414, 1.414),
    ("cosh(T) - log(49 * T - 1)", lambda t: np.sinh(t) - 49 / (49 * t - 1), 0.0205, 9),
    ("cosh(T) - log(-49 * T - 1)", lambda t: np.sinh(t) - 49 / (49 * t + 1), -9, -0.0205),
    ("-log(0.7 - 0.3 * T) - log(T)", lambda t: 0.3 / (0.7 - 0.3 * t) - 1 / t, 1e-3, 2.333),
]


@pytest.mark.parametrize(("formula", "slope", "low", "high"), BARRIERS)
@pytest.mark.parametrize("x", [-30, -0.7, 3, 50])
def test_a_fit_stays_off_a_rounded_pole(formula, slope, low, high, x):
    estimator = cse.compile(f"""estimator barrier {{
      input x : vector(n)
      param lam >= 0
      generator sum({formula.replace("T", "theta[i]")})
      symmetry  permutations
      support   abs(z[i]) <= lam
    }}""")
    expected = brentq(lambda t: slope(t) + 0.1 * np.sign(t) - x, low, high)
    assert estimator.fit([x], lam=0.1).theta == pytest.approx([expected])


@pytest.mark.parametrize("y", [np.nextafter(1, 0), 1, np.nextafter(1, 2)])
def test_a_prox_that_starts_beside_a_pole_leaves_it(y):
    barrier = Formula(
        value=lambda t: -np.log(1 - t),
        slope=lambda t: 1 / (1 - t),
        curvature=lambda t: (1 - t) ** -2,
        upper=1,
    )
    assert barrier.argmin(np.array([y], float), 1.0) == pytest.approx([0], abs=1e-12)
