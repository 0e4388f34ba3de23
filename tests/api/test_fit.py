import copy
import pickle
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import cse
from cse import store
from cse.runtime.parallel.threads import single_threaded_blas

NAMES = list("abcde")


@pytest.fixture(scope="module")
def glasso():
    return cse.load("graphical_lasso")


@pytest.fixture
def table():
    values = np.random.default_rng(0).normal(size=(200, 5))
    values[:, 2] += values[:, 0]
    values[:, 4] -= values[:, 1]
    return pd.DataFrame(values * [1, 2, 3, 4, 5], columns=NAMES)


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_outputs_and_their_names(glasso, table):
    fit = glasso.fit(data=table, lam=0.3)
    sd = table.std(ddof=0).to_numpy()
    np.testing.assert_allclose(fit.precision, -fit.theta / np.outer(sd, sd))
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(fit.precision), atol=1e-12)
    assert np.array_equal(fit.sparse("precision").toarray(), fit.precision)
    pd.testing.assert_frame_equal(fit.frame("precision"), pd.DataFrame(fit.precision, NAMES, NAMES))
    edges, r = fit.edges(), table.corr()
    assert edges[["source", "target"]].to_numpy().tolist() == [["a", "c"], ["b", "e"]]
    np.testing.assert_allclose(edges.weight, [r.a.c - 0.3, r.b.e + 0.3], atol=1e-6)
    assert fit.labels[0] == fit.labels[2] != fit.labels[1] == fit.labels[4] != fit.labels[3]
    assert (fit.reduction.kind, fit.solver, fit.params["lam"]) == ("SLT", "log-det", 0.3)


def test_samples_and_their_statistic_agree(glasso, table):
    x = cse.statistic(table, "correlation")
    pd.testing.assert_frame_equal(x, table.corr())
    pd.testing.assert_frame_equal(
        glasso.fit(x, lam=0.3).edges(), glasso.fit(data=table, lam=0.3).edges(), rtol=1e-9
    )
    whole = glasso.fit(x, lam=0.3, reduce=False)
    assert whole.reduction.kind == "none"
    assert whole.objective == pytest.approx(glasso.fit(x, lam=0.3).objective)


def test_labelled_parameters_are_aligned(glasso, table):
    weights = pd.DataFrame(1.0, NAMES, NAMES)
    weights.loc["a", "c"] = weights.loc["c", "a"] = np.inf
    fit = glasso.fit(data=table, lam=0.3, weights=weights.iloc[::-1, [1, 0, 3, 2, 4]])
    assert fit.edges().source.tolist() == ["b"]
    with pytest.raises(cse.InputError, match="'a' is in only one"):
        glasso.fit(data=table, lam=0.3, weights=weights.rename(columns={"a": "q"}))


def test_series_keeps_its_index():
    fit = cse.load("lasso").fit(pd.Series([3.0, -0.5], ["u", "v"]), lam=1)
    assert fit.frame("theta").theta.to_dict() == {"u": 2, "v": 0}


def test_unknown_output(glasso, table):
    fit = glasso.fit(data=table, lam=0.3)
    with pytest.raises(AttributeError, match="Did you mean 'precision'"):
        fit.precison  # noqa: B018
    with pytest.raises(cse.InputError, match="Did you mean 'precision'"):
        fit.frame("precison")


@pytest.mark.parametrize(
    "option",
    [
        {"tol": 0},
        {"tol": np.nan},
        {"tol": np.inf},
        {"max_iter": 1.5},
        {"time_limit": -1},
        {"reduce": "no"},
        {"reduce": np.ones(2)},
        {"backend": "scs"},
        {"missing": "drop"},
        {"statistic": "corelation"},
        {"statistic": ["correlation"]},
        {"lam": -1},
        {"lam": "0.3"},
        {"lam": [0.1, 0.2]},
        {"lam": 1j},
        {"lam": np.complex128(1j)},
        {"lam": None},
        {"weights": np.ones((4, 4))},
        {"weights": "ones"},
        {"x": np.eye(5)},
    ],
    ids=str,
)
def test_bad_arguments(glasso, table, option):
    with pytest.raises(cse.InputError):
        glasso.fit(**{"data": table, "lam": 0.3, **option})


@pytest.mark.parametrize("size", [4, 300_000])
@pytest.mark.parametrize("name", ["lasso", "nonnegative", "isotonic"])
@pytest.mark.parametrize("reduce", [True, False])
def test_results_do_not_alias_the_input(name, size, reduce):
    x = np.arange(1.0, size + 1)
    fit = cse.load(name).fit(x, reduce=reduce, **({"lam": 0} if name == "lasso" else {}))
    assert np.array_equal(fit.theta, x)
    assert not any(np.shares_memory(x, array) for array in (fit.theta, fit.z, fit.reduction.x))


def test_a_fit_outlives_changes_to_its_arguments_and_results(glasso, table):
    x, sd = table.corr().to_numpy(copy=True), np.arange(1.0, 6)
    expected, fit = (glasso.fit(x, lam=0.01, sd=sd, reduce=False) for _ in range(2))
    precision, z = expected.precision.copy(), expected.z.copy()
    x[:] = sd[:] = fit.theta[:] = 1
    assert np.array_equal(fit.precision, precision) and np.array_equal(fit.z, z)


