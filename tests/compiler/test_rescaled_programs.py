"""An equivalent spelling gets the same solver, and the answer scaled to match."""

import pickle
import re

import numpy as np
import pytest
from random_programs import case_of, check_case, random_case

import cse

pytestmark = pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")

RANDOM = np.random.default_rng(5)
SPINS = np.sign(RANDOM.normal(size=(200, 5)) + RANDOM.normal(size=(200, 1)))
STACK = np.array([np.corrcoef(RANDOM.normal(size=(6, 15))) for _ in range(3)])
WIDE = np.corrcoef(RANDOM.normal(size=(70, 20)))
LIBRARY = {
    "graphical_lasso": (STACK[0], {"lam": 0.1}),
    "joint_graphical_lasso": (STACK, {"lam": 0.05, "lam2": 0.05}),
    "fused_graphical_lasso": (STACK, {"lam": 0.05, "lam2": 0.05}),
    "sparse_pca": (STACK[1], {"lam": 0.1, "k": 2}),
    "sparse_covariance": (WIDE, {"lam": 0.1, "eps": 0.3}),
    "ising": (np.cov(SPINS.T, bias=True), {"lam": 0.05, "m": SPINS.mean(axis=0)}),
    "convex_clustering": (RANDOM.normal(size=(12, 2)), {"gamma": 0.1, "w": 1 - np.eye(12)}),
}


def respelled(text, weight, factor):
    """The program for `weight * A(factor * theta)`, with the same set."""

    def rewrite(match):
        generator = re.sub(r"theta(\[[^]]*\])?", lambda found: f"({factor} * {found[0]})", match[1])
        formula, *constraints = re.sub("#.*", "", generator).split("subject to")
        return "subject to".join([f"generator {weight} * ({formula.strip()}) ", *constraints]) + "\n symmetry"

    return cse.compile(re.sub(r"generator (.*?)symmetry", rewrite, text, count=1, flags=re.DOTALL))


def assert_scaled(other, fit, weight, factor):
    assert (other.solver, other.status) == (fit.solver, "optimal")
    slack = other.gap + weight * fit.gap + 1e-9
    assert other.objective == pytest.approx(weight * fit.objective, abs=slack)
    assert factor * other.theta == pytest.approx(fit.theta, abs=2e-3)


@pytest.mark.parametrize("name", LIBRARY)
@pytest.mark.parametrize(("weight", "factor"), [(2, 0.5), (3, 2), (0.25, -2)])
def test_library_programs(name, weight, factor):
    (x, arguments), estimator, unit = LIBRARY[name], cse.load(name), weight * factor
    fit = estimator.fit(x, tol=1e-9, **arguments)
    # These sets are symmetric about 0, and proportional to their levels.
    scaled = {key: abs(unit) * value for key, value in arguments.items() if key in ("lam", "lam2", "gamma")}
    text = estimator.program.sources[0][1]
    text = re.search(rf"estimator {name} {{.*?\n}}", text, re.DOTALL)[0]
    other = respelled(re.sub(r"(input x : .*?) from .*|output .*", r"\1", text), weight, factor)
    other = other.fit(unit * x, tol=1e-9, **arguments | scaled)
    other = pickle.loads(pickle.dumps(other))
    assert_scaled(other, fit, weight, factor)
    assert other.z == pytest.approx(unit * fit.z, abs=2e-2) or name == "sparse_pca"  # whose z is not unique


@pytest.mark.parametrize("seed", range(16))
def test_random_programs(seed):
    case, weight = random_case(seed), 2 + seed % 3
    fit = cse.compile(case.text).fit(case.x, **case.arguments)
    text = case.text.replace(f"support {case.support}", f"support {weight} * ({case.support})")
    assert_scaled(respelled(text, weight, 1).fit(weight * case.x, **case.arguments), fit, weight, 1)


FUSION = "dual(lam * sum(norm(theta[i,:] - theta[j,:]) for i < j))"
UNEVEN_BOX = "{ -lam <= z[i,j] <= mu / 3 }"


@pytest.mark.parametrize(
    ("kind", "generator", "group", "support", "solver"),
    [
        ("matrix", "sum_squares(theta)", "permutations", FUSION, "flows"),
        ("matrix", "a * sum((theta[i,j] - 2)^2) + sum(theta)", "permutations", FUSION, "flows"),
        ("vector", "sum(a * (theta[i] - w[i])^2)", "none", "{ norm(z) <= mu }", "closed form"),
        (
            "symmetric",
            "a * trace(theta) subject to -2 <= eig(theta) <= 0, trace(theta) == -3",
            "none",
            UNEVEN_BOX,
            "low-rank splitting",
        ),
        (
            "symmetric",
            "sum_squares(theta) + 20 * trace(theta) subject to eig(theta) <= -1",
            "none",
            UNEVEN_BOX,
            "eigenvalue floor",
        ),
        (
            "stack",
            "sum(-logdet(theta[c,:,:]) + 6 * trace(theta[c,:,:]))",
            "none",
            "dual(lam * sum(norm(theta[:,i,j]) for i != j))",
            "block log-det",
        ),
    ],
)
def test_linear_terms_and_uneven_sets_agree_with_cvxpy(kind, generator, group, support, solver):
    fits = check_case(case_of(kind, generator, group, support), close=2e-5)
    assert [fit.solver for fit in fits] == [solver, solver]


def test_a_path_is_rescaled_too():
    x, arguments = LIBRARY["convex_clustering"]
    estimator, levels = cse.load("convex_clustering"), [0.02, 0.1, 0.2]
    text = re.search(r"estimator convex_clustering {.*?\n}", estimator.program.sources[0][1], re.DOTALL)[0]
    path = respelled(text, 0.25, 4).path(x, gamma=levels, w=arguments["w"], tol=1e-9)
    for fit in path:
        plain = estimator.fit(x, gamma=fit.params["gamma"], w=arguments["w"], tol=1e-9)
        assert_scaled(fit, plain, 0.25, 4)


def test_an_atom_that_only_cvxpy_can_solve_gives_a_plain_network():
    text = """estimator odd {
      input x : symmetric(p)
      param m : vector(p) default 0
      generator ising(theta, m)
      symmetry none
      support abs(z[i,j])^3 + z[i,j]^2 <= 0.01 for i != j, z[i,i] == 0
    }"""
    with pytest.warns((cse.FallbackWarning, cse.ConvergenceWarning)):
        fit = cse.compile(text).fit(SPINS[:, :3].T @ SPINS[:, :3] / len(SPINS))
    assert "theta.csv" in fit.files()
