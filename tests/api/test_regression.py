import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import cse
from cse.errors import DataWarning, InputError

rng = np.random.default_rng(0)
# Singles hold these numbers exactly.
X = np.round(rng.normal(size=(80, 5)) * 16) / 16 * (rng.random((80, 5)) < 0.7) * [1, 64, 1 / 64, 1, 1]
ETA = X[:, 0] - X[:, 1] / 64 + 0.3
Y, EVENTS = ETA + rng.normal(size=80), (rng.random(80) < expit(ETA)).astype(float)
KINDS = np.array(["low", "mid", "high"])[np.digitize(Y, [-0.5, 1])]
TABLE = pd.DataFrame(X, [f"s{i}" for i in range(80)], list("abcde"))
WEIGHTS, OFFSET = rng.integers(0, 4, 80), rng.normal(size=80) / 2
PROGRAM = """estimator own {{
  input y : vector(n) from response
  design X : matrix(n, p) from features with intercept
  param lam >= 0
  {}
}}"""


def fit(name, *response, **arguments):
    return cse.load(f"{name}_regression").fit(*response, **{"lam": 0.02, "tol": 1e-13} | arguments)


def assert_same(first, second):
    assert_allclose(first.coefficients, second.coefficients, rtol=1e-4, atol=1e-7)
    assert_allclose(first.intercept, second.intercept, rtol=1e-4, atol=1e-7)


def test_golub_has_glmnets_answer(shared):
    golub = np.load(shared / "golub.npz")
    found = fit("logistic", data=golub["data"], response=golub["labels"], lam=0.05)
    assert found.classes == ("ALL", "AML")
    assert np.count_nonzero(found.coefficients) == 21
    assert found.intercept == pytest.approx(-3.51716, abs=1e-4)
    assert found.objective / 72 == pytest.approx(0.273288365, abs=1e-8)


def test_coefficients_are_in_the_datas_units():
    found = fit("linear", data=TABLE.assign(y=Y), response="y", lam=0)
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(80)]), Y)[0]
    assert_allclose([*found.coefficients, found.intercept], expected, rtol=1e-5)
    assert_allclose(found.theta, found.coefficients * X.std(axis=0))
    assert found.frame()["coefficients"].to_dict() == dict(zip("abcde", found.coefficients))


@pytest.mark.parametrize(("name", "y"), [("linear", Y), ("logistic", EVENTS), ("multinomial", KINDS)])
def test_whole_weights_equal_repeated_rows(name, y):
    rows = np.repeat(np.arange(80), WEIGHTS)
    weighted = fit(name, data=TABLE.assign(w=WEIGHTS), response=y, sample_weight="w", lam2=0.1)
    repeated = fit(name, data=X[rows], response=y[rows], lam2=0.1)
    assert_allclose(weighted.theta, repeated.theta, atol=1e-5)
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-5)
    assert weighted.objective == pytest.approx(repeated.objective)


def test_every_form_of_design_agrees(tmp_path):
    np.save(tmp_path / "X.npy", X)
    forms = [np.asfortranarray(X), X.astype(np.float32), np.load(tmp_path / "X.npy", mmap_mode="r"), TABLE]
    forms += [scipy.sparse.csr_array(X), scipy.sparse.csc_matrix(X), X.repeat(2, axis=1)[:, ::2], X.tolist()]
    forms += [TABLE.astype(pd.SparseDtype(float, 0))]
    plain, standardised = fit("logistic", EVENTS, X=X), fit("logistic", data=X, response=EVENTS)
    for form in forms:
        assert_same(fit("logistic", EVENTS, X=form), plain)
        assert_same(fit("logistic", data=form, response=EVENTS), standardised)
        assert_allclose(plain.predict(form), expit(X @ plain.coefficients + plain.intercept))


@pytest.mark.parametrize("form", [np.float32, pd.DataFrame, scipy.sparse.csc_array])
def test_a_design_is_not_copied(form):
    values = np.random.default_rng(1).normal(size=(1000, 4000))
    values[np.abs(values) < 1] = 0
    design, y = form(values), values[:, 0]
    for arguments in ({"X": design, "y": y}, {"data": design, "response": y}):
        fit("linear", lam=0.3, **arguments)
        tracemalloc.start()
        fit("linear", lam=0.3, **arguments)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < (values.nbytes / 2 if form is np.float32 else values.nbytes)


