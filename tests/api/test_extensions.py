import dataclasses
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from scipy import special

import cse

EXAMPLES = Path(__file__).parents[2] / "examples" / "extending"
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal(8) * 2
S = np.corrcoef(RANDOM.standard_normal((12, 9)), rowvar=False)


def program(generator, support, symmetry="signs", space="vector(n)", params=""):
    head = f"input x : {space} param lam >= 0 {params}"
    body = f"{head} generator {generator} symmetry {symmetry} support {support}"
    return cse.compile(f"estimator trial {{ {body} }}")


def minimum(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve(solver="CLARABEL")


def test_a_named_set_compiles_to_the_code_of_the_plain_one():
    named = cse.load(EXAMPLES / "signed.cse")
    fit = named.fit(S, lam=0.2, ratio=1)
    assert (fit.reduction.kind, fit.solver) == ("SLT", "log-det")
    np.testing.assert_allclose(fit.theta, cse.load("graphical_lasso").fit(S, lam=0.2).theta, rtol=1e-9)
    theta, off = cp.Variable(S.shape, symmetric=True), 1 - np.eye(9)
    penalty = cp.sum(cp.multiply(off, 0.1 * cp.pos(theta) + 0.3 * cp.neg(theta)))
    expected = minimum(-cp.log_det(-theta) - cp.trace(S @ theta) + penalty)
    assert named.fit(S, lam=0.1, ratio=3).objective == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("generator", "conic"),
    [
        ("sum_squares(theta) / 2", lambda t: cp.sum_squares(t) / 2),
        ("sum(cosh(theta[i]))", lambda t: cp.sum(cp.exp(t) + cp.exp(-t)) / 2),
        ("sum(theta[i]^4) + norm(theta)", lambda t: cp.sum(t**4) + cp.norm(t)),
    ],
)
def test_slope_serves_every_generator(generator, conic):
    runpy.run_path(str(EXAMPLES / "slope.py"))
    assert len((EXAMPLES / "slope.py").read_text().splitlines()) < 40
    estimator = program(generator, "lam * slope(w)", params="param w : vector(n) >= 0")
    assert "declared, not proved" in " ".join(estimator.explain().split())
    weights, theta = np.linspace(1, 0.1, 8), cp.Variable(8)
    fit = estimator.fit(X, lam=1.5, w=weights)
    assert fit.solver != "cvxpy" and fit.status == "optimal"
    expected = minimum(conic(theta) - X @ theta + 1.5 * cp.dotsort(cp.abs(theta), weights))
    assert fit.objective == pytest.approx(expected, abs=1e-6)
    assert not estimator.reduce(X, lam=20, w=weights).x.any()


BOX = cse.Set(
    "trial_box",
    lambda theta, r: r * np.abs(theta).sum(),
    projection=lambda z, r: np.clip(z, -r, r),
    arguments=1,
    spaces=("vector", "symmetric"),
    cells="entries",
    invariant_under=("signs",),
)
BALL = cse.Set(
    "trial_box",
    lambda theta, r: r * np.linalg.norm(theta),
    projection=lambda z, r: z * min(1, r / max(np.linalg.norm(z), 1e-300)),
    arguments=1,
)
SHIFTED = cse.Set(
    "trial_box",
    lambda theta, r: np.sum(np.maximum(theta, (1 + r) * theta)),
    projection=lambda z, r: np.clip(z, 1, 1 + r),
    arguments=1,
)


def test_a_registered_set_leaves_cvxpy_to_other_programs():
    cse.register(BOX)
    fit = cse.load("lasso").fit([3.0, 0.5], lam=1, backend="cvxpy")
    assert fit.theta == pytest.approx([2, 0], abs=1e-5)


