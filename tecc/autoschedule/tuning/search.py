"""Chooses the next candidate: one answer away from a good one, and likeliest to be fast."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Final, NamedTuple

from tecc.autoschedule.tuning.subjects import Key, Picks, key

FAILED: Final = 4.0
"""The share of the start's time that a candidate counts as, if it gave no time."""
_MOST_PARENTS: Final = 8
_HOPE, _DOUBT = 0.9, 0.004
"""An option that was never tried is expected to give this share, plus this for each position."""


class _Point(NamedTuple):
    picks: Picks
    asked: dict[str, int]
    cost: float
    """Its time, as a share of the start's."""


class _Offer(NamedTuple):
    picks: Picks
    parent: _Point
    question: str
    """The one that it answers differently."""
    guess: float


class Search:
    """Best first. It takes the effects of the answers to multiply, and ends once all are tried."""

    def __init__(self, start: Picks, asked: dict[str, int]) -> None:
        self.open = [_Point(start, asked, 1.0)]
        """The points that may still have neighbours to try."""
        self.offered: dict[Key, _Offer | None] = {key(start): None}
        self.effects = {(name, start.get(name, 0)): 1.0 for name in asked}
        # Not seeded, so that another search tries other things.
        self.rng = random.Random()

    def propose(self) -> Picks | None:
        """Return None if nothing is left until more results come."""
        self.open.sort(key=lambda point: point.cost)
        offers: list[_Offer] = []
        position = 0
        while position < min(len(self.open), _MOST_PARENTS):
            if found := list(self._neighbours(self.open[position])):
                offers += found
                position += 1
            else:
                del self.open[position]
        if not offers:
            return None
        best = min(offers, key=lambda offer: offer.guess)
        self.offered[key(best.picks)] = best
        return best.picks

    def _neighbours(self, parent: _Point) -> Iterator[_Offer]:
        for name, count in parent.asked.items():
            now = self.effects.get((name, parent.picks.get(name, 0)), 1.0)
            for position in range(count):
                picks = {k: v for k, v in (parent.picks | {name: position}).items() if v}
                if key(picks) not in self.offered:
                    hope = now * (_HOPE + _DOUBT * (position + 4 * self.rng.random()))
                    guess = parent.cost * self.effects.get((name, position), hope) / now
                    yield _Offer(picks, parent, name, guess)

    def learn(self, picks: Picks, asked: dict[str, int] | None, cost: float) -> None:
        """A candidate that could not be made has no questions, and so takes its parent's."""
        offer = self.offered.get(key(picks))
        if offer:
            parent, name = offer.parent, offer.question
            before = self.effects.get((name, parent.picks.get(name, 0)), 1.0)
            self.effects[name, picks.get(name, 0)] = before * cost / parent.cost
            asked = asked or parent.asked
        self.open.append(_Point(picks, asked or {}, cost))
