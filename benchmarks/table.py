"""Lays the results out."""

from __future__ import annotations

from collections.abc import Sequence

from rich import box
from rich.table import Table

import tecc
from benchmarks import peers
from benchmarks.measure import BASELINE, LIMIT, SUBJECT, Effort, Result
from tecc.runtime.pool import thread_count


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if abs(seconds) >= size * 0.9995:
            return f"{seconds / size:#.3g}".rstrip(".") + f" {unit}"
    return f"{seconds * 1e9:.0f} ns"


def table(results: Sequence[Result], effort: Effort) -> Table:
    cpu = tecc.target_info("llvm")
    caption = (
        f"{cpu.cpu}, {cpu.vector_bits}-bit vectors, {thread_count()} threads; medians of "
        f"{effort.rounds} rounds. Ratio: the fastest peer's time over tecc's, so above 1 is a win."
        f"\nPeers: {peers.versions()}."
    )
    result = Table(box=box.MARKDOWN, caption=caption, caption_justify="left")
    for title in ("Workload", SUBJECT, "Peers", "Ratio", "Of limit", "Remark"):
        result.add_column(title, justify="right" if title in (SUBJECT, "Ratio") else "left")
    for each in results:
        result.add_row(*_cells(each))
    return result


def _cells(result: Result) -> list[str]:
    others = {name: seconds for name, seconds in result.seconds.items() if name != BASELINE}
    own, limit = others.pop(SUBJECT), others.pop(LIMIT, None)
    return [
        result.workload.name,
        duration(own),
        ", ".join(f"{name} {duration(seconds)}" for name, seconds in others.items()),
        f"{min(others.values()) / own:.2f}" if others else "",
        f"{limit / own:.0%}" if limit else "",
        result.workload.remark(result.seconds),
    ]
