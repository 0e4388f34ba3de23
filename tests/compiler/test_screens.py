"""Reductions by part of C: terms that no mask raises, and entries that may go in every part's set."""

import warnings

import numpy as np
import pytest
from random_programs import SPACES, case_of, given_of, parsed, squared_distance
from scipy.sparse.csgraph import connected_components

import cse
from cse.compiler.conic.solve import solve
from cse.compiler.planning.plan import make_plan

pytestmark = pytest.mark.filterwarnings("ignore::cse.errors.FallbackWarning")

SQUARES = "sum_squares(theta) / 2"
STEP = "theta[c+1,{0}] - theta[c,{0}]".format
OVER_TIME = "dual(lam * sum(abs(theta[c,i,j]) for i != j) + mu * {})".format
ROW_FUSION = "mu * sum(norm(theta[i,:] - theta[j,:]) for i < j) / 8"
COLUMNS = "2 * lam * sum(norm(theta[:,j]))"
SPARSE = "abs(z[i,j]) <= lam for i != j, z[i,i] == 0"
L1 = "lam * sum(abs(theta[i,j]))"
# Space, group, set, and whether blocks can be solved apart.
SCREENED = [
    ("stack", "switching", OVER_TIME(f"sum(norm({STEP(':,j')}))"), True),
    ("stack", "switching", OVER_TIME(f"sum(norm({STEP('i,:')}, inf))"), True),
    ("stack", "switching", OVER_TIME(f"sum(norm(max({STEP(':,j')}, 0)))"), True),
    ("stack", "switching", OVER_TIME(f"sum(norm({STEP(':,:')}))"), False),
    ("stack", "switching", OVER_TIME(f"sum(abs({STEP('i,j')})) / 8 + mu * norm(theta)"), False),
    ("symmetric", "switching", f"{{ {SPARSE} }} + {{ sv(z) <= mu }}", True),
    ("symmetric", "orthogonal", f"{{ {SPARSE} }} + polar(eig(theta) >= 0)", True),
    ("symmetric", "switching", f"{{ {SPARSE} }} + dual(mu * sum(norm(theta[:,j])))", True),
    (
        "symmetric",
        "switching",
        f"{SPARSE}, sum(max(2 * abs(z[i,j]) - 4 * mu, 0)^2 for i != j) <= a for j",
        True,
    ),
    ("symmetric", "switching", f"{SPARSE}, sum(max(abs(z[i,j]) - 2 * mu, 0)^3 for i != j) <= a", False),
    ("symmetric", "switching", "abs(z[i,j]) <= lam for i != j, norm(diag(z)) <= mu", False),
    ("matrix", "signs", f"dual({ROW_FUSION} + {COLUMNS})", None),
    ("matrix", "signs", f"dual({ROW_FUSION} + {L1})", None),
    ("matrix", "signs", f"dual(mu * norm(X @ theta) + {COLUMNS})", None),
    ("matrix", "row_column_signs", f"dual({ROW_FUSION} + {COLUMNS})", False),
    ("matrix", "row_column_signs", f"dual({L1} + mu * sum(sv(theta)))", True),
    ("vector", "signs", "dual(lam * norm(theta, 1) + mu * sum(abs(theta)^3)^(1/3))", None),
]


def planted(kind, seed):
    """Two strong blocks, or one strong column, among entries that lie on both sides of the level."""
    space, random = SPACES[kind], np.random.default_rng(seed)
    x = random.uniform(-0.32, 0.32, space.shape)
    strong = 2 * random.normal(size=space.shape)
    if space.mirrored:
        halves = np.arange(space.shape[-1]) % 2
        x = np.triu(np.where(halves[:, None] == halves, strong, x))
        return x + np.triu(x, 1).mT
    x[..., 0] = strong[..., 0]
    return x


@pytest.mark.parametrize(("kind", "group", "support", "is_apart"), SCREENED)
def test_the_reduced_fit_solves_the_whole_problem(kind, group, support, is_apart):
    dropped = 0
    for seed in range(2):
        case = case_of(kind, SQUARES, group, support, seed, x=planted(kind, seed), lam=0.31, mu=0.155)
        estimator = cse.compile(case.text)
        fit, given = estimator.fit(case.x, **case.arguments), given_of(estimator, case.x, case.arguments)
        best = solve(parsed(case.text), case.x, vars(given))
        dropped += case.x.size - estimator.reduce(case.x, **case.arguments).layout.size
        np.testing.assert_allclose(fit.theta, best.theta, atol=3e-3)
        assert abs(fit.objective - best.objective) < 1e-5 * (1 + abs(best.objective))
        assert squared_distance(case, given, fit.z) < 1e-6, "the lifted z is outside C"
    assert dropped
    assert is_apart is None or ("solved apart" in estimator.explain()) == is_apart


