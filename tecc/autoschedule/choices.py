"""The decisions that a tuner may overrule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

_Option = TypeVar("_Option")


class Choices:
    """Answers each question with its first option, unless `overrides` gives another position."""

    def __init__(self, overrides: Mapping[str, int] | None = None) -> None:
        self.overrides = dict(overrides or {})
        self.asked: dict[str, int] = {}
        """The number of options of each question. It may depend on the answers before it."""

    def pick(self, name: str, options: Sequence[_Option]) -> _Option:
        if len(options) > 1:
            self.asked[name] = len(options)
        position = self.overrides.get(name, 0)
        return options[position if 0 <= position < len(options) else 0]
