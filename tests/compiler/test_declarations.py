"""What is declared once is true, and agrees with the runtime."""

import ast
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import sympy

import cse.runtime
from cse.compiler.emit.writer import Writer
from cse.compiler.forms import symbols
from cse.dsl.scalar_functions import SCALAR_FUNCTIONS
from cse.runtime.core import layout


@pytest.mark.parametrize("name", SCALAR_FUNCTIONS)
def test_the_facts_about_a_scalar_function(name):
    function = SCALAR_FUNCTIONS[name]
    t = np.linspace(max(function.lowest + 0.25, -3), 3, 12)
    arguments = [t, 2 * t] if function.is_variadic else [t]
    values = function(*arguments)
    np.testing.assert_allclose(values, [float(getattr(sympy, function.sympy)(*at)) for at in zip(*arguments)])
    assert function.is_increasing == (np.diff(values) > 0).all()
    with np.errstate(all="ignore"):
        assert function.is_even == np.allclose(function(*(-each for each in arguments)), values)
        assert function.is_variadic or function.keeps_zero == (function(0.0) == 0)
    if function.degree is not None:
        np.testing.assert_allclose(function(*(4 * each for each in arguments)), 4**function.degree * values)


def test_no_two_runtime_classes_share_a_name():
    """Emitted code finds a class by its name alone."""
    trees = [ast.parse(path.read_text("utf-8")) for path in Path(cse.runtime.__file__).parent.rglob("*.py")]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert max(names.values()) == 1, names.most_common(3)


def test_the_compiler_and_the_runtime_name_the_axes_alike():
    """Neither may import the other."""
    assert symbols.AXES == layout.AXES


def test_modules_of_one_name_do_not_hide_each_other():
    writer = Writer()
    first, second = (
        writer.kernel(f"cse.runtime.solvers.{name}.solver:start") for name in ("logdet", "block_logdet")
    )
    writer.statement(f"STARTS = {first}, {second}")
    exec(writer.text("Two solvers."), scope := {})
    assert scope["STARTS"][0] is not scope["STARTS"][1]
