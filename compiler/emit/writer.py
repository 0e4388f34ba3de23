"""Assembling the text of a module."""

import ast
import functools
import re
import textwrap
from importlib import resources
from pathlib import Path

WIDTH = 110

# What emitted code reads from the runtime by a bare name. Classes need no list: see `_class_homes`.
_FUNCTION_HOMES = {
    "partial": "functools",
    "functions": "cse.runtime",
    "pick": "cse.runtime.core.arrays",
    "ratio": "cse.runtime.core.arrays",
    "times": "cse.runtime.core.arrays",
    "spread": "cse.runtime.core.convex",
    "indicator": "cse.runtime.generators.formula",
    "require_ordered": "cse.runtime.generators.formula",
    "whole": "cse.runtime.core.layout",
    "left_out": "cse.runtime.reductions.reduction",
    "edges_of": "cse.runtime.sets.flows",
    "product": "cse.runtime.graph.affine",
    "of_norms": "cse.runtime.graph.terms",
    "of_spectra": "cse.runtime.graph.terms",
    "require_unweighted": "cse.runtime.graph.terms",
    "elementary": "cse.runtime.native",
    **dict.fromkeys(
        ("VALUE", "SLOPE", "CURVATURE", "DIRECTION", "COUPLING"), "cse.runtime.generators.regression"
    ),
}


@functools.cache
def _class_homes() -> dict[str, str]:
    """The module of each runtime class; no two share a name. Importing the modules would load numba."""
    root = Path(str(resources.files("cse.runtime")))
    return {
        name: ".".join(["cse.runtime", *path.relative_to(root).with_suffix("").parts])
        for path in sorted(root.rglob("*.py"), key=lambda path: -len(path.parts))  # a nested copy never wins
        for name in re.findall(r"^class (\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
    }


def call(function: str, *arguments: str, **keywords: object) -> str:
    """On one line if that is short, else one argument to a line. Keywords that are None are left out."""
    parts = [*arguments, *(f"{name}={value}" for name, value in keywords.items() if value is not None)]
    line = f"{function}({', '.join(parts)})"
    if len(line) <= WIDTH - 20 and "\n" not in line:
        return line
    return f"{function}(\n" + "".join(textwrap.indent(f"{part},\n", "    ") for part in parts) + ")"


def sequence(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else call("", *items)


def mapping(items: dict[str, str]) -> str | None:
    rows = "".join(textwrap.indent(f'"{key}": {value},\n', "    ") for key, value in items.items())
    return f"{{\n{rows}}}" if items else None


def docstring(text: str) -> str:
    """`text` as a string literal that it cannot break out of."""
    lines = ["".join(repr(letter)[1:-1] for letter in line).replace('"', '\\"') for line in text.split("\n")]
    return '"""' + "\n".join(lines) + ('\n"""' if len(lines) > 1 else '"""')


class Writer:
    def __init__(self) -> None:
        self.blocks: list[str] = []
        self.imports: dict[str, set[str]] = {}

    def statement(self, text: str) -> None:
        self.blocks.append(text)

    def function(self, signature: str, about: str, *body: str) -> None:
        self.blocks.append(
            f"def {signature}:\n" + textwrap.indent("\n".join([docstring(about), *body]), "    ")
        )

    def kernel(self, address: str) -> str:
        """Import "module:name" and say how to refer to it."""
        module, name = address.split(":")
        package, _, last = module.rpartition(".")
        if name[0].isupper():
            self.imports.setdefault(module, set()).add(name)
            return name
        if any(last in names for home, names in self.imports.items() if home != package):
            alias = f"{package.rpartition('.')[2]}_{last}"
            self.imports.setdefault(package, set()).add(f"{last} as {alias}")
            return f"{alias}.{name}"
        self.imports.setdefault(package, set()).add(last)
        return f"{last}.{name}"

    def text(self, about: str) -> str:
        body = "\n\n\n".join(self.blocks)
        mentioned = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
        homes = _class_homes() | _FUNCTION_HOMES
        for name in mentioned & homes.keys():
            self.imports.setdefault(homes[name], set()).add(name)
        lines = [
            f"from {module} import {', '.join(sorted(names))}"
            for module, names in sorted(self.imports.items())
        ]
        numpy = "import numpy as np\n\n" if "np" in mentioned else ""
        return f"{docstring(about)}\n\n{numpy}" + "\n".join(lines) + f"\n\n{body}\n"