def test_a_large_input_that_changed_is_noticed(glasso):
    x = np.eye(600)
    fit = glasso.fit(x, lam=0.1)
    x[0, 0] = 2
    with pytest.raises(cse.InputError, match="has changed"):
        fit.z  # noqa: B018


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("graphical_lasso", {"lam": 0.1}),
        ("sparse_covariance", {"lam": 0.3, "eps": 0.1}),
        ("isotonic", {}),
        ("nonnegative", {}),
    ],
)
def test_pickles_open_in_another_process(name, params, tmp_path):
    values, estimator = np.random.default_rng(0).normal(size=(200, 140)), cse.load(name)
    x = np.corrcoef(values, rowvar=False) if params else values[0]
    fit = estimator.fit(x, **params)
    (tmp_path / "saved").write_bytes(pickle.dumps((estimator, fit, x, params)))
    code = """
import pickle
estimator, fit, x, params = pickle.load(open("saved", "rb"))
print(abs(estimator.fit(x, **params).theta - fit.theta).max(), fit.z.sum(), len(fit.frame()))
"""
    assert list(map(float, python(code, cwd=tmp_path))) == pytest.approx([0, fit.z.sum(), 140])
    assert np.array_equal(copy.deepcopy(fit).theta, fit.theta)


def test_errors_pickle(glasso):
    for attempt in (lambda: cse.compile("estimator {"), lambda: glasso.fit(np.ones((2, 2)), lam=0)):
        with pytest.raises(cse.Error) as refusal:
            attempt()
        assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)


def test_cvxpy_backend(glasso, table):
    reference, native = (glasso.fit(data=table, lam=0.3, backend=name) for name in ("cvxpy", "native"))
    assert (reference.solver, reference.reduction.kind) == ("cvxpy", "none")
    np.testing.assert_allclose(reference.precision, native.precision, atol=1e-4)


HEAVY = "\nimport sys; print(*[name for name in {} if name in sys.modules])"
COMPILER = HEAVY.format(("lark", "sympy", "cvxpy"))


def test_emitted_module_works_alone(glasso, tmp_path):
    (tmp_path / "solver.py").write_text(glasso.source)
    code = "import solver; print(solver.solve([[5, 1.5], [1.5, 1]], lam=0.2).z[0, 1])"
    assert python(code + COMPILER, cwd=tmp_path) == ["0.2"]


def test_cached_fit_needs_no_compiler():
    code = "import cse; print(cse.load('graphical_lasso').fit([[2]], lam=1).status)" + COMPILER
    python(code)
    assert python(code) == ["optimal"]


def test_check_needs_no_numba(tmp_path, monkeypatch):
    monkeypatch.setenv("CSE_CACHE_DIR", str(tmp_path))
    code = "from cse.cli import main; main(['check', 'graphical_lasso'], standalone_mode=False); print('end')"
    assert python(code + HEAVY.format(("numba", "cvxpy")))[-1] == "end"


@pytest.mark.parametrize(
    "text", ["ends in a backslash \\", "\\N{x} \\x \\u12", "''' + str(1 / 0) + '''", "{1 / 0} %s"]
)
def test_program_text_stays_text(text):
    estimator = cse.compile(f"""
        estimator plain {{
          "{text}"
          input x : vector(n)  # \"\"\"; 1 / 0
          generator sum_squares(theta) / 2  # \"\"\"; 1 / 0
          symmetry signs
          support abs(z[i]) <= 1  # \"\"\"; 1 / 0
        }}""")
    assert estimator.fit([3.0]).theta.tolist() == [2]
    assert estimator.description == text and text in estimator.module.__doc__


def test_cached_program_keeps_and_follows_its_imports(tmp_path):
    (tmp_path / "main.cse").write_text("""
        import "sets.cse"
        estimator shrink {
          input x : vector(n)
          generator sum_squares(theta) / 2
          symmetry signs
          support Band(1)
        }""")
    for factor in (1, 2):
        (tmp_path / "sets.cse").write_text(f"set Band(r) = {{ abs(z[i]) <= {factor} * r }}")
        for backend in ("native", "cvxpy"):
            fit = cse.load(tmp_path / "main.cse").fit([5.0], backend=backend)
            assert fit.theta == pytest.approx([5 - factor])


def test_damaged_cache_entry_is_rebuilt():
    key = store.digest("a damaged entry")
    artefact = cse.load("lasso").artefact
    store.keep(key, artefact)
    assert store.fetch(key) == artefact
    for damage in ("", "[]", "3", '{"sources": []}'):
        store._entry(key).write_text(damage)
        assert store.fetch(key) is None


def test_overlapping_fits_give_blas_its_threads_back():
    entered, leave = threading.Event(), threading.Event()

    def other_fit():
        with single_threaded_blas():
            entered.set()
            leave.wait()

    with threadpool_limits(2, user_api="blas"):
        before, thread = threadpool_info(), threading.Thread(target=other_fit)
        with single_threaded_blas():
            thread.start()
            entered.wait()
        leave.set()
        thread.join()
        assert threadpool_info() == before


def test_an_estimator_pickled_by_another_version_is_compiled_again(monkeypatch):
    outdated = cse.Estimator(replace(cse.load("lasso").artefact, module="from cse.runtime import gone"))
    with monkeypatch.context() as earlier:
        earlier.setattr("cse.store.runtime_digest", lambda: "another")
        stored = pickle.dumps(outdated)
    assert pickle.loads(stored).fit([3.0, 0.5], lam=1).theta.tolist() == [2, 0]
