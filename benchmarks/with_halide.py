"""The programs of the build benchmark, for Halide, which lists the innermost dimension first."""

from __future__ import annotations

from typing import Any

import halide as hl


def add(lanes: int) -> Any:
    A, B = hl.ImageParam(hl.Float(32), 1, "A"), hl.ImageParam(hl.Float(32), 1, "B")
    C, i = hl.Func("C"), hl.Var("i")
    C[i] = A[i] + B[i]
    C.vectorize(i, lanes, hl.TailStrategy.GuardWithIf)
    return C.compile_to_callable([A, B])


def gemm(size: int, height: int, width: int) -> Any:
    A, B = hl.ImageParam(hl.Float(32), 2, "A"), hl.ImageParam(hl.Float(32), 2, "B")
    C, tile, panel = hl.Func("C"), hl.Func("tile"), hl.Func("panel")
    i, j, io, jo, ii, ji = (hl.Var(name) for name in ("i", "j", "io", "jo", "ii", "ji"))
    k = hl.RDom([(0, size)], "k")
    panel[j, i] = B[j, i]
    tile[j, i] = hl.f32(0)
    tile[j, i] += A[k.x, i] * panel[j, k.x]
    C[j, i] = tile[j, i]

    C.bound(j, 0, size).bound(i, 0, size)
    C.tile(j, i, jo, io, ji, ii, width, height).reorder(ji, ii, io, jo)
    C.vectorize(ji).unroll(ii).parallel(jo)
    tile.compute_at(C, io).vectorize(j).unroll(i)
    tile.update().reorder(j, i, k.x).vectorize(j).unroll(i)
    panel.compute_at(C, jo).vectorize(j)
    return C.compile_to_callable([A, B])
