"""Theta as a sum of parts, against cvxpy models written by hand."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import cse
from cse.errors import ConvergenceWarning, NoSolutionError


def factor_table(n, p, seed=0):
    """Two hidden variables behind all columns, and a chain among them."""
    random = np.random.default_rng(seed)
    noise = random.standard_normal((n, p))
    noise[:, 1::3] += 0.7 * noise[:, 0:-1:3]
    values = noise + random.standard_normal((n, 2)) @ random.uniform(-0.9, 0.9, (2, p))
    return pd.DataFrame(values, columns=[f"v{k}" for k in range(p)])


def hub_table(n, p):
    values = np.random.default_rng(0).standard_normal((n, p))
    values[:, 1 : p - 3] += 0.6 * values[:, :1]
    return pd.DataFrame(values, columns=[f"v{k}" for k in range(p)])


def corrupted(n, d, rank):
    random = np.random.default_rng(0)
    low = random.standard_normal((n, rank)) @ random.standard_normal((rank, d))
    return low, (random.random((n, d)) < 0.05) * random.choice([-5.0, 5.0], (n, d))


def least(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve(solver="CLARABEL")


def off(matrix):
    return cp.multiply(1 - np.eye(matrix.shape[0]), matrix)


def assert_solves(fit, optimum):
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(optimum, rel=2e-6, abs=2e-6)
    assert fit.objective - fit.gap <= optimum + 2e-7 * (1 + abs(optimum))


def latent_by_hand(x, lam, mu):
    sparse, low = cp.Variable(x.shape, symmetric=True), cp.Variable(x.shape, PSD=True)
    likelihood = -cp.log_det(sparse - low) + cp.trace(x @ (sparse - low))
    return least(likelihood + lam * cp.sum(cp.abs(off(sparse))) + mu * cp.trace(low)), sparse.value, low.value


def assert_latent_certificate(fit, x, lam, mu):
    """The gap again, from the parts and z alone."""
    direct, hidden, z = fit.direct, fit.hidden, fit.z
    np.testing.assert_allclose(direct + hidden, fit.theta, atol=1e-13)
    assert np.abs(z).max() <= lam and not z.diagonal().any() and np.linalg.eigvalsh(z)[-1] <= mu * (1 + 1e-11)
    assert np.linalg.eigvalsh(hidden)[0] > -1e-12
    penalty = lam * (np.abs(direct).sum() - np.abs(direct.diagonal()).sum()) + mu * np.trace(hidden)
    objective = -np.linalg.slogdet(-fit.theta)[1] - np.vdot(x, fit.theta) + penalty
    assert objective == pytest.approx(fit.objective, abs=1e-10)
    assert objective - np.linalg.slogdet(x - z)[1] - len(x) <= fit.gap + 1e-10


@pytest.mark.parametrize("backend", ["native", "cvxpy"])
def test_latent_model(backend):
    table = factor_table(400, 12)
    x = table.corr().to_numpy()
    fit = cse.load("latent_graphical_lasso").fit(data=table, lam=0.08, mu=0.2, backend=backend)
    optimum, sparse, low = latent_by_hand(x, 0.08, 0.2)
    assert_solves(fit, optimum)
    assert_latent_certificate(fit, x, 0.08, 0.2)
    np.testing.assert_allclose(fit.hidden, low, atol=1e-3)
    np.testing.assert_array_equal(fit.direct != 0, np.abs(sparse) > 1e-5)
    assert fit.rank == np.linalg.matrix_rank(fit.hidden) == np.sum(np.linalg.eigvalsh(low) > 1e-5) > 0
    np.testing.assert_allclose(fit.loadings @ fit.loadings.T, fit.hidden, atol=1e-12)
    assert len(fit.edges()) == fit.summary()["edges"] == np.triu(fit.direct != 0, 1).sum() > 0
    np.testing.assert_allclose(fit.covariance @ fit.precision, np.eye(12), atol=1e-9)


LATENT = """estimator spelt {{ input x : symmetric(p)  param lam >= 0  param mu >= 0
  generator {generator}
  part direct support abs(z[i,j]) <= {factor} * lam for i != j, z[i,i] == 0
  part hidden support {spectrum} }}"""


@pytest.mark.parametrize(
    ("generator", "sign", "factor", "spectrum"),
    [("-logdet(-theta)", 1, 1, "eig(z) <= mu"), ("-3 * logdet(theta)", -1, 3, "eig(z) >= -3 * mu")],
)
def test_latent_model_with_the_hidden_part_minimised_out(generator, sign, factor, spectrum):
    x, text = (
        factor_table(300, 60).corr().to_numpy(),
        LATENT.replace("generator {", "symmetry none generator {"),
    )
    fit = cse.compile(text.format(**locals())).fit(sign * factor * x, lam=0.1, mu=0.8)
    library = cse.load("latent_graphical_lasso").fit(x, lam=0.1, mu=0.8)
    assert (
        fit.solver == library.solver == "log-det with low rank" and fit.status == library.status == "optimal"
    )
    assert_latent_certificate(library, x, 0.1, 0.8)
    assert fit.objective == pytest.approx(factor * library.objective, abs=1e-5)
    np.testing.assert_allclose(sign * fit.hidden, library.hidden, atol=1e-3)


@pytest.mark.parametrize("max_iter", [1, 3, 8])
@pytest.mark.parametrize("p", [12, 60])
def test_an_unfinished_fit_has_a_true_gap(p, max_iter):
    x = factor_table(300, p).corr().to_numpy()
    with pytest.warns(ConvergenceWarning):
        fit = cse.load("latent_graphical_lasso").fit(x, lam=0.1, mu=0.5, max_iter=max_iter)
    best = cse.load("latent_graphical_lasso").fit(x, lam=0.1, mu=0.5)
    assert fit.objective - fit.gap <= best.objective <= fit.objective < np.inf
    np.testing.assert_allclose(fit.direct + fit.hidden, fit.theta, atol=1e-13)


def test_parts_are_labelled_written_and_pickled():
    table = factor_table(400, 12)
    fit = cse.load("latent_graphical_lasso").fit(data=table, lam=0.08, mu=0.2)
    assert list(fit.frame("hidden").index) == list(table) and {"direct.csv", "hidden.csv"} <= set(fit.files())
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).direct, fit.direct)
    np.testing.assert_array_equal(fit.sparse("direct").toarray(), fit.direct)
    assert fit.plot(part="hidden").get_title() == "hidden" and fit.plot().get_title() == "partial correlation"


@pytest.mark.parametrize(("over", "fixed"), [("lam", {"mu": 0.2}), ("mu", {"lam": 0.08})])
def test_a_path_starts_where_its_part_first_enters(over, fixed):
    x = factor_table(400, 12).corr().to_numpy()
    estimator = cse.load("latent_graphical_lasso")
    path = estimator.path(x, over=over, steps=5, **fixed)
    for fit in path[::2]:
        assert_solves(fit, latent_by_hand(x, fit.params["lam"], fit.params["mu"])[0])
    above, below = path.at(1.01 * path.values[0]), path.at(0.97 * path.values[0])
    size = (lambda fit: len(fit.edges())) if over == "lam" else (lambda fit: fit.rank)
    assert size(above) == 0 < size(below)
    assert path.frame()["edges"].tolist() == [len(fit.edges()) for fit in path]


def test_ebic_counts_the_sparse_edges_and_the_rank():
    table, levels = factor_table(400, 12), [0.15, 0.1, 0.05]
    estimator = cse.load("latent_graphical_lasso")
    chosen, expected = estimator.select(data=table, lam=levels, mu=0.2, by="ebic"), []
    for lam in levels:
        _, sparse, low = latent_by_hand(x := table.corr().to_numpy(), lam, 0.2)
        edges, rank = np.triu(np.abs(sparse) > 1e-5, 1).sum(), np.sum(np.linalg.eigvalsh(low) > 1e-5)
        deviance = 400 * (np.vdot(x, sparse - low) - np.linalg.slogdet(sparse - low)[1])
        numbers = edges + 12 * rank - rank * (rank - 1) / 2
        expected.append(deviance + numbers * np.log(400) + 2 * edges * np.log(12))
    np.testing.assert_allclose(chosen.selection.scores, expected, atol=0.1)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_cross_validation_scores_the_whole_precision():
    table, folds = factor_table(400, 12), [(np.arange(300), np.arange(300, 400))]
    chosen = cse.load("latent_graphical_lasso").select(data=table, lam=[0.2, 0.08], mu=0.2, by="cv", cv=folds)
    train, losses = table[:300], []
    test = ((table[300:] - train.mean()) / train.std(ddof=0)).to_numpy()
    for lam in (0.2, 0.08):
        precision = np.subtract(*latent_by_hand(train.corr().to_numpy(), lam, 0.2)[1:])
        losses.append(np.vdot(test.T @ test / 100, precision) - np.linalg.slogdet(precision)[1])
    np.testing.assert_allclose(chosen.selection.scores, losses, atol=1e-3)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_stars_counts_the_edges_of_the_sparse_part():
    table, halves = factor_table(400, 12), [np.arange(200), np.arange(200, 400)]
    estimator = cse.load("latent_graphical_lasso")
    chosen = estimator.select(data=table, lam=[0.9, 0.08], mu=0.2, by="stars", subsamples=halves)
    first, second = (
        np.triu(estimator.fit(data=table.iloc[rows], lam=0.08, mu=0.2).direct, 1) for rows in halves
    )
    differing = np.sum((first != 0) != (second != 0))
    assert differing and list(chosen.selection.scores) == pytest.approx([0, differing / 66])


def hub_by_hand(x, lam, lam2, lam3):
    links, spokes = cp.Variable(x.shape, symmetric=True), cp.Variable(x.shape)
    precision = links + spokes + spokes.T
    penalty = lam * cp.sum(cp.abs(off(links))) + lam2 * cp.sum(cp.abs(off(spokes)))
    penalty += lam3 * cp.sum(cp.norm(off(spokes), axis=0))
    optimum = least(-cp.log_det(precision) + cp.trace(x @ precision) + penalty)
    return optimum, precision.value, off(spokes).value


@pytest.mark.parametrize("options", [{}, {"reduce": False}, {"backend": "cvxpy"}])
def test_hub_model(options):
    table = hub_table(500, 12)
    fit = cse.load("hub_graphical_lasso").fit(data=table, lam=0.4, lam2=0.3, lam3=0.5, **options)
    optimum, _, spokes = hub_by_hand(table.corr().to_numpy(), 0.4, 0.3, 0.5)
    assert_solves(fit, optimum)
    np.testing.assert_allclose(fit.links + (fit.spokes + fit.spokes.T) / 2, fit.theta, atol=1e-13)
    np.testing.assert_allclose(fit.hubs, np.linalg.norm(spokes, axis=0), atol=1e-3)
    assert np.flatnonzero(fit.is_hub).tolist() == np.flatnonzero(fit.hubs).tolist() == [0]
    assert [text.get_text() for text in fit.plot().get_legend().get_texts()][-2:] == ["hub", "other"]


def test_ebic_charges_a_hubs_edge_for_one_end():
    table, levels = hub_table(500, 12), [0.7, 0.5]
    estimator, expected = cse.load("hub_graphical_lasso"), []
    with pytest.warns(Warning, match="lam3"):
        chosen = estimator.select(data=table, over="lam3", lam=0.4, lam2=0.3, lam3=levels, by="ebic")
    for lam3 in levels:
        precision = hub_by_hand(x := table.corr().to_numpy(), 0.4, 0.3, lam3)[1]
        edges = np.triu(np.abs(precision) > 1e-5, 1)
        assert not edges[1:].any()
        deviance = 500 * (np.vdot(x, precision) - np.linalg.slogdet(precision)[1])
        expected.append(deviance + edges.sum() * np.log(500) + (1 + edges.sum()) * np.log(12))
    np.testing.assert_allclose(chosen.selection.scores, expected, atol=0.1)


@pytest.mark.parametrize("shape", [(90, 60), (60, 90)])
def test_robust_pca_recovers_both_parts_exactly(shape):
    low, errors = corrupted(*shape, 2)
    fit = cse.load("robust_pca").fit(low + errors)
    assert fit.status == "optimal" and fit.rank == np.linalg.matrix_rank(fit.low_rank) == 2
    np.testing.assert_array_equal(fit.outliers != 0, errors != 0)
    np.testing.assert_allclose(fit.low_rank, low, atol=1e-8)
    np.testing.assert_allclose(fit.low_rank + fit.outliers, low + errors, atol=1e-10)
    np.testing.assert_allclose((fit.left_vectors * fit.singular_values) @ fit.right_vectors.T, low, atol=1e-8)
    assert np.linalg.norm(fit.z, 2) <= 1 + 1e-11 and np.abs(fit.z).max() <= 90**-0.5
    assert fit.objective - np.vdot(fit.z, low + errors) <= fit.gap + 1e-9
    assert [ax.get_title() for ax in fit.plot().figure.axes[:2]] == ["low rank", "outliers"]


def test_robust_pca_along_a_path_on_noisy_data():
    x = sum(corrupted(14, 9, 1)) + 0.1 * np.random.default_rng(1).standard_normal((14, 9))
    path = cse.load("robust_pca").path(x, lam=[0.5, 0.3, 0.2], tol=1e-7)
    for fit in path:
        low = cp.Variable(x.shape)
        assert_solves(fit, least(cp.normNuc(low) + fit.params["lam"] * cp.sum(cp.abs(x - low))))
        np.testing.assert_allclose(fit.low_rank + fit.outliers, x, atol=1e-10)
        assert fit.rank == np.sum(np.linalg.svdvals(low.value) > 1e-5)
        np.testing.assert_array_equal(fit.outliers != 0, np.abs(x - low.value) > 1e-5)


def test_completion_follows_the_leading_vectors():
    random = np.random.default_rng(0)
    seen = 1.0 * (random.random((70, 60)) < 0.6)
    x, theta = (
        seen * (corrupted(70, 60, 2)[0] + 0.1 * random.standard_normal(seen.shape)),
        np.zeros(seen.shape),
    )
    text = """estimator completion { input x : matrix(n, d)  param seen : matrix(n, d) >= 0
      generator sum_squares(seen * theta) / 2  symmetry none  support sv(z) <= 3 }"""
    fit = cse.compile(text).fit(x, seen=seen)
    for _ in range(200):
        left, values, right = np.linalg.svd(np.where(seen, x, theta), full_matrices=False)
        theta = left * np.maximum(values - 3, 0) @ right
    assert fit.status == "optimal" and np.linalg.matrix_rank(fit.theta) == 2
    np.testing.assert_allclose(fit.theta, theta, atol=1e-5)


BOX, ROWS = "abs(z[i,j]) <= 0.4", "norm(z[i,:]) <= 0.8"
# The generator's statement, and its value and constraints at theta.
GENERATORS = {
    "generator sum_squares(theta) / 2 symmetry none": lambda x, t: (
        cp.sum_squares(t) / 2 - cp.vdot(x, t),
        [],
    ),
    "generator sum(exp(theta)) + sum_squares(theta) symmetry none": lambda x, t: (
        cp.sum(cp.exp(t)) + cp.sum_squares(t) - cp.vdot(x, t),
        [],
    ),
    "loss sum_squares(x - theta) subject to theta >= -0.5, norm(theta) <= 2": lambda x, t: (
        cp.sum_squares(x - t),
        [t >= -0.5, cp.norm(t, "fro") <= 2],
    ),
    "loss 0 subject to norm(theta - x) <= 1": lambda x, t: (0, [cp.norm(t - x, "fro") <= 1]),
    "loss 0 subject to theta == x": lambda x, t: (0, [t == x]),
    "loss sum(max(0.3 * (x - theta), 0.2 * (theta - x)))": lambda x, t: (
        cp.sum(cp.maximum(0.3 * (x - t), 0.2 * (t - x))),
        [],
    ),
}
PENALTIES = {
    BOX: lambda part: 0.4 * cp.sum(cp.abs(part)),
    ROWS: lambda part: 0.8 * cp.sum(cp.norm(part, axis=1)),
    "sv(z) <= 1": cp.normNuc,
    "dual(0.3 * sum(abs(theta[i+1,j] - theta[i,j])) + 0.1 * norm(theta, 1))": lambda part: (
        0.3 * cp.sum(cp.abs(cp.diff(part))) + 0.1 * cp.sum(cp.abs(part))
    ),
    "sum(max(abs(z[i,j]) - 0.2, 0)^2 for i) <= 0.09 for j": lambda part: (
        0.2 * cp.sum(cp.abs(part)) + 0.3 * cp.sum(cp.norm(part, axis=0))
    ),
    "dual(0.6 * sum(sqrt(sum(theta[i,j]^2 for i != j)) for j) + 0.2 * norm(theta, 1))": lambda part: (
        0.6 * cp.sum(cp.norm(cp.multiply(1 - np.eye(6, 5), part), axis=0)) + 0.2 * cp.sum(cp.abs(part))
    ),
}


@pytest.mark.parametrize("number", range(12))
def test_any_generator_with_any_parts(number):
    random = np.random.default_rng(number)
    generator, x = list(GENERATORS)[number % 6], random.standard_normal((6, 5))
    sets = random.choice(list(PENALTIES), 2 + number // 6, replace=False)
    statements = " ".join(f"part p{k} support {text}" for k, text in enumerate(sets))
    estimator = cse.compile(f"estimator mixed {{ input x : matrix(n, d) {generator} {statements} }}")
    fit, parts = estimator.fit(x, tol=1e-7), [cp.Variable(x.shape) for _ in sets]
    value, constraints = GENERATORS[generator](x, sum(parts))
    objective = value + sum(PENALTIES[text](part) for text, part in zip(sets, parts))
    assert fit.solver == "splitting by parts"
    assert_solves(fit, least(objective, constraints))
    for k, part in enumerate(parts):
        part.value = getattr(fit, f"p{k}")
    assert objective.value == pytest.approx(fit.objective, abs=1e-9)
    assert all(np.max(each.violation()) < 1e-10 for each in constraints)
    np.testing.assert_allclose(sum(part.value for part in parts), fit.theta, atol=1e-12)


@pytest.mark.parametrize(
    "support",
    [
        "norm(z[:,j]) <= 0.7",
        "norm(max(abs(z[:,j]) - 0.1, 0)) <= 0.5, abs(z[i,j]) <= 0.5",
        "sum(max(z[i,j] - 0.2, 0) for i != j) <= 0.3 for j, z[i,j] >= -0.3, z[i,i] <= 0",
    ],
)
def test_a_bound_on_each_column_of_a_symmetric_matrix(support):
    x = factor_table(50, 6).corr().to_numpy()
    head = "input x : symmetric(p)  generator sum_squares(theta) / 2  symmetry none"
    estimator = cse.compile(f"estimator columns {{ {head} support {support} }}")
    z, fit = cp.Variable(x.shape, symmetric=True), estimator.fit(x)
    constraints = {
        "norm(z": [cp.norm(z, axis=0) <= 0.7],
        "norm(m": [cp.norm(cp.pos(cp.abs(z) - 0.1), axis=0) <= 0.5, cp.abs(z) <= 0.5],
        "sum(ma": [cp.sum(off(cp.pos(z - 0.2)), axis=0) <= 0.3, z >= -0.3, cp.diag(z) <= 0],
    }[support[:6]]
    assert fit.solver == "splitting by parts"
    assert_solves(fit, -least(cp.sum_squares(x - z) / 2, constraints))


@pytest.mark.parametrize("p", [6, 45])
def test_parts_with_no_solution_are_refused(p):
    x = np.eye(p)
    x[0, 1] = x[1, 0] = 1.5
    with pytest.raises(NoSolutionError, match="unbounded"):
        cse.load("latent_graphical_lasso").fit(x, lam=0.1, mu=1)


@pytest.mark.parametrize("name", ["latent_graphical_lasso", "hub_graphical_lasso", "robust_pca"])
def test_verify(name):
    assert cse.load(name).verify(trials=2)


def test_robust_pca_fills_in_missing_cells():
    (low, errors), is_seen = corrupted(70, 60, 2), np.random.default_rng(1).random((70, 60)) < 0.9
    fit = cse.load("robust_pca").fit(data=np.where(is_seen, low + errors, np.nan))
    assert fit.status == "optimal" and fit.rank == 2
    np.testing.assert_allclose(fit.low_rank, low, atol=1e-8)
    np.testing.assert_array_equal(fit.outliers != 0, is_seen & (errors != 0))


def test_a_path_of_hubs_starts_where_the_links_enter():
    x = hub_table(500, 12).corr().to_numpy()
    path = cse.load("hub_graphical_lasso").path(x, lam2=0.2, lam3=0.5, steps=3)
    above, below = (np.triu(path.at(factor * path.values[0]).links, 1) for factor in (1.01, 0.97))
    assert below.any() and not above.any()
    assert_solves(path[1], hub_by_hand(x, path.values[1], 0.2, 0.5)[0])


def test_shares_that_move_at_once_reach_the_same_fit(monkeypatch):
    monkeypatch.setattr("cse.runtime.solvers.parts.alternating.PATIENCE", -10)
    x = factor_table(400, 12).corr().to_numpy()
    fit = cse.load("latent_graphical_lasso").fit(x, lam=0.08, mu=0.2)
    assert_solves(fit, latent_by_hand(x, 0.08, 0.2)[0])
