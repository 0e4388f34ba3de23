"""Convexity, symmetry and the four checks behind a reduction."""
