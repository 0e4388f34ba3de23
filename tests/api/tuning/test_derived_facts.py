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


@pytest.mark.filterwarnings("ignore:.*end of the grid")
def test_ebic_of_a_rescaled_ising_model():
    random = np.random.default_rng(0)
    spins = np.sign(random.normal(size=(300, 1)) + random.normal(size=(300, 4)))
    plain, rescaled = (
        cse.compile(ISING.format(generator)).select(data=spins, lam=[0.5, 0.2, 0.02, 0.001]).selection.scores
        for generator in ("ising(theta, m)", "2 * ising(theta / 2, m)")
    )
    assert np.allclose(plain, rescaled, rtol=1e-6)


GAUSSIAN = """
estimator spelt {{
  input x : symmetric(p) from correlation
  param lam >= 0
  generator {}
  symmetry  {}
  support   {}
}}"""
BOX = "switching", "abs(z[i,j]) <= lam for i != j, z[i,i] == 0"
ROWS = np.random.default_rng(0).normal(size=(90, 5)) + np.random.default_rng(1).normal(size=(90, 1))
S, GRID = np.corrcoef(ROWS, rowvar=False), [0.9, 0.5, 0.2]


def ebic(precision):
    edges = np.count_nonzero(np.triu(precision, 1))
    return 90 * (np.vdot(S, precision) - np.linalg.slogdet(precision)[1]) + edges * np.log(90 * 5**2)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
@pytest.mark.parametrize("limit", [{}, {"max_block": 5}], ids=["one kernel", "fit by fit"])
@pytest.mark.parametrize(
    "generator, to_precision, rest",
    [
        ("-3 * logdet(-theta / 3)", -1 / 3, BOX),
        ("-3 * logdet(-theta)", -1 / 3, BOX),
        ("-logdet(theta)", 1, BOX),
        ("7 - logdet(-2 * theta)", -1, BOX),
        ("-sum(log(-eig(theta))) / 2 - logdet(-theta) / 2", -1, BOX),
        ("-logdet(-theta) + sum_squares(theta) / 4", -1, BOX),
        ("-logdet(-theta) + sum(theta[i,j]^4)", -1, BOX),
        ("-logdet(-theta) subject to eig(-theta) <= 1.1", -1, BOX),
        ("1 - logdet(-theta)", -1, ("orthogonal", "abs(eig(z)) <= lam")),
    ],
)
def test_the_deviance_is_that_of_the_precision_matrix_alone(generator, to_precision, rest, limit):
    estimator, x = cse.compile(GAUSSIAN.format(generator, *rest)), -np.sign(to_precision) * S
    expected = [ebic(to_precision * estimator.fit(x, lam=lam, tol=1e-12).theta) for lam in GRID]
    selection = estimator.select(x, n=90, lam=GRID, tol=1e-12, **limit).selection
    np.testing.assert_allclose(selection.scores, expected, atol=1e-2)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_a_ridge_is_no_part_of_the_ising_deviance():
    spins = np.sign(ROWS[:, :3])
    plain, ridged = (
        cse.compile(ISING.format(generator)).select(data=spins, lam=[0.1]).selection.scores[0]
        for generator in ("ising(theta, m)", "ising(theta, m) + 3 + sum_squares(theta) / 1e7")
    )
    assert ridged == pytest.approx(plain, abs=1e-2)


@pytest.mark.parametrize("generator", ["sum_squares(theta)", "-sum(log(1 - eig(theta)))"])
def test_ebic_needs_a_proved_likelihood(generator):
    with pytest.raises(cse.InputError, match="not known to have"):
        cse.compile(GAUSSIAN.format(generator, *BOX)).select(S, n=90)


def test_held_out_entries_score_alike_in_any_spelling_of_least_squares():
    random, usual = np.random.default_rng(0), cse.load("low_rank")
    x = 2 * np.outer(random.normal(size=12), random.normal(size=6)) + random.normal(size=(12, 6))
    scaled = cse.compile(
        usual.program.sources[0][1].replace("sum_squares(theta) / 2", "3 * sum_squares(theta)")
    )
    one, other = (each.select(x, by="cv", cv=3, lam=[20, 2, 0.5]).selection for each in (usual, scaled))
    assert other.scores == pytest.approx(one.scores, rel=1e-6)
