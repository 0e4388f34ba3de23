import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import cse
from cse.results.bases import sparse_turn
from cse.sklearn import SparsePCA

pytestmark = pytest.mark.filterwarnings("ignore::cse.DataWarning")
WINE = load_wine(as_frame=True).data


def test_a_rotated_sparse_basis_is_found_again():
    basis = np.array([[3, 2, 1, 1, 0, 0, 0, 0], [0, 0, 1, -1, 2, 3, 0, 0], [0, 0, 0, 0, 0, 0, 1, 2.0]]).T
    basis /= np.linalg.norm(basis, axis=0)
    mixed = basis @ np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    found = mixed @ sparse_turn(mixed, np.diag([3.0, 2, 1]), True)
    assert np.abs(found.T @ basis).max(axis=0) == pytest.approx(1)


def test_one_large_column_does_not_loosen_the_rest():
    model = SparsePCA(5, alpha=1).fit(WINE)
    assert np.count_nonzero(model.components_, axis=1).tolist() == [10, 1, 1, 1, 10]


def test_a_decided_rank_counts_faint_components():
    with pytest.warns(cse.DataWarning, match="rank 8"):
        fit = cse.load("sparse_pca").fit(WINE.cov(ddof=0), lam=1, k=5)
    assert fit.undecided == 0 and fit.rank == np.linalg.matrix_rank(fit.theta, 1e-10)
    assert fit.component_weights.min() < 1e-5
    assert fit.loadings * fit.component_weights @ fit.loadings.T == pytest.approx(fit.theta, abs=1e-11)


def test_loadings_of_rank_k_are_as_sparse_as_the_projection(shared):
    x = pd.read_csv(shared / "pitprops.csv").iloc[:, -13:].to_numpy()
    fit = cse.load("sparse_pca").fit(x, lam=0.3, k=3)
    assert np.count_nonzero(fit.loadings, axis=0).tolist() == [5, 4, 2]
    assert np.array_equal((fit.loadings != 0) @ (fit.loadings != 0).T, fit.theta != 0)


def test_loadings_rebuild_theta_and_ignore_the_order_of_columns():
    fit, other = (cse.load("sparse_pca").fit(data=t, lam=0.3, k=3) for t in (WINE, 7 * WINE.iloc[:, ::-1]))
    assert fit.loadings * fit.component_weights @ fit.loadings.T == pytest.approx(fit.theta, abs=1e-8)
    assert other.loadings[::-1] == pytest.approx(fit.loadings, abs=1e-7)
    assert np.array_equal(other.loadings[::-1] != 0, fit.loadings != 0)


def test_scores_match_columns_by_name_and_use_the_fits_centre_and_scale():
    fit = cse.load("sparse_pca").fit(data=WINE, lam=0.3, k=2)
    expected = ((WINE - WINE.mean()) / WINE.std(ddof=0)).to_numpy() @ fit.loadings
    assert fit.scores(WINE.iloc[:3, ::-1].assign(note="new")) == pytest.approx(expected[:3])
    assert fit.scores(WINE).var(axis=0) == pytest.approx(fit.explained_variance)
    with pytest.raises(cse.InputError, match="flavanoids"):
        fit.scores(WINE.assign(flavanoids=np.nan))
    with pytest.raises(cse.InputError, match="ranks"):
        cse.load("sparse_pca").fit(data=WINE, statistic="spearman", lam=0.3, k=1).scores(WINE)


def test_scores_of_singular_vectors_take_the_rows_as_they_are():
    rows = WINE.iloc[:20, :4]
    fit = cse.load("sparse_svd").fit(data=rows, lam=0, k=2)
    assert fit.scores(rows.iloc[:, ::-1]) == pytest.approx(fit.left_vectors * fit.singular_values, abs=1e-6)


def test_the_command_line_writes_components_scores_and_loadings(tmp_path):
    from cse.cli import main

    WINE.to_csv(data := str(tmp_path / "wine.csv"), index=False)
    options = [
        "--data",
        data,
        "--set",
        "lam=0.3",
        "--set",
        "k=2",
        "--predict",
        data,
        "--out",
        str(tmp_path / "o"),
    ]
    with pytest.raises(SystemExit, match="0"):
        main(["fit", "sparse_pca", *options, "--plot", str(tmp_path / "l.svg"), "--picture", "loadings"])
    scores, components = (
        pd.read_csv(tmp_path / "o" / f"{name}.csv") for name in ("predictions", "components")
    )
    assert scores["component_0"].var(ddof=0) == pytest.approx(components["explained_variance"][0])
    assert "flavanoids" in (tmp_path / "l.svg").read_text()


def test_the_plot_of_loadings_needs_a_row():
    with pytest.raises(cse.InputError, match="most must be a whole number"):
        cse.plots.loadings(cse.load("sparse_pca").fit(data=WINE, lam=0, k=1), most=-1)
