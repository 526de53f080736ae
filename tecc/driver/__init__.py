"""`lower` and `build`, which take a schedule through the compiler."""

import time

IMPORTED_AT = time.time_ns()
"""A source file that has changed since then may not be what this process runs."""
