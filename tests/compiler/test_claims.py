"""False claims are refused with evidence, unprovable ones as unproved, and true ones are accepted."""

import ast
import re

import numpy as np
import pytest
from random_programs import SPACES, parsed, program

import cse
from cse.compiler.planning.plan import make_plan

NOT_CONVEX = [
    ("vector", "sum(theta[i]^3)"),
    ("vector", "sum(theta[i]^4 - theta[i]^2)"),
    ("vector", "sum(-log(theta[i]^2))"),
    ("vector", "sum(-log(abs(theta[i])))"),
    ("vector", "sum(-log(cosh(theta[i]) - 1))"),
    ("vector", "sum(1 / theta[i]^2)"),
    ("vector", "sum(1 / theta[i])"),
    ("vector", "sum(sqrt(abs(theta[i])))"),
    ("vector", "sum(-sqrt(abs(theta[i])))"),
    ("vector", "sum(log(1 + theta[i]^2))"),
    ("vector", "sum(min(theta[i]^2, 1))"),
    ("vector", "sum(theta[i]^2 - abs(theta[i]))"),
    ("vector", "sum(abs(theta[i]^2 - 1))"),
    ("vector", "sum((abs(theta[i]) - 1)^2)"),
    ("vector", "sum(tanh(theta[i]))"),
    ("vector", "sum(theta[i] * exp(theta[i]))"),
    ("vector", "sum(abs(theta[i])^a)"),
    ("vector", "sum((lam - 1) * theta[i]^2)"),
    ("vector", "sum((i - 1) * theta[i]^2)"),
    ("vector", "sum(theta[i] * theta[i+1])"),
    ("vector", "(norm(theta) - 1)^2"),
    ("vector", "-log(sum_squares(theta))"),
    ("vector", "sqrt(norm(theta))"),
    ("vector", "sum(theta)^3"),
    ("vector", "-log(sum(exp(theta)))"),
    ("vector", "norm(theta) - norm(theta, 1)"),
    ("vector", "0 subject to abs(theta[i]) >= 1"),
    ("vector", "0 subject to norm(theta) >= 1"),
    ("vector", "0 subject to min(theta[i], -theta[i]) <= -1"),
    ("symmetric", "logdet(theta)"),
    ("symmetric", "sum(eig(theta)^3)"),
    ("symmetric", "sum(-log(eig(theta)^2))"),
    ("symmetric", "sum(eig(theta)^2) - 2 * sum_squares(theta)"),
    ("symmetric", "0 subject to sv(theta) >= 1"),
    ("matrix", "sum(-log(sv(theta)))"),
    ("matrix", "sum((sv(theta) - 1)^2)"),
    ("matrix", "0 subject to sum(sv(theta)) >= 2"),
    ("stack", "sum((c - 1) * eig(theta[c,:,:])^2)"),
]
CONVEX = [
    ("vector", "sum(theta[i]^3) subject to theta[i] >= 0"),
    ("vector", "sum(1 / theta[i]) subject to theta[i] >= 1/10"),
    ("vector", "sum(theta[i] * log(theta[i]))"),
    ("vector", "sum(theta[i] * log(theta[i]) + (1 - theta[i]) * log(1 - theta[i]))"),
    ("vector", "sum(-log(1 - theta[i]^2))"),
    ("vector", "sum(-sqrt(1 - theta[i]^2))"),
    ("vector", "sum(-sqrt(theta[i]))"),
    ("vector", "sum(abs(theta[i])^(1 + a))"),
    ("vector", "sum(log(cosh(a * theta[i])))"),
    ("vector", "sum(sqrt(a + theta[i]^2))"),
    ("vector", "sum(log(exp(theta[i]) + exp(-theta[i])))"),
    ("vector", "sum(min(abs(theta[i]), 1)^2 / 2 + max(abs(theta[i]) - 1, 0))"),
    ("vector", "sum(min(abs(theta[i]), a)^2 / 2 + a * max(abs(theta[i]) - a, 0))"),
    ("vector", "sum(theta[i]^2 / 2 - max(abs(theta[i]) - a, 0)^2 / 2)"),
    ("vector", "sum(abs(theta[i]) - log(1 + abs(theta[i])))"),
    ("vector", "sum(theta[i]^4 + theta[i]^3 + theta[i]^2)"),
    ("vector", "sum(exp(theta[i]^2))"),
    ("vector", "sum(theta[i] * sinh(theta[i]))"),
    ("vector", "log(sum(exp(theta)))"),
    ("vector", "norm(theta)^3"),
    ("vector", "sqrt(1 + sum_squares(theta))"),
    ("vector", "sum(log(1 + exp(X @ theta)))"),
    ("symmetric", "sum(eig(theta) * log(eig(theta)))"),
    ("symmetric", "sum(eig(theta)^2) - sum_squares(theta) / 2"),
    ("matrix", "sum(log(cosh(sv(theta))))"),
]
NOT_INVARIANT = [
    ("vector", "signs", "sum(exp(theta[i]))"),
    ("vector", "signs", "sum_squares(theta - w)"),
    ("vector", "signs", "sum_squares(theta) subject to theta[i] >= 0"),
    ("vector", "signs", "sum_squares(theta) subject to -1 <= theta[i] <= 2"),
    ("vector", "signs", "sum_squares(theta) subject to sum(theta) == 0"),
    ("vector", "signs", "sum(theta)^2"),
    ("vector", "signs", "sum((theta[i] - theta[i+1])^2)"),
    ("vector", "signs", "sum_squares(X @ theta)"),
    ("vector", "signs", "norm(max(theta, 0))"),
    ("vector", "signs", "sum(-log(2 - theta[i]))"),
    ("vector", "orthogonal", "sum(theta[i]^4)"),
    ("vector", "orthogonal", "sum(w[i] * theta[i]^2)"),
    ("vector", "orthogonal", "norm(theta, 1)^2"),
    ("vector", "orthogonal", "norm(w * theta)"),
    ("vector", "orthogonal", "sum(norm(theta[g]) for g in groups)"),
    ("vector", "orthogonal", "sum_squares(theta) subject to abs(theta[i]) <= 1"),
    ("vector", "permutations", "sum(w[i] * theta[i]^2)"),
    ("vector", "permutations", "sum(theta[i]^2 for i > 0)"),
    ("vector", "permutations", "sum(abs(theta[i] - theta[i+1]))"),
    ("vector", "permutations", "sum(max(theta[i] - theta[j], 0) for i < j)"),
    ("vector", "permutations", "norm(theta - w)"),
    ("vector", "permutations", "sum(norm(theta[g]) for g in groups)"),
    ("vector", "permutations", "sum_squares(X @ theta)"),
    ("vector", "permutations", "sum_squares(theta) subject to theta[0] == 0"),
    ("symmetric", "signs", "-logdet(theta)"),
    ("symmetric", "signs", "sum_squares(theta) + trace(theta)"),
    ("symmetric", "signs", "sum(exp(theta[i,i]))"),
    ("symmetric", "signs", "sum(sv(theta))"),
    ("symmetric", "switching", "sum(exp(theta[i,j]))"),
    ("symmetric", "switching", "-logdet(theta + w)"),
    ("symmetric", "switching", "sum_squares(theta) subject to theta[i,j] >= 0"),
    ("symmetric", "switching", "sum(sum(theta[i,:])^2)"),
    ("symmetric", "orthogonal", "sum(theta[i,j]^2 for i != j)"),
    ("symmetric", "orthogonal", "-logdet(theta) subject to diag(theta) <= 3"),
    ("symmetric", "orthogonal", "sum(w[i,i] * theta[i,i])"),
    ("matrix", "row_column_signs", "sum(exp(theta[i,j]))"),
    ("matrix", "row_column_signs", "sum(abs(theta[i,j] + theta[i,j+1]))"),
    ("matrix", "orthogonal", "sum(norm(theta[i,:]))"),
    ("matrix", "orthogonal", "sum(norm(theta[:,j]))"),
    ("matrix", "orthogonal", "sum(j * theta[i,j]^2)"),
    ("matrix", "permutations", "sum(sv(theta - w))"),
    ("stack", "signs", "sum((theta[c,i,j] - theta[c+1,i,j])^2)"),
    ("stack", "orthogonal", "sum(norm(theta[:,i,j]))"),
]
INVARIANT = [
    ("vector", "signs", "sum(log(1 + exp(theta[i])) - theta[i] / 2)"),
    ("vector", "signs", "sum(norm(theta[g]) for g in groups)^2"),
    ("vector", "signs", "sum_squares(theta) subject to -w[i] <= theta[i] <= w[i]"),
    ("vector", "signs", "sum_squares(theta) subject to mask[i] * abs(theta[i]) <= 1"),
    ("vector", "signs", "sum(-log(1 - theta[i]) - log(1 + theta[i]))"),
    ("vector", "permutations", "log(sum(exp(theta)))"),
    ("vector", "permutations", "sum((theta[i] - theta[j])^2 for i != j)"),
    ("vector", "orthogonal", "exp(norm(theta))"),
    ("symmetric", "switching", "-logdet(theta) subject to diag(theta) == 1"),
    ("symmetric", "orthogonal", "norm(eig(theta), inf)"),
    ("symmetric", "orthogonal", "trace(theta)^2"),
    ("matrix", "permutations", "sum(norm(theta[i,:])^3)"),
    ("stack", "switching", "sum((theta[c,i,j] - theta[c+1,i,j])^2)"),
    ("stack", "orthogonal", "sum_squares(theta)"),
]


