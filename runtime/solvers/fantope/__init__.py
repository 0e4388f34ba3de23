"""A linear generator on a Fantope, or on its rectangular twin, with a product of intervals."""
