"""Measures the most arithmetic that the CPU can do."""

from __future__ import annotations

import ctypes
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Final

import tecc
from benchmarks.measure import Contestant
from tecc.runtime import llvm
from tecc.runtime.pool import thread_count

STEPS: Final = 1 << 23
"""Exact in float32, and long enough to hide the cost of handing work to Python's threads."""


def multiply_adds(flops: int) -> Contestant:
    """Stands for `flops` float32 operations on all threads, with no memory traffic at all."""
    cpu, threads = tecc.target_info("llvm"), thread_count()
    lanes, chains = cpu.vector_bits // 32, cpu.vector_registers * 3 // 4
    library = _library(lanes, chains)
    spin = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_int64, ctypes.c_float)(library["spin"])

    def run() -> list[float]:
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(spin, [STEPS] * threads, [1.0] * threads))

    def verify() -> None:
        assert run() == [STEPS + chains - 1] * threads

    return Contestant(run, verify, operations=2 * STEPS * lanes * chains * threads / flops)


@cache
def _library(lanes: int, chains: int) -> Any:
    """Independent chains of `x = x * one + one`, enough of them to hide the latency."""
    vector, suffix = f"<{lanes} x float>", f"v{lanes}f32"
    phis = [
        f"%x{i} = phi {vector} [splat (float {i}.0), %entry], [%y{i}, %loop]" for i in range(chains)
    ]
    steps = [
        f"%y{i} = call {vector} @llvm.fmuladd.{suffix}({vector} %x{i}, {vector} %v, {vector} %v)"
        for i in range(chains)
    ]
    maxima = [
        f"%m{i + 1} = call {vector} @llvm.maxnum.{suffix}({vector} %m{i}, {vector} %y{i})"
        for i in range(chains)
    ]
    lines = [
        f'define float @spin(i64 %steps, float %one) "min-legal-vector-width"="{lanes * 32}" {{',
        "entry:",
        f"%first = insertelement {vector} poison, float %one, i32 0",
        f"%v = shufflevector {vector} %first, {vector} poison, <{lanes} x i32> zeroinitializer",
        "br label %loop",
        "loop:",
        "%step = phi i64 [0, %entry], [%next, %loop]",
        *phis,
        *steps,
        "%next = add i64 %step, 1",
        "%more = icmp slt i64 %next, %steps",
        "br i1 %more, label %loop, label %exit",
        "exit:",
        f"%m0 = freeze {vector} %v",
        *maxima,
        f"%most = call float @llvm.vector.reduce.fmax.{suffix}({vector} %m{chains})",
        "ret float %most",
        "}",
    ]
    return llvm.load_for_host("\n".join(lines), ["spin"], {})
