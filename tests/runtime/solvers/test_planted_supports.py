"""Problems built around a known solution, with a faint nonzero and a zero that nearly enters."""

import itertools

import numpy as np
import pytest
import scipy.special

import cse

P, ROWS, NEAR = 8, 60, 1e-8
NETWORK = "abs(z[i,j]) <= lam for i != j, z[i,i] == 0"
DESIGN = np.random.default_rng(0).normal(size=(ROWS, P)) + np.random.default_rng(1).normal(size=(ROWS, 1))


def planted(shape, near, is_symmetric=False):
    """theta, and a subgradient of the sum of its sizes. With `near` at 0, two entries are tied."""
    rng = np.random.default_rng(2)
    theta = rng.uniform(0.1, 0.3, shape) * rng.choice([-1, 0, 0, 1], shape)
    z = np.where(theta != 0, np.sign(theta), rng.uniform(-0.9, 0.9, shape))
    theta.flat[1:4], z.flat[1:4] = (near, 0, 0.2), (1, 1 - near, 1)
    return [np.triu(each, 1) + np.triu(each, 1).T for each in (theta, z)] if is_symmetric else (theta, z)


def check(fit, theta, near, ties=2):
    if near:
        assert np.array_equal(np.sign(fit.theta), np.sign(theta))
    assert fit.undecided == (0 if near else ties)


def program(space, generator, support):
    return cse.compile(f"""estimator own {{
      input x : {space}
      param X : matrix(n, p)
      param lam >= 0
      generator {generator}
      support {support}
      symmetry none
    }}""")


@pytest.fixture(params=[NEAR, 0.0])
def near(request):
    return request.param


@pytest.mark.parametrize("unit", [1.0, 1e4])
@pytest.mark.parametrize("bounds", ["", "subject to theta <= 5"])
def test_a_lasso_from_moments(near, bounds, unit):
    theta, z = planted(P, near)
    estimator = program("vector(p)", f"sum_squares(X @ theta) / 2 {bounds}", "abs(z[j]) <= lam")
    x = DESIGN.T @ DESIGN @ theta + 3 * z
    check(estimator.fit(unit**2 * x, X=unit * DESIGN, lam=3 * unit**2), theta, near)


@pytest.mark.parametrize("relation", ["==", "<="])
def test_a_linear_constraint(near, relation):
    theta, z = planted(P, near)
    theta[0], z[0] = 5 - theta[1:].sum(), 1.0
    generator = f"sum_squares(X @ theta) / 2 subject to sum(theta) {relation} 5"
    estimator = program("vector(p)", generator, "abs(z[j]) <= lam")
    check(estimator.fit(DESIGN.T @ DESIGN @ theta + 3 * z + 0.7, X=DESIGN, lam=3), theta, near)


def test_a_root_of_the_loss(near):
    theta, z = planted(P, near)
    theta[0], z[0] = 0.5, 1.0
    estimator = program("vector(p)", "norm(X @ theta - 1) + sum_squares(theta) / 2", "abs(z[j]) <= lam")
    residual = DESIGN @ theta - 1
    x = DESIGN.T @ residual / np.linalg.norm(residual) + theta + z
    check(estimator.fit(x, X=DESIGN, lam=1), theta, near)


@pytest.mark.parametrize("width", [P, 30])
def test_a_symmetric_matrix_with_a_barrier(near, width):
    X = np.random.default_rng(0).normal(size=(ROWS, width))
    theta, z = planted((width, width), near, is_symmetric=True)
    theta += np.eye(width)
    estimator = program("symmetric(p)", "sum_squares(X @ theta) / 2 - sum(log(theta[i,i]))", NETWORK)
    product = X.T @ X @ theta
    check(estimator.fit((product + product.T) / 2 - np.eye(width) + 3 * z, X=X, lam=3), theta, near)


def test_groups_with_weights_and_a_ridge(near):
    estimator = cse.compile("""estimator groups {
      input y : vector(n)
      design X : matrix(n, p)
      param lam >= 0
      param groups : partition(p, m)
      generator sum(log(1 + exp(eta))) + sum_squares(theta) / 2
      support norm(z[g]) <= lam for g in groups
    }""")
    directions, weights = np.tile([0.6, -0.8], P // 2), np.linspace(0.5, 2, ROWS)
    theta, z = (np.repeat(sizes, 2) * directions for sizes in ([0.3, near, 0, 0], [1, 1, 1 - near, 0.5]))
    y = scipy.special.expit(DESIGN @ theta) + np.linalg.pinv(DESIGN.T * weights) @ (z + theta)
    options = {"X": DESIGN, "groups": np.repeat(range(P // 2), 2), "sample_weight": weights}
    for fit in (estimator.fit(y, lam=1, **options), estimator.path(y, lam=[1, 1.1], **options).at(1)):
        check(fit, theta, near, ties=4)


@pytest.mark.parametrize("tol", [None, 1e-15])
def test_the_exact_ising_model(near, tol):
    theta, z = planted((5, 5), near, is_symmetric=True)
    spins = np.array(list(itertools.product([-1, 1], repeat=5)))
    shares = scipy.special.softmax(np.einsum("si,ij,sj->s", spins, theta, spins))
    x = spins.T * shares @ spins + 0.02 * z
    check(cse.load("ising").fit(x, lam=0.02, tol=tol), theta, near)
