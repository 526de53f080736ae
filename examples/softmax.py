"""A softmax of each row on the CPU. All four stages finish one row while it is in the cache."""

import numpy as np

import tecc

rows, columns = tecc.var("rows"), tecc.var("columns")
X = tecc.placeholder((rows, columns), name="X")
k = tecc.reduce_axis((0, columns), name="k")
peak = tecc.compute((rows,), lambda i: tecc.max(X[i, k], axis=k), name="peak")
E = tecc.compute(X.shape, lambda i, j: tecc.exp(X[i, j] - peak[i]), name="E")
total = tecc.compute((rows,), lambda i: tecc.sum(E[i, k], axis=k), name="total")
Y = tecc.compute(X.shape, lambda i, j: E[i, j] / total[i], name="Y")

s = tecc.create_schedule(Y.op)
row = Y.op.axis[0]
s[Y].parallel(row)
for stage in (peak, E, total):
    s[stage].compute_at(s[Y], row)
# A vectorized reduction keeps one partial result in each lane, and combines them at the end.
for stage, column in [(peak, k), (E, E.op.axis[1]), (total, k), (Y, Y.op.axis[1])]:
    s[stage].vectorize(s[stage].split(column, factor=16)[1])
print(tecc.lower(s, [X, Y]))

softmax = tecc.build(s, [X, Y], "llvm", name="softmax")
rng = np.random.default_rng(0)
for shape in [(13, 1003), (3, 5)]:
    x = rng.standard_normal(shape, np.float32) * 5 + 100
    y = np.empty_like(x)
    softmax(x, y)
    e = np.exp(x - x.max(axis=1, keepdims=True))
    np.testing.assert_allclose(y, e / e.sum(axis=1, keepdims=True), rtol=1e-5)
print("The softmax agrees with NumPy's.")
