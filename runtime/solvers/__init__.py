"""Solvers. Each takes x, a generator, a set and a job, and returns a certified part."""
