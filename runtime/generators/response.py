"""The check that a response lies in the closed range of the generator's slope."""

import numpy as np

from cse.errors import InputError
from cse.runtime.core.arrays import Array, Values

# Shares that should add up to 1 may miss it by this much.
ROUNDING = 1e-9


def require_entries_within(name: str, response: Array, lower: Values, upper: Values) -> None:
    """The bounds are numbers, or flat like the response."""
    _require(response.ravel(), lower, upper, 0.0, response.shape, name, "{}")


def require_totals_within(name: str, response: Array, lower: Values, upper: Values) -> None:
    """The bounds are numbers, or have one for each row."""
    _require(response.sum(axis=1), lower, upper, ROUNDING, response.shape[:1], name, "the sum of {}")


def require_norms_within(name: str, response: Array, lower: Values, upper: Values) -> None:
    norms = np.linalg.norm(response, axis=1)
    _require(norms, lower, upper, ROUNDING, response.shape[:1], name, "the norm of {}")


def _require(
    values: Array, lower: Values, upper: Values, slack: float, shape: tuple[int, ...], name: str, what: str
) -> None:
    margin = slack * np.abs(values) if slack else 0.0
    is_outside = (values + margin < lower) | (values - margin > upper)
    if not is_outside.any():
        return
    first = int(is_outside.argmax())
    low, high = (float(np.broadcast_to(end, values.shape)[first]) + 0.0 for end in (lower, upper))
    rule = f"between {low:g} and {high:g}" if low < high else f"{low:g}"
    rule = f"at least {low:g}" if high == np.inf else f"at most {high:g}" if low == -np.inf else rule
    row, *column = np.unravel_index(first, shape)
    subject = what.format(f"the response {name}")
    place = f"row {row}" + "".join(f", column {each}" for each in column)
    raise InputError(f"{subject} is {values[first]:.12g} in {place}, but this loss needs it to be {rule}")
