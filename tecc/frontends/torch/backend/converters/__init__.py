"""The ATen operators that tecc takes, one family in each file."""

from tecc.frontends.torch.backend.converters import (  # noqa: F401
    attention,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
)
from tecc.frontends.torch.backend.converters.table import CONVERTERS

__all__ = ["CONVERTERS"]
