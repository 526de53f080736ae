"""A matrix product on an OpenCL device, tiled through shared memory and registers."""

import numpy as np

import tecc

THREADS = 8  # A work-group is a square of this many threads on each side,
TILE = 8  # each thread sums a square of C with this side,
DEPTH = 32  # and the group fetches this many steps of the sum at a time.


def declare(m, n, k):
    A = tecc.placeholder((m, k), name="A")
    B = tecc.placeholder((k, n), name="B")
    r = tecc.reduce_axis((0, k), name="k")
    C = tecc.compute((m, n), lambda i, j: tecc.sum(A[i, r] * B[r, j], axis=r), name="C")
    return A, B, C


def shared_tiles(A, B, C):
    s = tecc.create_schedule(C.op)
    A_shared, B_shared = s.cache_read(A, "shared", [C]), s.cache_read(B, "shared", [C])
    sums = s.cache_write(C, "local")
    thread_y, thread_x = tecc.thread_axis("threadIdx.y"), tecc.thread_axis("threadIdx.x")

    by, bx, i, j = s[C].tile(*C.op.axis, THREADS * TILE, THREADS * TILE)
    ty, tx, i, j = s[C].tile(i, j, TILE, TILE)
    s[C].unroll(i)
    s[C].vectorize(j)
    s[C].bind(by, tecc.thread_axis("blockIdx.y"))
    s[C].bind(bx, tecc.thread_axis("blockIdx.x"))
    s[C].bind(ty, thread_y)
    s[C].bind(tx, thread_x)

    s[sums].compute_at(s[C], tx)
    i, j = s[sums].op.axis
    ko, ki = s[sums].split(s[sums].op.reduce_axis[0], factor=DEPTH)
    s[sums].reorder(ko, ki, i, j)
    s[sums].unroll(i)
    s[sums].vectorize(j)

    # The threads fetch each tile together, four floats at a time. tecc places the barriers.
    for tile in (A_shared, B_shared):
        s[tile].compute_at(s[sums], ko)
        _, _, y, x = s[tile].tile(*s[tile].op.axis, THREADS, THREADS * 4)
        x, lanes = s[tile].split(x, factor=4)
        s[tile].vectorize(lanes)
        s[tile].bind(y, thread_y)
        s[tile].bind(x, thread_x)
    return s


def main():
    m, n, k = 70, 131, 77
    A, B, C = declare(m, n, k)
    f = tecc.build(shared_tiles(A, B, C), [A, B, C], "opencl", name="gemm")

    rng, dev = np.random.default_rng(0), tecc.opencl(0)
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    c = tecc.nd.empty((m, n), "float32", dev)
    f(tecc.nd.array(a, dev), tecc.nd.array(b, dev), c)
    np.testing.assert_allclose(c.numpy(), a @ b, atol=1e-4)
    print(f"The {m} x {n} product from {dev.device_name} agrees with NumPy's.")


if __name__ == "__main__":
    main()