def test_labels_align():
    weights, y = np.array([0, 1, 2, 3, 4.0]), pd.Series(Y, TABLE.index)
    backwards = {
        "weights": pd.Series(weights, TABLE.columns)[::-1],
        "offset": pd.Series(OFFSET, y.index)[::-1],
    }
    plain = {"weights": weights, "offset": OFFSET}
    assert_same(fit("linear", y[::-1], X=TABLE, **backwards), fit("linear", Y, X=X, **plain))
    assert_same(
        fit("linear", data=TABLE, response=y[::-1], **backwards), fit("linear", data=X, response=Y, **plain)
    )


@pytest.mark.parametrize(
    "labels",
    [
        np.where(EVENTS, "Yes", "no "),
        np.where(EVENTS, "ill", "Healthy").tolist(),
        EVENTS > 0,
        pd.Categorical(np.where(EVENTS, "case", "control"), ["control", "case"]),
        pd.Categorical(EVENTS + 1),
    ],
)
def test_two_labels_become_0_and_1(labels):
    expected = fit("logistic", data=X, response=EVENTS)
    assert_same(fit("logistic", data=TABLE.assign(y=labels), response="y"), expected)
    assert_same(fit("logistic", data=X, response=labels), expected)


def test_classes_become_indicator_columns():
    found = fit("multinomial", data=TABLE.assign(kind=KINDS), response="kind")
    assert found.classes == ("high", "low", "mid") == tuple(found.frame("coefficients").columns)
    indicators = pd.get_dummies(pd.Series(KINDS, TABLE.index))
    assert_same(fit("multinomial", data=TABLE.join(indicators), response=list(indicators)), found)
    assert_allclose(found.predict(TABLE), softmax(X @ found.coefficients + found.intercept, axis=1))
    assert list(found.frame("intercept").index) == list(found.classes)


def test_columns_are_chosen_and_incomplete_rows_left_out():
    table = TABLE.assign(y=Y, o=OFFSET, note="text")
    table.loc["s0", "a"], table.loc["s1", "y"], table.loc["s2", "o"] = -999, np.nan, np.nan
    options = {"data": table, "response": "y", "offset": "o", "na_values": [-999]}
    expected = fit("linear", data=X[3:, :4], response=Y[3:], offset=OFFSET[3:])
    for choice in ({"exclude": ["e", "note"]}, {"columns": list("abcd")}):
        with pytest.warns(DataWarning, match="Left out 3 of 80 rows"):
            assert_same(fit("linear", **options, **choice, missing="complete"), expected)
    with pytest.raises(InputError, match=r"3 of 80 rows, first at row 0 \('s0'\), in column 0 \('a'\)"):
        fit("linear", **options, exclude="note")


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_columns_without_names_go_by_position(form):
    table = form(np.column_stack([Y, X]))
    found = fit("linear", data=table, response=0, exclude=[5])
    assert_same(found, fit("linear", data=X[:, :4], response=Y))
    assert_allclose(found.predict(table), found.predict(X[:, :4]))


def test_constant_and_duplicate_columns_and_wild_units():
    plain = fit("logistic", data=X, response=EVENTS)
    wild = np.column_stack(
        [X * [1e-150, 1e150, 1, 1, 1] + [0, 0, 0, 1e7, 0], X[:, 0], np.full(80, 1e9), X[:, 0] * 0]
    )
    found = fit("logistic", data=wild, response=EVENTS)
    assert not found.coefficients[-2:].any()
    assert_allclose(found.predict(wild), plain.predict(X), atol=1e-5)


def test_new_rows_are_matched_by_name_even_after_pickling():
    table = TABLE.assign(y=np.round(np.exp(Y / 2)), o=OFFSET)
    found = fit("poisson", data=table, response="y", offset="o")
    expected = np.exp(X @ found.coefficients + found.intercept + OFFSET)
    for each in (found, pickle.loads(pickle.dumps(found))):
        assert_allclose(each.predict(table.iloc[:, ::-1].assign(note="text")), expected)
        assert_allclose(each.predict(X[:1], offset=OFFSET[:1]), expected[:1])
        assert (each.summary(), repr(each.reduction)) == (found.summary(), repr(found.reduction))
        assert_allclose(each.z, found.z)
    for rows, message in [
        (table.drop(columns="c"), "lack a column.*'c'"),
        (TABLE, "lack the offset"),
        (X[:, 1:], "4 columns, but the design had 5"),
        (table.assign(b=np.nan), "is nan.*'b'"),
    ]:
        with pytest.raises(InputError, match=message):
            found.predict(rows)


