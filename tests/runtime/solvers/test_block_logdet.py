"""Log-determinants whose cells span classes or groups, against cvxpy and a recomputed certificate."""

from functools import cache
from itertools import combinations, pairwise

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import block_diag

import cse
from cse.runtime.solvers.block_logdet import block

CLASSES, SIZE = 3, 6
GROUPS = np.array([2, 0, 2, 1, 0, 2])
OFF = 1 - np.eye(SIZE)
WEIGHTS = 1 + np.add.outer(np.arange(SIZE), np.arange(SIZE)) % 3 / 2
PAIRS = "for g in groups and h in groups"


def blocks(t, own):
    members = [np.flatnonzero(g == GROUPS) for g in range(3)]
    return [cp.vec(t[g][:, h], order="C") for g in members for h in members if own or g is not h]


def fibres(ts, where):
    return cp.vstack([t[np.nonzero(where)] for t in ts])


def total(values, where=1):
    return sum(cp.sum(cp.multiply(where, value)) for value in values)


# Each term as cse spells it, and as a function of the classes' matrices.
BOXES = [
    ("0.08 * sum(abs(theta[c,i,j]) for i != j)", lambda ts: 0.08 * total(map(cp.abs, ts), OFF)),
    ("0.05 * sum(w[i,j] * abs(theta[c,i,j]))", lambda ts: 0.05 * total(map(cp.abs, ts), WEIGHTS)),
    ("0.2 * sum(max(-theta[c,i,j], 0) for i != j)", lambda ts: 0.2 * total(map(cp.neg, ts), OFF)),
]
DIFFERENCES = [
    ("sum(abs(theta[c+1,i,j] - theta[c,i,j]))", lambda ts: total(cp.abs(b - a) for a, b in pairwise(ts))),
    (
        "sum(w[i,j] * max(theta[c+1,i,j] - theta[c,i,j], 0) for i != j)",
        lambda ts: total((cp.pos(b - a) for a, b in pairwise(ts)), OFF * WEIGHTS),
    ),
    (
        "sum(u[c] * abs(theta[c+1,i,j] - theta[c,i,j]))",
        lambda ts: total((k + 1) * cp.abs(b - a) for k, (a, b) in enumerate(pairwise(ts))),
    ),
    (
        "sum(abs(theta[c,i,j] - theta[d,i,j]) for c < d)",
        lambda ts: total(cp.abs(b - a) for a, b in combinations(ts, 2)),
    ),
]
ACROSS = [
    ("sum(norm(theta[:,i,j]))", lambda ts: cp.sum(cp.norm(fibres(ts, WEIGHTS), 2, axis=0))),
    (
        f"sum(norm(theta[:,g,h]) {PAIRS} and g != h)",
        lambda ts: sum(cp.norm(cp.hstack(each)) for each in zip(*(blocks(t, False) for t in ts))),
    ),
]
LARGEST = ("sum(norm(theta[:,i,j], inf) for i != j)", lambda ts: cp.sum(cp.max(cp.abs(fibres(ts, OFF)), 0)))
WITHIN = [
    (
        f"3 * sum(norm(theta[c,g,h]) {PAIRS} and g != h)",
        lambda ts: 3 * sum(cp.norm(b) for t in ts for b in blocks(t, False)),
    ),
    (f"sum(norm(theta[c,g,h]) {PAIRS})", lambda ts: sum(cp.norm(b) for t in ts for b in blocks(t, True))),
    (
        f"4 * sum(norm(theta[c,g,h], inf) {PAIRS} and g != h)",
        lambda ts: 4 * sum(cp.norm(b, "inf") for t in ts for b in blocks(t, False)),
    ),
]
FORMULAS = [
    ("0.3 * sum(theta[c,i,j]^2 for i != j)", lambda ts: 0.3 * total(map(cp.square, ts), OFF)),
    ("0.1 * sum((theta[c,i,j] - w[i,j])^2)", lambda ts: 0.1 * total(cp.square(t - WEIGHTS) for t in ts)),
    ("0.4 * sum(exp(theta[c,i,j]))", lambda ts: 0.4 * total(map(cp.exp, ts))),
]
# Whether the input is a stack, and the terms that `lam` multiplies.
COUPLINGS = [
    *((True, [term]) for term in [*DIFFERENCES, *ACROSS, LARGEST, *WITHIN]),
    *((True, [DIFFERENCES[k], ACROSS[k % 2]]) for k in (0, 3)),
    *((False, [term]) for term in WITHIN),
]


