import pytest
from language_helpers import VOCABULARY, estimator, read, show

from cse.dsl.program import HUBER, LOGSUMEXP, Vocabulary
from cse.errors import SpecError

SYMMETRIC = "symmetric(p)"
STACK = "stack(m, symmetric(p))"
GROUPS = "param groups : partition(p, k)"
BAND = "param k : int >= 0"


@pytest.mark.parametrize(
    ("space", "extra", "support"),
    [
        (SYMMETRIC, "", "z[i,j] <= lam for i < j, diag(z) == 0"),
        (SYMMETRIC, "", "z[i,j] <= lam for i > j, trace(2 * z) == 0"),
        (SYMMETRIC, "", "eig(z) <= lam"),
        (SYMMETRIC, "", "norm(z[i,:]) <= lam"),
        (SYMMETRIC, BAND, "z[i,j] == 0 for abs(i - j) <= k, z[i,j] free for abs(i - j) > k"),
        (SYMMETRIC, "param w : graph(p)", "z[i,j] == 0 for w[i,j] > 0, z[i,j] free for w[i,j] == 0"),
        (SYMMETRIC, GROUPS, "norm(z[g,h]) <= lam for g in groups and h in groups and g <= h"),
        (STACK, "", "norm(z[:,i,j]) <= lam for i != j, diag(z[c,:,:]) == 0"),
        ("vector(n)", "", "z[0] == 0, z[i+1] <= lam"),
        ("vector(n)", "", "z[i-1] <= lam, z[i] == 0 for i == n - 1"),
        ("vector(n)", "", "z[i] - z[i+7] <= lam"),
        ("vector(n)", "param k : int >= 1", "z[0] == 0, z[i] <= lam for i * k >= 1"),
        ("vector(2)", "", "z[0] + z[1] <= lam"),
        ("vector(1000000000)", "", "z[i] <= lam"),
        ("matrix(n, d)", "", "sum(abs(z[i,j])) <= lam for j"),
    ],
)
def test_a_set_that_mentions_every_entry_is_accepted(space, extra, support):
    assert list(read(estimator(support, space=space, extra=extra))) == ["e"]


