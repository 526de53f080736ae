"""The programs of the build benchmark, for TVM."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import tvm
from tvm import te

from benchmarks.measure import Array

# TVM's pool would otherwise pin the calling thread to one core, and slow every later benchmark.
os.environ["TVM_BIND_THREADS"] = "0"

TARGET = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
Function = Callable[[Array, Array, Array], None]


def add(lanes: int) -> Function:
    A = te.placeholder((te.var("n"),), name="A")
    B = te.placeholder(A.shape, name="B")
    C = te.compute(A.shape, lambda i: A[i] + B[i], name="C")
    s = tvm.s_tir.Schedule(te.create_prim_func([A, B, C]))
    s.vectorize(s.split(s.get_loops(s.get_sblock("C"))[0], [None, lanes])[1])
    return _compile(s)


def gemm(size: int, height: int, width: int) -> Function:
    A = te.placeholder((size, size), name="A")
    B = te.placeholder((size, size), name="B")
    r = te.reduce_axis((0, size), name="k")
    C = te.compute((size, size), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")
    s = tvm.s_tir.Schedule(te.create_prim_func([A, B, C]))
    product = s.get_sblock("C")
    tile, panel = s.cache_write(product, 0, "global"), s.cache_read(product, 1, "global")
    i, j, k = s.get_loops(product)
    (io, ii), (jo, ji) = s.split(i, [None, height]), s.split(j, [None, width])
    s.reorder(jo, io, k, ii, ji)
    s.compute_at(panel, jo)
    s.reverse_compute_at(tile, io)
    for loop in (ji, s.get_loops(panel)[-1], s.get_loops(tile)[-1]):
        s.vectorize(loop)
    s.unroll(ii)
    s.parallel(jo)
    s.decompose_reduction(product, k)
    return _compile(s)


def _compile(schedule: Any) -> Function:
    # Looking the function up is what makes the JIT emit its machine code.
    function = tvm.tirx.build(schedule.mod, TARGET)["main"]

    def call(a: Array, b: Array, c: Array) -> None:
        arguments = [tvm.runtime.tensor(array) for array in (a, b, c)]
        function(*arguments)
        c[...] = arguments[2].numpy()

    return call
