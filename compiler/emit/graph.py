"""Code that builds the graph form of a program."""

from functools import partial, reduce

from cse.compiler.dense import size_code
from cse.compiler.emit.affine import AffineCode, Place
from cse.compiler.emit.formulas import NumpyPrinter
from cse.compiler.emit.generators import atom_code, formula_code
from cse.compiler.emit.sets import everywhere, piece_code
from cse.compiler.emit.writer import Writer, call
from cse.compiler.forms.pieces import Box, Piece
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.symbols import Formula
from cse.compiler.planning.graph import WEIGHT, GraphPlan, GraphTerm, Magnitude, Penalty
from cse.dsl import program as ast
from cse.dsl.traversal import varies


def write_graph(writer: Writer, context: ProgramContext, plan: GraphPlan) -> str:
    program, code = context.program, GraphCode(writer, context.program)
    code.say(f"graph = GraphBuilder(layout, mirrored={context.mirrored})")
    parts = program.parts
    is_matrix = [context.mirrored and not own.mirrored for own, _ in plan.penalties]
    arrays = [code.bind("part", f"graph.part({each.name!r}, {flag})") for each, flag in zip(parts, is_matrix)]
    code.say(f"theta = graph.{'theta' if parts else 'unknown()'}")
    if program.design:
        if (rows := program.design.type.shape[0]) in program.space.shape:
            cause = f"needs the rows to have a size of their own, but theta also has {rows}"
            code.say(call("require_unweighted", "params._design.weights", repr(cause)))
        code.say("eta = graph.predictor(params._design)")
    if program.design and not program.is_loss:
        weights = "functions.weighted(-params.{}, params._design.weights, {{0: None}}).ravel()"
        code.say(f"graph.add_linear(eta, {weights.format(program.input.name)})")
    for term in plan.generator:
        code.add(term)
    code.say("graph.start_support()")
    for (own, penalties), array, flag in zip(plan.penalties, arrays or ["theta"], is_matrix):
        code.unknowns["theta"] = array
        for penalty in penalties:
            code.add_penalty(own, penalty, flag)
    about = "The objective as simple functions of affine maps."
    writer.function("graph_form(layout, params)", about, *code.lines, "return graph")
    return "graph_form"


