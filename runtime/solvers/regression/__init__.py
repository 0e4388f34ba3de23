"""A smooth loss of `X @ theta` with a product of cells: proximal Newton on a working set."""
