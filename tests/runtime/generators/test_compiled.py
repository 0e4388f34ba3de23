"""The compiled prox of a formula, against bisection on its slope."""

import numpy as np
import pytest
from scipy.special import expit

import cse
from cse.runtime.core.layout import whole

# Each with its slope, its bounds, and the points at which a prox must rest exactly.
FORMULAS = {
    "cosh(theta)": (np.sinh, -np.inf, np.inf, ()),
    "abs(theta)^1.5": (lambda t: 1.5 * np.sign(t) * np.sqrt(abs(t)), -np.inf, np.inf, ()),
    "theta^4 + abs(theta)": (lambda t: 4 * t**3 + np.sign(t), -np.inf, np.inf, (0,)),
    "abs(theta - 0.2)": (lambda t: np.sign(t - 0.2), -np.inf, np.inf, (0.2,)),
    "max(abs(theta) - 0.3, 0)": (lambda t: np.sign(t) * (abs(t) > 0.3), -np.inf, np.inf, (-0.3, 0.3)),
    "max(exp(theta), 2)": (lambda t: np.where(t > np.log(2), np.exp(t), 0), -np.inf, np.inf, ()),
    "log(1 + exp(theta))": (expit, -np.inf, np.inf, ()),
    "theta * log(theta)": (lambda t: np.log(t) + 1, 0, np.inf, ()),
    "-log(1 - theta) - log(3 + theta)": (lambda t: 1 / (1 - t) - 1 / (3 + t), -3, 1, ()),
    "-sqrt(theta)": (lambda t: -0.5 / np.sqrt(t), 0, np.inf, ()),
}


@pytest.mark.parametrize("text", FORMULAS)
def test_the_prox_is_where_the_slope_changes_sign(text):
    slope, lower, upper, kinks = FORMULAS[text]
    source = (
        f"estimator e {{\n input x : vector(n)\n generator sum({text})\n symmetry none\n support z == 0\n}}"
    )
    rng = np.random.default_rng(0)
    y = rng.normal(size=400) * 10.0 ** rng.choice([-6, -2, 0, 0, 1, 3, 6], 400)
    formula = cse.compile(source).program.original.model(whole(y.shape), None).generator.formula
    prox = formula.prox or formula.argmin  # one kink has a closed form
    for weight in (1e-4, 1, 1e4):
        below, above = np.full(400, max(lower, -1e12)), np.full(400, min(upper, 1e12))
        with np.errstate(all="ignore"):
            for _ in range(200):
                middle = (below + above) / 2
                rises = slope(middle) + weight * middle < y
                below, above = np.where(rises, middle, below), np.where(rises, above, middle)
        found = prox(y, weight)
        assert found == pytest.approx(below, rel=1e-10, abs=1e-14 / min(weight, 1))
        assert ((lower <= found) & (found <= upper)).all()
        for kink in kinks:
            assert (found[abs(below - kink) < 1e-15] == kink).all()
