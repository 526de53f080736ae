"""The errors that leave a node or a region to PyTorch. The report gives their `problem`."""

from __future__ import annotations

from typing import Final

from tecc.errors import BoundsError, BuildError, ExpressionError, ScheduleError, UnsupportedError

REFUSALS: Final = (BoundsError, BuildError, ExpressionError, ScheduleError, UnsupportedError)
"""They are about a graph. The others are about the user's settings, and must be seen."""


def declined(reason: str) -> UnsupportedError:
    return UnsupportedError(reason, "leave it to PyTorch")
