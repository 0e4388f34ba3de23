"""Labels align, and an order is the one that the labels have or else is asked for."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cse

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(90, 3)) + RNG.normal(size=(90, 1)), columns=list("abc"))
STEP = RNG.permutation(np.repeat([0, 1, 2], [20, 30, 40]))
STEP[:3] = 1, 2, 0
PARTS = [FRAME[k == STEP] for k in range(3)]
WORDS = np.array(["low", "middle", "high"])
LEVELS = {"lam": 0.05, "lam2": 0.05}
fused, joint = cse.load("fused_graphical_lasso"), cse.load("joint_graphical_lasso")


@pytest.mark.parametrize(
    ("groups", "weights"),
    [
        (["c", "a", "b"], pd.Series({"a": 0, "b": 1, "c": 2})),
        (pd.Categorical(["c", "a", "b"]), {"a": 0, "b": 1, "c": 2}),
        (np.array([3.0, 1, 2]), pd.Series([0, 1, 2], index=[1, 2, 3])),
        ([2, 0, 1], pd.Series([0, 1, 2])),
        (pd.Series({"v": "a", "u": "c", "w": "b"}), {"b": 1, "a": 0, "c": 2}),
        ({"w": "b", "v": "a", "u": "c"}, {"b": 1, "a": 0, "c": 2}),
    ],
)
def test_weights_align_with_groups(groups, weights):
    lasso, x = cse.load("group_lasso"), pd.Series(3.0, index=list("uvw"))
    assert_allclose(lasso.fit(x, groups=groups, weights=weights, lam=1).theta, [1, 3, 2])
    assert_allclose(lasso.path(x, groups=groups, weights=weights, lam=[2, 1])[1].theta, [1, 3, 2])
    with pytest.raises(cse.InputError, match="labels of weights"):
        lasso.fit(x, groups=groups, weights={"a": 0, "b": 1, "z": 2}, lam=1)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([2, 9, 11])[STEP],
        np.array(["2", "9.5", "11"])[STEP],
        np.array(["2023-12", "2024-01", "2024-02"])[STEP],
        pd.date_range("2024-01-01", periods=3)[STEP],
        pd.period_range("2024-01", periods=3, freq="M")[STEP],
        pd.Categorical(WORDS[STEP], WORDS, ordered=True),
    ],
)
def test_classes_go_in_their_order(labels):
    wanted = fused.fit(data=PARTS, **LEVELS).theta
    assert_allclose(fused.fit(data=FRAME.assign(k=labels), classes="k", **LEVELS).theta, wanted)
    assert_allclose(fused.fit(data=FRAME.to_numpy(), classes=labels, **LEVELS).theta, wanted)
    assert_allclose(cse.sklearn.Program(fused, LEVELS).fit(FRAME, labels).theta_, wanted)


def test_a_dict_for_unnamed_variables():
    lasso = cse.load("lasso")
    assert_allclose(lasso.fit([3, 3, 3], weights={2: 0, 0: 1, 1: 2}, lam=1).theta, [2, 1, 3])
    with pytest.raises(cse.InputError, match="no names"):
        lasso.fit([3, 3, 3], weights={"a": 0, "b": 1, "c": 2}, lam=1)


def test_a_chain_asks_for_an_order():
    for call in (fused.fit, fused.reduce):
        with pytest.raises(cse.InputError, match=r"order of the classes.*'middle'.*ordered=True"):
            call(data=FRAME, classes=WORDS[STEP], **LEVELS)
    assert len(joint.fit(data=FRAME, classes=WORDS[STEP], **LEVELS).theta) == 3
    assert len(fused.fit(data=FRAME, classes=WORDS[STEP % 2], **LEVELS).theta) == 2
    assert len(fused.fit(data=dict(zip(WORDS, PARTS)), **LEVELS).theta) == 3


@pytest.mark.parametrize(
    ("penalty", "fewest"),
    [
        ("sum(abs(theta[k-1,i,j] - theta[k,i,j]) for i != j)", 3),
        ("sum(abs(theta[c,i,j] - theta[d,i,j]) for c < d and i != j)", None),
        ("sum(abs(theta[c,i,j] - theta[d,i,j]) for c != d and i != j)", None),
        ("sum(abs(theta[c+1,i,j] - 2 * theta[c,i,j]) for i != j)", 2),
        ("sum(abs(theta[c,i,j] - theta[0,i,j]) for i != j)", 2),
        ("sum(abs(theta[c,i,j]) for i != j and c > 0)", 2),
        ("sum(abs(theta[c,i,j]) for i < j)", None),
    ],
)
def test_the_need_for_an_order_is_derived(penalty, fewest):
    program = cse.compile(
        "estimator e {\n input x : stack(m, symmetric(p)) from correlation\n param lam >= 0\n"
        f" generator sum_squares(theta) / 2\n symmetry switching\n support dual(lam * {penalty})\n}}"
    )
    assert program.program.signature.input.ordered_from == fewest


def test_a_series_of_classes_aligns_with_the_rows():
    wanted, labels = joint.fit(data=PARTS, **LEVELS).theta, pd.Series(STEP)
    shuffled = FRAME.sample(frac=1, random_state=0)
    for data, classes in ((shuffled, labels), (FRAME, labels[::-1]), (shuffled, labels.to_dict())):
        assert_allclose(joint.fit(data=data, classes=classes, **LEVELS).theta, wanted, atol=1e-7)
    with pytest.raises(cse.InputError, match="index of the classes lacks row 89"):
        joint.fit(
            data=FRAME.add_prefix("r", axis=0), classes=labels.add_prefix("r").rename({"r89": "s"}), **LEVELS
        )


def test_values_for_each_class_align():
    x = {word: part.corr() for word, part in zip(WORDS, PARTS)}
    weights = {"high": 3, "low": 1, "middle": 2}
    wanted = joint.fit(x, class_weights=[1, 2, 3], **LEVELS).theta
    assert_allclose(joint.fit(x, class_weights=weights, **LEVELS).theta, wanted)
    scores = [
        joint.select(x, n=n, lam=[0.5, 0.1], lam2=0.05).selection.scores
        for n in ([10, 200, 3000], pd.Series({"high": 3000, "low": 10, "middle": 200}))
    ]
    assert_allclose(*scores)


@pytest.mark.parametrize("width", [3, 2001])
def test_a_constant_column_names_its_class(width):
    data = np.random.default_rng(0).normal(size=(90, width))
    data[STEP == 2, 1] = 5
    with pytest.raises(cse.InputError, match=r"Class 'high'.*constant in column 1"):
        joint.fit(data=data, classes=WORDS[STEP], **LEVELS)


def test_words_as_spins():
    spins = FRAME > 0
    words = spins.map({True: "correct", False: "incorrect"}.get)
    wanted = cse.statistic(spins, "covariance of spins")
    for data in (spins.assign(b=words.b), words.assign(a=spins.a.map({True: "yes", False: "no"}))):
        with pytest.raises(cse.InputError, match=r"'b'.*'correct', 'incorrect'.*ordered category"):
            cse.load("ising").fit(data=data, lam=0.1)
    ordered = pd.Categorical(words.b, ["incorrect", "correct"], ordered=True)
    for data in (words, spins.assign(b=ordered)):
        assert_allclose(cse.statistic(data, "covariance of spins"), wanted)


def test_durations():
    seconds = RNG.permutation(1000)[:90] + 0.5
    durations = pd.to_timedelta(seconds, unit="s")
    for column in (durations, pd.Series(durations.to_pytimedelta(), dtype=object)):
        assert_allclose(cse.statistic(FRAME.assign(t=column), "rows"), FRAME.assign(t=seconds))
    for text in (durations.astype(str), [f"{s // 60:.0f}:{s % 60:04.1f}" for s in seconds]):
        with pytest.raises(cse.InputError, match=r"'t'.*not numeric"):
            cse.statistic(FRAME.assign(t=text))


@pytest.mark.parametrize("name", ["spearman", "kendall", "normal_scores"])
def test_ordered_categories_have_ranks(name):
    data = FRAME.assign(k=pd.Categorical(WORDS[STEP], WORDS, ordered=True))
    assert_allclose(cse.statistic(data, name), cse.statistic(FRAME.assign(k=STEP), name))
    with pytest.raises(cse.InputError, match=r"ordered categories.*spearman"):
        cse.statistic(data)