def test_declared_cells_give_single_linkage():
    cse.register(BOX)
    fit = program("-logdet(-theta)", "trial_box(lam)", "switching", "symmetric(p)").fit(S, lam=0.45)
    expected = cse.load("graphical_lasso").fit(S, lam=0.45, diagonal=1)
    assert fit.reduction.kind == "SLT" and fit.labels.max() > 0
    assert np.array_equal(fit.labels, expected.labels)
    assert fit.objective == pytest.approx(expected.objective, abs=1e-6)


@pytest.mark.parametrize(
    ("base", "change", "cause"),
    [
        (BOX, {"projection": lambda z, r: z / 2}, "not idempotent"),
        (BOX, {"projection": lambda z, r: z * min(1, r / np.abs(z).max())}, "inequality|disagrees"),
        (BOX, {"support": lambda theta, r: 2 * r * np.abs(theta).sum()}, "support function h disagrees"),
        (BOX, {"prox": lambda v, step, r: v - np.clip(v, -r, r)}, "its prox must equal"),
        (BOX, {"invariant_under": ("orthogonal",)}, "not invariant under `orthogonal`"),
        (BOX, {"projection": lambda z, r: z[1:]}, "must return finite numbers"),
        (BOX, {"projection": lambda z: z}, "its projection fails"),
        (BALL, {"cells": "entries"}, "cells are not entries"),
        (SHIFTED, {"contains_zero": True}, "does not contain 0"),
        (SHIFTED, {"invariant_under": ("signs",)}, "not invariant under `signs`"),
    ],
)
def test_a_wrong_set_is_refused_with_evidence(base, change, cause):
    cse.register(dataclasses.replace(base, **change))
    with pytest.raises(cse.SpecError, match=cause) as refusal:
        program("sum_squares(theta) / 2", "trial_box(lam)")
    assert "note: " in str(refusal.value)


QUARTIC = cse.Atom(
    "trial_atom",
    lambda theta: np.sum(theta**2) ** 2 / 4,
    gradient=lambda theta: np.sum(theta**2) * theta,
    conjugate=lambda y: 0.75 * np.linalg.norm(y) ** (4 / 3),
    invariant_under=("orthogonal",),
)


@pytest.mark.parametrize("conjugate", [QUARTIC.conjugate, None])
def test_an_atom_with_only_a_gradient(conjugate):
    cse.register(dataclasses.replace(QUARTIC, conjugate=conjugate))
    fit = program("2 * trial_atom(theta)", "abs(z[i]) <= lam").fit(X, lam=1)
    shrunk = X - np.clip(X, -1, 1)
    assert fit.reduction.kind == "hard thresholding" and fit.status == "optimal"
    assert fit.theta == pytest.approx(shrunk / (2 * shrunk @ shrunk) ** (1 / 3), abs=1e-3)


def test_a_gradient_with_kinks_stands_in_for_a_prox():
    random = np.random.default_rng(0)
    design = random.standard_normal((500, 50))
    y = 3 * design[:, :3].sum(axis=1) + random.standard_t(2, 500)
    cse.register(
        cse.Atom(
            "trial_atom",
            lambda t, a, b: special.huber(1.345, a @ t - b).sum(),
            gradient=lambda t, a, b: a.T @ np.clip(a @ t - b, -1.345, 1.345),
            arguments=2,
        )
    )
    params = "param A : matrix(m, n) param y : vector(m)"
    estimator = program("trial_atom(theta, A, y)", "abs(z) <= lam", "none", params=params)
    fit, theta = estimator.fit(np.zeros(50), A=design, y=y, lam=67), cp.Variable(50)
    least = minimum(cp.sum(cp.huber(design @ theta - y, 1.345)) / 2 + 67 * cp.norm1(theta))
    assert fit.status == "optimal" and fit.objective == pytest.approx(least, rel=1e-6)


