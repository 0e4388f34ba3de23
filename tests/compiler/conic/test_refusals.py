import subprocess
import sys

import numpy as np
import pytest
import scs
from conic_programs import LOGDET, OFF_DIAGONAL, SQUARES, correlation, program

from cse.compiler.conic import NoConicForm
from cse.compiler.conic.solve import solve
from cse.errors import InputError, LimitError, NoSolutionError

GRAPHICAL_LASSO = program("symmetric(p)", LOGDET, OFF_DIAGONAL, "lam >= 0")


@pytest.mark.parametrize(
    ("generator", "named"),
    [
        ("sum(theta[i] * sinh(theta[i]))", r"`sinh\(theta\[i\]\)`"),
        ("sum(exp(theta[i]) * theta[i]^2)", r"`exp\(theta\[i\]\) \* theta"),
        ("sum(cosh(theta[i]) - theta[i]^2 / 2)", r"`theta\[i\]\^2`"),
        ("sum(theta[i]^4 + theta[i]^3 + theta[i]^2)", "odd power"),
        ("huber(theta, 1)", "give `huber` a cvxpy form"),
    ],
)
def test_expressions_with_no_form_are_named(generator, named):
    with pytest.raises(NoConicForm, match=named):
        solve(program("vector(n)", generator, "z[i] == 0"), np.ones(2), {"n": 2}, declared={"huber": None})


@pytest.mark.parametrize(
    ("generator", "support", "cause"),
    [
        ("sum(abs(theta[i]))", "abs(z[i]) <= 1", "unbounded"),
        (f"{SQUARES} subject to theta[i] >= 1", "z[i] >= 0", "cannot all hold"),
        (f"{SQUARES} subject to theta[i] >= 1, sum(theta) <= 1", "z[i] == 0", "cannot all hold"),
        (SQUARES, "2 <= z[i] <= 1", "cannot all hold"),
    ],
)
def test_problems_with_no_solution(generator, support, cause):
    with pytest.raises(NoSolutionError, match=cause):
        solve(program("vector(n)", generator, support), np.full(2, 3.0), {"n": 2})


def test_an_ising_diagonal_that_spins_cannot_have():
    with pytest.raises(NoSolutionError, match="unbounded"):
        solve(program("symmetric(p)", "ising(theta)", "z[i,j] == 0"), 0.9 * np.eye(3), {"p": 3})


def test_a_singular_input_is_not_reported_as_solved():
    with pytest.raises(NoSolutionError):
        solve(GRAPHICAL_LASSO, np.ones((3, 3)), {"p": 3, "lam": 0})


@pytest.mark.parametrize(
    ("generator", "p", "solver"),
    [
        ("ising(theta)", 30, None),
        (LOGDET, 3000, None),
        (LOGDET, 120, "CLARABEL"),
        ("sum(exp(eig(theta)))", 200, None),
    ],
)
def test_large_problems_are_refused_with_an_estimate(generator, p, solver):
    with pytest.raises(LimitError, match="GB"):
        solve(program("symmetric(p)", generator, "z[i,j] == 0"), np.eye(p), {"p": p}, solver=solver)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
@pytest.mark.parametrize("limit", [{"max_iter": 2}, {"time_limit": 0}])
def test_limits_stop_the_solver_quietly(solver, limit, capfd):
    answer = solve(GRAPHICAL_LASSO, correlation(5), {"p": 5, "lam": 0.1}, solver=solver, **limit)
    assert not answer.converged
    assert answer.theta.shape == (5, 5)
    assert capfd.readouterr() == ("", "")


def test_an_unknown_solver():
    with pytest.raises(InputError, match="Did you mean 'CLARABEL'"):
        solve(GRAPHICAL_LASSO, np.eye(2), {"p": 2, "lam": 0}, solver="clarbel")


def test_the_error_can_be_imported_without_cvxpy():
    check = "import sys, cse.compiler.conic; sys.exit('cvxpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_ctrl_c_inside_scs_is_not_taken_for_a_failure(monkeypatch):
    monkeypatch.setattr(scs, "solve", lambda *_, **__: {"info": {"status_val": scs.SIGINT}})
    with pytest.raises(KeyboardInterrupt):
        solve(GRAPHICAL_LASSO, np.eye(2), {"p": 2, "lam": 0}, solver="SCS")