def plan(kind, generator, group="none", support=None):
    support = support or f"abs(z{SPACES[kind].entry}) <= lam"
    return make_plan(parsed(program(kind, generator, group, support)))


def refusal(*parts):
    with pytest.raises(cse.SpecError) as caught:
        plan(*parts)
    return str(caught.value)


def shown_points(message):
    return [np.array(ast.literal_eval(text)) for text in re.findall(r"theta = (\[[-\d.,\[\] ]*\])", message)]


@pytest.mark.parametrize(("kind", "generator"), NOT_CONVEX)
def test_false_convexity_is_refused_with_a_counterexample(kind, generator):
    message = refusal(kind, generator)
    assert "is not convex" in message
    assert len(shown_points(message)) == 2


@pytest.mark.parametrize(("kind", "generator"), CONVEX)
def test_true_convexity_is_proved(kind, generator):
    assert plan(kind, generator).claims[0].holds


@pytest.mark.parametrize(("kind", "group", "generator"), NOT_INVARIANT)
def test_false_symmetry_is_refused_with_a_counterexample(kind, group, generator):
    message = refusal(kind, generator, group)
    assert f"is not invariant under `{group}`" in message
    assert len(shown_points(message)) == 2


@pytest.mark.parametrize(("kind", "group", "generator"), INVARIANT)
def test_true_symmetry_is_proved(kind, group, generator):
    assert plan(kind, generator, group).claims[1].holds