@cache
def program(is_stack, coupling, box, formula):
    text = f"""estimator e {{
      input x : {"stack(m, symmetric(p))" if is_stack else "symmetric(p)"} from covariance
      param lam >= 0
      param w : symmetric(p) >= 0
      param u : vector({"m" if is_stack else "q"}) > 0
      param groups : partition(p, k)
      generator {"sum(-u[c] * logdet(-theta[c,:,:]))" if is_stack else "-2 * logdet(-theta)"} + {formula}
      symmetry none
      support dual(lam * ({coupling}) + {box})
    }}"""
    return cse.compile(
        text.replace("+ None", "") if is_stack else text.replace("+ None", "").replace("[c,", "[")
    )


def covariances(random, classes, size, rows):
    shared = random.standard_normal((classes, rows, 1))
    data = (random.standard_normal((classes, rows, size)) + 0.8 * shared) * random.uniform(0.6, 1.5, size)
    return data.mT @ data / rows


@pytest.mark.parametrize("seed", range(2 * len(COUPLINGS)))
def test_compositions_agree_with_cvxpy(seed):
    random, (is_stack, coupled) = np.random.default_rng(seed), COUPLINGS[seed % len(COUPLINGS)]
    nothing = None, lambda ts: 0
    box = [nothing, *BOXES][random.integers(4) if seed >= len(COUPLINGS) else 0]
    formula = [nothing, nothing, *FORMULAS][random.integers(5) if seed % 2 else 0]
    estimator = program(is_stack, " + ".join(text for text, _ in coupled), box[0], formula[0])
    x, u = covariances(random, CLASSES if is_stack else 1, SIZE, 30), np.arange(1.0, CLASSES + 1)
    thetas, lam = [cp.Variable((SIZE, SIZE), symmetric=True) for _ in x], cp.Parameter(nonneg=True)
    loss = sum(-k * cp.log_det(-t) - cp.trace(s @ t) for k, s, t in zip(u if is_stack else [2], x, thetas))
    objective = loss + formula[1](thetas) + box[1](thetas) + lam * sum(term(thetas) for _, term in coupled)
    reference = cp.Problem(cp.Minimize(objective))
    arguments = {"x": x if is_stack else x[0], "w": WEIGHTS, "u": u, "groups": GROUPS, "tol": 1e-12}
    for lam.value, fit in zip((0.4, 0.05), estimator.path(**arguments, lam=[0.4, 0.05])):
        assert (fit.solver, fit.status) == ("block log-det", "optimal")
        assert fit.objective == pytest.approx(reference.solve(solver="CLARABEL"), abs=2e-5)
        assert np.allclose(fit.theta, np.reshape([t.value for t in thetas], fit.theta.shape), atol=3e-3)
        assert np.array_equal(fit.theta, fit.theta.mT) and np.array_equal(fit.z, fit.z.mT)
        for variable, theta in zip(thetas, fit.theta.reshape(x.shape)):
            variable.value = theta
        assert objective.value == pytest.approx(fit.objective, abs=1e-9)


