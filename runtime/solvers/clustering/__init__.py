"""Penalties on differences of rows over a graph: convex clustering."""
