"""Gathers all that a report says of one function, as plain data. It keeps no weight alive."""

from __future__ import annotations

import linecache
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

import numpy as np

from tecc.arith.simplify import simplify
from tecc.autoschedule.work import ASSUMED_SIZE, assumed_sizes
from tecc.errors import Origin
from tecc.ir.build import strides_of
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import Buffer, Var
from tecc.ir.printer import show, show_stmt
from tecc.ir.stmt import For, Produce, Scalar, Stmt, block
from tecc.ir.walk import buffers_read, buffers_written, children, free_buffers
from tecc.lowering.pipeline import LOWERING
from tecc.report.advice import warnings_for
from tecc.report.counts import Counts, needed_operations
from tecc.report.fusion import Member
from tecc.report.memory import memory_plan
from tecc.report.rebuild import Rebuilt, Site
from tecc.report.sampling import Samples
from tecc.report.sources import HOST, Code, by_kernel, codes_of
from tecc.report.timing import Times
from tecc.runtime.ndarray import NDArray
from tecc.schedule.source import lines_of_steps
from tecc.schedule.stage import Stage

_NODE: Final = re.compile(r"node '(.*)' \((\w+)\)", re.S)


class Storage(NamedTuple):
    """A buffer that a kernel shares with the world outside it."""

    name: str
    type: str
    strides: str
    role: str
    """"input", "output", "constant" or "temporary"."""
    size: int
    source: int | None = None
    """The kernel that last wrote it."""


class Part(NamedTuple):
    """A stage of a kernel."""

    name: str
    type: str
    place: str
    origin: str
    line: str


@dataclass(frozen=True)
class Kernel:
    """One entry of `Report.kernels`. What could not be counted, or was not timed, is None."""

    function: str
    name: str
    operators: tuple[str, ...]
    operations: int | None
    bytes: int | None
    seconds: float | None
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Entry:
    """A kernel, with what only the page shows."""

    number: int
    kernel: Kernel
    symbol: str
    twin: int | None
    parts: list[Part]
    reads: list[Storage]
    writes: list[Storage]
    schedule: str
    passes: list[tuple[str, str]] = field(default_factory=list)
    codes: list[Code] = field(default_factory=list)


class Study:
    def __init__(
        self,
        rebuilt: Rebuilt,
        titles: Sequence[str],
        args: Sequence[Any] | None,
        times: Times | None,
    ) -> None:
        """`titles` are the names of the parameters."""
        self.name, self.times = rebuilt.function.name, times
        values = _given_sizes(rebuilt, args) if args else _assumed_sizes(rebuilt)
        used = {var for x in rebuilt.nest.params for var in _variables(x)}
        self.sizes = {x.name: n for x, n in values.items() if x.dtype is INDEX and x in used}
        sizes = Samples({x: np.asarray(n, x.dtype.numpy) for x, n in values.items()})
        self.memory = memory_plan(rebuilt, sizes)
        self.codes = codes_of(rebuilt)
        parts = [(code, by_kernel(code)) for code in self.codes]
        self.host = [Code("Host program", "python", show_stmt(rebuilt.host))]
        self.host += [code._replace(text=texts[HOST]) for code, texts in parts]
        self.entries = list(_Describer(rebuilt, titles, sizes, parts).entries(times))


def _variables(param: Buffer | Scalar) -> list[Var]:
    return [param.var] if isinstance(param, Scalar) else [x for n in param.shape for x in n.vars]