def test_a_pickle_leaves_the_design_behind():
    design = np.random.default_rng(2).normal(size=(2000, 50))
    found = fit("linear", design[:, 0], X=design)
    assert len(pickle.dumps(found)) < design.nbytes / 10


@pytest.mark.parametrize(
    ("body", "mean"),
    [
        ("generator sum(log(1 + exp(eta[i])))\n support abs(z[j]) <= n * lam, sum(z) == 0", expit),
        ("generator sum(huber(eta, 1))\n support abs(z[j]) <= n * lam, sum(z) == 0", lambda t: t.clip(-1, 1)),
        ("loss sum(abs(y - eta))\n support abs(z[j]) <= n * lam", lambda eta: eta),
    ],
)
@pytest.mark.filterwarnings("ignore:no dual bound")
def test_the_general_solvers_predict(body, mean):
    found = cse.compile(PROGRAM.format(body)).fit(
        data=TABLE, response=EVENTS, sample_weight=WEIGHTS, lam=0.02
    )
    assert found.coefficients.any()
    for each in (found, pickle.loads(pickle.dumps(found))):
        assert_allclose(each.predict(TABLE[:7]), mean(X[:7] @ found.coefficients + found.intercept))


def test_a_parameter_for_each_row_is_given_again():
    body = (
        "param m : vector(n) > 0\n generator sum(m[i] * log(1 + exp(eta[i])))\n support abs(z[j]) <= n * lam"
    )
    found = cse.compile(PROGRAM.format(body)).fit(EVENTS * 2, X=X, m=WEIGHTS + 2, lam=0.02)
    assert_allclose(found.predict(X[:2], m=[5, 7]), [5, 7] * expit(X[:2] @ found.theta + found.intercept))
    with pytest.raises(InputError, match="pass m="):
        found.predict(X)
    own, trials = cse.compile(PROGRAM.format(body)), pd.Series(WEIGHTS + 2, TABLE.index)
    with pytest.warns(DataWarning, match="Left out 1 "):
        found = own.fit(
            data=TABLE, response=[np.nan, *EVENTS[1:]], m=trials[::-1], missing="complete", lam=0.02
        )
    assert_same(found, own.fit(data=X[1:], response=EVENTS[1:], m=WEIGHTS[1:] + 2, lam=0.02))


def test_the_pseudolikelihood_finds_couplings_of_rare_items():
    couplings = np.diag([0.6, 0.0, 0.4, -0.3, 0.5], 1)
    couplings += couplings.T
    fields, states = -1.2 + couplings.sum(axis=1), np.array(list(itertools.product([-1.0, 1], repeat=6)))
    chances = softmax(states @ fields + np.sum(states @ couplings * states, axis=1) / 2)
    spins = states[np.random.default_rng(3).choice(64, 100_000, p=chances)]
    items = pd.DataFrame(spins > 0, columns=list("uvwxyz"))
    assert items.mean().max() < 0.2
    found = cse.load("ising_pseudolikelihood").fit(data=items, lam=1e-4)
    assert_allclose(found.couplings, couplings, atol=0.05)
    assert_allclose(found.fields, fields, atol=0.1)
    assert tuple(found.edges().nlargest(1, "weight").iloc[0])[:2] == ("u", "v")
    assert list(found.centrality().index) == list("uvwxyz")
    assert_allclose(found.predict(items[:1]), np.tanh(spins[:1] @ found.theta + found.intercept))


