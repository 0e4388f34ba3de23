"""Tables that could be misread are refused, doubtful ones get a note, and ordinary ones pass."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets

import cse
from cse.data.files import read_table

g = cse.load("graphical_lasso")


def noise(n=200, p=5, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(3, 1, (n, p))).add_prefix("v")


def ratings(n=200, p=5, top=6, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).integers(1, top + 1, (n, p))).add_prefix("q")


def rows(data, **options):
    return cse.statistic(data, "rows", **options)


def notes(*x, estimator=g, **arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = estimator.fit(*x, lam=0.3, **arguments)
    assert [str(warning.message) for warning in caught] == fit.summary()["notes"]
    return " ".join(fit.summary()["notes"])


@pytest.mark.parametrize("make", [ratings, noise])
@pytest.mark.parametrize("code", [-99, -9, 99, 999, -999.9, 77, -88])
def test_codes_for_missing_values(make, code):
    gaps = make().mask(np.random.default_rng(1).random((200, 5)) < 0.03)
    coded = gaps.fillna(code)
    for data in (coded, coded.to_numpy(np.float32)):
        with pytest.raises(cse.InputError, match=rf"na_values=\[{code}\] \(--na-values"):
            g.select(data=data)
    assert_allclose(rows(coded, na_values=[code], missing="complete"), gaps.dropna())
    assert_allclose(rows(coded, na_values=[]), coded)


@pytest.mark.parametrize("codes", [[99, 99], [9, 9], [98, 99, 97, 99], [-9, -8, -9], [99, 999, 99, 999]])
def test_codes_in_one_column(codes):
    data = ratings(top=5)
    data.iloc[100 : 100 + len(codes), 2] = codes
    with pytest.raises(cse.InputError, match=r"column 2 \('q2'\).*na_values"):
        rows(data)


@pytest.mark.parametrize("row", [0, 2500, 4999])
def test_codes_and_infinities_anywhere_in_a_tall_array(row):
    data = np.ascontiguousarray(noise(5001, 3))
    for value, message in ((-999, "repeats -999"), (np.inf, f"infinite at row {row}")):
        data[row : row + 2, 1] = value
        with pytest.raises(cse.InputError, match=message):
            rows(data)


def test_real_extremes_pass():
    rng = np.random.default_rng(0)
    tables = [
        (noise() + 100).mask(rng.random((200, 5)) < 0.1, 0),
        ratings(top=8).assign(hours=rng.choice([*range(1, 9), 24], 200)),
        ratings(top=2) * 99 - 99,
        ratings(top=3) - 2,
        ratings(top=9),
        noise().rank(),
        noise().assign(income=rng.choice(100_000, 200, replace=False)),
    ]
    for n, p in [(8, 3), (12, 4), (30, 30), (20, 2000), (300, 40)] * 10:
        tables += [
            rng.negative_binomial(0.2, 0.1, (n, p)),
            np.rint(rng.lognormal(0, 2, (n, p))),
            rng.poisson(0.3, (n, p)),
            rng.integers(1, 6, (n, p)),
            rng.normal(size=(n, p)).round(1),
        ]
    for table in tables:
        assert_allclose(rows(table), table)


@pytest.mark.filterwarnings("ignore::cse.DataWarning")
def test_resamples_and_folds_are_not_judged():
    data = ratings(40)
    data.iloc[0, 0] = 999  # once is an outlier, but resamples repeat it
    assert not g.bootstrap(data=data, lam=0.2, resamples=20).failures


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes", "digits", "linnerud"])
def test_bundled_sets_pass(name):
    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    for frame in (bunch.data, bunch.frame):
        assert_allclose(rows(frame), frame)
        assert_allclose(rows(frame.to_numpy()), frame)
        assert_allclose(rows(frame.to_numpy().T), frame.T)


@pytest.mark.filterwarnings("ignore::cse.DataWarning")
def test_real_tables_pass(shared):
    others = ("pitprops", "senate114_members", "sms", "sms_labels")
    paths = [path for path in shared.iterdir() if path.suffix in (".csv", ".npz") and path.stem not in others]
    assert paths
    for path in paths:
        frame = pd.DataFrame(read_table(path)).select_dtypes("number")
        for data in (frame, frame.to_numpy(), frame.dropna()):
            assert len(cse.statistic(data, "mean", missing="pairwise")) == frame.shape[1]
        if frame.isna().any(axis=None):
            assert len(cse.statistic(frame, missing="pairwise")) == frame.shape[1]


@pytest.mark.parametrize("count", [2, 3])
def test_a_pair_that_shares_few_rows(count):
    data = noise(400)
    data.iloc[200:, 1] = data.iloc[: 200 - count, 3] = np.nan
    message = rf"'v1'.*'v3'.* share {count} of its 400 rows.*exclude="
    with pytest.raises(cse.InputError, match=message):
        g.fit(data=data, lam=0.1, missing="pairwise")
    with pytest.raises(cse.InputError, match=message):
        cse.statistic(data, "kendall", missing="pairwise")
    with pytest.warns(cse.DataWarning):
        assert g.fit(data=data, lam=0.1, missing="pairwise", exclude="v3").theta.shape == (4, 4)


@pytest.mark.parametrize("name", ["PID", "SEQN", "Nummer"])
def test_increasing_integers_come_first(name):
    data = noise(10)
    data.insert(0, name, 7000 + np.arange(10) ** 3)
    for fit in (g.fit, cse.load("low_rank").fit):
        with pytest.raises(cse.InputError, match=rf"{name}.*increasing.*exclude=.*columns="):
            fit(data=data, lam=0.1)
    assert_allclose(rows(data, columns=data.columns), data)
    assert_allclose(rows(data, exclude=name), noise(10))
    assert_allclose(rows(data.to_numpy()), data)
    assert cse.sklearn.Program(g, {"lam": 0.1}).fit(data).theta_.shape == (6, 6)


def test_shuffled_row_numbers_in_any_column():
    with pytest.raises(cse.InputError, match=r"'participant'.*identifier"):
        rows(noise().assign(participant=np.random.default_rng(0).permutation(260)[:200]))


@pytest.mark.parametrize("make", [ratings, noise])
@pytest.mark.parametrize("digits", [2, 17])
@pytest.mark.parametrize("footer", [["mean"], ["sum"], ["std"], ["var"], ["sem"], ["mean", "std", "count"]])
def test_summaries_below_the_samples(make, digits, footer):
    data = make().mask(np.eye(200, 5) > 0)
    data = pd.concat([data, data.agg(footer).round(digits)], ignore_index=True)
    for table in (data, data.to_numpy()):
        with pytest.raises(cse.InputError, match=r"row 200 is the .* of the rows above"):
            g.fit(data=table, lam=0.1, missing="complete")


@pytest.mark.parametrize("scale", [1, 7])
@pytest.mark.parametrize("form", ["zeros", "blanks", "no diagonal", "slip", "rounded"])
def test_matrices_as_samples(scale, form):
    matrix = scale * np.corrcoef(noise(20, 8).T)
    upper = np.triu(np.ones((8, 8), bool), 1)
    data = {
        "zeros": np.tril(matrix),
        "blanks": np.where(upper.T, np.nan, matrix),
        "no diagonal": np.where(upper.T, matrix, np.nan),
        "slip": matrix + 0.01 * np.eye(8, k=7),
        "rounded": np.where(upper, matrix.round(2), matrix),
    }[form]
    with pytest.raises(cse.InputError, match=r"not samples in rows.*--input"):
        g.fit(data=data, lam=0.1, missing="pairwise")


def test_note_on_unequal_variances():
    data = noise() * [1, 1, 10, 1, 1]
    assert "expects correlations" in notes(data.cov())
    assert not notes(data.corr()) + notes(4 * noise().cov()) + notes(data=data)
    with pytest.warns(cse.DataWarning, match="expects correlations"):
        g.path(data.cov(), steps=2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        cse.sklearn.GraphicalLasso(0.1).fit(data)


def test_only_real_counts_get_the_note(shared):
    assert "row totals" in notes(data=read_table(shared / "amgut.csv"))
    assert not notes(data=read_table(shared / "mathmarks.csv"))


def test_note_on_counts_and_proportions():
    rng = np.random.default_rng(0)
    abundance = rng.lognormal(3, 0.5, (100, 20))
    counts = rng.poisson(abundance * rng.lognormal(0, 0.7, (100, 1)))
    shares = counts / counts.sum(axis=1, keepdims=True)
    assert "row totals vary widely" in notes(data=counts)
    assert "row totals vary widely" in notes(data=counts, statistic="spearman")
    assert "proportions" in notes(data=shares.round(3))
    assert "proportions" in notes(data=100 * shares)
    symptoms = np.clip(rng.poisson(rng.lognormal(0, 1, (100, 1)), (100, 9)), 0, 3)
    for data in (
        rng.poisson(abundance),
        ratings(),
        symptoms,
        ratings(100).assign(income=counts[:, 0] * 1000),
    ):
        assert not notes(data=data)


@pytest.mark.parametrize("codes", [[77, 99], [88, 99], [-99, -88, -77], [777, 998, 999]])
def test_codes_do_not_hide_each_other(codes):
    data = ratings()
    data.iloc[10 : 10 + 3 * len(codes), 2] = codes * 3
    with pytest.raises(cse.InputError, match=f"--na-values={','.join(map(str, codes))}"):
        rows(data)


def test_floors_and_percentages_near_100_are_no_codes():
    rng = np.random.default_rng(3)
    floored = 1 + rng.poisson(500, (80, 6)) * (rng.random((80, 6)) < 0.8)
    purity = np.c_[[99.9, 99.9, 99.2, 98.4, 97.1, 96.9], rng.normal(size=6)]
    for data in (floored, purity):
        assert_allclose(rows(data), data)


@pytest.mark.parametrize("code", [-9, -99])
def test_negative_nines_among_percentages(code):
    data = ratings(top=101) - 1
    data.iloc[[70, 90, 120], 1] = code
    with pytest.raises(cse.InputError, match=f"--na-values={code}\\)"):
        rows(data)


def test_sparse_unsorted_participant_numbers_name_the_rows():
    data = noise(30)
    data.insert(0, "Participant", np.random.default_rng(0).choice(90_000, 30, replace=False))
    assert rows(data).index.tolist() == data["Participant"].tolist()
    assert rows(data, columns=["Participant", "v1"]).shape == (30, 2)


def test_a_small_table_of_counts_with_a_row_named_total(tmp_path):
    path = tmp_path / "counts.csv"
    path.write_text("site,a,b\nA,1,0\nB,0,1\nC,1,1\nD,0,0\nE,1,0\nF,0,1\nTotal,3,3\n")
    with pytest.raises(cse.InputError, match="Line 8 holds the totals"):
        read_table(path)
