"""cvxpy as a solver: the fallback, and the backend."""
