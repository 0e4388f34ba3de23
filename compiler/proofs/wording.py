"""The layout of a proof, and what it says of the program's indices."""

import re
import textwrap

from cse.compiler.proofs.claims import ProofStep, quoted
from cse.dsl import program as ast
from cse.dsl.traversal import children

WIDTH = 100
# What is kept on one line: a short quotation, a closing formula, or brackets with none inside.
_UNBROKEN = re.compile(r"(?<!\S)`[^`]{1,68}`|\b(abs|norm)\(.{1,66}$|\([^()]{1,50}\)")


def index_owners(program: ast.TypedProgram) -> list[ProofStep]:
    """Where sums are nested, in each other or in a constraint, which of them runs over each index."""

    def owners(node: ast.Node) -> list[ast.Sum | ast.Constraint]:
        """The outermost below `node`. The checker makes sums of its own, which the author never saw."""
        found: list[ast.Sum | ast.Constraint] = []
        for child in children(node):
            is_sum = isinstance(child, ast.Sum) and re.match(r"sum\s*\(", child.span.text)
            if isinstance(child, ast.Sum | ast.Constraint) and (is_sum or isinstance(child, ast.Constraint)):
                found.append(child)
            else:
                found += owners(child)
        return found

    def said(owner: ast.Sum | ast.Constraint) -> list[str]:
        # The checker numbers an index that would capture another.
        written = [i.name if i.name in owner.span.text else i.name.rpartition("_")[0] for i in owner.indices]
        names = " and ".join(filter(None, written))
        if isinstance(owner, ast.Constraint):
            text = f"holds for each {names}" if names else "has no index of its own"
        elif names:
            text = f"runs over {names}"
        else:
            text = "has no index of its own, and adds up " + ("entries" if owner.body.shape else "one term")
        return [f"{quoted(owner.span)} {text}", *(line for inner in owners(owner) for line in said(inner))]

    nests = [
        owner
        for owner in owners(program)
        if any(inner.indices for inner in owners(owner))
        or (owner.indices and owners(owner))
        or any(map(owners, owners(owner)))
    ]
    lines = tuple(dict.fromkeys(line for owner in nests for line in said(owner)))
    return [ProofStep("Indices", None, lines)] if lines else []


def layout(title: str, sections: list[list[ProofStep]]) -> str:
    """Names on the left, then the verdict, then one reason to a paragraph."""
    lines = [title]
    for section in filter(None, sections):
        lines.append("")
        for step in section:
            lead = f"{step.name:<17}{'holds' if step.holds else '':<7}"
            for reason in step.reasons:
                unbroken = _UNBROKEN.sub(lambda found: found[0].replace(" ", "\N{NO-BREAK SPACE}"), reason)
                lines += textwrap.wrap(
                    unbroken,
                    WIDTH,
                    initial_indent=lead,
                    subsequent_indent=" " * 26,
                    break_on_hyphens=False,
                    break_long_words=False,
                )
                lead = " " * 24
    return "\n".join(lines).replace("\N{NO-BREAK SPACE}", " ")
