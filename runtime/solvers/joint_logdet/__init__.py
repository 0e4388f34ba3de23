"""Log-determinants of several classes, joined by a cell across the stack."""
