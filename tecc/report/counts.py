"""Counts the arithmetic that definitions need, and what a kernel's final loops really do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Final, NamedTuple

import numpy as np

from tecc.ir import expr as e
from tecc.ir import stmt as s
from tecc.ir.dtypes import Kind
from tecc.ir.walk import buffers_written, children, free_buffers, own_exprs, postorder
from tecc.lang.tensor import ComputeOp
from tecc.report.sampling import Samples
from tecc.runtime.ndarray import CACHE_LINE
from tecc.schedule.stage import Stage

_GPU_SECTOR: Final = 32
"""The bytes that a GPU fetches at least."""


def operations(node: e.Expr) -> int:
    """Count a node's arithmetic on data. A multiply-add is two, and a math function is one."""
    if not isinstance(node, e.Binary | e.Call | e.Dot):
        return 0
    dtype = node.operands[-1].dtype
    if dtype.kind is Kind.INDEX or dtype.is_bool:
        return 0
    is_double = isinstance(node, e.Dot) or (isinstance(node, e.Call) and node.function == "fma")
    return dtype.lanes * (1 + is_double)


def needed_operations(stages: Iterable[Stage], sizes: Samples) -> float | None:
    """What it takes to compute each element once. Statements that users wrote give None."""
    total = 0.0
    for stage in stages:
        if not isinstance(stage.op, ComputeOp):
            return None
        (values, reduction), samples = stage.body(), sizes
        for axis in stage.op.axis:
            samples = samples.in_loop(axis.symbol, e.ZERO, axis.extent or e.ONE)
        if reduction:
            values += reduction.combiner.results
            spans = zip(reduction.axes, reduction.begins, reduction.extents, strict=True)
            for axis, begin, extent in spans:
                samples = samples.in_loop(axis.symbol, begin, begin + extent)
        if not samples.is_known:
            return None
        total += samples.count * sum(map(operations, postorder(values)))
    return total


class _Level(NamedTuple):
    """The body of one loop."""

    var: e.Var | None
    runs: float
    seen: set[e.Expr]


class Counts:
    """A value counts in the outermost loop that it can be moved to, as LLVM will move it."""

    def __init__(self, is_gpu: bool) -> None:
        self.operations = 0.0
        self.instructions = 0.0
        """Arithmetic, loads and stores, with a vector's as one."""
        self.scalar_instructions = 0.0
        """Those in statements that have no vectors."""
        self.elements: Counter[e.Buffer] = Counter()
        self.strided: Counter[tuple[e.Buffer, int | None]] = Counter()
        """The elements that are reached one by one, under their stride. None is a gather."""
        self.is_known = True
        self.is_parallel = False
        self._is_gpu = is_gpu

    def add(self, body: s.Stmt, samples: Samples) -> None:
        self._written, self._outside = set(buffers_written(body)), set(free_buffers(body))
        self._depths: dict[e.Expr, int] = {}
        self._thread: e.Var | None = None
        self._visit(body, samples, [_Level(None, samples.count, set())])

    def _visit(self, stmt: s.Stmt, samples: Samples, levels: list[_Level]) -> Samples:
        """Return the samples for the rest of the block."""
        if not samples.weights.any():
            return samples
        self.is_known &= samples.is_known and not isinstance(stmt, s.While)
        if not isinstance(stmt, s.Prefetch):
            self._count(stmt, samples, levels)
        match stmt:
            case s.Let(var, value):
                self._depths[var] = len(levels) - 1
                return samples.having(var, samples.value(value))
            case s.For(var, start, stop, body, kind):
                inside = samples.in_loop(var, start, stop)
                self.is_parallel |= kind is s.LoopKind.PARALLEL
                self._thread = var if kind is s.LoopKind.THREAD_X else self._thread
                level = _Level(var, inside.count, set())
                # Nothing moves out of a thread.
                outer = [level] * len(levels) if kind in s.GRID else levels
                self._depths[var] = len(levels)
                self._visit(body, inside, [*outer, level])
            case s.If(condition):
                for branch, taken in zip(children(stmt), samples.branches(condition), strict=True):
                    last = levels[-1]._replace(runs=taken.count, seen=set(levels[-1].seen))
                    self._visit(branch, taken, [*levels[:-1], last])
            case _:
                inside = samples
                for child in children(stmt):
                    inside = self._visit(child, inside, levels)
        return samples

    def _count(self, stmt: s.Stmt, samples: Samples, levels: list[_Level]) -> None:
        nodes = postorder(own_exprs(stmt))
        is_scalar = all(node.dtype.lanes == 1 for node in nodes)
        changing: set[e.Expr] = set()
        instructions = 0.0
        for node in nodes:
            is_load = type(node) is e.Load
            if not changing.isdisjoint(node.operands) or (
                isinstance(node, e.Load) and node.buffer in self._written
            ):
                changing.add(node)
            if not (is_load or operations(node)):
                continue
            depth = max((self._depths.get(var, 0) for var in node.vars), default=0)
            level = levels[-1] if node in changing else levels[min(depth, len(levels) - 1)]
            if node in level.seen:
                continue
            level.seen.add(node)
            self.operations += level.runs * operations(node)
            instructions += level.runs
            if isinstance(node, e.Load):
                self._access(node.buffer, node.indices[0], level, samples, is_scalar)
        if isinstance(stmt, s.Store):
            instructions += levels[-1].runs
            self._access(stmt.buffer, stmt.indices[0], levels[-1], samples, is_scalar)
        self.instructions += instructions
        self.scalar_instructions += instructions * is_scalar

    def _access(
        self, buffer: e.Buffer, index: e.Expr, level: _Level, samples: Samples, is_scalar: bool
    ) -> None:
        lanes, width = index.dtype.lanes, buffer.dtype.bytes
        elements = round(level.runs * lanes)
        self.elements[buffer] += elements
        if self._is_gpu:
            start = index.base if isinstance(index, e.Ramp) else index
            step = _step(start, self._thread, samples) if buffer in self._outside else 0
            if abs(step) > lanes and abs(step) * width >= _GPU_SECTOR:
                self.strided[buffer, step] += elements
        elif isinstance(index, e.Ramp):
            if (step := samples.number(index.stride)) not in (0, 1):
                self.strided[buffer, step] += elements
        elif lanes > 1 and not isinstance(index, e.Broadcast):
            self.strided[buffer, None] += elements
        elif is_scalar and buffer in self._outside:
            step = _step(index, level.var, samples)
            if abs(step) * width >= CACHE_LINE:
                self.strided[buffer, step] += elements


def _step(index: e.Expr, var: e.Var | None, samples: Samples) -> int:
    """How far an index usually moves when a loop moves on."""
    if var is None or var not in index.vars or (now := samples.value(index)) is None:
        return 0
    then = samples.having(var, samples.values[var] + 1).value(index)
    return int(np.median(then - now))
