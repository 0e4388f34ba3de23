"""Which class a program's fits have."""

from cse.fit import Fit, outputs_first
from cse.request import Request
from cse.results.arrays import IsingFit, MatrixFit, NetworkFit, NetworkSequenceFit, VectorFit
from cse.results.clusters import BiclusterFit, MatrixClusterFit, VectorClusterFit
from cse.results.components import ComponentsFit, SingularVectorsFit
from cse.results.parts import NetworkPartsFit, PartsFit
from cse.results.regression import RegressionFit, RegressionNetworkFit
from cse.results.tables import CompletionFit, TrendFit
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
    "trend": TrendFit,
    "completion": CompletionFit,
}


def make_fit(program: CompiledProgram, request: Request, solution: Solution) -> Fit:
    kind = KINDS[program.result]
    if kind is MatrixClusterFit and len(solution.x.shape) == 1:
        kind = VectorClusterFit
    elif program.bicluster_graphs:
        kind = BiclusterFit
    elif kind is NetworkFit and program.signature.input.ordered_from:
        kind = NetworkSequenceFit
    elif program.parts and kind in (MatrixFit, NetworkFit) and len(solution.x.shape) == 2:
        kind = PartsFit if kind is MatrixFit else NetworkPartsFit
    elif program.signature.design:
        kind = RegressionNetworkFit if program.signature.space.is_symmetric else RegressionFit
    return outputs_first(kind(program, request, solution))