@pytest.mark.parametrize(
    ("support", "cause"),
    [
        ("abs(z[i]) >= lam", "not convex"),
        ("norm(z) == 1", "not convex"),
        ("dual(-norm(theta))", "not convex"),
        ("dual(sum(min(theta[i], 0)))", "not convex"),
        ("dual(sum(sqrt(abs(theta[i])))^2)", "not convex"),
        ("dual(sum_squares(theta))", "not sublinear"),
        ("dual(norm(theta) + 1)", "not sublinear"),
        ("dual(norm(theta - w))", "not sublinear"),
        ("polar(theta[i] >= 1)", "not a cone"),
        ("polar(theta[i] * theta[i+1] >= 0)", "not convex"),
        ("(lam - mu) * { abs(z[i]) <= 1 }", "may be negative"),
    ],
)
def test_bad_sets_are_refused(support, cause):
    assert cause in refusal("vector", "sum_squares(theta)", "none", support)


def test_the_counterexample_to_convexity_is_one():
    first, second = shown_points(refusal("vector", "sum(log(1 + theta[i]^2))"))
    middle, *ends = (np.log1p(theta**2).sum() for theta in ((first + second) / 2, first, second))
    assert middle > np.mean(ends) + 1e-6


def test_the_counterexample_to_symmetry_is_one():
    before, after = shown_points(refusal("vector", "sum(exp(theta[i]))", "signs"))
    assert np.array_equal(np.abs(before), np.abs(after))
    assert abs(np.exp(before).sum() - np.exp(after).sum()) > 1e-6


def test_true_claims_with_no_proof_are_called_unproved():
    assert "is unproved" in refusal("vector", "theta[0]^2 + theta[0] * theta[1] + theta[1]^2")
    assert "is unproved" in refusal(
        "vector", "sum(abs(theta[i] - theta[j]) * a^0 for i < j and j > 0)", "permutations"
    )


@pytest.mark.parametrize("formula", ["sqrt(theta[i])^4", "exp(log(theta[i]))^2"])
def test_a_domain_is_not_simplified_away(formula):
    assert "hides a bound" in refusal("vector", f"sum({formula})")
