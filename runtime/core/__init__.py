"""The types that emitted modules, reductions and solvers share."""