@pytest.mark.parametrize(
    ("kind", "group", "support"),
    [
        ("stack", "switching", OVER_TIME("sum(norm(theta[c,i,:] - theta[c,j,:]) for i < j)")),
        ("symmetric", "switching", f"{{ {SPARSE} }} + dual(mu * sum(abs(theta[i,j] - theta[i,i])))"),
        ("symmetric", "switching", f"{SPARSE}, eig(z) <= mu / 50"),
        ("symmetric", "switching", f"{SPARSE}, sum(z[i,j]^2 for i != j) <= mu / 50 for j"),
        ("matrix", "signs", "dual(mu * sum(norm(theta[:,i] - theta[:,j]) for i < j) + " + COLUMNS + ")"),
        ("vector", "signs", "dual(lam * norm(theta, 1) + mu * norm(X @ theta))"),
    ],
)
def test_nothing_goes_where_the_box_alone_would_be_wrong(kind, group, support):
    x = planted(kind, 0)
    x = np.where(np.abs(x) > 0.32, x, x * 0.9)
    case = case_of(kind, SQUARES, group, support, x=x, lam=0.3, mu=0.5)
    estimator = cse.compile(case.text)
    best = solve(parsed(case.text), x, vars(given_of(estimator, x, case.arguments)))
    weak = planted(kind, 0) != x
    if SPACES[kind].mirrored:
        weak = weak & (np.add.outer(*[np.arange(x.shape[-1])] * 2) % 2 == 1)
    assert np.abs(best.theta[weak]).max() > 1e-3
    assert estimator.reduce(x, **case.arguments).kind == "none"


def test_a_long_search_is_given_up_and_the_program_still_compiles(monkeypatch):
    monkeypatch.setattr("cse.compiler.proofs.screens.MAX_PROOF_STEPS", 4)
    case = case_of("matrix", SQUARES, "signs", f"dual({ROW_FUSION} + {COLUMNS})")
    assert make_plan(parsed(case.text)).rule.kind == "none"


def test_rows_with_no_column_left_are_one_cluster():
    case = case_of("matrix", SQUARES, "signs", f"dual({ROW_FUSION} + {COLUMNS})", lam=100)
    assert cse.compile(case.text).fit(case.x, **case.arguments).labels.tolist() == [0] * len(case.x)


HUB = """estimator hub {{
  input x : symmetric(p)
  param lam1 >= 0   param lam2 >= 0   param lam3 >= 0
  generator -logdet(-theta)
  symmetry switching
  {}
}}""".format
HUBS = [
    HUB(
        "support abs(z[i,j]) <= lam1 for i != j, z[i,i] == 0,"
        "sum(max(2 * abs(z[i,j]) - lam2, 0)^2 for i != j) <= lam3^2 for j"
    ),
    HUB(
        """part direct support abs(z[i,j]) <= lam1 for i != j, z[i,i] == 0
        part hubs : matrix(p, p) support dual(
          lam2 / 2 * sum(abs(theta[i,j]) for i != j)
          + lam3 / 2 * sum(sqrt(sum(theta[i,j]^2 for i != j)) for j))
        """
    ),
]


def correlations(seed, size=7, count=12):
    return np.corrcoef(np.random.default_rng(seed).normal(size=(size, count)))


@pytest.mark.parametrize("text", HUBS)
@pytest.mark.parametrize(("lam1", "lam2"), [(0.4, 1.2), (0.7, 0.8)])
def test_hubs_link_above_the_smaller_level(text, lam1, lam2):
    estimator, x, levels = cse.compile(text), correlations(3), {"lam1": lam1, "lam2": lam2, "lam3": 0.05}
    count, labels = connected_components(np.abs(x) > min(lam1, lam2 / 2))
    assert 1 < count < len(x)
    fit = estimator.fit(x, **levels)
    assert np.array_equal(fit.labels[:, None] == fit.labels, labels[:, None] == labels)
    best = solve(parsed(text), x, {**levels, "p": len(x)})
    np.testing.assert_allclose(fit.theta, best.theta, atol=1e-3)
    # The larger level would have cut these edges.
    assert np.abs(best.theta[np.abs(x) < max(lam1, lam2 / 2)]).max() > 1e-2


def test_a_matrix_part_lets_an_entry_go_only_with_its_mirror_image():
    text = HUB(
        """part direct support abs(z[i,j]) <= lam1 for i != j, z[i,i] == 0
        part upper : matrix(p, p) support abs(z[i,j]) <= lam2 for i < j, abs(z[i,j]) <= lam3 for i >= j"""
    )
    estimator, x = cse.compile(text), correlations(3)
    for lam2, lam3 in ((0.4, 0.9), (0.9, 0.4)):
        labels = estimator.reduce(x, lam1=0.9, lam2=lam2, lam3=lam3).labels
        assert labels.max() + 1 == connected_components(np.abs(x) > 0.4)[0]


@pytest.mark.parametrize("over", ["lam1", "lam2"])
def test_the_tree_of_hubs_gives_the_blocks_at_every_level(over):
    estimator, x = cse.compile(HUBS[0]), correlations(1)
    fixed = {"lam2": 0.9} if over == "lam1" else {"lam1": 0.45}
    tree = estimator.tree(x, over=over, **fixed)
    for level in np.linspace(0.05, 1.5, 12):
        assert np.array_equal(tree.labels(level), estimator.reduce(x, **fixed, **{over: level}).labels)


def test_a_path_of_networks_over_time_follows_the_blocks():
    text = f"""estimator networks {{
      input x : stack(m, symmetric(p))
      param lam >= 0   param mu >= 0
      generator sum(-logdet(-theta[c,:,:]))
      symmetry switching
      support {OVER_TIME(f"sum(norm({STEP(':,:')}))")}
    }}"""
    estimator, x = cse.compile(text), np.array([correlations(seed, 5, 30) for seed in range(2)])
    with warnings.catch_warnings(action="ignore"):
        path = estimator.path(x, steps=4, mu=0.2)
    assert len(set(path[0].labels)) == 5 > len(set(path[-1].labels))
    for fit in path:
        best = solve(parsed(text), x, {"lam": fit.params["lam"], "mu": 0.2, "m": 2, "p": 5})
        assert abs(fit.objective - best.objective) < 1e-5
