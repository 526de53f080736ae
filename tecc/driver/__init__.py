"""`lower` and `build`, which take a schedule through the compiler."""
