"""Terms of the generator A, each with its value, its prox and a bound on its conjugate."""
