"""Around the solver of fusion programs: affinities, and the trees that paths trace."""
