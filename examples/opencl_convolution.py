"""A padded 3 x 3 convolution on an OpenCL device, with virtual threads.

Each thread computes several columns. As virtual threads those columns lie a whole row of threads
apart, so neighbouring threads always touch neighbouring addresses.
"""

import numpy as np

import tecc

channels, filters, height, width = 5, 7, 19, 45

X = tecc.placeholder((channels, height, width), name="X")
W = tecc.placeholder((filters, channels, 3, 3), name="W")
padded = tecc.compute(
    (channels, height + 2, width + 2),
    lambda c, y, x: tecc.if_then_else(
        tecc.all(y >= 1, y <= height, x >= 1, x <= width), X[c, y - 1, x - 1], 0.0
    ),
    name="padded",
)
c = tecc.reduce_axis((0, channels), name="c")
dy, dx = tecc.reduce_axis((0, 3), name="dy"), tecc.reduce_axis((0, 3), name="dx")
Y = tecc.compute(
    (filters, height, width),
    lambda f, y, x: tecc.sum(padded[c, y + dy, x + dx] * W[f, c, dy, dx], axis=[c, dy, dx]),
    name="Y",
)

s = tecc.create_schedule(Y.op)
sums = s.cache_write(Y, "local")
thread_y, thread_x = tecc.thread_axis("threadIdx.y"), tecc.thread_axis("threadIdx.x")

f, y, x = Y.op.axis
by, bx, ty, x = s[Y].tile(y, x, 4, 32)
vx, tx = s[Y].split(x, factor=16)
s[Y].reorder(vx, ty, tx)
s[Y].bind(f, tecc.thread_axis("blockIdx.z"))
s[Y].bind(by, tecc.thread_axis("blockIdx.y"))
s[Y].bind(bx, tecc.thread_axis("blockIdx.x"))
s[Y].bind(vx, tecc.thread_axis("vthread"))
s[Y].bind(ty, thread_y)
s[Y].bind(tx, thread_x)
s[sums].compute_at(s[Y], tx)

# For each channel, the work-group pads its patch of the image straight into shared memory.
s[padded].set_scope("shared")
s[padded].compute_at(s[sums], c)
_, _, y, x = s[padded].tile(*padded.op.axis[1:], 4, 16)
s[padded].bind(y, thread_y)
s[padded].bind(x, thread_x)

convolve = tecc.build(s, [X, W, Y], "opencl", name="convolve")
print(convolve.imported_modules[0].get_source())

rng, dev = np.random.default_rng(0), tecc.opencl(0)
image = rng.standard_normal((channels, height, width), np.float32)
weights = rng.standard_normal((filters, channels, 3, 3), np.float32)
result = tecc.nd.empty((filters, height, width), "float32", dev)
convolve(tecc.nd.array(image, dev), tecc.nd.array(weights, dev), result)

border = np.pad(image, ((0, 0), (1, 1), (1, 1)))
windows = np.lib.stride_tricks.sliding_window_view(border, (3, 3), axis=(1, 2))
expected = np.einsum("cyxij,fcij->fyx", windows, weights)
np.testing.assert_allclose(result.numpy(), expected, atol=1e-4)
print(f"The convolution from {dev.device_name} agrees with NumPy's.")
