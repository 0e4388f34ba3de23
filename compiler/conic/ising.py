"""The Ising generator, by enumerating every configuration of the spins."""

import numpy as np
from scipy import sparse

from cse.compiler.conic.formulas import entrywise, logarithm
from cse.compiler.conic.limits import BYTES_PER_COEFFICIENT, BYTES_PER_ROW, TooLarge, triangle
from cse.compiler.conic.model import ConicModel
from cse.compiler.conic.values import Value, diagonal, total
from cse.dsl.diagnostics import Span

MAX_SPINS = 16


def log_partition(model: ConicModel, theta: Value, mean: np.ndarray, span: Span) -> Value:
    """The least value over fields h of `logsumexp(u' theta u + h'u) - h'mean - mean' theta mean`."""
    count = len(mean)
    if count > MAX_SPINS:
        per_state = 3 * BYTES_PER_ROW + triangle(count) * BYTES_PER_COEFFICIENT
        raise TooLarge(
            f"cvxpy would need about {np.ldexp(per_state / 1e9, count):,.3g} GB to enumerate the "
            f"2^{count} states of `{span.text}`; the limit is {MAX_SPINS} variables."
        )
    # A spin whose mean is -1 or 1 is constant: it adds nothing, and its field would be infinite.
    free = np.flatnonzero(np.abs(mean) < 1)
    theta, mean = theta[np.ix_(free, free)], mean[free]
    # With no fields, u and -u have the same energy.
    halved = len(free) > 0 and not mean.any()
    spins = 1.0 - 2 * (np.arange(2 ** (len(free) - halved))[:, None] >> np.arange(len(free)) & 1)
    first, second = np.triu_indices(len(free), 1)
    couplings = theta[first, second] + theta[second, first]
    energies = couplings.mapped_by(sparse.csr_array(spins[:, first] * spins[:, second]))
    linear = total(diagonal(theta) * (1 - mean**2)) - total(couplings * (mean[first] * mean[second]))
    if mean.any():
        fields = model.variables(len(free))
        energies += fields.mapped_by(sparse.csr_array(spins))
        linear -= total(fields * mean)
    return logarithm(total(entrywise("exp", energies, span)), span) + linear + halved * np.log(2)
