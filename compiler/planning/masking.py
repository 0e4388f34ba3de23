"""What a program does at an observed cell, and least squares over those alone as a program of its own."""

from cse.compiler.forms.generators import quadratic_slope
from cse.compiler.forms.losses import response_entry
from cse.compiler.forms.pieces import Box, NormBall
from cse.compiler.forms.symbols import ONE, ByDiagonal, Formula, ParameterEntry, T
from cse.compiler.planning.problem import NormalProblem
from cse.dsl import program as ast
from cse.dsl.diagnostics import Source
from cse.dsl.traversal import reads, walk


def _observed(problem: NormalProblem, formula: ByDiagonal) -> ByDiagonal:
    mask = problem.context.program.mask
    ones = {entry: ONE for entry in formula.off.atoms(ParameterEntry) if entry.name == mask}
    return formula.map(lambda part: part.xreplace(ones))


def observed_slope(problem: NormalProblem) -> tuple[Formula, Formula, Formula] | None:
    """`problem.slope()` at a cell that was observed."""
    if problem.context.program.mask is None:
        return problem.slope()
    seen = _observed(problem, problem.main.formula)
    return quadratic_slope(seen.off) if seen.is_uniform and not seen.depends_on("cij") else None


def predicts_input(problem: NormalProblem) -> bool:
    """Whether a loss with a mask is least at theta = x: it holds theta there, or is even about it."""
    program = problem.context.program
    if not program.is_loss or program.design or not program.mask or problem.terms != ["entrywise"]:
        return False
    x = response_entry(problem.context)
    formula, lower, upper = (_observed(problem, part).off for part in problem.main.parts)
    above, below = (formula.xreplace({T: x + step}) for step in (T, -T))
    return bool(lower == upper == x or (formula.has(T) and above == below))


def is_maskable(problem: NormalProblem) -> bool:
    """Whether A is a plain sum of squares, and the penalty ties a missing cell to others.

    A parameter in the curvature could be a ridge, which a missing cell should pay too.
    """
    program, slope = problem.context.program, quadratic_slope(problem.main.formula.off)
    if program.design or program.space.kind not in ("vector", "matrix") or program.mask:
        return False
    is_squares = slope is not None and slope[0].is_number and bool(slope[0].is_positive) and slope[2] == 0
    return (
        is_squares
        and problem.terms == ["entrywise"]
        and not all(isinstance(piece, Box | NormBall) for piece in problem.pieces)
        and not any(reads(n, program.input.name) for n in (program.support, *program.generator.constraints))
    )


def masked_sources(program: ast.TypedProgram) -> tuple[Source, ...]:
    """The text with theta masked in the data term. As x is 0 in a missing cell, its term is then constant.

    Outputs were written for a whole x, so there they read 0 / 0, which is NaN.
    """
    source, space, mask = program.sources[0], program.space, "observed"
    while mask in source.text:
        mask += "_"
    start, symmetry = program.generator.span.start, program.symmetry.span
    declared = f"param {mask} : {space} default 1 from observed "
    edits = {start: (start, declared)}
    if program.symmetry.group != "none":
        edits[symmetry.start] = symmetry.end, "symmetry none"
    for node in walk(program.generator.formula):
        if isinstance(node, ast.Unknown):
            edits[node.span.start] = node.span.end, f"({mask} * theta)"
    for node in (node for output in program.outputs for node in walk(output)):
        if isinstance(node, ast.Given) and node.name == node.span.text == program.input.name:
            edits[node.span.start] = node.span.end, f"({node.name} / {mask})"
    text = source.text
    for start, (end, replacement) in sorted(edits.items(), reverse=True):
        text = text[:start] + replacement + text[end:]
    return Source(source.name, text, source.imports), *program.sources[1:]
