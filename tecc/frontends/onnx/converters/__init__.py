"""One function for each operator, in one file for each family."""

from typing import Final

from tecc.frontends.onnx.converters import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    logarithms,
    normalization,
    products,
    quantization,
    recurrent,
    reductions,
    sampling,
    shapes,
    windows,
)
from tecc.frontends.onnx.converters.table import CONVERTERS

OLDEST_OPSET: Final = 7
"""Before it, broadcasting had other rules."""
NEWEST_OPSET: Final = 29
"""A later one may give an operator a meaning that its converter does not know."""

__all__ = ["CONVERTERS", "NEWEST_OPSET", "OLDEST_OPSET"]
