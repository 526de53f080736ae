"""Takes a matrix product from three plain loops to the speed of a BLAS library, step by step.

Usage: python examples/gemm.py [SIZE]
"""

import sys
import timeit

import numpy as np

import tecc


def declare(m, n, k):
    A = tecc.placeholder((m, k), name="A")
    B = tecc.placeholder((k, n), name="B")
    r = tecc.reduce_axis((0, k), name="k")
    C = tecc.compute((m, n), lambda i, j: tecc.sum(A[i, r] * B[r, j], axis=r), name="C")
    return A, B, C


def register_tile():
    """The rows and columns of C to keep in registers: as many as fit beside a row of B."""
    cpu = tecc.target_info("llvm")
    lanes = cpu.vector_bits // 32
    return 6, lanes * (4 if cpu.vector_registers >= 32 else 2)


def naive(A, B, C):
    """Three loops, one scalar at a time, walking down the columns of B."""
    return tecc.create_schedule(C.op)


def vectorized(A, B, C):
    """With j innermost, B and C are read along their rows, a vector at a time."""
    s = tecc.create_schedule(C.op)
    (i, j), (k,) = C.op.axis, C.op.reduce_axis
    s[C].reorder(i, k, j)
    s[C].vectorize(j)
    return s


def tiled(A, B, C):
    """A tile of C stays in registers for the whole sum, so each load feeds several products."""
    s = tecc.create_schedule(C.op)
    (i, j), (k,) = C.op.axis, C.op.reduce_axis
    # Each strip of 64 columns reads all of A, so it holds several tiles if they are narrow.
    strip, j = s[C].split(j, factor=64)
    io, jo, ii, ji = s[C].tile(i, j, *register_tile())
    s[C].reorder(strip, io, jo, k, ii, ji)
    s[C].unroll(ii)
    s[C].vectorize(ji)
    return s


def packed(A, B, C):
    """Each strip of B is first copied to contiguous panels, which then stay in the cache."""
    s = tiled(A, B, C)
    strip = s[C].leaf_iter_vars[0]
    _, width = register_tile()
    panel = s.cache_read(B, "global", [C])
    which, row, lane = s[panel].transform_layout(lambda k, j: [j // width, k, j % width])
    s[panel].reorder(row, which)
    s[panel].vectorize(lane)
    s[panel].compute_at(s[C], strip)
    return s


def threaded(A, B, C):
    """The strips are independent, so the threads share them out."""
    s = packed(A, B, C)
    s[C].parallel(s[C].leaf_iter_vars[0])
    return s


def main(size):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, size, size), dtype=np.float32)
    c = np.empty_like(a)
    expected = a.astype(np.float64) @ b
    A, B, C = declare(size, size, size)

    def report(name, seconds, note):
        print(
            f"{name:<11}{seconds * 1e3:9.2f} ms{2 * size**3 / seconds / 1e9:8.1f} GFLOP/s  {note}"
        )

    for step in (naive, vectorized, tiled, packed, threaded):
        f = tecc.build(step(A, B, C), [A, B, C], "llvm", name="gemm")
        c.fill(np.nan)
        repeat = 1 if step is naive else 5
        timer = f.time_evaluator("gemm", tecc.cpu(0), number=1, repeat=repeat, min_repeat_ms=100)
        seconds = timer(a, b, c).median
        np.testing.assert_allclose(c, expected, atol=size * 1e-6)
        report(step.__name__, seconds, step.__doc__)
    seconds = np.median(timeit.repeat(lambda: np.matmul(a, b, out=c), number=10, repeat=5)) / 10
    report("NumPy", seconds, "Its BLAS library, for comparison.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1024)
