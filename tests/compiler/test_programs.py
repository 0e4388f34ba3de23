"""Whole programs against cvxpy, SciPy and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from random_programs import case_of, check_case, random_case
from scipy.optimize import isotonic_regression, minimize_scalar

import cse
from cse.conic.reference import conic_answer
from cse.errors import FallbackWarning
from cse.request import read_request
from cse.runtime.parallel import scheduler
from cse.runtime.reductions import linkage

RANDOM = np.random.default_rng(5)
VECTOR, MATRIX = RANDOM.normal(size=9), RANDOM.normal(size=(5, 4))
GROUPS = np.arange(9) // 3


def correlation():
    factors = RANDOM.normal(size=(60, 3))
    return np.corrcoef(
        factors[:, [0, 1, 0, 1, 0, 2]] * [1, 1, -1, 1, 1, 1] + RANDOM.normal(size=(60, 6)) * 0.7, rowvar=False
    )


S, STACK = correlation(), np.array([correlation(), correlation()])
LEAST_SQUARES, LOG_DET = "sum_squares(theta) / 2", "-logdet(-theta)"
STACKED = "input x : stack(m, symmetric(p)) generator sum(-logdet(-theta[c,:,:])) symmetry switching"
OFF_DIAGONAL = "sum(abs(theta[c,i,j]) for i != j)"
PROGRAMS = {
    "robust_groups": """input x : vector(n) param groups : partition(n, m)
        generator sum(cosh(theta[i]) + theta[i]^4) symmetry signs
        support { norm(z[g]) <= lam for g in groups } + polar(theta[i] >= 0)""",
    "bounded_precision": """input x : symmetric(p) param hi >= 0
        generator -logdet(-theta) + sum_squares(theta) / 10 subject to eig(-theta) <= 1.2 symmetry orthogonal
        support -lam <= z[i,j] <= hi for i != j, z[i,i] == 0""",
    "latent": """input x : symmetric(p) param mu >= 0 generator -logdet(-theta) symmetry switching
        support abs(z[i,j]) <= lam for i != j, z[i,i] == 0, eig(z) <= mu""",
    "tilted": f"input x : vector(n) generator {LEAST_SQUARES} symmetry signs support lam <= z[i] <= 2",
    "joint": f"{STACKED} support dual(lam * {OFF_DIAGONAL} + sum(norm(theta[:,i,j]) for i != j) / 10)",
    "fused": f"""{STACKED} support
        dual(lam * {OFF_DIAGONAL} + sum(abs(theta[c+1,i,j] - theta[c,i,j]) for i != j) / 10)""",
    "svd": """input x : matrix(n, d) generator 0 subject to sv(theta) <= 1, sum(sv(theta)) <= 2
        symmetry row_column_signs support abs(z[i,j]) <= lam""",
    "nuclear": f"input x : matrix(n, d) generator {LEAST_SQUARES} symmetry orthogonal support sv(z) <= lam",
}


def estimator_named(name):
    if name in PROGRAMS:
        return cse.compile(f"estimator {name} {{ param lam >= 0 {PROGRAMS[name]} }}")
    return cse.load(name)


@pytest.mark.parametrize(
    ("name", "x", "arguments", "kind"),
    [
        ("lasso", VECTOR, {"lam": 0.5}, "hard thresholding"),
        ("group_lasso", VECTOR, {"lam": 1.3, "groups": GROUPS}, "block thresholding"),
        ("sparse_group_lasso", VECTOR, {"lam": 0.3, "lam2": 0.4, "groups": GROUPS}, "block thresholding"),
        ("nonnegative", VECTOR, {}, "positive part"),
        ("isotonic", VECTOR, {}, "pooling"),
        ("graphical_lasso", S, {"lam": 0.35}, "SLT"),
        ("mtp2", S, {"lam": 0.2}, "SLT+"),
        ("sparse_pca", S, {"lam": 0.35, "k": 2}, "SLT"),
        ("sparse_covariance", S, {"lam": 0.3, "eps": 0.8}, "SLT"),
        ("sparse_correlation", S, {"lam": 0.3, "eps": 0.8}, "SLT"),
        ("ising_logdet", S, {"lam": 0.35}, "SLT"),
        ("robust_groups", VECTOR, {"lam": 0.5, "groups": GROUPS}, "block thresholding"),
        ("bounded_precision", S, {"lam": 0.3, "hi": 0.4}, "SLT"),
        ("latent", S, {"lam": 0.3, "mu": 0.2}, "none"),
        ("tilted", VECTOR, {"lam": 0.2}, "screening of theta"),
        ("joint", STACK, {"lam": 0.3}, "SLT"),
        ("fused", STACK, {"lam": 0.3}, "SLT"),
        ("svd", MATRIX, {"lam": 1.0}, "bipartite SLT"),
        ("nuclear", MATRIX, {"lam": 1.5}, "spectral thresholding"),
    ],
)
def test_named_programs_agree_with_cvxpy(name, x, arguments, kind):
    estimator = estimator_named(name)
    best = conic_answer(estimator.program, read_request(estimator.program, x, arguments).problem).objective
    assert estimator.reduce(x, **arguments).kind == kind
    for reduce in (True, False):
        fit = estimator.fit(x, reduce=reduce, **arguments)
        assert fit.status == "optimal"
        assert fit.solver != "cvxpy"
        assert -1e-6 <= fit.objective - best <= fit.gap + 1e-6


@pytest.mark.parametrize("seed", [*range(44), 70, 213, 539])
def test_random_programs_agree_with_cvxpy(seed):
    check_case(random_case(seed))


@pytest.mark.parametrize(
    "parts",
    [
        ("stack", "sum(cosh(theta[c,i,j]))", "signs", "abs(eig(z[c,:,:])) <= 3 * mu"),
        ("vector", LEAST_SQUARES, "signs", "polar(mask[i] * theta[i] >= 0)"),
        ("symmetric", "sum(log(1 + exp(eig(theta))) + eig(theta)^2)", "orthogonal", "polar(eig(theta) >= 0)"),
        ("symmetric", "-logdet(-theta) + sum_squares(theta)", "orthogonal", "abs(eig(z)) <= mu"),
        ("symmetric", f"{LEAST_SQUARES} subject to sum(theta[i,i]) == 1", "switching", "abs(z[i,j]) <= lam"),
        (
            "stack",
            f"{LEAST_SQUARES} subject to eig(theta[c,:,:]) >= c / 3",
            "switching",
            "abs(z[c,i,j]) <= 1",
        ),
        ("matrix", "sum_squares(X @ theta) / 2", "none", "norm(z[i,:]) <= mu"),
        ("vector", f"{LEAST_SQUARES} subject to theta[i] <= theta[i+1]", "none", "abs(z[i]) <= lam"),
        ("vector", "sum(theta[i] * log(theta[i])) subject to sum(theta) == 1", "none", "norm(z) <= lam"),
        ("vector", "sum(theta[i]^2 - log(2 * theta[i] - 1))", "none", "abs(z[i]) <= lam"),
        ("vector", "sum(theta[i]^2 + max(-log(theta[i]), 1))", "none", "abs(z[i]) <= lam"),
        ("symmetric", f"{LEAST_SQUARES} - sum(log(theta[i,i] - a))", "switching", "abs(z[i,j]) <= 1"),
        ("vector", LEAST_SQUARES, "signs", "mask[i] * abs(z[i]) <= 0"),
        (
            "vector",
            "sum(max(theta[i]^2, 2 * abs(theta[i]) - 1/2))",
            "none",
            "{ norm(z) <= 9 } + { norm(z, 1) <= 1 }",
        ),
        ("symmetric", "sum(cosh(theta[i,j]) - log(a))", "signs", "abs(z[i,j]) <= lam"),
        ("symmetric", "sum_squares(theta) + sum(exp(theta[i,i]) + log(a))", "switching", "abs(z[i,j]) <= 1"),
        ("matrix", "sum(exp(sv(theta)))", "row_column_signs", "abs(z[i,j]) <= 9"),
        ("matrix", "sum(cosh(sv(theta)))", "orthogonal", "sv(z) <= 1"),
        ("vector", "sum(exp(theta[i]) + theta[i]^2)", "permutations", "polar(theta[i] >= theta[i+1])"),
    ],
)
def test_corner_programs_agree_with_cvxpy(parts):
    check_case(case_of(*parts))


def test_a_box_and_the_dual_of_its_norm_compile_alike():
    supports = "abs(z[i,j]) <= lam * w[i,j]", "dual(lam * sum(w[i,j] * abs(theta[i,j])))"
    box, dual = (cse.compile(case_of("symmetric", LOG_DET, "switching", text).text) for text in supports)
    assert box.explain() == dual.explain()
    assert (box.program.levels, box.program.tol) == (dual.program.levels, dual.program.tol)
    assert box.program.original.solvers[0].name == dual.program.original.solvers[0].name == "log-det"


def test_zeros_are_exact():
    case = case_of("vector", "sum(cosh(theta[i])) + norm(theta) / 9", "signs", "abs(z[i]) <= lam", lam=0.3)
    small = np.abs(case.x) <= 0.3
    assert 0 < small.sum() < len(small)
    for fit in check_case(case):
        assert np.array_equal(fit.theta == 0, small)


@pytest.mark.parametrize(("formula", "link"), [("exp(theta[i])", np.log), ("theta[i]^4 / 4", np.cbrt)])
def test_one_pooling_serves_every_generator(formula, link):
    x = np.exp(VECTOR[:7])
    case = case_of("vector", f"sum({formula})", "permutations", "polar(theta[i] <= theta[i+1])", x=x)
    fit = cse.compile(case.text).fit(x, **case.arguments)
    assert fit.reduction.kind == "pooling"
    np.testing.assert_allclose(fit.theta, link(isotonic_regression(x).x), rtol=1e-12)


@pytest.mark.parametrize(
    ("kind", "generator", "group", "lam"),
    [
        ("vector", "norm(theta, 4)^2 + 1", "signs", 0.3),
        ("vector", "sum(exp(abs(theta[i])))^2", "signs", 9.0),
        ("symmetric", "sum_squares(theta) + norm(eig(theta), inf)", "switching", 0.6),
        ("matrix", "norm(theta, 3)^3 + norm(theta, 4) + 2", "row_column_signs", 9.0),
    ],
)
def test_the_fallback_is_reduced_and_says_so(kind, generator, group, lam):
    case = case_of(kind, generator, group, "norm(z, inf) <= lam", lam=lam)
    estimator = cse.compile(case.text)
    best = conic_answer(
        estimator.program, read_request(estimator.program, case.x, case.arguments).problem
    ).objective
    with pytest.warns() as caught:
        fit = estimator.fit(case.x, **case.arguments)
    assert FallbackWarning in [warning.category for warning in caught]
    assert fit.solver == "cvxpy"
    assert fit.objective == pytest.approx(best, abs=1e-5)
    assert fit.status == "optimal"
    assert not fit.theta[fit.reduction.x == 0].any()


def test_the_fallback_solves_blocks_apart():
    support = "{ abs(z[c,i,j]) <= lam } + dual(mu * sum(norm(theta[:,i,j]) for i != j))"
    generator = "sum_squares(theta) + sum(norm(theta[:,i,j], 3))"
    case = case_of("stack", generator, "switching", support, lam=0.9, mu=0.3)
    estimator = cse.compile(case.text)
    best = conic_answer(
        estimator.program, read_request(estimator.program, case.x, case.arguments).problem
    ).objective
    with pytest.warns():
        fit = estimator.fit(case.x, **case.arguments)
    assert "each block can be solved apart" in estimator.explain()
    assert (fit.solver, fit.status) == ("cvxpy", "optimal")
    assert len(set(fit.labels)) > 1
    assert fit.objective == pytest.approx(best, abs=1e-5)


def test_the_cvxpy_backend_agrees_and_is_certified():
    estimator = cse.load("graphical_lasso")
    native, reference = (estimator.fit(S, lam=0.35, backend=backend) for backend in ("native", "cvxpy"))
    assert (reference.solver, reference.status) == ("cvxpy", "optimal")
    assert reference.objective == pytest.approx(native.objective, abs=1e-6)
    assert np.array_equal(reference.theta == 0, native.theta == 0)


@pytest.mark.parametrize(
    "parts",
    [
        (
            "symmetric",
            "sum(cosh(eig(theta)))",
            "switching",
            "norm(z[g,h]) <= mu for g in groups and h in groups",
        ),
        ("symmetric", "sum(w[i,j] * cosh(theta[i,j]))", "switching", "abs(z[i,j]) <= lam * w[i,j]"),
        ("matrix", "sum(exp(sv(theta)))", "row_column_signs", "abs(z[i,j]) <= lam * w[i,j]"),
        ("stack", "sum((c + 1) * cosh(eig(theta[c,:,:])))", "switching", "norm(z[:,i,j]) <= mu"),
    ],
)
def test_small_tiles_and_batches_change_nothing(parts, monkeypatch):
    monkeypatch.setattr(scheduler, "BATCH_ENTRIES", 1)
    monkeypatch.setattr(linkage, "TILE_ENTRIES", 6)
    case = case_of(*parts, lam=0.3, mu=0.3)
    rows, columns = (np.arange(size) % 2 for size in case.x.shape[-2:])
    groups = np.array([0, 1, 0, 1, 2])[: len(rows)] if len(rows) == 5 else case.arguments["groups"]
    x = np.where(rows[:, None] == columns, case.x + 2, case.x / 50)
    reduced, _ = check_case(replace(case, x=x, arguments={**case.arguments, "groups": groups}))
    assert len(set(reduced.labels)) == 2


@pytest.mark.parametrize(
    ("formula", "function", "bounds"),
    [
        ("sum(@^2 - max(abs(@) - a, 0)^2 / 2)", lambda t: t**2 - max(abs(t) - 0.2, 0) ** 2 / 2, (-9, 9)),
        ("sum(abs(1 / @ + 4 * @)) subject to @ >= 0", lambda t: 1 / t + 4 * t, (0, 9)),
        ("sum(@^2 - sqrt(@ - 1))", lambda t: t**2 - np.sqrt(t - 1), (1, 9)),
    ],
)
def test_formulas_with_no_conic_form_agree_with_scipy(formula, function, bounds):
    case = case_of("vector", formula.replace("@", "theta[i]"), "none", "abs(z[i]) <= lam", lam=0.1, a=0.2)
    fit = cse.compile(case.text).fit(case.x, **case.arguments)
    searches = [
        minimize_scalar(
            lambda t, x=x: function(t) - x * t + 0.1 * abs(t), bounds=bounds, options={"xatol": 1e-10}
        )
        for x in case.x
    ]
    assert fit.objective == pytest.approx(sum(search.fun for search in searches), abs=1e-7)