@pytest.mark.parametrize("stretch", [block.STRETCH_ENTRIES, 0])
@pytest.mark.parametrize("single", [True, False])
@pytest.mark.parametrize("size", [1, 3, 20])
def test_groups_of_many_variables_meet_their_conditions(size, single, stretch, monkeypatch):
    monkeypatch.setattr(block, "SINGLE_ENTRIES", 0 if single else np.inf)
    monkeypatch.setattr(block, "STRETCH_ENTRIES", stretch)
    random = np.random.default_rng(size)
    x, groups = covariances(random, 1, 75, 50)[0], random.permutation(75) // size
    members = np.eye(groups.max() + 1)[groups]
    lam = np.quantile(np.sqrt(members.T @ x**2 @ members), 0.35) / 3
    estimator = program(False, WITHIN[0][0], None, None)
    fit = estimator.fit(x, lam=lam, groups=groups, w=np.ones(x.shape), u=np.ones(1), tol=1e-13)
    assert (fit.solver, fit.status) == ("block log-det", "optimal")
    of_theta, of_z = (np.sqrt(members.T @ each**2 @ members) for each in (fit.theta, fit.z))
    radii = 3 * lam * (1 - np.eye(len(of_z)))
    assert (of_z <= radii + 1e-12).all() and 0 < np.count_nonzero(of_theta * radii) < np.count_nonzero(radii)
    assert np.vdot(radii, of_theta) == pytest.approx(np.vdot(fit.z, fit.theta), abs=1e-9)
    assert np.allclose((x - fit.z) @ fit.theta, -2 * np.eye(75), atol=1e-4)


@pytest.mark.parametrize("coupling", [DIFFERENCES[0][0], DIFFERENCES[3][0]])
@pytest.mark.parametrize("classes", [1, 2, 23])
def test_a_large_penalty_fuses_all_classes_exactly(classes, coupling):
    x = covariances(np.random.default_rng(classes), classes, 20, 25)
    arguments = {"w": np.ones((20, 20)), "u": np.ones(classes), "groups": np.arange(20), "tol": 1e-12}
    fit = program(True, coupling, BOXES[0][0], None).fit(x, lam=50, **arguments)
    pooled = cse.load("graphical_lasso").fit(x.mean(axis=0), lam=0.08, tol=1e-12)
    assert (fit.solver, fit.status) == ("block log-det", "optimal") and (fit.theta == fit.theta[0]).all()
    assert np.allclose(fit.theta[0], pooled.theta, atol=1e-4)


def test_a_singular_group_is_refused():
    x = covariances(np.random.default_rng(0), 1, SIZE, 30)[0][np.ix_(*[[0, 1, 0, 3, 4, 5]] * 2)]
    with pytest.raises(cse.NoSolutionError, match="unbounded"):
        program(False, WITHIN[0][0], None, None).fit(x, lam=0.1, groups=GROUPS, w=WEIGHTS, u=np.ones(1))


def test_small_blocks_are_solved_together_as_they_are_apart():
    random, sizes = np.random.default_rng(3), [50, 9, 5, *[3] * 14, 1, 1]
    pieces = [covariances(random, 2, size, 60) for size in sizes]
    x = np.array([block_diag(*(piece[c] for piece in pieces)) for c in range(2)])
    fused, arguments = cse.load("fused_graphical_lasso"), {"lam": 0.1, "lam2": 0.05, "tol": 1e-12}
    fit, apart = fused.fit(x, **arguments), [fused.fit(piece, **arguments).theta for piece in pieces]
    assert (fit.solver, fit.status) == ("block log-det", "optimal")
    assert np.allclose(fit.theta, [block_diag(*(each[c] for each in apart)) for c in range(2)], atol=1e-4)


def test_panels_that_do_not_converge_are_left_to_splitting():
    x = covariances(np.random.default_rng(4), 2, 30, 6)
    fit = cse.load("joint_graphical_lasso").fit(x, lam=1e-4, lam2=1e-4)
    assert (fit.solver, fit.status) == ("splitting", "optimal")


