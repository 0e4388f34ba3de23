"""Compiling and caching kernels, and the kernels that several parts use."""