@pytest.mark.filterwarnings("ignore:.*(cvxpy|uncertified)")
@pytest.mark.parametrize(
    ("term", "arguments"),
    [
        ("trial_atom(theta @ w - 1, 2)", lambda t, w: [t @ w - 1]),
        ("sum(trial_atom(theta[i+1,:] - theta[i,:] + w, 2))", lambda t, w: [t[1] - t[0] + w]),
        ("sum(trial_atom(theta[:,j], 2 + 0 * w[j]))", lambda t, w: [t[:, j] for j in range(4)]),
    ],
)
def test_an_atom_takes_any_affine_argument(term, arguments):
    cse.register(
        cse.Atom(
            "trial_atom",
            lambda t, c: c * np.linalg.norm(t),
            lambda v, step, c: v * max(0, 1 - step * c / max(np.linalg.norm(v), 1e-300)),
            arguments=1,
            spaces="vector",
            cvxpy=lambda t, c: c * cp.norm(t),
        )
    )
    x, w, theta = X.reshape(2, 4), np.array([0.5, -1, 0.2, 1]), cp.Variable((2, 4))
    terms = 2 * sum(map(cp.norm, arguments(theta, w)))
    least = minimum(cp.sum_squares(theta - x) / 2 + terms + 0.1 * cp.sum(cp.abs(theta))) - X @ X / 2
    rest = "abs(z) <= lam", "none", "matrix(n, d)", "param w : vector(d)"
    fit = program(f"sum_squares(theta) / 2 + {term}", *rest).fit(x, w=w, lam=0.1)
    assert fit.objective == pytest.approx(least, abs=1e-5)
    with pytest.raises(cse.SpecError, match="does not take this argument"):
        program("trial_atom(theta, 2)", *rest)


@pytest.mark.parametrize("size", ["m", "p * (p - 1) / 2"])
def test_a_set_is_tried_with_arguments_of_the_size_that_it_needs(size):
    def bounds(z, w):
        upper = np.zeros(z.shape)
        upper[np.triu_indices(len(z), 1)] = w
        return upper + upper.T

    def compiled(slack):
        cse.register(
            cse.Set(
                "trial_set",
                lambda t, w: np.sum(bounds(t, w) * np.abs(t)),
                lambda z, w: np.clip(z, -bounds(z, w), slack * bounds(z, w)),
                arguments=1,
                spaces="symmetric",
            )
        )
        params = f"param w : vector({size}) >= 0"
        return program("sum_squares(theta) / 2", "trial_set(w)", "none", "symmetric(p)", params)

    assert compiled(1).fit(np.full((3, 3), 2.0), w=[0.5, 1, 3], lam=0).theta[0].tolist() == [2, 1.5, 1]
    with pytest.raises(cse.SpecError, match="disagrees with its projection"):
        compiled(2)


def test_a_separable_atom_is_solved_block_by_block():
    sizes = set()

    def prox(v, step):
        sizes.add(len(v))
        values, vectors = np.linalg.eigh(v)
        return (vectors * (values - np.sqrt(values**2 + 4 * step)) / 2) @ vectors.T

    def barrier(theta):
        values = np.linalg.eigvalsh(-theta)
        return -np.log(values).sum() if values.min() > 0 else np.inf

    claims = {"spaces": ("symmetric",), "invariant_under": ("orthogonal",), "separable": True}
    cse.register(
        cse.Atom("trial_atom", barrier, prox=prox, conjugate=lambda y: barrier(-y) - len(y), **claims)
    )
    estimator = program("trial_atom(theta)", "abs(z[i,j]) <= lam", "switching", "symmetric(p)")
    sizes.clear()
    expected = cse.load("graphical_lasso").fit(S, lam=0.45, diagonal=1)
    assert estimator.fit(S, lam=0.45).objective == pytest.approx(expected.objective, abs=1e-6)
    assert sizes == set(np.bincount(expected.labels))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            {"value": lambda t: np.sum(np.cos(t)), "gradient": lambda t: -np.sin(t), "conjugate": None},
            "convex|tangent",
        ),
        ({"gradient": lambda theta: 2 * np.sum(theta**2) * theta}, "its gradient gives"),
        ({"prox": lambda v, step: v / (1 + step)}, "its prox gives|conjugate"),
        ({"conjugate": lambda y: y @ y}, "its conjugate"),
        (
            {"value": lambda t: np.sum(t**4), "gradient": lambda t: 4 * t**3, "conjugate": None},
            "not invariant",
        ),
    ],
)
def test_a_wrong_atom_is_refused(change, cause):
    cse.register(dataclasses.replace(QUARTIC, **change))
    with pytest.raises(cse.SpecError, match=cause):
        program("trial_atom(theta)", "abs(z[i]) <= lam")