class GraphCode(AffineCode):
    """Statements that add terms to the `graph`."""

    def add(self, term: GraphTerm) -> None:
        self.say(f"# line {term.scope.span.line}")
        if term.kind != "linear":
            return self.say(f"graph.add({self.composition(term)})")
        at, (body,) = self.scope(Place(), term.scope), term.magnitude.arguments
        weight = NumpyPrinter("layout", {WEIGHT: f"{at.points}.weights"})(term.formulas[0])
        values = self.value(body, at)
        self.say(f"graph.add_linear({values if varies(body) else f'{at.points}.spread({values})'}, {weight})")

    def add_penalty(self, context: ProgramContext, penalty: Penalty, is_matrix: bool) -> None:
        array = self.unknowns["theta"]
        if isinstance(penalty, GraphTerm):
            self.add(penalty)
        elif isinstance(penalty, Piece):
            region = piece_code(context, penalty)
            outer = f"Kink(*{region}.bounds)" if isinstance(penalty, Box) else call("SetPenalty", region)
            self.say(f"graph.add({call('Composition', outer, f'graph.on_layout({array})')})")
        else:
            self.unknowns["z"] = z = self.bind("z", f"graph.dual_point({is_matrix})")
            constraints = ", ".join(self.bind("constraint", self.composition(c)) for c in penalty.constraints)
            self.say(f"graph.add_support({array}, {z}, [{constraints}], {everywhere(penalty.factor)})")

    def composition(self, term: GraphTerm) -> str:
        magnitude, (first, *_) = term.magnitude, term.magnitude.arguments
        is_spectrum = magnitude.kind in ("eig", "sv")
        is_each = is_spectrum and term.kind not in ("budget", "largest")
        outer = at = self.scope(Place(), term.scope, term.edges, over_entries=not is_each)
        if term.within:
            at = self.scope(outer, term.within, over_entries=not is_spectrum)
        elif term.kind == "largest":
            at = Place(self.bind("at", f"{outer.points}.inner()"))
        values = at
        if is_spectrum:
            sides = ", ".join(map(size_code, first.shape))
            values = Place(self.bind("at", f'{at.points}.over("#", min({sides}))'))
        if term.kind in ("budget", "largest"):
            bound = self.printer(term, outer)(term.formulas[0])
            scalar = f"Budget({values.points}.parents, {outer.points}.spread({bound}))"
            scalar = f"Conjugate({scalar})" if term.kind == "largest" else scalar
        else:
            scalar = self.scalar(term, values)
        return self.of_magnitude(scalar, magnitude, at, is_weighted=bool(term.within and self.program.design))

    def printer(self, term: GraphTerm, at: Place) -> NumpyPrinter:
        names = {symbol: self.value(node, at) for symbol, node in term.coefficients}
        used = {symbol for formula in term.formulas for symbol in formula.free_symbols}
        names = {symbol: self.bind("coefficient", code) for symbol, code in names.items() if symbol in used}
        if WEIGHT in used:
            names[WEIGHT] = self.bind("weights", f"{at.points}.weights")
        return NumpyPrinter("layout", names)

    def scalar(self, term: GraphTerm, at: Place) -> str:
        show = self.printer(term, at)
        if term.kind == "curve":
            names = ", ".join(show.names.values())
            return call(
                "Curve", f"lambda {names}: {formula_code(show, *term.formulas)}", *show.names.values()
            )
        if term.kind == "atom":
            (atom,) = term.magnitude.arguments
            assert isinstance(atom, ast.Call)
            space = f"whole(({''.join(f'{size_code(size)}, ' for size in atom.arguments[0].shape or (1,))}))"
            built = atom_code(self.writer, atom.function, atom.arguments[1:], space)
            return call("Multiple", call("AtomTerm", built), show(term.formulas[0]))
        if term.kind == "kink":
            return call("Kink", *(_slope_code(show, slope) for slope in term.formulas))
        return call("Interval", *map(show, term.formulas))

    def of_magnitude(self, scalar: str, magnitude: Magnitude, at: Place, is_weighted: bool) -> str:
        """If it `is_weighted`, each magnitude counts by its row's weight."""
        first = magnitude.arguments[0]
        if magnitude.kind == "entries":
            weights = f" * {at.points}.weights" if is_weighted else ""
            return call("Composition", scalar, self.value(first, at) + weights)
        if magnitude.kind == "atom":
            assert isinstance(first, ast.Call)
            self.refuse_weights(first.arguments[0], first.function)
            return call("Composition", scalar, self.entries(first.arguments[0], at))
        inner = Place(self.bind("at", f"{at.points}.inner()"), at.axes)
        if magnitude.kind == "norm" and magnitude.within:
            inner = self.scope(at, magnitude.within)
        elif magnitude.kind != "norm":
            self.refuse_weights(first, magnitude.kind)
            inner = self.over_axes(inner, first, is_weighted=False)
        weights = f" * {at.points}.spread({at.points}.weights)[{inner.points}.parents]" if is_weighted else ""
        arguments = [self.value(each, inner) + weights for each in magnitude.arguments]
        if magnitude.kind == "norm":
            return call("of_norms", scalar, inner.points, *arguments)
        shape = f"({', '.join(map(size_code, first.shape))})"
        return call("of_spectra", scalar, *arguments, shape, singular=magnitude.kind == "sv" or None)


def _slope_code(show: NumpyPrinter, slope: Formula) -> str:
    """An infinite weight stays infinite at a level of 0."""
    number, factors = slope.as_coeff_mul()
    if len(factors) < 2 or not any(factor in show.names for factor in factors):
        return show(slope)
    product = reduce(partial(call, "times"), map(show, factors))
    return product if number == 1 else f"{show(number)} * {product}"
