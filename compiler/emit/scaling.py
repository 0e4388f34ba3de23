"""Code for a problem of matrix scaling."""

from cse.compiler.dense import dense_code
from cse.compiler.emit.formulas import NumpyPrinter
from cse.compiler.emit.writer import Writer, call
from cse.compiler.planning.problem import NormalProblem
from cse.compiler.planning.scaling import matrix_scaling


def scaling_code(writer: Writer, problem: NormalProblem) -> str:
    found = matrix_scaling(problem)
    assert found
    show = NumpyPrinter(
        "layout", {name: f"np.ravel({dense_code(array)})" for name, array in found.arrays.items()}
    )
    rows, columns = (
        "({}, {})".format(*map(show, found.margins[axis])) if axis in found.margins else None
        for axis in (0, 1)
    )
    entropy = call(
        writer.kernel("cse.runtime.solvers.scaling:Entropy"),
        *map(show, (found.weight, found.cost, found.price)),
        rows=rows,
        columns=columns,
        constant=" + ".join(map(dense_code, found.constants)) or None,
        subtracts=not problem.context.program.is_loss,
    )
    writer.function(
        "entropy(layout, params)", "The entries' costs, and the bounds on sums.", f"return {entropy}"
    )
    return "entropy"
