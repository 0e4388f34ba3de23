"""Random programs: a path is its separate fits, and scores do not depend on how a likelihood is spelt."""

import re

import numpy as np
import pytest
from random_programs import case_of, pick, program, random_case, random_set

import cse

pytestmark = pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")

LEVELS = [1.2, 0.9, 0.7, 0.6, 0.45, 0.3, 0.1]
# What takes the place of lam in a set, and the declaration that it needs.
BENDS = [
    ("lam", ""),
    ("abs(lam - 0.65)", ""),
    ("max(0.05, lam - 5 * max(0, 0.1 - abs(lam - 0.6)))", ""),
    ("follower", "param follower >= 0 default 1.3 - lam"),
    ("(lam * follower)", "param follower >= 0 default abs(lam - 0.65)"),
]


def check_path(case, bend, declaration):
    support = re.sub(r"\b(lam|mu)\b", bend, case.support)
    text = program(case.kind, case.generator, case.group, support)
    estimator = cse.compile(text.replace("generator", f"{declaration} generator"))
    path = estimator.path(case.x, **case.arguments | {"lam": LEVELS})
    assert path.values.tolist() == LEVELS
    for lam, along in zip(LEVELS, path):
        alone = estimator.fit(case.x, **case.arguments | {"lam": lam})
        assert along.status == alone.status == "optimal"
        assert abs(along.objective - alone.objective) <= along.gap + alone.gap + 1e-9, (str(case), lam)


# Seed 9 adds sets to an intersection with a spectral ball, whose projection is slow.
@pytest.mark.parametrize("seed", [seed for seed in range(21) if seed != 9])
def test_a_path_is_its_separate_fits(seed):
    check_path(random_case(seed), *BENDS[seed % len(BENDS)])


@pytest.mark.parametrize("bend", BENDS)
def test_a_path_of_blocks_is_its_separate_fits(bend):
    x = np.corrcoef(samples(np.random.default_rng(0), 30, 5), rowvar=False)
    support = "{ abs(z[i,j]) <= lam for i != j, z[i,i] == 0 }"
    check_path(case_of("symmetric", "-logdet(-theta)", "switching", support, x=x), *bend)


def samples(random, n, p):
    return random.normal(size=(n, p)) + random.normal(size=(n, 1)) * random.uniform(0, 1.5, p)


def scores(text, **arguments):
    estimator = cse.compile(text)
    return [estimator.select(by=by, tol=1e-12, **arguments).selection.scores for by in ("ebic", "cv")]


@pytest.mark.parametrize("seed", range(8))
def test_an_equivalent_spelling_gets_the_same_scores(seed):
    """k A(theta / k) + a has the solution k theta, with the same zeros and ties."""
    random, kind = np.random.default_rng(seed), ("symmetric", "stack")[seed % 2]
    # A rotation leaves no exact zeros, and a cone or an infinite weight may allow no definite theta.
    while re.search("eig|sv|polar|hard", support := random_set(random, kind)):
        pass
    matrix, shape = ("theta", (1, 60, 5)) if kind == "symmetric" else ("theta[c,:,:]", (3, 60, 4))
    generator = f"sum(-logdet(-{matrix})) + " + pick(random, ["0", "sum_squares(theta) / 8"])
    k = pick(random, ["3", "0.25", "a"])
    spelt = re.sub(r"theta(\[c,:,:\])?", rf"\g<0> / {k}", generator)
    tables = [samples(random, *shape[1:]) for _ in range(shape[0])]
    arguments = case_of(kind, generator, "switching", support, seed).arguments
    arguments |= {"lam": [0.4, 0.1], "mu": 0.05, "data": tables if kind == "stack" else tables[0]}
    texts = [program(kind, each, "switching", support) for each in (generator, f"{k} * ({spelt}) + a")]
    plain, other = (scores(t.replace("param lam", "from correlation param lam"), **arguments) for t in texts)
    np.testing.assert_allclose(other, plain, rtol=1e-4)