def _given_sizes(rebuilt: Rebuilt, args: Sequence[Any]) -> dict[Var, Any]:
    found: dict[Var, Any] = {}
    for param, arg in zip(rebuilt.nest.params, args, strict=True):
        if isinstance(param, Scalar):
            found[param.var] = arg
            continue
        pairs = list(zip(param.shape, arg.shape, strict=True))
        if param.strides:
            host = np.empty(arg.shape, bool) if isinstance(arg, NDArray) else arg
            pairs += zip(param.strides, (x // host.itemsize for x in host.strides), strict=True)
        found |= {x: n for x, n in pairs if isinstance(x, Var)}
    return found


def _assumed_sizes(rebuilt: Rebuilt) -> dict[Var, Any]:
    scalars = [x.var for x in rebuilt.nest.params if isinstance(x, Scalar)]
    known = {x: ASSUMED_SIZE for x in scalars if x.dtype.is_integer and x.dtype.bits > 8}
    return known | assumed_sizes(rebuilt.schedule)


class _Describer:
    def __init__(
        self,
        rebuilt: Rebuilt,
        titles: Sequence[str],
        sizes: Samples,
        codes: Sequence[tuple[Code, Mapping[str, str]]],
    ) -> None:
        self.rebuilt, self.sizes, self.codes = rebuilt, sizes, codes
        pairs = zip(rebuilt.nest.params, titles, strict=True)
        self.titles = {x: title for x, title in pairs if isinstance(x, Buffer)}
        self.constants = set(rebuilt.nest.constants)
        self.counts = {site: Counts(rebuilt.machine.is_gpu) for site in rebuilt.sites}
        self.count(rebuilt.function.body, sizes)
        self.steps: defaultdict[Stage, list[tuple[int, list[str]]]] = defaultdict(list)
        schedule = rebuilt.schedule
        for position, (stage, lines) in enumerate(lines_of_steps(schedule.stages, schedule.steps)):
            self.steps[stage].append((position, lines))
        self.writers: dict[Buffer, int] = {}

    def count(self, stmt: Stmt, samples: Samples) -> None:
        if isinstance(stmt, Produce):
            return self.counts[self.rebuilt.site_of(stmt)].add(stmt.body, samples)
        if isinstance(stmt, For):
            samples = samples.in_loop(stmt.var, stmt.start, stmt.stop)
        for child in children(stmt):
            self.count(child, samples)
        return None

    def entries(self, times: Times | None) -> Iterator[Entry]:
        for site in self.rebuilt.sites:
            outside = free_buffers(site.first)
            shared = set(outside) - {self.rebuilt.nest.status}
            reads = [self.storage(x) for x in buffers_read(site.first) if x in shared]
            written = [x for x in buffers_written(site.first) if x in shared]
            self.writers |= dict.fromkeys(written, site.number)
            steps = sorted(step for x in site.members for step in self.steps[x.stage])
            yield Entry(
                site.number,
                self.kernel(site, outside, times.kernels[site.number] if times else None),
                ", ".join(x.kernel.name for x in site.launches),
                site.twin.number if site.twin else None,
                list(map(_part, site.members)),
                reads,
                list(map(self.storage, written)),
                "\n".join(line for _, lines in steps for line in lines),
                *(() if site.twin else (_passes(site), self.own_codes(site))),
            )

    def kernel(self, site: Site, outside: list[Buffer], seconds: float | None) -> Kernel:
        original = site.twin or site
        counts = self.counts[original]
        # The counts speak of the original's buffers.
        own = dict(zip(free_buffers(original.first), outside, strict=True))
        names = {x: self.titles.get(mine, mine.name) for x, mine in own.items()}
        needed = needed_operations((x.stage for x in site.members if not x.is_absorbed), self.sizes)
        # A gather or a slice touches only a part of its input.
        traffic = sum(min(self.length(x), counts.elements[x]) * x.dtype.bytes for x in own)
        done = counts.operations if needed is None else min(needed, counts.operations)
        declared = [x for x in site.members if x.is_declared]
        warnings = warnings_for(counts, needed, site.members, names, self.rebuilt.machine)
        return Kernel(
            self.rebuilt.function.name,
            site.first.name,
            tuple(dict.fromkeys(_operator(x.stage) for x in declared or site.members)),
            round(done) if counts.is_known else None,
            traffic if counts.is_known else None,
            seconds,
            tuple(dict.fromkeys(warnings)),
        )

    def own_codes(self, site: Site) -> list[Code]:
        symbols = [x.kernel.name for x in site.launches]
        texts = [(code, "".join(parts.get(x, "") for x in symbols)) for code, parts in self.codes]
        return [code._replace(text=text) for code, text in texts if text]

    def length(self, buffer: Buffer) -> int:
        return math.prod(max(self.sizes.number(size), 0) for size in buffer.shape)

    def storage(self, buffer: Buffer) -> Storage:
        role = "constant" if buffer in self.constants else "temporary"
        if buffer in self.titles:
            role = "output" if buffer in self.rebuilt.nest.outputs else "input"
        return Storage(
            self.titles.get(buffer, buffer.name),
            _type(buffer),
            ", ".join(map(show, map(simplify, strides_of(buffer)))),
            role,
            self.length(buffer) * buffer.dtype.bytes,
            self.writers.get(buffer),
        )


def _type(buffer: Buffer) -> str:
    return f"{buffer.dtype}[{', '.join(map(show, buffer.shape))}]"


def _operator(stage: Stage) -> str:
    """The stages of a model stand for its nodes, which have no line of Python."""
    origin: Origin = stage.op.origin
    if origin.file or not (node := _NODE.fullmatch(origin.subject)):
        return stage.name
    return node[1] if node[2] in node[1] else f"{node[1]} ({node[2]})"


def _part(member: Member) -> Part:
    stage, origin = member.stage, member.stage.op.origin
    where = origin.about("").place or origin.subject if member.is_declared else "the schedule"
    line = linecache.getline(origin.file, origin.line).strip() * member.is_declared
    return Part(stage.name, _type(stage.op.output(0).buffer), member.place, where, line)


def _passes(site: Site) -> list[tuple[str, str]]:
    forms = [("first loop nest", site.first.body)]
    forms += [(x.run.__name__, block(site.forms[x.run.__name__])) for x in LOWERING]
    return [(name, show_stmt(body)) for name, body in forms]
