"""cse: a language and compiler for penalised estimators.

Names load on first use, so that importing the package, or only its runtime, stays quick.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cse.clusters import affinities as affinities
    from cse.clusters.nearest import neighbours as neighbours
    from cse.errors import *  # noqa: F403
    from cse.estimator import Estimator as Estimator
    from cse.estimator import reduce as reduce
    from cse.extensions import *  # noqa: F403
    from cse.fit import Fit as Fit
    from cse.loading import compile as compile
    from cse.loading import load as load
    from cse.samples import statistic as statistic

__version__ = "0.2.0"

_HOMES = {
    "errors": "Error SpecError InputError NoSolutionError LimitError WorkerError "
    "VersionError ConvergenceWarning FallbackWarning DataWarning",
    "estimator": "Estimator reduce",
    "fit": "Fit",
    "loading": "load compile",
    "samples": "statistic",
    "clusters.nearest": "neighbours",
    "extensions": "register Set Atom Group",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
_SUBMODULES = {"affinities": "clusters.affinities", "plots": "plots", "sklearn": "sklearn"}
__all__ = sorted([*_MODULES, "affinities"])


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"cse.{_SUBMODULES[name]}")
    if name not in _MODULES:
        raise AttributeError(f"module 'cse' has no attribute '{name}'")
    globals()[name] = getattr(importlib.import_module(f"cse.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


class _Missing:
    """Asked last for a module. Pickles and emitted modules of other versions name some that we lack."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith("cse."):
            from cse.errors import VersionError

            raise VersionError(
                f"cse {__version__} has no module '{name}'. A pickle or an emitted module that needs it "
                "comes from another version of cse: fit or emit again, or open it with that version."
            )


sys.meta_path.append(_Missing)
