"""A permutation test of the networks of two groups."""

from cse.tuning.comparison.driver import compare
from cse.tuning.comparison.result import Comparison

__all__ = ["Comparison", "compare"]