@pytest.mark.parametrize(
    ("space", "extra", "support", "entry"),
    [
        (SYMMETRIC, "", "diag(z) == 0", "z[i,j] for i != j"),
        (SYMMETRIC, "", "trace(z) <= lam", "z[i,j] for i != j"),
        (SYMMETRIC, "", "z[i,i] == 0, z[i,i+1] <= lam", "z[0,2]"),
        (SYMMETRIC, BAND, "z[i,j] == 0 for abs(i - j) < k, z[i,j] free for abs(i - j) > k", "z[i,i]"),
        (SYMMETRIC, GROUPS, "z[g,g] == 0 for g in groups", "z[0,1]"),
        (STACK, "", "norm(z[:,i,j]) <= lam for i != j", "z[c,i,i]"),
        (STACK, "", "z[0,i,j] <= lam", "z[1,0,0]"),
        ("matrix(p, p)", "", "z[i,j] <= lam for i <= j", "z[1,0]"),
        ("vector(n)", "", "z[i] <= lam for i < 40", "z[40]"),
        ("vector(n)", "", "z[i] <= lam for lam > 0", "z[0]"),
        ("vector(n)", "", "z[0] + z[1] <= lam", "z[2]"),
        ("vector(n)", "", "dual(0) + 2 * { z[i+1] <= lam }", "z[0]"),
    ],
)
def test_an_unmentioned_entry_is_named(space, extra, support, entry):
    with pytest.raises(SpecError) as caught:
        read(estimator(support, space=space, extra=extra))
    assert f"no constraint mentions `{entry}`" in str(caught.value)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"generator": "sum(z)"}, "`z` cannot appear in the generator"),
        ({"generator": "0 subject to theta == inf"}, "no finite value"),
        ({"generator": "sum(max(theta - inf, 0))"}, "infinite everywhere"),
        ({"generator": "max(lam)"}, "two or more"),
        ({"generator": "norm(theta, 0.5)"}, "order of a norm"),
        ({"generator": "sum(theta[n])"}, "cannot be an index"),
        ({"generator": "sum(theta[2*i])"}, "a subscript is"),
        ({"generator": "theta[-1]"}, "outside an axis"),
        ({"generator": "theta[3]", "space": "vector(3)"}, "outside an axis"),
        ({"generator": "sum(theta[i] for j > 0)"}, "`j` is not declared"),
        ({"generator": "sum(theta[i] for theta[i] > 0)"}, "cannot appear in a condition"),
        ({"generator": "sum(theta / (1 - 1))"}, "divides by zero"),
        ({"generator": "sqrt(-1)"}, "not a real number"),
        ({"generator": "huber(lam, 1)"}, "first argument"),
        ({"generator": "huber(theta, norm(theta))"}, "only the first argument"),
        ({"generator": "0 subject to theta[i] free"}, "only to entries of `z`"),
        ({"generator": "0 subject to lam <= 1"}, "does not involve `theta`"),
        ({"generator": "trace(inv(theta))", "space": SYMMETRIC}, "only in an output"),
        ({"generator": "ising(theta, lam)", "space": SYMMETRIC}, "constant vector"),
        ({"generator": "logdet(theta)", "space": STACK}, "needs a matrix"),
        ({"generator": "logdet(theta[:,0,:])", "space": STACK}, "needs a symmetric matrix"),
        ({"generator": "sum(X @ theta)", "extra": "param X : matrix(n, d)"}, "cannot multiply"),
        (
            {"generator": "sum(theta * B)", "space": STACK, "extra": "param B : symmetric(p)"},
            "cannot combine",
        ),
        ({"support": "dual(norm(z))"}, "`z` cannot appear in `dual`"),
        ({"support": "dual(abs(theta))"}, "must be a number"),
        ({"support": "-2 * { z <= 1 }"}, "negative number"),
        ({"support": "{ z <= 1 } - { z <= 1 }"}, "cannot be applied to a set"),
        ({"support": "{ z <= 1 } + lam"}, "expected a set"),
        ({"support": "sorted_bal(lam)"}, "Did you mean 'sorted_ball'"),
        ({"support": "sorted_ball(lam, 1)"}, "takes 1 argument"),
        ({"support": "z[i] != 0"}, "convex"),
        ({"support": "z[g] <= size(g)"}, "runs over groups"),
        ({"support": "z[g] <= 1 for g in lam"}, "not a partition"),
        ({"extra": "output a = b  output b = theta"}, "`b` is not declared"),
        ({"extra": "output a = z"}, "cannot appear in an output"),
        ({"extra": "output edges = theta"}, "attribute of every fit"),
        ({"extra": "param _a"}, "underscore"),
        ({"extra": "param a <= b  param b"}, "cannot appear in a bound"),
        ({"extra": "param a > 1 <= 1"}, "no value"),
        ({"extra": "param k : int default 1.5"}, "whole number"),
        ({"extra": "param w : vector(n) from class_sizes"}, "stack"),
        ({"extra": "param w : vector(n) from neighbours"}, "graph"),
        ({"space": "vector(0)"}, "a size is"),
        ({"space": "graph(n)"}, "not a space"),
        ({"space": f"{STACK} from correlation weighted by lam"}, "one weight for each class"),
    ],
)
def test_refusals(parts, cause):
    with pytest.raises(SpecError) as caught:
        read(estimator(**parts))
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("generator", "expected"),
    [
        ("sum(theta[i]) * sum(theta[i])", "(sum(theta[i] over i < n) * sum(theta[i] over i < n))"),
        ("sum(sum(theta[i]) * theta[i])", "sum((sum(theta[i]) * theta[i]) over i < n)"),
        ("sum(sum(theta[i] * theta[j]) for j)", "sum(sum((theta[i] * theta[j]) over i < n) over j < n)"),
        ("sum(i * theta[1 + i - 3])", "sum((#i * theta[i-2]) over i < n)"),
        ("-lam^2^-1 - 1 - 2", "(((-(lam ^ (2 ^ (-1)))) - 1) - 2)"),
    ],
)
def test_index_ownership_and_precedence(generator, expected):
    assert show(read(estimator(generator=generator))["e"].generator.formula) == expected


def test_a_named_set_equals_its_expansion():
    named = read("set box(r) = { abs(z[i]) <= r }\n" + estimator("box(2 * lam)"))
    assert named == read(estimator("abs(z[i]) <= 2 * lam"))


def test_an_inlined_output_captures_no_index():
    outputs = "output total = sum(theta[i])  output spread = sum(theta[i] - total)"
    spread = read(estimator(extra=outputs))["e"].outputs[1].value
    assert show(spread) == "sum((theta[i_1] - sum(theta[i] over i < n)) over i_1 < n)"


NO_EXTENSIONS = Vocabulary(VOCABULARY.groups)


@pytest.mark.parametrize(("name", "built_in"), [("huber", HUBER), ("logsumexp", LOGSUMEXP)])
def test_an_atom_hides_a_newer_function(name, built_in):
    arguments = ("theta", "lam") if name == "huber" else ("theta",)
    text = estimator(generator=f"sum({name}({', '.join(arguments)}))")
    registered = Vocabulary(VOCABULARY.groups, atoms={name: len(arguments)})
    assert read(text, vocabulary=NO_EXTENSIONS)["e"].generator.formula.body.function == built_in
    assert read(text, vocabulary=registered)["e"].generator.formula.body.function == name


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("huber(theta)", "takes 2 arguments"),
        ("huber(lam, theta)", "must be a constant"),
        ("huber(theta, 0)", "positive and finite"),
        ("huber(theta, inf)", "positive and finite"),
    ],
)
def test_huber_needs_a_threshold(call, cause):
    with pytest.raises(SpecError, match=cause):
        read(estimator(generator=f"sum({call})"), vocabulary=NO_EXTENSIONS)
