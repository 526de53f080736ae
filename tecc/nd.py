"""Arrays on devices."""

from tecc.runtime.ndarray import NDArray, array, empty

__all__ = ["NDArray", "array", "empty"]
