import pytest
from click.testing import CliRunner

import cse
from cse.cli import main
from cse.dsl.sources import library_names


@pytest.mark.parametrize("name", library_names())
def test_library_agrees(name):
    report = cse.load(name).verify(trials=2)
    assert report and len(report.trials) == 2, report
    assert report.reduction == "none" or all(trial.bites for trial in report.trials), report


def test_is_seeded():
    lasso = cse.load("lasso")
    assert str(lasso.verify(2, seed=1)) == str(lasso.verify(2, seed=1)) != str(lasso.verify(2, seed=2))


@pytest.mark.parametrize("name", ["lasso", "graphical_lasso"])
def test_catches_a_reduction_that_drops_too_much(name, monkeypatch):
    estimator = cse.load(name)
    reducer = type(estimator.program.reducer)
    true = reducer.reduce
    monkeypatch.setattr(reducer, "reduce", lambda self, p: true(self, p.with_values(lam=1.5 * p.params.lam)))
    report = estimator.verify(4)
    assert not report and "DISAGREE" in str(report)
    result = CliRunner().invoke(main, ["verify", name, "--trials", "4"])
    assert result.exit_code == 1 and "disagree" in result.stdout


def test_catches_a_solver_that_solves_another_problem(monkeypatch):
    estimator = cse.load("lasso")
    true = estimator.program.support
    monkeypatch.setattr(
        estimator.module,
        "support",
        lambda at, given: true(at, type(given)(**{**vars(given), "weights": 1.0})),
    )
    assert not estimator.verify(4)


def vector_program(generator, group, support):
    return cse.compile(
        f"estimator e {{ input x : vector(n) param lam >= 0 generator {generator} "
        f"symmetry {group} support {support} }}"
    )


def test_says_when_there_is_no_cvxpy_form():
    report = vector_program("sum(exp(theta[i]^2) * cosh(theta[i]))", "signs", "abs(z[i]) <= lam").verify(2)
    assert report and "no cvxpy form" in str(report)
    assert all(set(trial.objectives) == {"reduced", "unreduced"} for trial in report.trials)


def test_redraws_inputs_without_a_solution():
    report = vector_program("sum(exp(theta[i]))", "permutations", "polar(theta[i] <= theta[i+1])").verify(4)
    assert report and "redrawn" in str(report)


def test_is_false_when_nothing_has_a_solution():
    report = vector_program("sum(exp(theta[i]))", "none", "z[i] == 100").verify(1)
    assert not report and "not verified" in str(report)


def test_command():
    result = CliRunner().invoke(main, ["verify", "group_lasso", "--trials", "3"])
    assert result.exit_code == 0 and "all 3 trials agree" in result.stdout
