"""columns=, exclude=, transpose= and na_values=, on every route that takes samples."""

import numpy as np
import pandas as pd
import pytest

import cse

pytestmark = pytest.mark.filterwarnings("ignore::cse.DataWarning")
RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(RNG.normal(size=(40, 4)) + RNG.normal(size=(40, 1)), columns=list("abcd"))
GAPS = CLEAN.mask(RNG.random(CLEAN.shape) < 0.05)
g = cse.load("graphical_lasso")

ROUTES = {
    "fit": lambda **data: g.fit(lam=0.1, **data).theta,
    "path": lambda **data: g.path(lam=[0.3, 0.1], **data)[1].theta,
    "select": lambda **data: g.select(steps=4, **data).theta,
    "bootstrap": lambda **data: g.bootstrap(lam=0.1, resamples=3, **data).fit.theta,
    "reduce": lambda **data: g.reduce(lam=0.1, **data).x,
    "shared": lambda **data: cse.reduce([g, cse.load("mtp2")], lam=0.1, **data).x,
    "tree": lambda **data: g.tree(**data).order,
    "statistic": lambda **data: cse.statistic(**data),
    "rows": lambda **data: cse.load("low_rank").fit(lam=1, **data).theta,
}


@pytest.mark.parametrize("route", ROUTES)
def test_options_give_the_clean_table(route):
    messy = GAPS.fillna(-99).T.assign(remark="see notes").rename_axis("gene").reset_index()
    options = {"transpose": True, "exclude": ["remark"], "columns": ["d", "a", "b"], "na_values": [-99]}
    found = ROUTES[route](data=messy, missing="complete", **options)
    np.testing.assert_allclose(found, ROUTES[route](data=GAPS[["d", "a", "b"]], missing="complete"))


def test_options_for_stacks():
    joint, classes = cse.load("joint_graphical_lasso"), ["u", "v"] * 20
    wanted = joint.fit(data=CLEAN[["c", "a"]], classes=classes, lam=0.1, lam2=0.1).theta
    for data in (
        {"data": CLEAN.assign(k=classes), "classes": "k"},
        {"data": CLEAN.assign(k=classes).T, "classes": "k", "transpose": True},
        {"data": [CLEAN[::2].T, CLEAN[1::2].T], "transpose": True},
    ):
        np.testing.assert_allclose(joint.fit(**data, columns=["c", "a"], lam=0.1, lam2=0.1).theta, wanted)


def test_an_array_is_chosen_by_position():
    values = CLEAN.to_numpy()
    np.testing.assert_array_equal(
        cse.statistic(values.T, "rows", transpose=True, exclude=1), values[:, [0, 2, 3]]
    )
    np.testing.assert_array_equal(cse.statistic(values, "rows", columns=[3, 0]), values[:, [3, 0]])


def test_columns_keep_the_row_names_and_words_can_be_missing():
    frame = pd.DataFrame({"who": ["p", "q", "r"], "a": [1, "refused", 3], "b": [2, 5, "-1"], "c": "text"})
    rows = cse.statistic(frame, "rows", columns=["b", "a"], na_values=["refused", -1], missing="complete")
    assert rows.to_dict("index") == {"p": {"b": 2, "a": 1}}


def test_a_parameter_of_the_same_name_comes_first():
    program = cse.compile(
        "estimator e {\n input x : vector(n) from mean\n param columns >= 0\n"
        " generator sum_squares(theta) / 2\n symmetry signs\n support abs(z[i]) <= columns\n}"
    )
    data = np.array([[1.0, 4, 0], [3, 6, 1]])
    np.testing.assert_allclose(program.fit(data=data, columns=1, exclude=2).theta, [1, 4])
    np.testing.assert_allclose(program.path(data=data, columns=[2, 1])[1].theta, [1, 4, 0])
    np.testing.assert_allclose(program.fit(program.reduce(data=data, columns=1), columns=2).theta, [0, 3, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["aa"]}, "no column 'aa'. Did you mean 'a'"),
        ({"exclude": "z"}, "no column 'z'"),
        ({"columns": ["a", "a"]}, "twice"),
        ({"columns": []}, "0 columns"),
        ({"transpose": "no"}, "True or False"),
        ({"na_values": {"a": 1}}, "one value or a list"),
        ({"data": None, "x": np.eye(2), "exclude": [0]}, "describe samples"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(cse.InputError, match=message):
        g.fit(**{"data": CLEAN, "lam": 0.1} | options)
