"""The criteria that choose a parameter. A new one needs its own file, and its name here."""

from importlib import import_module

from cse.tuning.criteria.base import Criterion

# Each is a module of this package that exports CRITERION.
_MODULES = ("ebic", "cross_validation", "stars")

_CLASSES: list[type[Criterion]] = [import_module(f"{__name__}.{name}").CRITERION for name in _MODULES]
CRITERIA = {criterion.name: criterion for criterion in _CLASSES}
OPTIONS = {option.name: option for criterion in _CLASSES for option in criterion.options}
