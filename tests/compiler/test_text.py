"""Descriptions, names and paths from a program stay text."""

import ast

import numpy as np
import pytest

import cse

X = np.array([2.0, -0.25, 1.0])
HOSTILE = [
    "''' + str(1 / 0) + '''",
    "ends in a backslash \\",
    "\\x00 \\N{nothing} \\u12 {braces} %s",
    "a line\nraise SystemExit\n# coding: utf-7",
    "é λ \u2028 \u202e \U0001f600",
]
NAMES = ["np", "functions", "layout", "problem", "range", "lam_", "t", "y", "c"]
NAMES += ["E", "I", "S", "N", "O", "Q", "pi", "oo", "nan", "zoo", "sympy", "Symbol"]
GENERATORS = {"native": "sum_squares(theta) / 2", "cvxpy": "norm(theta)^3"}


def shape_of(estimator):
    """The module's syntax with every string blanked."""
    tree = ast.parse(estimator.artefact.module)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = ""
    return ast.dump(tree)


def described(text, generator, support="abs(z) <= 1"):
    comment = '# """ ' + text.replace("\n", " ")
    return f"""estimator e {{ "{text}" input x : vector(n)
        generator 0 + {comment}
        {generator} symmetry signs support {support} }}"""


@pytest.mark.parametrize("generator", GENERATORS.values())
@pytest.mark.parametrize("text", HOSTILE)
def test_descriptions_and_comments_change_only_strings(text, generator):
    estimator = cse.compile(described(text, generator))
    assert shape_of(estimator) == shape_of(cse.compile(described("plain", generator)))
    assert estimator.module.__doc__.splitlines()[0] == "e: " + " ".join(text.split())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("generator", GENERATORS.values())
@pytest.mark.parametrize("folder", ['a"""b', "it's\nraise SystemExit", "back\\slash\\", "é λ", "pick(np.x)"])
def test_paths_change_only_strings(folder, generator, tmp_path):
    def loaded(name, imported):
        (home := tmp_path / name).mkdir()
        (home / imported).write_text("set box = { abs(z) <= 1 }")
        text = f'import "{imported}"\n' + described("plain", generator, "box")
        (home / f"{name}.cse").write_text(text, encoding="utf-8")
        return cse.load(home / f"{name}.cse")

    hostile, plain = loaded(folder, "'''\\é + 1.cse"), loaded("plain", "sets.cse")
    assert shape_of(hostile) == shape_of(plain)
    np.testing.assert_array_equal(hostile.fit(X).theta, plain.fit(X).theta)


@pytest.mark.parametrize("name", NAMES)
def test_names_mean_only_what_the_program_says(name):
    scalar = f"""estimator {name} {{ input v : vector(n) param {name} > 0
        generator sum({name} * theta^2) / 2 symmetry signs support abs(z) <= {name} / 4
        output twice = {name} * theta }}"""
    fit = cse.compile(scalar).fit(X, **{name: 2})
    np.testing.assert_allclose(fit.twice, [1.5, 0, 0.5])
    index = f"""estimator e {{ input v : vector(n) param w : vector(n) >= 0
        generator sum((1 + {name}) * theta[{name}]^2) / 2 symmetry signs support abs(z[{name}]) <= w[{name}]
        output total = sum(abs(theta[{name}])) }}"""
    assert cse.compile(index).fit(X, w=0.5).total == pytest.approx(1.5 + 0.5 / 3)


@pytest.mark.parametrize("name", ["lambda", "None", "__class__", "__import__", "self", "x"])
def test_names_that_python_reads_are_refused(name):
    with pytest.raises(cse.SpecError, match="help"):
        cse.compile(described("plain", "sum_squares(theta)").replace("input x", f"param {name} input v"))
