"""What a report holds, and how its numbers are spelled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tecc.report.roofs import Roofs
from tecc.report.sources import Code
from tecc.report.study import Study
from tecc.runtime.signature import Param, Signature


class Contents(NamedTuple):
    machine: str
    studies: Sequence[Study]
    signatures: Sequence[Signature] = ()
    codes: Sequence[Code] = ()
    """These two stand in for the studies, where a module cannot be built again."""
    notes: Sequence[str] = ()
    roofs: Roofs | None = None


def figure(value: float) -> str:
    """Three digits, with no exponent."""
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def _scaled(value: float | None, base: int, units: Sequence[str]) -> str:
    if value is None:
        return "?"
    power = sum(value >= base**power for power in range(1, len(units)))
    digits = figure(value / base**power) if power else f"{value:.0f}"
    return f"{digits} {units[power]}".strip()


def duration(seconds: float | None) -> str:
    return _scaled(seconds and seconds * 1e9, 1000, ("ns", "us", "ms", "s"))


def size(count: float | None) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB"))


def amount(count: float | None) -> str:
    return _scaled(count, 1000, ("", "k", "M", "G", "T"))


def rate(count: float | None, seconds: float | None) -> str:
    """In units of a billion a second."""
    return "?" if count is None or not seconds else figure(count / seconds / 1e9)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """A name may hold escape codes for a terminal, or what has no encoding."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def headings(warnings: Sequence[str]) -> str:
    return ", ".join(dict.fromkeys(warning.partition(":")[0] for warning in warnings))


def declaration(signature: Signature) -> str:
    def typed(x: Param) -> str:
        return f"{x.name}: {x.dtype}" + f"[{', '.join(x.shape)}]" * x.is_array

    return f"{signature.name}({', '.join(map(typed, signature.params))})"


def summary(study: Study) -> str:
    parts = [plural(len(study.entries), "kernel")]
    if study.times:
        parts.append(f"{duration(study.times.call)} a call")
    if sizes := ", ".join(f"{name} = {value}" for name, value in sorted(study.sizes.items())):
        parts.append(f"{'with' if study.times else 'counted as if'} {sizes}")
    return ", ".join(parts)