def test_plots_name_the_columns():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    found = fit("linear", data=TABLE, response=Y, lam=0.3)
    assert [label.get_text() for label in found.plot(figure.add_subplot()).get_yticklabels()] == ["b", "a"]
    path = cse.load("linear_regression").path(data=TABLE, response=Y, lam=[0.5, 0.3])
    assert {text.get_text() for text in path.plot(figure.add_subplot()).get_legend().get_texts()} == {
        "a",
        "b",
    }
    assert_same(path[1], found)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("linear", {"data": TABLE}, "name the response"),
        ("linear", {"data": TABLE, "response": "z"}, "no column 'z'"),
        ("linear", {"data": TABLE, "response": Y[1:]}, "79 values, but the data has 80"),
        ("linear", {"data": TABLE, "response": ["a", "b"]}, "one response, but there are 2"),
        ("linear", {"data": TABLE, "response": ["1", "2", "3", "4o"] * 20}, "'4o' at row 3"),
        ("linear", {"data": TABLE, "response": Y, "sample_weight": "a"}, "must not be negative"),
        ("linear", {"data": TABLE, "response": Y, "X": X}, "not both"),
        ("linear", {"x": TABLE, "response": "a"}, "a table goes in data="),
        ("linear", {"x": X, "y": Y}, "y is given twice.*design as X="),
        ("linear", {"y": Y}, "y and X="),
        ("linear", {"y": Y, "X": X[1:]}, "79 rows"),
        ("linear", {"y": Y, "X": X, "offset": "a"}, "names a column"),
        ("linear", {"y": Y, "X": TABLE.assign(c=np.nan)}, r"X\[0, 2\] is nan.*'c'"),
        ("linear", {"y": Y, "X": TABLE.assign(c=np.nan), "backend": "cvxpy"}, r"X\[0, 2\] is nan"),
        ("linear", {"y": Y * np.nan, "X": X}, r"y\[0\] is nan"),
        ("logistic", {"data": TABLE, "response": KINDS}, "3 labels.*multinomial_regression"),
        ("logistic", {"data": TABLE, "response": ["ill"] * 80}, "only the label 'ill'"),
        ("logistic", {"data": TABLE, "response": EVENTS + 1}, "is 2"),
        ("multinomial", {"data": TABLE, "response": Y}, "80 different values"),
    ],
)
def test_bad_input_is_named(name, arguments, message):
    with pytest.raises(InputError, match=message):
        fit(name, **arguments)


@pytest.mark.parametrize(
    ("data", "options", "rows"),
    [
        (X, {"response": Y, "columns": [2, 0, 1, 4, 3]}, X),
        (pd.DataFrame(X), {"response": Y}, pd.DataFrame(X).iloc[:, ::-1]),
        (pd.DataFrame(X).iloc[:, ::-1], {"response": Y}, pd.DataFrame(X)),
        (pd.DataFrame(np.c_[Y, X]), {"response": 0}, pd.DataFrame(np.c_[Y, X])),
        (np.c_[Y, X], {"response": 0}, pd.DataFrame(X)),
    ],
)
def test_numbered_columns_are_matched_at_prediction(data, options, rows):
    expected = fit("linear", data=X, response=Y).predict(X)
    assert_allclose(fit("linear", data=data, **options).predict(rows), expected, atol=1e-5)


@pytest.mark.parametrize("held", [np.asarray, pd.DataFrame])
def test_an_offset_in_a_numbered_column_is_read_from_the_new_rows(held):
    table, plain = np.c_[X, Y, OFFSET], fit("linear", data=X, response=Y, offset=OFFSET)
    found = fit("linear", data=held(table), response=5, offset=[6])
    assert_allclose(found.predict(held(table[:1])), plain.predict(X[:1], offset=OFFSET[:1]), atol=1e-5)


def test_a_response_that_is_still_in_the_table_is_refused():
    table = TABLE.assign(y=Y)
    with pytest.raises(InputError, match="also the column 'y'"):
        fit("linear", data=table, response=table["y"])
    assert fit("linear", data=table, response=table["y"], exclude="y").names == tuple("abcde")
    assert fit("linear", data=table, response=table["y"].shift(fill_value=0)).names == tuple("abcdey")


def test_conditions_count_rows_without_their_weights():
    program = PROGRAM.format("loss sum((y[i] - eta[i])^2 for i < n - 10) / 2  support abs(z[j]) <= lam")
    found = cse.compile(program).fit(Y, X=X, sample_weight=WEIGHTS, lam=1, tol=1e-13)
    assert_same(
        found, fit("linear", Y[:70], X=X[:70], sample_weight=WEIGHTS[:70], lam=1 / WEIGHTS[:70].sum())
    )


def test_a_false_symmetry_is_refused_with_a_design():
    program = PROGRAM.format("generator sum_squares(eta) / 2  symmetry signs  support abs(z[j]) <= lam")
    with pytest.raises(cse.errors.SpecError, match="not invariant under `signs`"):
        cse.compile(program)


def test_a_generator_that_reads_the_response_does_not_predict():
    program = PROGRAM.format("generator sum((1 + y[i]) * exp(eta[i]))  support abs(z[j]) <= lam")
    with pytest.raises(InputError, match="depends on the response y"):
        cse.compile(program).fit(EVENTS, X=X, lam=1).predict(X)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_units_whose_squares_do_not_fit_in_a_double_are_refused(unit):
    with pytest.raises(InputError, match=r"'b'.*Change its units"):
        fit("logistic", data=TABLE * [1, unit, 1, 1, 1], response=EVENTS)
