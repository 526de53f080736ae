"""A softmax of each row as one OpenCL kernel. The threads of a work-group reduce a row together."""

import numpy as np

import tecc

THREADS = 64

rows, columns = tecc.var("rows"), tecc.var("columns")
X = tecc.placeholder((rows, columns), name="X")
k = tecc.reduce_axis((0, columns), name="k")
peak = tecc.compute((rows,), lambda i: tecc.max(X[i, k], axis=k), name="peak")
E = tecc.compute(X.shape, lambda i, j: tecc.exp(X[i, j] - peak[i]), name="E")
total = tecc.compute((rows,), lambda i: tecc.sum(E[i, k], axis=k), name="total")
Y = tecc.compute(X.shape, lambda i, j: E[i, j] / total[i], name="Y")

s = tecc.create_schedule(Y.op)
s[E].compute_inline()
thread = tecc.thread_axis("threadIdx.x")
i, j = Y.op.axis
jo, tx = s[Y].split(j, factor=THREADS)
s[Y].reorder(tx, jo)
s[Y].bind(i, tecc.thread_axis("blockIdx.x"))
s[Y].bind(tx, thread)

# Each thread reduces every 64th element. Binding a reduction axis then combines the threads.
for reduction in (peak, total):
    s[reduction].compute_at(s[Y], tx)
    s[reduction].bind(s[reduction].split(k, factor=THREADS)[1], thread)

softmax = tecc.build(s, [X, Y], "opencl", name="softmax")
print(softmax.imported_modules[0].get_source())

rng, dev = np.random.default_rng(0), tecc.opencl(0)
for shape in [(13, 1003), (3, 5)]:
    x = rng.standard_normal(shape, np.float32) * 5 + 100
    y = tecc.nd.empty(shape, "float32", dev)
    softmax(tecc.nd.array(x, dev), y)
    e = np.exp(x - x.max(axis=1, keepdims=True))
    np.testing.assert_allclose(y.numpy(), e / e.sum(axis=1, keepdims=True), rtol=1e-5)
print(f"The softmax from {dev.device_name} agrees with NumPy's.")
