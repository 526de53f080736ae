"""Runs the stages of a loop nest that read only constants, so that weights are packed once."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from tecc.arith.simplify import simplify
from tecc.driver.build import image_of
from tecc.driver.module import Module
from tecc.driver.targets import target_info
from tecc.ir.expr import Buffer, Const
from tecc.ir.operators import Array
from tecc.ir.stmt import Allocate, Free, Function, Produce, Stmt, Store, block, statements
from tecc.ir.walk import buffers_written, extern_symbols, free_buffers, free_vars, walk
from tecc.lang.constants import value_of
from tecc.lang.fingerprint import fingerprint
from tecc.runtime.ndarray import CACHE_LINE, aligned_array

_MOST_GROWTH, _SMALL_BYTES = 16, 4 << 20
"""Packing pads weights, and decoding widens 4 bits to 32. More growth than that is an expansion."""


def with_constants(nest: Function, is_for_cpu: bool) -> tuple[Function, list[Array]]:
    """Return what is left to do in each call, and the arrays of its constants."""
    arrays = {x: value for x in nest.constants if (value := value_of(x)) is not None}
    writers = Counter(x for stmt in statements(nest.body) for x in buffers_written(stmt))
    sizes = {x.buffer: simplify(x.size) for x in statements(nest.body) if isinstance(x, Allocate)}
    counts = {x: n.value for x, n in sizes.items() if isinstance(n, Const) and writers[x] == 1}
    early: list[Stmt] = []
    origins = {buffer: {buffer} for buffer in arrays}
    results_of: dict[Stmt, list[Buffer]] = {}
    results: dict[object, list[Array]] = {}
    for stmt in statements(nest.body):
        buffers = free_buffers(stmt)
        others = [buffer for buffer in buffers if buffer not in arrays]
        if not (is_for_cpu and set(others) <= counts.keys() and _only_writes(stmt, set(others))):
            continue
        results_of[stmt] = others
        read = {y for x in buffers for y in origins.get(x, ())}
        origins |= dict.fromkeys(others, read)
        # Layers that share their weights share the packed ones too.
        sources = (id(arrays[x]) if x in arrays else None for x in buffers)
        key = fingerprint([stmt], follows_tensors=False), *sources
        if key not in results:
            results[key] = [_zeros(counts[buffer], buffer) for buffer in others]
            early.append(stmt)
        arrays.update(zip(others, results[key], strict=True))
    if early:
        _run(_part(nest, early, arrays, params=(), requirements=(), in_place=frozenset()), arrays)
    expansions = {
        buffer
        for buffer, read in origins.items()
        if arrays[buffer].nbytes
        > max(_MOST_GROWTH * sum(arrays[x].nbytes for x in read), _SMALL_BYTES)
    }
    late = _left_for_calls(nest, results_of, expansions)
    for buffer in (x for stmt in late for x in results_of.get(stmt, ())):
        del arrays[buffer]
    rest = _part(nest, late, arrays)
    owners = {id(arrays[buffer]): buffer for buffer in rest.constants}
    aligned = {key: _aligned(arrays[buffer], buffer) for key, buffer in owners.items()}
    return rest, [aligned[id(arrays[buffer])] for buffer in rest.constants]


def _left_for_calls(
    nest: Function, results_of: dict[Stmt, list[Buffer]], expansions: set[Buffer]
) -> list[Stmt]:
    """An expansion that a call reads is computed by the call, so that the model stays small."""
    late: list[Stmt] = []
    needed: set[Buffer] = set()
    for stmt in reversed(statements(nest.body)):
        if stmt not in results_of or any(x in needed and x in expansions for x in results_of[stmt]):
            late.append(stmt)
            needed.update(() if isinstance(stmt, Allocate | Free) else free_buffers(stmt))
    return late[::-1]


def _only_writes(stmt: Stmt, buffers: set[Buffer]) -> bool:
    is_pure = isinstance(stmt, Produce) and not (free_vars(stmt) or extern_symbols(stmt))
    return is_pure and buffers <= set(buffers_written(stmt)) and not _is_fill(stmt)


def _is_fill(stmt: Stmt) -> bool:
    """Writing one value throughout is no slower than reading it, and takes no room in the model."""
    return all(isinstance(x.value, Const) for x in walk(stmt) if isinstance(x, Store))


def _part(nest: Function, stmts: list[Stmt], arrays: dict[Buffer, Array], **rest: Any) -> Function:
    body = block(x for x in stmts if not (isinstance(x, Allocate | Free) and x.buffer in arrays))
    constants = tuple(buffer for buffer in free_buffers(body) if buffer in arrays)
    return replace(nest, body=body, constants=constants, **rest)


def _run(function: Function, arrays: dict[Buffer, Array]) -> None:
    """It takes no arguments: its results too are linked in, as if they were constants."""
    for buffer in function.constants:
        arrays[buffer] = np.require(arrays[buffer], requirements=["C", "A"])
    linked = [arrays[buffer] for buffer in function.constants]
    Module(image_of(replace(function, faults=()), target_info("llvm"), linked))()


def _zeros(count: int, buffer: Buffer) -> Array:
    """Padding is never written, and an export should be the same each time."""
    array = aligned_array((count,), buffer.dtype)
    array.fill(0)
    return array


def _aligned(array: Array, buffer: Buffer) -> Array:
    if array.flags.c_contiguous and array.ctypes.data % CACHE_LINE == 0:
        return array
    copy = aligned_array(array.shape, buffer.dtype)
    copy[...] = array
    return copy
