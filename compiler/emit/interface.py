"""The parts of a module that face its callers: its signature, levels and outputs."""

from collections.abc import Sequence

from cse.compiler.dense import dense_code, entries_code
from cse.compiler.emit.regression import check_code, is_probability, slope_reads_input
from cse.compiler.emit.writer import Writer, call, mapping, sequence
from cse.compiler.forms.class_order import ordered_from
from cse.compiler.forms.pieces import NormBall, SpectralBox
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import normal_set
from cse.compiler.forms.term_patterns import ALL, SINGLE
from cse.compiler.planning.plan import Plan
from cse.compiler.proofs.growth import growth
from cse.dsl import program as ast
from cse.dsl.checks.coverage import doubtful_sets
from cse.dsl.scalar_functions import SCALAR_FUNCTIONS
from cse.dsl.traversal import names_read, varies, walk


def _declared(name: str, type_: ast.Type, statistic: ast.Statistic | None, **more: object) -> str:
    kind = [] if type_.kind == "real" else [repr(type_.kind), repr(type_.shape)]
    return call(
        "Declaration",
        repr(name),
        *kind,
        groups=type_.groups and repr(type_.groups),
        statistic=statistic and repr(statistic.name),
        of_spins=(statistic and statistic.of_spins) or None,
        **more,
    ).replace("'", '"')


def signature_code(writer: Writer, plan: Plan) -> str:
    program = plan.program
    in_set, elsewhere = names_read(program.support), names_read(program.generator, *program.outputs)

    def parameter(declared: ast.Parameter) -> str:
        bounds = [
            f"({bound.operator!r}, lambda params: {dense_code(bound.limit)})" for bound in declared.bounds
        ]
        is_weight = declared.type.shape and declared.type.kind not in ("graph", "partition")
        return _declared(
            declared.name,
            declared.type,
            declared.statistic,
            bounds=sequence(bounds) if bounds else None,
            default=declared.default and f"lambda params: {dense_code(declared.default)}",
            bounds_read=names_code(names_read(*declared.bounds)),
            default_reads=declared.default and names_code(names_read(declared.default)),
            may_be_infinite=(is_weight and declared.name in in_set and declared.name not in elsewhere)
            or None,
        )

    x = program.input
    declared = _declared(
        x.name,
        x.space,
        x.statistic,
        weighted_by=x.weighted_by and repr(x.weighted_by),
        ordered_from=ordered_from(program),
    )
    parameters = sequence(list(map(parameter, program.parameters)))
    sizes = [
        call(
            "DerivedSize",
            repr(size.text),
            f"lambda params: {dense_code(size.value)}",
            repr(tuple(names_read(size))),
        )
        for size in program.size_formulas
    ]
    coverage = None
    if doubtful_sets(program):
        coverage = call(writer.kernel("cse.coverage:Coverage"), repr(program.name), "SOURCES")
    design = program.design
    return call(
        "Signature",
        declared,
        parameters,
        sizes=sequence(sizes) if sizes else None,
        coverage=coverage,
        design=design and _declared(design.name, design.type, design.statistic),
        has_intercept=(design and design.has_intercept) or None,
        unknown=design and _declared("theta", program.space, None),
        is_loss=plan.is_loss or None,
        check=check_code(writer, plan.unreduced),
        is_probability=(not plan.is_loss and is_probability(plan.unreduced)) or None,
        slope_reads_input=slope_reads_input(plan.unreduced) or None,
    )


def names_code(names: Sequence[str]) -> str | None:
    return sequence([f'"{name}"' for name in names]) if names else None


def sources_code(program: ast.TypedProgram) -> str:
    """For what reads the program again when it runs. Each line of a file is a string of its own."""
    return sequence(
        [
            sequence(
                [
                    repr(source.name if number else "program"),
                    "\n".join(map(repr, source.text.splitlines(keepends=True))) or repr(""),
                    repr(source.imports),
                ]
            )
            for number, source in enumerate(program.sources)
        ]
    )


