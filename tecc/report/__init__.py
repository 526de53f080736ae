"""`tecc.explain`, and the functions that look at a run's tensors."""
