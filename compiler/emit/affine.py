"""Code that works out affine expressions, for all values of their indices at once."""

from dataclasses import dataclass, field, replace
from itertools import count

from cse.compiler.dense import dense_code, function_code, size_code
from cse.compiler.emit.writer import Writer, call
from cse.compiler.forms.polyhedral import eigenvalues_of
from cse.compiler.forms.terms import Clause, as_sum
from cse.dsl import program as ast
from cse.dsl.traversal import free_indices, is_entrywise, operands, positions, varies, walk


@dataclass(frozen=True)
class Place:
    """The variable that holds some points, and the code of an array's coordinates, with @ for that."""

    points: str = "Points()"
    axes: tuple[str, ...] = ()

    def column(self, name: str) -> str:
        return f'{self.points}["{name}"]'

    def coordinates(self) -> list[str]:
        return [axis.replace("@", self.points) for axis in self.axes]


@dataclass
class AffineCode:
    """Collects the statements of one function. `unknowns` says which variable stands for each unknown."""

    writer: Writer
    program: ast.TypedProgram
    lines: list[str] = field(default_factory=list)
    unknowns: dict[str, str] = field(default_factory=lambda: {name: name for name in ("theta", "z", "eta")})
    numbers: "count[int]" = field(default_factory=count)
    arrays: dict[tuple[ast.Expr, str], str] = field(default_factory=dict)

    def say(self, statement: str) -> None:
        self.lines.append(statement)

    def bind(self, name: str, code: str) -> str:
        name = f"{name}_{next(self.numbers)}"
        self.say(f"{name} = {code}")
        return name

    def scope(
        self, outer: Place, clause: Clause, edges: ast.Entry | None = None, over_entries: bool = True
    ) -> Place:
        """The points of a sum or a constraint, within `outer`."""
        code = outer.points if outer == Place() else f"{outer.points}.inner()"
        ends = [place.index for place in edges.subscripts] if edges else []
        for index in sorted(clause.indices, key=lambda index: ends[1:] == [index.name]):
            if edges and isinstance(edges.array, ast.Given) and index.name == ends[1]:
                code += f'.along("{index.name}", params.{edges.array.name}, "{ends[0]}")'
            else:
                code += f'.over("{index.name}", {size_code(index.size)})'
            code += "" if index.partition else self.weighing(index.name, index.size)
        at = Place(self.bind("at", code))
        shifts = {(place.index, place.offset, size) for place, size in positions(clause.entries)}
        for name, offset, size in sorted(shifts, key=str):
            if name and offset:
                limit = f"< {size_code(size)} - {offset}" if offset > 0 else f">= {-offset}"
                self.say(f"{at.points} = {at.points}.where({at.column(name)} {limit})")
        for test in clause.conditions:
            left, right = (self.value(side, at) for side in (test.left, test.right))
            self.say(f"{at.points} = {at.points}.where({left} {test.operator} {right})")
        return self.over_axes(at, clause.body) if over_entries else at

    def weighing(self, name: str, size: ast.Size) -> str:
        design = self.program.design
        return (
            f'.weighted(params._design.weights, "{name}")' if design and size == design.type.shape[0] else ""
        )

    def refuse_weights(self, array: ast.Expr, function: str) -> None:
        """For a function that reads `array` whole."""
        if (design := self.program.design) and design.type.shape[0] in array.shape:
            cause = f"has no meaning for `{function}`, which is not a total over the rows"
            self.say(call("require_unweighted", "params._design.weights", repr(cause)))

    def over_axes(self, at: Place, array: ast.Expr, is_weighted: bool = True) -> Place:
        """Adds an index for each axis of `array`."""
        code, axes = at.points, []
        for size in array.shape:
            name = f"#{next(self.numbers)}"
            code += self.extension(name, size, array, is_weighted)
            axes.append(f'@["{name}"]')
        return Place(self.bind("at", code) if axes else at.points, tuple(axes))

    def extension(self, name: str, size: ast.Size, array: ast.Expr, is_weighted: bool) -> str:
        for entry in walk(array):
            for place, length in (
                zip(entry.subscripts, entry.array.shape) if isinstance(entry, ast.Entry) else ()
            ):
                if isinstance(place, ast.Members) and size == f"size({place.index})":
                    code = f'.within("{name}", params.{place.partition}, "{place.index}")'
                    return code + (self.weighing(name, length) if is_weighted else "")
        return f'.over("{name}", {size_code(size)})' + (self.weighing(name, size) if is_weighted else "")

    def entries(self, array: ast.Expr, at: Place) -> str:
        return self.value(array, self.over_axes(Place(self.bind("at", f"{at.points}.inner()")), array, False))

    def value(self, node: ast.Expr, at: Place) -> str:
        """The entry of `node` at each point. It is affine if it varies, else an array or a number."""
        at = at if node.shape else Place(at.points)
        places = ", ".join(at.coordinates())
        match node:
            case ast.Unknown(name):
                return f"{self.unknowns[name]}.at({places})"
            case ast.Given(name) if node.shape:
                return f"pick(params.{name}, {places})"
            case ast.IndexValue(name):
                return at.column(name)
            case ast.GroupSize(index, partition):
                return f"np.bincount(params.{partition})[{at.column(index)}]"
            case ast.Entry(array, subscripts):
                free = iter(at.axes)
                axes = [
                    _position(place, size) if isinstance(place, ast.Position) else next(free)
                    for place, size in zip(subscripts, array.shape)
                ]
                return self.value(array, replace(at, axes=tuple(axes)))
            case ast.Negate(inner):
                return f"(-{self.value(inner, at)})"
            case ast.Binary("+" | "-" | "*" | "/" as operator, left, right) if varies(node):
                return f"({self.value(left, at)} {operator} {self.value(right, at)})"
            case _ if not varies(node) and not free_indices(node) and not (is_entrywise(node) and node.shape):
                return f"pick({dense_code(node)}, {places})" if node.shape else f"({dense_code(node)})"
            case ast.Binary("@"):
                return self.product(node, at)
            case ast.Call("diag", (inner,)):
                return self.value(inner, replace(at, axes=at.axes * 2))
            case ast.Call(ast.TRANSPOSE, (inner,)):
                return self.value(inner, replace(at, axes=(*at.axes[:-2], *at.axes[:-3:-1])))
            case _ if (total := as_sum(node)) is not None:
                inner_at = self.scope(at, Clause.inside(total))
                return self.bind("total", f"{inner_at.points}.total({self.value(total.body, inner_at)})")
            case ast.Call() if varies(node):
                return self.bound(node, at)
            case ast.Call("norm", (inner, _)):
                return f"np.sqrt({self.value(ast.Call('sum_squares', (inner,), span=node.span), at)})"
        return function_code(node, [self.value(each, at) for each in operands(node)])

    def product(self, node: ast.Binary, at: Place) -> str:
        left, right = node.left, node.right
        inner_size = right.shape[0]
        if not free_indices(node) and not self.weighing("", inner_size):
            return f"{self.whole(node)}.at({', '.join(at.coordinates())})" if node.shape else self.whole(node)
        name, lead = f"#{next(self.numbers)}", len(left.shape) - 1
        points = self.bind("at", f"{at.points}.inner(){self.extension(name, inner_size, node, True)}")
        factors = (
            self.value(left, Place(points, (*at.axes[:lead], f'@["{name}"]'))),
            self.value(right, Place(points, (f'@["{name}"]', *at.axes[lead:]))),
        )
        return self.bind("total", f"{points}.total({' * '.join(factors)})")

    def whole(self, node: ast.Expr) -> str:
        """An affine array with no free index. Its products with constants stay as their factors."""
        key = node, repr(self.unknowns)
        if key not in self.arrays:
            self.arrays[key] = self.bind("array", self._whole(node))
        return self.arrays[key]

    def _whole(self, node: ast.Expr) -> str:
        factors = ["None", "None"]
        while (
            isinstance(node, ast.Binary)
            and node.operator == "@"
            and not self.weighing("", node.right.shape[0])
        ):
            side = int(varies(node.left))
            if factors[side] != "None":
                break
            constant, node = (node.right, node.left) if side else (node.left, node.right)
            factors[side] = dense_code(constant)
            if len(node.shape) < 2 or len(constant.shape) < 2:
                break
        if factors != ["None", "None"]:
            return call("product", factors[0], self.whole(node), factors[1])
        if isinstance(node, ast.Unknown):
            return self.unknowns[node.name]
        return f"{self.entries(node, Place())}.shaped({', '.join(map(size_code, node.shape))})"

    def bound(self, node: ast.Call, at: Place) -> str:
        """A new unknown in place of a maximum or a minimum."""
        first = node.arguments[0]
        if node.function == ast.LARGEST and (matrix := eigenvalues_of(first)) is not None:
            self.refuse_weights(matrix, "eig")
            return self.bind(
                "top", f"graph.top_eigenvalue({self.entries(matrix, at)}, {size_code(matrix.shape[0])})"
            )
        within = Place(self.bind("at", f"{at.points}.inner()"), at.axes)
        if node.function in (ast.LARGEST, "norm"):
            within = self.over_axes(within, first)
        if node.function in ("abs", "norm"):
            pieces = [own := self.bind("piece", self.value(first, within)), f"-{own}"]
        else:
            pieces = [self.value(each, within) for each in node.arguments]
        sign = "-" if node.function == "min" else ""
        return self.bind(
            "bound", sign + call("graph.maximum", within.points, *(sign + each for each in pieces))
        )


def _position(place: ast.Position, size: ast.Size) -> str:
    if place.index is None:
        return f"@.fixed({place.offset}, {size_code(size)})"
    return f'@["{place.index}"]' + (
        f" {'+' if place.offset > 0 else '-'} {abs(place.offset)}" if place.offset else ""
    )
