"""How a fit varies with its sample."""

from cse.tuning.bootstrap.driver import bootstrap
from cse.tuning.bootstrap.result import Bootstrap

__all__ = ["Bootstrap", "bootstrap"]
