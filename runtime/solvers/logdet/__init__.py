"""The log-determinant generator with a product of intervals."""
