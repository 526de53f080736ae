"""A convolution with virtual threads, shared tiles that are loaded together, and registers."""

import numpy as np
import topi.testing
import tvm

size, channels, filters, batch, threads, virtual = 5, 8, 16, 16, 2, 2
span = threads * 4
Image = tvm.placeholder((size, size, channels, batch), name="Image")
Weight = tvm.placeholder((3, 3, channels, filters), name="Weight")
Padded = tvm.compute(
    (size + 2, size + 2, channels, batch),
    lambda y, x, c, n: tvm.if_then_else(
        tvm.all(y > 0, y <= size, x > 0, x <= size),
        Image[y - 1, x - 1, c, n],
        tvm.const(0.0, "float32"),
    ),
)
rc, ry, rx = (tvm.reduce_axis((0, extent)) for extent in (channels, 3, 3))
Out = tvm.compute(
    (size, size, filters, batch),
    lambda y, x, f, n: tvm.sum(
        Padded[y + ry, x + rx, rc, n] * Weight[ry, rx, rc, f], axis=[ry, rx, rc]
    ),
    name="Out",
)

s = tvm.create_schedule(Out.op)
s[Padded].compute_inline()
shared = [s.cache_read(tensor, "shared", [Out]) for tensor in (Padded, Weight)]
local = [s.cache_read(tensor, "local", [Out]) for tensor in shared]
Sums = s.cache_write(Out, "local")
tx, ty = (tvm.thread_axis((0, threads), f"threadIdx.{name}") for name in "xy")

y, x, f, n = s[Out].op.axis
s[Out].bind(s[Out].fuse(y, x), tvm.thread_axis("blockIdx.z"))
levels = []
for axis, name, thread in ((f, "y", ty), (n, "x", tx)):
    block, rest = s[Out].split(axis, factor=span)
    copy, rest = s[Out].split(rest, nparts=virtual)
    item, rest = s[Out].split(rest, nparts=threads)
    s[Out].bind(block, tvm.thread_axis(f"blockIdx.{name}"))
    s[Out].bind(copy, tvm.thread_axis((0, virtual), "vthread", name=f"v{name}"))
    s[Out].bind(item, thread)
    levels.append((block, copy, item, rest))
s[Out].reorder(*(axis for pair in zip(*levels, strict=True) for axis in pair))

s[Sums].compute_at(s[Out], levels[1][2])
_, _, f, n = s[Sums].op.axis
ry, rx, rc = s[Sums].op.reduce_axis
rco, rci = s[Sums].split(rc, factor=4)
s[Sums].reorder(rco, ry, rx, rci, f, n)
for tile, registers in zip(shared, local, strict=True):
    s[tile].compute_at(s[Sums], rx)
    s[registers].compute_at(s[Sums], rci)
    y, x, c, last = s[tile].op.axis
    row, c = s[tile].split(c, nparts=threads)
    column, last = s[tile].split(last, nparts=threads)
    _, last = s[tile].split(last, factor=4)
    s[tile].reorder(row, column, y, x, c, last)
    s[tile].bind(row, ty)
    s[tile].bind(column, tx)
    s[tile].vectorize(last)

with tvm.build_config(auto_unroll_max_step=16, unroll_explicit=False):
    func = tvm.build(s, [Image, Weight, Out], "cuda")
ctx = tvm.gpu(0)
image, weight = (
    np.random.rand(*topi.util.get_const_tuple(x.shape)).astype(x.dtype) for x in (Image, Weight)
)
out = tvm.nd.empty(Out.shape, ctx=ctx)
func(tvm.nd.array(image, ctx), tvm.nd.array(weight, ctx), out)
expected = topi.testing.conv2d_hwcn_python(image, weight, 1, 1)
tvm.testing.assert_allclose(out.asnumpy(), expected, rtol=1e-5)
