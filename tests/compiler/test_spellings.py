"""Equivalent ways to write a generator or a set reach one normal form."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import sympy

import cse
from cse.compiler.extensions import registry
from cse.compiler.forms.generators import normal_generator
from cse.compiler.forms.pieces import Opaque
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import normal_set
from cse.dsl.diagnostics import Source
from cse.dsl.loader import read_programs

VECTOR, SYMMETRIC, MATRIX, STACK = "vector(p)", "symmetric(p)", "matrix(p, d)", "stack(m, symmetric(p))"

GENERATORS = [
    (
        VECTOR,
        "sum_squares(theta) / 2",
        "0.5 * norm(theta)^2",
        "norm(theta, 2)^2 / 2",
        "sum(theta[i]^2 / 2)",
        "sum(theta^2) / 2",
        "sum(theta[i] * theta[i]) / 2",
        "sum(abs(theta[i])^2) / 2",
        "sum_squares(-theta) / 2",
        "sum_squares(theta / 2) * 2",
        "norm(theta / 2)^2 * 2",
        "-(-sum_squares(theta)) / 2",
        "sum_squares(theta) / 4 + sum(theta^2) / 4",
        "sum_squares(theta) - norm(theta)^2 / 2",
        "norm(theta) * norm(theta) / 2",
        "(norm(theta) / 2)^2 * 2",
        "sqrt(sum_squares(theta))^2 / 2",
    ),
    (
        VECTOR,
        "lam * sum(cosh(theta)) + lam * sum(w * theta^2)",
        "lam * (sum(cosh(theta)) + sum(w[i] * theta[i]^2))",
        "lam * sum(cosh(theta[i]) + w[i] * theta[i]^2)",
        "sum(lam * (cosh(-theta) + w * theta^2))",
    ),
    (
        VECTOR,
        "sum(theta[i]^2) + lam * sum(abs(theta))",
        "sum_squares(theta) + norm(lam * theta, 1)",
        "sum(theta^2 + lam * max(theta, -theta))",
    ),
    (
        VECTOR,
        "sum_squares(theta) subject to abs(theta[i]) <= lam",
        "sum_squares(theta) subject to -lam <= theta <= lam",
        "sum_squares(theta) subject to norm(theta, inf) <= lam",
        "sum_squares(theta) subject to max(abs(theta)) <= lam",
        "sum_squares(theta) subject to max(theta) <= lam, min(theta) >= -lam",
    ),
    (
        SYMMETRIC,
        "sum_squares(theta) + trace(theta)",
        "sum(theta[i,j]^2) + sum(theta[i,i])",
        "sum(theta[i,j]^2 for i != j) + sum(theta[i,i]^2 + theta[i,i])",
        "2 * sum(theta[i,j]^2 for i < j) + sum_squares(diag(theta)) + sum(diag(theta))",
        "norm(theta)^2 - trace(-theta)",
        "sum(sum(theta[i,j]^2 for j) for i) + sum(theta[i,j] for i == j)",
    ),
    (
        SYMMETRIC,
        "-logdet(-theta)",
        "-sum(log(eig(-theta)))",
        "sum(-log(-eig(theta)))",
        "-logdet(-(-(-theta)))",
        "-logdet(0 - theta)",
        "-logdet(-theta) subject to eig(theta) <= 0",
    ),
    (
        SYMMETRIC,
        "0 subject to 0 <= eig(theta) <= 1, trace(theta) == lam",
        "0 subject to eig(theta) >= 0, eig(-theta) >= -1, sum(theta[i,i]) == lam",
        "0 subject to 0 <= eig(theta) <= 1, lam == sum(eig(theta))",
        "0 subject to 0 <= eig(theta) <= 1, sum(diag(theta)) - lam == 0",
        "0 subject to min(eig(theta)) >= 0, max(eig(theta)) <= 1, 2 * trace(theta) == 2 * lam",
    ),
    (
        MATRIX,
        "sum_squares(theta)",
        "sum(sum_squares(theta[i,:]))",
        "sum(norm(theta[:,j])^2)",
    ),
]

SETS = [
    (
        VECTOR,
        "abs(z[i]) <= lam",
        "-lam <= z[i] <= lam",
        "z <= lam, -z <= lam",
        "abs(-z) <= lam",
        "2 * abs(z[i]) <= 2 * lam",
        "z[i]^2 <= lam^2",
        "norm(z, inf) <= lam",
        "2 * norm(z, inf) <= 2 * lam",
        "max(abs(z)) <= lam",
        "max(z[i], -z[i]) <= lam",
        "lam * { abs(z[i]) <= 1 }",
        "{ abs(z[i]) <= lam / 2 } + { abs(z[i]) <= lam / 2 }",
        "dual(lam * norm(theta, 1))",
        "dual(norm(lam * theta, 1))",
        "lam * dual(sum(abs(theta)))",
        "dual(sum(lam * abs(-theta[i])))",
        "dual(-(-lam) * sum(max(theta, -theta)))",
        "dual(lam * sum(max(theta, 0)) - lam * sum(min(theta, 0)))",
    ),
    (
        VECTOR,
        "abs(z[i]) <= lam * w[i]",
        "dual(lam * sum(w * abs(theta)))",
        "dual(lam * norm(w * theta, 1))",
        "dual(sum(abs(lam * w[i] * theta[i])))",
    ),
    (
        VECTOR,
        "norm(z) <= lam",
        "sum_squares(z) <= lam^2",
        "sqrt(sum(z[i]^2)) <= lam",
        "dual(lam * norm(theta))",
        "dual(norm(-lam * theta))",
        "dual(lam * sqrt(sum_squares(theta)))",
        "dual(lam * sum(theta[i] * theta[i])^0.5)",
    ),
    (
        VECTOR,
        "norm(z, 1) <= lam",
        "sum(abs(z[i])) <= lam",
        "dual(lam * norm(theta, inf))",
        "dual(lam * max(abs(theta)))",
    ),
    (
        VECTOR,
        "norm(z[g]) <= lam for g in groups",
        "dual(lam * sum(norm(theta[g]) for g in groups))",
        "dual(sum(lam * sqrt(sum_squares(theta[g])) for g in groups))",
    ),
    (VECTOR, "z[i] <= 0", "-z >= 0", "max(z) <= 0", "polar(theta >= 0)", "polar(min(theta) >= 0)"),
    (
        VECTOR,
        "dual(lam * sum(abs(theta[i+1] - theta[i])))",
        "dual(sum(lam * abs(theta[i] - theta[i+1])))",
        "dual(lam * sum(abs(theta[i] - theta[i-1])))",
        "dual(lam / 2 * sum(abs(2 * theta[i+1] - 2 * theta[i])))",
    ),
    (
        VECTOR,
        "dual(lam * sum(abs(theta[i+1] - theta[i]))) + { abs(z) <= 1 }",
        "{ abs(z) <= 1 } + lam * dual(sum(abs(theta[i+1] - theta[i])))",
        "dual(norm(theta, 1) + lam * sum(abs(theta[i+1] - theta[i])))",
    ),
    (
        SYMMETRIC,
        "abs(z[i,j]) <= lam for i != j, z[i,i] == 0",
        "abs(z[i,j]) <= lam for i < j, diag(z) == 0",
        "dual(lam * sum(abs(theta[i,j]) for i != j))",
        "dual(2 * lam * sum(abs(theta[i,j]) for i > j))",
    ),
    (
        MATRIX,
        "sv(z) <= lam",
        "max(sv(z)) <= lam",
        "norm(sv(z), inf) <= lam",
        "dual(lam * sum(sv(theta)))",
        "dual(lam * norm(sv(theta), 1))",
    ),
    (
        STACK,
        "norm(z[:,i,j]) <= lam",
        "sum_squares(z[:,i,j]) <= lam^2",
        "dual(lam * sum(norm(theta[:,i,j])))",
        "dual(lam * sum(sqrt(sum_squares(theta[:,i,j]))))",
    ),
]


def context_of(space, generator="sum_squares(theta)", support="z == 0"):
    text = f"""estimator e {{ input x : {space} param lam >= 0 param w : vector(p) >= 0
        param groups : partition(p, G) generator {generator} symmetry none support {support} }}"""
    return ProgramContext(read_programs(Source("e.cse", text), registry.vocabulary(), None)["e"])


def generator_form(space, text):
    context = context_of(space, generator=text)
    form = normal_generator(context, context.program.generator)
    assert not form.opaque
    entrywise, spectral = (
        replace(term, formula=term.formula.map(sympy.expand_mul), spans=())
        for term in (form.entrywise, form.spectral)
    )
    return replace(form, entrywise=entrywise, spectral=spectral, clauses=(), constants=())


def set_form(space, text):
    context = context_of(space, support=text)
    pieces = normal_set(context, context.program.support)
    assert not any(isinstance(piece, Opaque) for piece in pieces)
    return pieces


def pairs(families):
    cases = [(space, first, other) for space, first, *others in families for other in others]
    return pytest.mark.parametrize(("space", "first", "other"), cases, ids=[case[2] for case in cases])


@pairs(GENERATORS)
def test_generators(space, first, other):
    assert generator_form(space, other) == generator_form(space, first)


@pairs(SETS)
def test_sets(space, first, other):
    assert set_form(space, other) == set_form(space, first)


def test_different_sets_have_different_forms():
    assert len({set_form(space, first) for space, first, *_ in SETS}) == len(SETS)


X, W = np.array([3.0, -2.0, 0.4, -0.1]), np.array([0.5, 1.0, 2.0, 4.0])


@pytest.mark.parametrize(
    ("text", "constraint"),
    [
        ("norm(theta, inf) <= w", lambda t: cp.abs(t) <= W.min()),
        ("max(theta) <= w", lambda t: t <= W.min()),
        ("norm(w * theta, inf) <= 1", lambda t: cp.abs(t) <= 1 / W),
        ("1 - 2 * min(theta) <= 2", lambda t: t >= -0.5),
        ("max(theta - w) <= 0", lambda t: t <= W),
    ],
)
@pytest.mark.filterwarnings("ignore::cse.errors.FallbackWarning", "ignore::cse.errors.ConvergenceWarning")
def test_a_bound_on_the_largest_entry(text, constraint):
    estimator = cse.compile(f"""estimator e {{ input x : vector(n) param w : vector(n) > 0
        generator sum_squares(theta) / 2 subject to {text} symmetry none support z == 0 }}""")
    theta = cp.Variable(4)
    cp.Problem(cp.Minimize(cp.sum_squares(theta - X)), [constraint(theta)]).solve(cp.CLARABEL)
    np.testing.assert_allclose(estimator.fit(X, w=W).theta, theta.value, atol=1e-4)


def test_a_parameter_may_share_its_name_with_a_symbol_of_the_algebra():
    estimator = cse.compile("""estimator e { input x : vector(n) param t > 0 param j >= 0 param y : vector(n)
        generator t * sum_squares(theta) / 2 symmetry signs support abs(z[i]) <= j * norm(y) }""")
    expected = np.sign(X) * np.maximum(np.abs(X) - 0.1 * np.linalg.norm(W), 0) / 2
    np.testing.assert_allclose(estimator.fit(X, t=2, j=0.1, y=W).theta, expected)
    assert "norm(y, 2)" in estimator.explain()
