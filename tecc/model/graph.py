"""What a front end hands to the compiler."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tecc.lang.tensor import Tensor


class Graph(NamedTuple):
    """Placeholders and results under their names. The compiled function takes them in order."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    values: Mapping[str, Tensor] = {}
    """All the tensors that have a name in the model's file."""
