"""The response of a program with a design, as scikit-learn's classifiers and regressors treat it."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from cse.data.statistics import keeps_rows
from cse.errors import InputError
from cse.request import read_request
from cse.results.kinds import make_fit
from cse.results.regression import RegressionFit
from cse.runtime.core.arrays import Array
from cse.runtime.core.design_likelihood import DesignLikelihood
from cse.runtime.core.signature import Signature


def role_of(signature: Signature | None) -> str | None:
    """scikit-learn's `estimator_type`. None for a program that takes no response."""
    if not signature or not signature.design or keeps_rows(signature.input.statistic):
        return None
    is_sign = signature.input.of_spins and signature.input.kind == "vector"
    return "classifier" if signature.is_probability or is_sign else "regressor"


def as_numbers(signature: Signature, y: Any) -> Array:
    y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
    return column_or_1d(y, warn=True) if signature.input.kind == "vector" else y.reshape(len(y), -1)


def as_classes(signature: Signature, y: Any, weights: Array | None) -> tuple[Array, Array]:
    """The sorted labels, and the response that stands for them."""
    check_classification_targets(y := column_or_1d(y, warn=True))
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) == 1:
        raise InputError(f"y has only one class, {classes.tolist()[0]!r}")
    check_consistent_length(y, weights)
    if len(absent := classes[np.bincount(codes, weights) == 0]):
        raise InputError(f"sample_weight is 0 in every row of the class {absent.tolist()[0]!r}")
    if signature.input.kind != "vector":
        return classes, (codes[:, None] == np.arange(len(classes))).astype(float)
    if len(classes) > 2:
        raise InputError(
            f"Only binary classification is supported by this program, but y has {len(classes)} classes. "
            "For more, use multinomial_regression."
        )
    return classes, 2.0 * codes - 1 if signature.input.of_spins else codes.astype(float)


def has_deviance(fit: RegressionFit) -> bool:
    """Whether the loss is that of a family such as Poisson's, and no measure of residuals."""
    program = fit.output.program
    likelihood, is_loss = program.likelihood, program.signature.is_loss
    return isinstance(likelihood, DesignLikelihood) and bool(
        likelihood.regression and not likelihood.degree and not is_loss
    )


def mean_deviance(fit: RegressionFit, rows: dict[str, Any]) -> float:
    """On the rows that these arguments of `fit` give."""
    program = fit.output.program
    problem, likelihood = read_request(program, None, fit.params | rows).problem, program.likelihood
    if not isinstance(likelihood, DesignLikelihood):
        raise InputError(f"the loss of '{program.name}' gives no score; pass scoring=")
    coefficients = scipy.sparse.csr_array(fit.coefficients.reshape(1, -1))
    losses = likelihood.losses(problem, coefficients, np.reshape(fit.intercept, (1, -1)))
    return float(likelihood.mean_deviances(problem, losses)[0])


def deviance_explained(fit: RegressionFit, X: Any, y: Array, weights: Array | None) -> float:
    """The null model is the program's fit to these rows with a design of zeros."""
    program = fit.output.program
    assert program.signature.design
    name, rows = program.signature.design.name, {program.signature.input.name: y, "sample_weight": weights}
    blank = rows | {name: scipy.sparse.csc_array(X.shape)}
    request = read_request(program, None, fit.params | blank)
    null: Any = make_fit(program, request, program.solve(request.problem))
    deviance, most = mean_deviance(fit, rows | {name: X}), mean_deviance(null, blank)
    return 1 - deviance / most if most > 0 else float(deviance <= 0)
