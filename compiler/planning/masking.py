"""Least squares over the observed cells alone, as a program of its own."""

from cse.compiler.forms.generators import quadratic_slope
from cse.compiler.forms.losses import reads
from cse.compiler.forms.pieces import Box, NormBall
from cse.compiler.forms.symbols import ONE, Formula, ParameterEntry
from cse.compiler.planning.problem import NormalProblem
from cse.dsl import program as ast
from cse.dsl.diagnostics import Source


def observed_slope(problem: NormalProblem) -> tuple[Formula, Formula, Formula] | None:
    """`problem.slope()` at a cell that was observed."""
    formula, mask = problem.main.formula, ast.mask_of(problem.context.program)
    if mask is None:
        return problem.slope()
    ones = {entry: ONE for entry in formula.off.atoms(ParameterEntry) if entry.name == mask}
    seen = formula.map(lambda part: part.xreplace(ones))
    return quadratic_slope(seen.off) if seen.is_uniform and not seen.depends_on("cij") else None


def is_maskable(problem: NormalProblem) -> bool:
    """Whether A is a plain sum of squares, and the penalty ties a missing cell to others.

    A parameter in the curvature could be a ridge, which a missing cell should pay too.
    """
    program, slope = problem.context.program, quadratic_slope(problem.main.formula.off)
    if program.design or program.space.kind not in ("vector", "matrix") or ast.mask_of(program):
        return False
    is_squares = slope is not None and slope[0].is_number and bool(slope[0].is_positive) and slope[2] == 0
    return (
        is_squares
        and problem.terms == ["entrywise"]
        and not all(isinstance(piece, Box | NormBall) for piece in problem.pieces)
        and not any(reads(n, program.input.name) for n in (program.support, *program.generator.constraints))
    )


def masked_sources(program: ast.TypedProgram) -> tuple[Source, ...]:
    """The text with theta masked in the data term. As x is 0 in a missing cell, its term is then constant."""
    source, space, mask = program.sources[0], program.space, "observed"
    while mask in source.text:
        mask += "_"
    start, symmetry = program.generator.span.start, program.symmetry.span
    declared = f"param {mask} : {space.kind}({', '.join(map(str, space.shape))}) default 1 from observed "
    edits = {start: (start, declared)}
    if program.symmetry.group != "none":
        edits[symmetry.start] = symmetry.end, "symmetry none"
    for node in ast.walk(program.generator.formula):
        array = node.array if isinstance(node, ast.Entry) else node
        if isinstance(array, ast.Unknown):  # an entry comes before its array
            masked = f"({node.span.text.replace('theta', mask, 1)} * {node.span.text})"
            edits.setdefault(node.span.start, (node.span.end, masked))
    text = source.text
    for start, (end, replacement) in sorted(edits.items(), reverse=True):
        text = text[:start] + replacement + text[end:]
    return Source(source.name, text, source.imports), *program.sources[1:]
