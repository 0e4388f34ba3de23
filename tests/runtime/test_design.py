import pickle

import numpy as np
import pytest
import scipy.sparse

from cse.errors import InputError
from cse.runtime.core.design import Design
from cse.runtime.core.problem import pose
from cse.runtime.core.signature import Declaration, Signature

SIGNATURE = Signature(
    Declaration("y", "vector", ("n",)),
    (Declaration("trials", "vector", ("n",), default=lambda params: 1.0),),
    design=Declaration("X", "matrix", ("n", "p")),
    has_intercept=True,
    unknown=Declaration("theta", "vector", ("p",)),
)
FORMS = [np.ascontiguousarray, np.asfortranarray, scipy.sparse.csc_array]
rng = np.random.default_rng(0)
X, Y, WEIGHTS = rng.normal(size=(30, 4)) * (rng.random((30, 4)) < 0.6), rng.normal(size=30), rng.random(30)


@pytest.mark.parametrize("form", [*FORMS, np.float32])
def test_a_design_is_bound_in_place(form):
    matrix = form(X)
    problem = pose(SIGNATURE, Y, {"X": matrix, "sample_weight": WEIGHTS}, 1e-9)
    held = problem.params._design.matrix
    assert np.shares_memory(*((held.data, matrix.data) if scipy.sparse.issparse(held) else (held, matrix)))
    np.testing.assert_allclose(problem.x.dense(), X.T @ (WEIGHTS * Y), atol=1e-6)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(problem.with_values(a=1).params)).X, X, atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_standardising_is_weighted_and_works_in_any_units(form):
    units = np.array([1e-200, 1, 1e200, 1e6])
    matrix = np.column_stack([X * units, X[:, 0] + 1e9, np.full(30, -0.1), np.zeros(30)])
    deviation = np.sqrt(np.cov(X.T, aweights=WEIGHTS, ddof=0).diagonal())
    scale = Design(form(matrix), weights=WEIGHTS).standardised().scale
    np.testing.assert_allclose(scale, [*(deviation * units), deviation[0], 0.1, 1], rtol=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_a_missing_entry_is_named(form):
    matrix = X.copy()
    matrix[7, 2] = np.nan
    with pytest.raises(InputError, match=r"X\[7, 2\] is nan.*'c'"):
        Design(form(matrix), labels="abcd").standardised()


def test_other_rows_are_standardised_on_themselves():
    design = Design(X, True, offset=Y, weights=None).standardised()
    problem, rows = (
        pose(SIGNATURE, Y, {"X": design, "trials": WEIGHTS}, 1e-9),
        np.array([3, 3, *range(9, 20)]),
    )
    params = problem.on_rows(SIGNATURE, rows).params
    np.testing.assert_allclose(params.X, X[rows] / X[rows].std(axis=0))
    assert params.n == 13
    np.testing.assert_array_equal(
        [params.y, params._design.offset, params.trials], [Y[rows], Y[rows], WEIGHTS[rows]]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "the design X needs a value"),
        ({"X": X[1:]}, "X has 29 rows, but the response has 30"),
        ({"X": X[:, 0]}, "reshape"),
        ({"X": X, "sample_weight": -WEIGHTS}, r"sample_weight\[0\].*negative"),
        ({"X": X, "sample_weight": 0}, "0 in every row"),
        ({"X": X, "offset": Y[1:]}, "each of 30 rows"),
        ({"X": X, "offset": np.nan}, r"offset\[0\] is nan"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        pose(SIGNATURE, Y, arguments, 1e-9)
