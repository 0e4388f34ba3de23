"""From normal forms and proofs to a plan: the reduction and the solvers."""
