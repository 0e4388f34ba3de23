"""Solvers for smooth losses of products with theta, whatever the rest of the generator and the set."""
