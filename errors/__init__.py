"""The errors and warnings of cse. Every layer may import this one, and it imports none of them."""

from collections.abc import Iterable
from difflib import get_close_matches


class Error(Exception):
    """The base of every error that cse raises on purpose."""


class SpecError(Error):
    """The program is refused."""


class InputError(Error, ValueError):
    """The data, a parameter or an option is refused."""


class VersionError(InputError, ModuleNotFoundError):
    """A pickled result or an emitted module comes from another version of cse."""


class NoSolutionError(Error):
    """The problem is unbounded or infeasible."""


class LimitError(Error):
    """The job is too large. Raised before the memory or the time is spent."""


class WorkerError(Error):
    """A cluster cannot do the job: it is out of reach, its workers die, or they have another runtime."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before its gap met `tol`."""


class FallbackWarning(UserWarning):
    """No native solver covers the program, so cvxpy ran."""


class DataWarning(UserWarning):
    """The data may not suit the statistic or the model."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all when none is near."""
    names = sorted(set(known))
    nearest = get_close_matches(name, names, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."
