"""How many threads a job may use. We follow BLAS, so that whatever limits it limits us."""

import functools
import os
from typing import Any


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def allowed() -> int:
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


def single_threaded_blas() -> Any:
    """A context for work that has threads of its own. Inside it, `allowed` is 1."""
    return _blas().limit(limits=1)


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has its own BLAS, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
