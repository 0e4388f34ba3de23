"""Which zeros, ranks and fusions an answer leaves in doubt, from its model alone."""

from cse.runtime.core.solution import BlockSolution
from cse.runtime.solvers.protocols import Doubt, Subproblem


def model_doubt(problem: Subproblem, part: BlockSolution) -> Doubt:
    return Doubt(0, 0.0)
