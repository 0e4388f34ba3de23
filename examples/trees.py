"""Chi and Steinerberger's result: the affinities decide which tree convex clustering recovers.

    python examples/trees.py [--out DIR]

Tree affinities recover an arbitrary partition tree on points placed at random, once epsilon is small.
Gaussian affinities recover a nested layout that unit affinities do not.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import cse
from cse.clusters.paths import ClusterPath

# 18 points in six folders of three, which lie in three folders of six.
TREE = [np.arange(18) // 3, np.arange(18) // 6]


def random_points() -> np.ndarray:
    return np.random.default_rng(0).random((18, 2))


def nested_points() -> np.ndarray:
    """A triangle of pairs of small triangles."""
    corners = np.array([[0.0, 0.0], [4.5, 0.4], [1.9, 4.1]])
    sides = np.array([[-0.7, -0.7], [0.7, 0.7], [-0.8, 0.5], [0.8, -0.5], [0.0, -1.0], [0.0, 1.0]])
    angles = 2 * np.pi / 3 * np.arange(18) + TREE[0]
    return corners[TREE[1]] + sides[TREE[0]] + 0.45 * np.column_stack([np.cos(angles), np.sin(angles)])


def levels_recovered(path: ClusterPath) -> int:
    """How many partitions of the tree occur on the path. `cut` looks between its steps too."""
    found = 0
    for folders in TREE:
        try:
            found += np.array_equal(path.cut(n_clusters=folders.max() + 1).labels, folders)
        except cse.InputError:  # that count never occurs
            continue
    return found


def compare(points: np.ndarray, affinities: dict[str, np.ndarray], file: Path) -> None:
    figure = Figure(figsize=(4.6 * len(affinities), 8), layout="constrained")
    for (name, w), (above, below) in zip(affinities.items(), figure.subplots(2, len(affinities)).T):
        path = cse.load("convex_clustering").path(points, w=w)
        verdict = f"{name}: {levels_recovered(path)} of {len(TREE)} levels recovered"
        print(verdict)
        path.plot(ax=above, labels=TREE[0]).set_title(verdict, fontsize=10)
        path.dendrogram(ax=below, labels=TREE[0])
    figure.savefig(file, dpi=130)


def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    by_tree = {
        f"epsilon={epsilon:g}": cse.affinities.from_tree(TREE, epsilon) for epsilon in (0.5, 0.1, 0.01)
    }
    compare(random_points(), by_tree, out / "tree_affinities.png")
    points = nested_points()
    by_distance = {"Gaussian": cse.affinities.gaussian(points, scale=1.0), "unit": cse.affinities.unit(18)}
    compare(points, by_distance, out / "gaussian_and_unit.png")
    print(f"wrote tree_affinities.png and gaussian_and_unit.png to {out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("."), metavar="DIR")
    main(parser.parse_args().out)
