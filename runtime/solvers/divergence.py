"""Saying why an objective has no minimum, and which variables are to blame."""

import numpy as np

from cse.errors import Error, LimitError, NoSolutionError
from cse.runtime.core.advice import Unbounded, most_involved, shrinkage_to_definite
from cse.runtime.core.arrays import SLACK, Array, largest
from cse.runtime.core.convex import FAR
from cse.runtime.core.layout import Blocks
from cse.runtime.core.problem import Job
from cse.runtime.generators.formula import Quadratic
from cse.runtime.generators.spectral import Spectral
from cse.runtime.linear import factors
from cse.runtime.solvers.certificate import Model

# Eigenvalues that span more than this are lost to rounding in the solver's one step for all variables.
WIDEST_SPAN = 1e12
FALLS = "the problem is unbounded: the objective keeps falling as theta grows"
UNATTAINED = "the objective has no minimum: it never stops falling as theta grows"


def require_attained(x: Array, model: Model, job: Job, theta: Array) -> None:
    """A gap also closes on an infimum that no theta reaches, as with separable classes.

    A ray along which the objective is strictly convex, and in the limit does not rise, proves that.
    """
    for direction in (each for term in (model.generator, *model.extras) for each in term.escapes(theta)):
        slope, size = _recession(x, model, direction)
        if slope <= SLACK * size < np.inf:
            raise unbounded(x, model, job, direction, UNATTAINED)


def falls_without_end(x: Array, model: Model, direction: Array, has_logarithm: bool = False) -> bool:
    """If the ray `has_logarithm`, which falls too slowly to show in a slope, the rest need only not rise."""
    slope, size = _recession(x, model, direction)
    return slope <= SLACK * size < np.inf if has_logarithm else slope < -100 * SLACK * size


@np.errstate(all="ignore")
def _recession(x: Array, model: Model, direction: Array) -> tuple[float, float]:
    """The objective's slope far along a ray, and the size of its terms."""
    direction = model.symmetrised(direction / largest(direction))
    slopes = [term.recession(direction) for term in (model.generator, *model.extras, model.support)]
    # What a bounded term leaves in a slope is far below FAR^-1/2.
    size = float(np.abs(x) @ np.abs(direction)) + sum(map(abs, slopes)) + FAR**-0.5
    return sum(slopes) - float(x @ direction), size


def unbounded(x: Array, model: Model, job: Job, theta: Array, cause: str) -> Error:
    """The refusal for a `theta` that is running away."""
    layout, generator, fastest = model.layout, model.generator, int(np.nan_to_num(np.abs(theta)).argmax())
    if not (isinstance(generator, Spectral) and generator.unattained_edge and model.mirrored):
        entry = ", ".join(str(axis[0]) for axis in layout.coordinates(np.array([fastest])))
        return NoSolutionError(f"{cause}, fastest at theta[{entry}].")
    assert isinstance(layout, Blocks)
    variances = np.abs(x[layout.diagonal.positions])
    if variances.max() > WIDEST_SPAN * variances.min() > 0:
        return LimitError(
            f"the variances in x range from {variances.min():.1g} to {variances.max():.1g}: too wide for "
            "this solver to tell a solution from none. Pass correlations, or use like units."
        )
    block = int(np.searchsorted(layout.starts[0], fastest % layout.area, side="right")) - 1
    return not_definite(x, model, job, block, fastest // layout.area, theta)


def not_definite(
    x: Array, model: Model, job: Job, block: int, layer: int | None, theta: Array | None = None
) -> Unbounded:
    """For a log-determinant whose set cannot make this class definite, or with no `layer` their sum."""
    layout, generator = model.layout, model.generator
    assert isinstance(layout, Blocks) and isinstance(generator, Spectral)
    formula = generator.formula
    assert isinstance(formula, Quadratic)
    own = layout.part(block, block + 1)
    size, names = len(own.rows), list(map(job.name, own.rows))

    def layers_of(values: Array) -> Array:
        return values.reshape(layout.classes, -1)[:, slice(*layout.starts[0][block : block + 2])].reshape(
            -1, size, size
        )

    sign = 1 if np.all(np.isfinite(formula.upper)) else -1
    matrices = sign * (layers_of(x) - np.mean(formula.b) * np.eye(size))
    variances = matrices.diagonal(axis1=1, axis2=2)
    for c, k in np.argwhere(variances <= 0)[:1]:
        return no_variance(names[k], variances[c, k], c if layout.classes > 1 else None)
    culprit = matrices.sum(axis=0) if layer is None else matrices[layer]
    values, vectors = factors.eigh(correlation := _unit_diagonal(culprit))
    loadings = vectors[:, 0]
    if theta is not None:
        loadings = np.sqrt(np.abs(np.nan_to_num(layers_of(theta)[layer].diagonal())) * culprit.diagonal())
    pairs = np.abs(np.triu(correlation, 1))
    if theta is None and abs(pairs.max() - 1) <= SLACK:  # a singular x may have many other null vectors
        loadings = np.isin(np.arange(size), np.unravel_index(pairs.argmax(), pairs.shape)) + 0.0
    subject = "x" if layout.classes == 1 else "the sum of the classes" if layer is None else f"class {layer}"
    message = (
        "the problem is unbounded: no matrix within the penalty's reach of x is positive definite beyond "
        f"rounding. Scaled to a unit diagonal, {subject} has the smallest eigenvalue {values[0]:.3g}. "
        f"The variables most involved are {most_involved(loadings, names)}."
    )
    lowest = factors.factored(np.linalg.eigvalsh, _unit_diagonal(matrices)).min()
    z = layers_of(x) * (1 - np.eye(size)) * shrinkage_to_definite(lowest)
    return Unbounded(message, own, z.reshape(-1))


def _unit_diagonal(matrices: Array) -> Array:
    sizes = np.sqrt(matrices.diagonal(axis1=-2, axis2=-1))
    return matrices / sizes[..., :, None] / sizes[..., None, :]


def no_variance(name: str, variance: float, layer: int | None) -> Unbounded:
    where = "" if layer is None else f" in class {layer}"
    return Unbounded(
        f"the problem is unbounded: variable {name} has variance {variance:g}{where}, "
        "so its precision grows without end. Drop it, or penalise the diagonal."
    )
