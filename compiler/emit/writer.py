"""Assembling the text of a module."""

import ast
import textwrap

from cse.compiler.extensions import registry

WIDTH = 110

# Where each name that emitted code may use comes from.
_HOMES = {
    "cse.runtime": "functions",
    "cse.runtime.core.arrays": "pick ratio times",
    "cse.runtime.core.convex": "spread",
    "cse.runtime.generators.composed": "Composed",
    "cse.runtime.generators.constraints": "Inside Norm Rescaled",
    "cse.runtime.generators.declared": "DeclaredAtom",
    "cse.runtime.generators.entrywise": "Entrywise",
    "cse.runtime.generators.formula": "Formula Quadratic indicator require_ordered",
    "cse.runtime.generators.spectral": "Spectral",
    "cse.runtime.core.layout": "whole",
    "cse.runtime.core.program": "CompiledProgram Formulation Level Output",
    "cse.runtime.reductions.diagonal": "Diagonaliser",
    "cse.runtime.reductions.fusion": "Fuser",
    "cse.runtime.reductions.linkage": "BipartiteLinkage SingleLinkage",
    "cse.runtime.reductions.pooling": "Pooler",
    "cse.runtime.reductions.reduction": "Thresholding left_out",
    "cse.runtime.core.memory": "require_room_to_solve",
    "cse.runtime.sets.combined": "MinkowskiSum",
    "cse.runtime.sets.declared": "DeclaredSet",
    "cse.runtime.sets.flows": "Flows edges_of",
    "cse.runtime.core.signature": "Declaration Signature",
    "cse.runtime.solvers.certificate": "Model",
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
        self.imports.setdefault(package, set()).add(last)
        return f"{last}.{name}"

    def text(self, about: str) -> str:
        body = "\n\n\n".join(self.blocks)
        mentioned = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
        kernels = [declared.kernel.split(":") for declared in registry.SETS.values() if declared.kernel]
        for module, names in [*_HOMES.items(), *kernels]:
            if used := mentioned.intersection(names.split()):
                self.imports.setdefault(module, set()).update(used)
        lines = [
            f"from {module} import {', '.join(sorted(names))}"
            for module, names in sorted(self.imports.items())
        ]
        numpy = "import numpy as np\n\n" if "np" in mentioned else ""
        return f"{docstring(about)}\n\n{numpy}" + "\n".join(lines) + f"\n\n{body}\n"