def test_a_heavy_penalty_on_the_diagonal_is_no_breakdown():
    x, groups = 0.7 + 0.3 * np.eye(20), np.arange(20) // 5
    estimator = program(False, f"sum(norm(theta[c,g,h], inf) {PAIRS})", None, None)
    fit = estimator.fit(x, lam=12, groups=groups, w=x, u=np.ones(1), tol=1e-12)
    assert (fit.solver, fit.status) == ("block log-det", "optimal")
    assert np.allclose((x - fit.z) @ fit.theta, -2 * np.eye(20), atol=1e-4)


@pytest.mark.parametrize("formula", [("0", lambda ts: 0), FORMULAS[2]])
@pytest.mark.parametrize("last", [2.0, 0.0])
def test_a_ridge_on_all_entries_and_weights_that_may_be_zero(formula, last):
    estimator = cse.compile(f"""estimator e {{
      input x : stack(m, symmetric(p)) from covariance
      param u : vector(m) >= 0
      generator sum(-u[c] * logdet(-theta[c,:,:])) + 0.2 * sum_squares(theta) + {formula[0]}
      symmetry none
      support dual(0.1 * {ACROSS[0][0]})
    }}""")
    x, u = covariances(np.random.default_rng(2), 2, SIZE, 30), np.array([1, last])
    ts = [cp.Variable((SIZE, SIZE), NSD=True) for _ in x]
    loss = sum(-k * cp.log_det(-t) - cp.trace(s @ t) + 0.2 * cp.sum_squares(t) for k, s, t in zip(u, x, ts))
    reference = cp.Problem(cp.Minimize(loss + formula[1](ts) + 0.1 * ACROSS[0][1](ts)))
    fit = estimator.fit(x, u=u)
    assert fit.solver == ("block log-det" if last else "splitting")
    assert fit.objective == pytest.approx(reference.solve(solver="CLARABEL"), abs=1e-4)


SAME = np.equal.outer(GROUPS, GROUPS)


@pytest.mark.parametrize(
    ("within", "weights"),
    [
        ("z[g,g] == 0 for g in groups", 0 * OFF),
        ("abs(z[g,g]) <= lam / 4 for g in groups", SAME / 4),
        ("abs(z[g,g]) <= lam / 4 for g in groups, z[i,i] == 0", SAME * OFF / 4),
        ("z[g,g] free for g in groups, z[i,i] == 0", None),
    ],
)
@pytest.mark.parametrize("relation", ["!=", "<"])
def test_bounds_on_separate_blocks_are_a_sum(within, weights, relation):
    estimator = cse.compile(f"""estimator e {{
      input x : symmetric(p) from covariance
      param lam >= 0
      param groups : partition(p, k)
      generator -logdet(-theta)
      symmetry switching
      support norm(z[g,h]) <= lam {PAIRS} and g {relation} h, {within}
    }}""")
    x, t = covariances(np.random.default_rng(1), 1, SIZE, 30)[0], cp.Variable((SIZE, SIZE), symmetric=True)
    for lam, fit in zip((1.5, 0.3), estimator.path(x, lam=[1.5, 0.3], groups=GROUPS, tol=1e-12)):
        penalty = sum(map(cp.norm, blocks(t, False))) + total([cp.abs(t)], 0 if weights is None else weights)
        held = [cp.multiply(SAME * OFF, t) == 0] if weights is None else []
        reference = cp.Problem(cp.Minimize(-cp.log_det(-t) - cp.trace(x @ t) + lam * penalty), held)
        assert (fit.solver, fit.status) == ("block log-det", "optimal")
        assert fit.objective == pytest.approx(reference.solve(solver="CLARABEL"), abs=2e-5)


def test_splitting_takes_no_small_precision_for_zero():
    estimator = cse.compile("""estimator e {
      input x : symmetric(p) from covariance
      generator -logdet(-theta) + 0.3 * sum_squares(theta)
      symmetry none
      support dual(0.1 * norm(theta) + 0.1 * norm(theta, inf))
    }""")
    fit = estimator.fit(1e6 * covariances(np.random.default_rng(0), 1, SIZE, 30)[0])
    assert (fit.solver, fit.status) == ("splitting", "optimal") and fit.gap < 1e-5
