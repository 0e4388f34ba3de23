"""Redraw Figures 2 to 4 of Vu's paper on computational sufficiency from a table of roll call votes.

    python examples/senate.py VOTES.csv [--out DIR]

The table has a row for each roll call and a column for each senator: +1 yea, -1 nay, 0 otherwise.
A heading such as `BOXER (D CA)` gives the party.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import cse
from cse.plots import heatmap

LAM, COMPONENTS = 0.7, 5


def panels(*titles: str) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(6.5 * len(titles), 5.6), layout="constrained")
    axes = figure.subplots(1, len(titles))
    for ax, title in zip(axes, titles):
        ax.set_title(title)
    return figure, axes


def main(path: Path, out: Path) -> None:
    votes = pd.read_csv(path).sort_index(axis=1)
    parties = votes.columns.str.extract(r"\((\w)", expand=False).fillna("?").to_numpy(str)
    x = cse.statistic(votes, "second_moment").to_numpy()

    glasso, pca = cse.load("graphical_lasso"), cse.load("sparse_pca")
    tree = glasso.tree(x)
    shared = cse.reduce([glasso, pca], x, lam=LAM)
    fits = {"Graphical Lasso": glasso.fit(shared, diagonal=1), "Sparse PCA": pca.fit(shared, k=COMPONENTS)}

    together = shared.labels[:, None] == shared.labels
    sizes = np.sort(np.bincount(shared.labels))[::-1]
    print(f"lam={LAM}: blocks of {sizes[sizes > 1].tolist()} and {np.sum(sizes == 1)} singletons")
    # A reduced fit lies inside the blocks by construction, so the check solves without the reduction.
    unreduced = glasso.fit(shared, diagonal=1, reduce=False), pca.fit(shared, k=COMPONENTS, reduce=False)
    for (name, fit), whole in zip(fits.items(), unreduced):
        outside = max(np.abs(each.theta[~together]).max(initial=0) for each in (fit, whole))
        if outside > 1e-5:
            sys.exit(f"{name} has an entry of size {outside:.2g} outside the single-linkage blocks")
        print(f"{name}: objective {fit.objective:.6f}; inside the blocks, with and without the reduction")

    second, (by_name, by_party) = panels("(a) Sorted by name", "(b) Sorted by political party")
    heatmap(x, ax=by_name)
    heatmap(x, np.argsort(parties, kind="stable"), ax=by_party)

    third, (dendrogram, by_tree) = panels("(a) Single-linkage dendrogram", "(b) Sorted by single linkage")
    tree.plot(ax=dendrogram, lam=LAM)
    dendrogram.set_xticks(range(len(x)), parties[tree.order], rotation=0, fontsize=4.5)
    heatmap(x, tree.order, ax=by_tree)

    fourth, axes = panels("(a) Single-linkage clustering", "(b) Graphical Lasso", "(c) Sparse PCA")
    heatmap(together, tree.order, ax=axes[0])
    estimates = fits["Graphical Lasso"].precision, fits["Sparse PCA"].projection
    for ax, estimate in zip(axes[1:], estimates):
        heatmap(estimate, tree.order, ax=ax, limit=np.abs(np.triu(estimate, 1)).max())

    out.mkdir(parents=True, exist_ok=True)
    for number, figure in enumerate((second, third, fourth), start=2):
        figure.savefig(out / f"figure{number}.png", dpi=130)
    print(f"wrote figure2.png, figure3.png and figure4.png to {out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("votes", type=Path, metavar="VOTES.csv")
    parser.add_argument("--out", type=Path, default=Path("."), metavar="DIR")
    arguments = parser.parse_args()
    try:
        main(arguments.votes, arguments.out)
    except (cse.Error, OSError) as error:
        sys.exit(f"error: {error}")
