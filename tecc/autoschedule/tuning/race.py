"""Decides whether a candidate is faster than its rivals, on a machine whose timings are noisy.

The contestants take turns, so that whatever slows the machine slows them alike.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Final

Timer = Callable[[], float]

_FIRST_ROUNDS: Final = 3
_HOPELESS: Final = 2.5
_MARGIN: Final = 0.99
"""A round is won only by a time below this share of each rival's."""
# A won round scores 1. A candidate that is no faster wins half of its rounds at most, and then
# reaches the winning score less than once in 200 tries.
_LOST_ROUND, _WINNING_SCORE, _LOSING_SCORE, _MOST_ROUNDS = -3, 9, -7, 40


def race(timers: Sequence[Timer], deadline: float) -> tuple[float, tuple[float, ...], bool]:
    """Return the first timer's seconds, their share of each other's, and whether it has won.

    It meets the second timer first, and the rest only if it seems to beat that.
    """
    rounds = [_round(timers[:2], 0)]
    while len(rounds) < _FIRST_ROUNDS and time.monotonic() < deadline:
        if max(_shares(rounds), default=0) > _HOPELESS:
            break
        rounds.append(_round(timers[:2], len(rounds)))
    score = 0
    if min(_shares(rounds), default=1) < _MARGIN and time.monotonic() < deadline:
        rounds = []  # Those that singled it out are no evidence.
        while _LOSING_SCORE < score < _WINNING_SCORE and len(rounds) < _MOST_ROUNDS:
            rounds.append(times := _round(timers, len(rounds)))
            score += 1 if times[0] < _MARGIN * min(times[1:]) else _LOST_ROUND
            if time.monotonic() > deadline:
                break
    return median(times[0] for times in rounds), _shares(rounds), score >= _WINNING_SCORE


def _round(timers: Sequence[Timer], number: int) -> list[float]:
    """Going first may help or hurt, so the order turns round each time."""
    step = -1 if number % 2 else 1
    return [timer() for timer in timers[::step]][::step]


def _shares(rounds: Sequence[Sequence[float]]) -> tuple[float, ...]:
    own, *others = zip(*rounds, strict=True)
    return tuple(median(a / b for a, b in zip(own, other, strict=True)) for other in others)
