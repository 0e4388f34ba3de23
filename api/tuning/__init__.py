"""Paths, the choice of a parameter, and the uncertainty of a fit."""
