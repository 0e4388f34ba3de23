"""Log-determinants whose cells span the classes of a stack, or groups of variables."""
