"""Factorisations and spectra."""