def levels_code(plan: Plan) -> str | None:
    program, problem = plan.program, plan.unreduced
    in_set, in_generator = names_read(program.support), names_read(program.generator)
    names = [p.name for p in program.parameters if p.type.kind == "real" and p.name in in_set]
    pieces = plan.rule.screen.pieces if plan.rule.screen else problem.pieces

    def level(name: str) -> str:
        is_read = name in in_generator
        return call(
            "Level",
            f'"{growth(problem.context, pieces, name)}"',
            in_generator=is_read or None,
            only_in_ridge=(is_read and problem.reads_only_in_ridge(name)) or None,
        )

    return mapping({name: level(name) for name in names})


def outputs_code(program: ast.TypedProgram) -> str | None:
    def code(value: ast.Expr) -> str:
        blockwise = len(value.shape) > 1 and not program.design and _is_blockwise(value, program)
        on_pattern = None
        if blockwise and not any(map(_fills_in, walk(value))):
            on_pattern = f"lambda theta, layout, params: {entries_code(value, 'cij'[-len(value.shape) :])}"
        dense = f"lambda theta, params: {dense_code(value, expand=not blockwise)}"
        return call("Output", dense, is_blockwise=blockwise or None, on_pattern=on_pattern)

    values = {output.name: output.value for output in program.outputs}
    for part in program.parts:
        values[part.name] = ast.PartValue(part.name, shape=part.space.shape, span=part.span)
    return mapping({name: code(value) for name, value in values.items()})


def parts_code(context: ProgramContext) -> str | None:
    def code(part: ast.Part) -> str:
        is_matrix = context.mirrored and part.space.kind == "matrix"
        pieces = normal_set(context.within(part.space), part.support)
        lines: dict[tuple[str, ...], int] = {(ALL, SINGLE): 0, (SINGLE, ALL): 1} if is_matrix else {}
        axes = (lines.get(piece.cell) for piece in pieces if isinstance(piece, NormBall))
        return call(
            "PartForm",
            is_low_rank=any(isinstance(piece, SpectralBox) for piece in pieces) or None,
            is_matrix=is_matrix or None,
            hub_axis=next((axis for axis in axes if axis is not None), None),
        )

    return mapping({part.name: code(part) for part in context.program.parts})


def _fills_in(node: ast.Node) -> bool:
    """Of what keeps blocks apart, only an inverse and a part may be nonzero where theta is 0."""
    return isinstance(node, ast.PartValue) or (isinstance(node, ast.Call) and node.function == "inv")


def _is_blockwise(node: ast.Expr, program: ast.TypedProgram) -> bool:
    """Whether the value is 0 between blocks, and each of its blocks depends on that block alone."""

    def blockwise(part: ast.Expr) -> bool:
        return _is_blockwise(part, program)

    def local(part: ast.Expr) -> bool:
        match part:
            case ast.Given(name=name):
                return not part.shape or (program.input.space.kind != "matrix" and name != program.input.name)
            case ast.Call("outer", arguments):
                return all(map(local, arguments))
            case ast.Call(function, (inner,)):
                return function in SCALAR_FUNCTIONS and local(inner)
            case ast.Binary(operator, left, right):
                return operator != "@" and local(left) and local(right)
        return isinstance(part, ast.Number) or (isinstance(part, ast.Negate) and local(part.operand))

    match node:
        case ast.Negate(operand=inner):
            return blockwise(inner)
        case ast.Binary("+" | "-", left, right):
            return blockwise(left) and blockwise(right)
        case ast.Binary("*", left, right):
            return all(blockwise(side) or local(side) for side in (left, right)) and varies(node)
        case ast.Binary("/", left, right):
            return blockwise(left) and local(right)
        case ast.Binary("^", left, ast.Number(power)):
            return blockwise(left) and power > 0
        case ast.Call(function, (inner,)):
            on_blocks = function in ("inv", "partial", "offdiagonal") and program.input.space.kind != "matrix"
            keeps_zero = function in SCALAR_FUNCTIONS and SCALAR_FUNCTIONS[function].keeps_zero
            return (on_blocks or keeps_zero) and blockwise(inner)
    return isinstance(node, ast.Unknown | ast.PartValue)
