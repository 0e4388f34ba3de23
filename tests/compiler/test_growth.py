"""What is proved of how a level enters the set, against the set's own bounds on a fine grid."""

import numpy as np
import pytest

import cse
from cse.runtime.core.layout import whole

BOUNDS = {
    "abs(z[i]) <= lam": "affine",
    "abs(z[i]) <= lam * w[i] + mu": "affine",
    "abs(z[i]) <= lam * s": "affine",
    "-2 * lam <= z[i] <= lam / (1 + i)": "affine",
    "z[i] <= lam": "affine",
    "abs(z[i]) <= lam^2": "monotone",
    "abs(z[i]) <= sqrt(lam) * w[i]": "monotone",
    "abs(z[i]) <= min(lam, mu)": "monotone",
    "abs(z[i]) <= lam * exp(lam)": "monotone",
    "abs(z[i]) <= lam / (1 + lam)": "monotone",
    "abs(z[i]) <= 1 / (1 + lam)": "unknown",
    "abs(z[i]) <= abs(lam - 1)": "unknown",
    "abs(z[i]) <= 9 + lam * s": "unknown",
    "lam - 1 <= z[i] <= lam + 1": "unknown",
    "abs(z[i]) <= 1 for i < lam, z[i] == 0 for i >= lam": "unknown",
    "abs(z[i]) <= max(0, lam - 3 * max(0, 0.1 - abs(lam - 0.6)))": "unknown",
    "abs(z[i]) <= 1 / (lam - 1.01)^2": "unknown",
    "abs(z[i]) <= norm(w * exp(-lam))": "unknown",
    "abs(z[i]) <= lam + sum(w * (2 - lam)^2)": "unknown",
}


@pytest.mark.parametrize(("support", "growth"), BOUNDS.items())
def test_growth(support, growth):
    program = cse.compile(f"""estimator e {{ input x : vector(n)
        param lam >= 0  param mu >= 0 default 1  param s default 1  param w : vector(n) >= 0
        generator sum_squares(theta) / 2  symmetry signs  support {support} }}""").program
    assert program.levels["lam"].growth == growth
    problems = [program.pose(np.ones(3), {"lam": lam, "w": [0, 1, 2.0]}) for lam in np.linspace(0, 3, 61)]
    sets = [program.support_on(whole((3,)), problem.params) for problem in problems]
    reach = np.array(
        [[each.project(np.full(3, far)) * np.sign(far) for far in (-99.0, 99.0)] for each in sets]
    )
    assert growth == "unknown" or np.diff(reach, axis=0).min() >= -1e-12
    assert growth != "affine" or np.abs(np.diff(reach, 2, axis=0)).max() < 1e-9


def test_a_level_that_the_generator_reads():
    program = cse.compile("""estimator e { input x : vector(n) param lam > 0 param mu >= 0
        generator lam * sum_squares(theta)  symmetry signs  support abs(z) <= lam + mu }""").program
    assert [level.in_generator for level in program.levels.values()] == [True, False]
