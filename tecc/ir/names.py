"""Distinct identifiers for objects whose own names may clash or hold any text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable

_MAX_LENGTH = 60


class Names:
    """Hands out one identifier for each object."""

    def __init__(self, make_safe: Callable[[str], str] = str) -> None:
        self._make_safe = make_safe
        self._given: dict[Hashable, str] = {}
        self._taken: set[str] = set()
        self._clashes: Counter[str] = Counter()

    def of(self, thing: Hashable, wish: str) -> str:
        if thing not in self._given:
            self._given[thing] = self.fresh(wish)
        return self._given[thing]

    def fresh(self, wish: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", wish[:_MAX_LENGTH]).strip("_")
        stem = self._make_safe(stem if stem[:1].isalpha() else f"v{stem}")
        name = stem
        while name in self._taken:
            self._clashes[stem] += 1
            name = f"{stem}_{self._clashes[stem]}"
        self._taken.add(name)
        return name
