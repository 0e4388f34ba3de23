"""Each published estimator, at a small size, against a cvxpy model written by hand."""

import re

import published
import pytest


def assert_agrees(name, natural):
    estimator, case = published.load(name, natural=natural)
    fit, model = estimator.fit(**case.arguments), case.model()
    model.problem.solve(solver="CLARABEL")
    optimum, _ = model.score()
    # The reference is only so accurate.
    slack = 2e-7 * max(abs(optimum), case.scale)
    assert fit.objective == pytest.approx(optimum, abs=10 * slack, rel=estimator.program.tol)
    assert fit.objective - fit.gap <= optimum + slack <= fit.objective + 2 * slack
    if not model.lifted:
        objective, violation = model.score_fit(fit)
        assert objective == pytest.approx(fit.objective, abs=slack) and violation < 1e-7
    assert fit.status == "optimal"
    rough = estimator.fit(**case.arguments, tol=1e-2)
    assert rough.objective - rough.gap <= optimum + slack <= rough.objective + 2 * slack


@pytest.mark.filterwarnings("ignore::cse.errors.FallbackWarning")
@pytest.mark.parametrize("name", sorted(path.stem for path in published.GALLERY.glob("*.cse")))
def test_gallery(name):
    assert_agrees(name, natural=True)


def test_the_index_and_the_cases_cover_the_gallery():
    listed = re.findall(r"\]\((\w+)\.cse\)", (published.GALLERY / "README.md").read_text(encoding="utf-8"))
    assert (
        sorted(listed) == sorted(published.CASES) == sorted(p.stem for p in published.GALLERY.glob("*.cse"))
    )


@pytest.mark.skipif(not published.PLAIN.exists(), reason="no plain spellings beside the checkout")
@pytest.mark.filterwarnings("ignore::cse.errors.FallbackWarning")
@pytest.mark.parametrize("name", published.ALIASES.values())
def test_plain_spelling(name):
    assert_agrees(name, natural=False)
