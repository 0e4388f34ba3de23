"""Which class a program's fits have."""

from cse.fit import Fit, outputs_first
from cse.request import Request
from cse.results.arrays import IsingFit, MatrixFit, NetworkFit, VectorFit
from cse.results.clusters import MatrixClusterFit, VectorClusterFit
from cse.results.components import ComponentsFit, SingularVectorsFit
from cse.results.regression import RegressionFit, RegressionNetworkFit
from cse.runtime.core.program import CompiledProgram, ResultKind
from cse.runtime.core.solution import Solution

KINDS: dict[ResultKind, type[Fit]] = {
    "vector": VectorFit,
    "matrix": MatrixFit,
    "network": NetworkFit,
    "ising": IsingFit,
    "components": ComponentsFit,
    "singular vectors": SingularVectorsFit,
    "clusters": MatrixClusterFit,
    "regression": RegressionFit,
}


def make_fit(program: CompiledProgram, request: Request, solution: Solution) -> Fit:
    kind = KINDS[program.result]
    if kind is MatrixClusterFit and len(solution.x.shape) == 1:
        kind = VectorClusterFit
    elif program.signature.design:
        kind = RegressionNetworkFit if program.signature.space.is_symmetric else RegressionFit
    return outputs_first(kind(program, request, solution))