def test_a_group_lends_its_name_but_proves_nothing():
    cse.register(cse.Group("signed_permutations", "flips and reorders entries", {"vector": "entries"}))
    estimator = program("sum(cosh(theta[i]))", "abs(z[i]) <= lam", "signed_permutations")
    assert estimator.reduce(X, lam=1).kind == "hard thresholding"
    with pytest.raises(cse.SpecError, match="not invariant"):
        program("sum(exp(theta[i]))", "abs(z[i]) <= lam", "signed_permutations")
    with pytest.raises(cse.SpecError, match="no averages on a vector give 'blocks'"):
        cse.register(cse.Group("trial_group", "", {"vector": "blocks"}))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "norm"}, "part of the language"),
        ({"name": "a b"}, "cannot name"),
        ({"projection": None}, "needs a projection or a prox"),
        ({"invariant_under": ("sign",)}, "Did you mean 'signs'"),
        ({"cells": "fibres"}, "unknown space"),
    ],
)
def test_an_incomplete_declaration_is_refused(change, cause):
    with pytest.raises(cse.SpecError, match=cause):
        cse.register(dataclasses.replace(BOX, **change))


def test_an_installed_package_reaches_the_command_line_and_an_edit_is_seen(tmp_path):
    package, site = shutil.copytree(EXAMPLES / "package", tmp_path / "package"), tmp_path / "site"
    install = [
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
        package,
    ]
    subprocess.run([sys.executable, "-m", *install], check=True)
    groups = np.arange(8) // 3
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "groups.npy", groups)

    def run():
        arguments = ["--input", "x.npy", "--set", "lam=0.2", "--set", "groups=@groups.npy", "--json"]
        command = [sys.executable, "-B", "-m", "cse", "fit", EXAMPLES / "exclusive.cse", *arguments]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), *sys.path])}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    theta = cp.Variable(8)
    competition = sum(cp.norm1(theta[groups == g]) ** 2 for g in range(3)) / 2
    expected = minimum(cp.sum_squares(theta) / 2 + competition - X @ theta + 0.2 * cp.norm1(theta))
    assert json.loads(run().stdout)["objective"] == pytest.approx(expected, abs=1e-6)
    source = site / "cse_exclusive.py"
    source.write_text(source.read_text().replace("tops @ tops / 2", "tops @ tops / 30"))
    refused = run()
    assert refused.returncode == 1 and "its conjugate" in refused.stderr


def test_an_atom_counts_when_every_entry_is_dropped():
    cse.register(
        cse.Atom("trial_atom", lambda t: np.cosh(t).sum(), gradient=np.sinh, invariant_under="signs")
    )
    assert program("2 * trial_atom(theta)", "abs(z[i]) <= lam").fit(X, lam=100).objective == 2 * len(X)


def test_bounds_on_dropped_entries_must_still_be_met():
    generator = "sum_squares(theta) / 2 subject to abs(theta[i]) <= w[i]"
    estimator = program(generator, "abs(z[i]) <= lam", params="param w : vector(n)")
    assert estimator.fit([0.1, 3], lam=1, w=[1, 1]).objective == -1.5
    with pytest.raises(cse.NoSolutionError):
        estimator.fit([0.1, 3], lam=1, w=[-1, 1])
