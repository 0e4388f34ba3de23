"""Paths, selection and the bootstrap against qgraph, huge and scikit-learn."""

import tempfile
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
from harness import best_time, report, run_r, samples
from logdet import objective
from sklearn.covariance import GraphicalLassoCV

import cse

PEER_RESAMPLES = 30


def in_r(script, data, *arguments, lam=(), reads=()):
    """The numbers that the script prints, and the files that it writes."""
    with tempfile.TemporaryDirectory() as folder:
        data.tofile(Path(folder, "data"))
        np.array(lam, float).tofile(Path(folder, "lam"))
        printed = run_r(script, folder, *data.shape, *arguments, variable="CSE_QGRAPH_RSCRIPT")
        return [*map(float, printed.split()), *(np.fromfile(Path(folder, name)) for name in reads)]


def ten_levels(x):
    """huge's default grid."""
    return np.abs(x - np.eye(len(x))).max() * np.geomspace(1, 0.1, 10)


def ebic(glasso, data, resamples=1000):
    x = np.corrcoef(data, rowvar=False)
    peer, lam, per_resample = in_r("qgraph.R", data, PEER_RESAMPLES)
    seconds, fit = best_time(lambda: glasso.select(x, n=len(data), by="ebic"), repeats=10)
    assert np.isclose(fit.params["lam"], lam)
    report("EBIC on bfi, qgraph", seconds, peer, lam=f"{lam:.8f}", edges=len(fit.edges()))
    seconds, edges = best_time(
        lambda: glasso.bootstrap(data=data, by="ebic", resamples=resamples).edges(), repeats=1
    )
    note = f"extrapolated from {PEER_RESAMPLES} resamples"
    report(f"{resamples} bootstraps, qgraph", seconds, resamples * per_resample, edges=len(edges), peer=note)


def centralities(glasso, data, resamples=1000):
    """Shortest paths in each resample, against networkx's betweenness alone."""
    result = glasso.bootstrap(data=data, by="ebic", reselect=False, resamples=resamples)
    result.fit.centrality()  # loads the kernel
    seconds, _ = best_time(result.centrality, repeats=1)
    graphs = [
        nx.Graph((*edge, {"length": 1 / abs(weight)}) for edge, weight in draw.items() if weight)
        for _, draw in result.draws[:PEER_RESAMPLES].iterrows()
    ]
    peer, _ = best_time(lambda: [nx.betweenness_centrality(graph, weight="length") for graph in graphs])
    note = f"extrapolated from {PEER_RESAMPLES} resamples"
    report(
        f"centrality in {resamples} resamples, networkx", seconds, peer * resamples / len(graphs), peer=note
    )


def cross_validation(glasso, data):
    data = (data - data.mean(axis=0)) / data.std(axis=0)
    seconds, fit = best_time(lambda: glasso.select(data=data, by="cv", cv=5))
    with warnings.catch_warnings(action="ignore"):
        peer, model = best_time(lambda: GraphicalLassoCV(cv=5).fit(data), repeats=1)
    found = {"lam": f"{fit.params['lam']:.3g}", "peer_lam": f"{model.alpha_:.3g}"}
    report(f"CV on {data.shape[1]} stocks, scikit-learn", seconds, peer, **found)


def path(glasso, data):
    x = np.corrcoef(data, rowvar=False)
    levels = ten_levels(x)
    peer, precisions = in_r("huge.R", data, "path", lam=levels, reads=["precision"])
    seconds, fits = best_time(lambda: glasso.path(x, lam=levels, diagonal=1))
    surplus = [
        (objective(x, theirs, lam, 1) - objective(x, -fit.theta, lam, 1)) / len(x)
        for theirs, fit, lam in zip(precisions.reshape(-1, *x.shape), fits, levels)
    ]
    assert min(surplus) > -1e-8
    report(f"path on {len(x)} stocks, huge", seconds, peer, peer_error=f"{max(surplus):.0e}")


def stars(glasso, data):
    levels = ten_levels(np.corrcoef(data, rowvar=False))
    peer, lam, rows, instability = in_r("huge.R", data, "stars", lam=levels, reads=["rows", "instability"])
    options = {"by": "stars", "lam": levels, "diagonal": 1, "subsamples": rows.astype(int).reshape(20, -1)}
    seconds, fit = best_time(lambda: glasso.select(data=data, **options))
    difference = np.abs(fit.selection.scores - instability[: len(fit.selection.scores)]).max()
    assert fit.params["lam"] == lam and difference < 5e-3
    report("StARS on bfi, huge", seconds, peer, lam=f"{lam:.4f}", instability_difference=f"{difference:.0e}")


def main():
    glasso, bfi, stocks = cse.load("graphical_lasso"), samples("bfi"), samples("stocks")
    ebic(glasso, bfi)
    centralities(glasso, bfi)
    stars(glasso, bfi)
    cross_validation(glasso, stocks[:, :100])
    path(glasso, stocks)


if __name__ == "__main__":
    main()
