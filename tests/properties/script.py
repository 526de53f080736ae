"""A program that is run line by line as it is written, so that a failure can be printed."""

from collections import Counter

import tecc

HEADER = ["import tecc", "from tests.properties.compare import compare"]


class Script:
    def __init__(self, rng):
        self.rng = rng
        self.lines = list(HEADER)
        self.names = {"tecc": tecc}
        self.may_be_refused = False
        """Whether it does something that classic TVM does not always accept."""
        self.has_failed = False
        self._counts = Counter()

    def text(self):
        return "\n".join(self.lines) + "\n"

    def run(self, line):
        self.lines.append(line)
        self.has_failed = True
        exec(line, self.names)
        self.has_failed = False

    def fresh(self, stem):
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, choices):
        """Choose from a sequence, or from a dict of weights."""
        if isinstance(choices, dict):
            return self.rng.choices(list(choices), list(choices.values()))[0]
        return self.rng.choice(choices)

    def dare(self, probability):
        """Sometimes say yes to a step that may be illegal."""
        is_daring = self.chance(probability)
        self.may_be_refused |= is_daring
        return is_daring


def listed(items):
    """Spell the inside of a tuple."""
    items = list(items)
    return ", ".join(items) + ("," if len(items) == 1 else "")
