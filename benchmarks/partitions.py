"""The adjusted Rand index of ConvexClustering against known classes, and the number that select chooses."""

import time
import warnings

import numpy as np
import pandas as pd
from harness import DATA
from sklearn import datasets
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import cse
from cse.sklearn import ConvexClustering


def standardised():
    for name in ("wine", "iris", "breast_cancer"):
        x, classes = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield name, scale(x), classes
    for name in ("authors", "lung"):
        table = pd.read_csv(DATA / f"{name}.csv")
        yield name, scale(table.select_dtypes("number")), pd.factorize(table["label"])[0]


def others():
    """The class of an outlier is -1, and is not scored."""
    yield "digits", *datasets.load_digits(return_X_y=True)
    yield "moons", *datasets.make_moons(300, noise=0.08, random_state=0)
    yield "circles", *datasets.make_circles(300, noise=0.06, factor=0.5, random_state=0)
    yield "overlapping", *datasets.make_blobs(300, centers=3.2 * np.eye(5)[:4], random_state=0)
    corners = np.array([[0, 0], [1, 0], [0, 1]])
    yield "unbalanced", *datasets.make_blobs([300, 60, 20], centers=6 * corners, random_state=0)
    x, classes = datasets.make_blobs(300, centers=5 * corners, random_state=0)
    outliers = np.random.default_rng(0).uniform(-15, 20, (15, 2))
    yield "outliers", np.vstack([x, outliers]), np.append(classes, [-1] * 15)


def row(name, x, classes):
    count, scored = classes.max() + 1, classes >= 0
    models = {
        "default": ConvexClustering(count),
        "min_size=1": ConvexClustering(count, min_size=1),
        "Ward": AgglomerativeClustering(count),
    }
    found = {"data": name}
    for title, model in models.items():
        started = time.process_time()
        found[title] = adjusted_rand_score(classes[scored], model.fit_predict(x)[scored])
        found[f"{title}, s"] = time.process_time() - started
    return found | {"classes": count, "selected": cse.load("convex_clustering").select(x).n_clusters}


def main():
    with warnings.catch_warnings(action="ignore", category=cse.DataWarning):
        for cases in (standardised, others):
            table = pd.DataFrame([row(*case) for case in cases()])
            print(table.to_string(index=False, float_format="{:.2f}".format))
            print("mean", table[["default", "min_size=1", "Ward"]].mean().round(3).to_dict(), flush=True)
