"""The parts of a module that face its callers: signature, traits and outputs."""

from cse.compiler.emit.dense import dense_code, entries_code
from cse.compiler.emit.writer import Writer, call, sequence
from cse.compiler.forms.order import ordered_from
from cse.compiler.forms.pieces import Fusion
from cse.compiler.plan import Plan, atoms_of, scale_of
from cse.dsl import program as ast
from cse.dsl.checks.coverage import doubtful_sets

_KEEP_ZERO = ("abs", "sqrt", "sinh", "tanh")


def _declared(name: str, type_: ast.Type, statistic: ast.Statistic | None, **more: object) -> str:
    kind = [] if type_.kind == "real" else [repr(type_.kind), repr(type_.shape)]
    return call(
        "Declared",
        repr(name),
        *kind,
        groups=type_.groups and repr(type_.groups),
        statistic=statistic and repr(statistic.name),
        of_spins=(statistic and statistic.of_spins) or None,
        **more,
    ).replace("'", '"')


def _uses(node: ast.Node, name: str) -> bool:
    return any(isinstance(part, ast.Given) and part.name == name for part in ast.walk(node))


def write_signature(writer: Writer, program: ast.Program) -> None:
    def parameter(declared: ast.Parameter) -> str:
        bounds = [
            f"({bound.operator!r}, lambda given: {dense_code(bound.limit)})" for bound in declared.bounds
        ]
        elsewhere = any(_uses(node, declared.name) for node in (program.generator, *program.outputs))
        is_weight = (
            declared.type.shape and declared.type.kind != "graph" and _uses(program.support, declared.name)
        )
        return _declared(
            declared.name,
            declared.type,
            declared.statistic,
            bounds=sequence(bounds) if bounds else None,
            default=declared.default and f"lambda given: {dense_code(declared.default)}",
            may_be_infinite=(is_weight and not elsewhere and declared.type.kind != "partition") or None,
        )

    x = program.input
    declared = _declared(
        x.name,
        x.space,
        x.statistic,
        weighted_by=x.weighted_by and repr(x.weighted_by),
        ordered_from=ordered_from(program),
    )
    parameters = sequence(list(map(parameter, program.parameters))) if program.parameters else "()"
    coverage = None
    if doubtful_sets(program):
        coverage = call(writer.kernel("cse.coverage:Coverage"), *program_code(program))
    writer.statement(f"SIGNATURE = {call('Signature', declared, parameters, coverage=coverage)}")


def program_code(program: ast.Program) -> tuple[str, str]:
    """The name and the sources, for what reads the program again when it runs."""
    sources = [repr((s.name if k else "program", s.text, s.imports)) for k, s in enumerate(program.sources)]
    return repr(program.name), sequence(sources)


def write_traits(writer: Writer, plan: Plan) -> None:
    """What callers need to know of the structure."""
    problem, scale = plan.unreduced, scale_of(plan.unreduced)
    levels = [
        p.name
        for p in plan.program.parameters
        if p.type.kind == "real" and _uses(plan.program.support, p.name)
    ]
    is_low_rank = scale == "linear" and bool(problem.generator.spectral.spans)
    fuses = any(isinstance(piece, Fusion) for piece in problem.pieces)
    traits = {
        "name": plan.program.name,
        "reduction": plan.rule.kind,
        "mask": plan.rule.method,
        "solver": plan.solver.name,
        "scale": scale,
        "tol": 1e-5 if is_low_rank else 1e-6 if fuses else 1e-8,
        "levels": tuple(levels),
        "low_rank": is_low_rank,
        "bounds_total": problem.main.total is not None,
        "reports": tuple(name for atom in atoms_of(problem) for name in atom.reports),
    }
    rows = "".join(f"    {name!r}: {value!r},\n" for name, value in traits.items())
    writer.statement(f"TRAITS = {{\n{rows}}}".replace("'", '"'))


def write_outputs(writer: Writer, program: ast.Program) -> None:
    rows, on_pattern = [], []
    for output in program.outputs:
        blockwise = len(output.value.shape) > 1 and _is_blockwise(output.value, program)
        code = dense_code(output.value, expand=not blockwise)
        rows.append(f'    "{output.name}": (lambda theta, given: {code}, {blockwise}),\n')
        if blockwise and not any(map(_fills_in, ast.walk(output.value))):
            code = entries_code(output.value, "cij"[-len(output.value.shape) :])
            on_pattern.append(f'    "{output.name}": lambda theta, at, given: {code},\n')
    comment = "# Each output, and whether it can be computed block by block."
    writer.statement(f"{comment}\nOUTPUTS = {{\n{''.join(rows)}}}" if rows else "OUTPUTS = {}")
    comment = "# The outputs that are 0 wherever theta is, on the entries `at`."
    table = f"{comment}\nON_PATTERN = {{\n{''.join(on_pattern)}}}"
    writer.statement(table if on_pattern else "ON_PATTERN = {}")


def _fills_in(node: ast.Node) -> bool:
    """Of the steps that keep blocks apart, only the inverse does not keep the zeros within them."""
    return isinstance(node, ast.Call) and node.function == "inv"


def _is_blockwise(node: ast.Expr, program: ast.Program) -> bool:
    """Whether the value is 0 between blocks, and each of its blocks depends on that block alone."""

    def blockwise(part: ast.Expr) -> bool:
        return _is_blockwise(part, program)

    def local(part: ast.Expr) -> bool:
        match part:
            case ast.Given(name=name):
                return not part.shape or (program.input.space.kind != "matrix" and name != program.input.name)
            case ast.Call("outer" | "exp" | "log" | "abs" | "sqrt", arguments):
                return all(map(local, arguments))
            case ast.Binary(operator, left, right):
                return operator != "@" and local(left) and local(right)
        return isinstance(part, ast.Number) or (isinstance(part, ast.Negate) and local(part.operand))

    match node:
        case ast.Negate(operand=inner):
            return blockwise(inner)
        case ast.Binary("+" | "-", left, right):
            return blockwise(left) and blockwise(right)
        case ast.Binary("*", left, right):
            return all(blockwise(side) or local(side) for side in (left, right)) and ast.varies(node)
        case ast.Binary("/", left, right):
            return blockwise(left) and local(right)
        case ast.Binary("^", left, ast.Number(power)):
            return blockwise(left) and power > 0
        case ast.Call(function, (inner,)):
            on_blocks = function in ("inv", "partial", "offdiagonal") and program.input.space.kind != "matrix"
            return (on_blocks or function in _KEEP_ZERO) and blockwise(inner)
    return isinstance(node, ast.Unknown)
