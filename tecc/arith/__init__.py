"""Index algebra: polynomials, intervals, a small prover, the simplifier, and isl for the rest."""
