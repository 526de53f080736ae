"""A product on the CPU, with a packed operand and a write cache."""

import numpy
import tvm
from tvm import te

M, K, N, side = 96, 70, 64, 16
k = te.reduce_axis((0, K), "k")
P, Q = te.placeholder((M, K), name="P"), te.placeholder((K, N), name="Q")
panels = te.compute((N / side, K, side), lambda b, k, c: Q[k, b * side + c], name="panels")
R = te.compute(
    (M, N),
    lambda m, n: te.sum(P[m, k] * panels[n // side, k, tvm.tir.indexmod(n, side)], axis=k),
    name="R",
)
s = te.create_schedule(R.op)
cache = s.cache_write(R, "global")
mo, no, mi, ni = s[R].tile(R.op.axis[0], R.op.axis[1], side, side)
s[cache].compute_at(s[R], no)
mc, nc = s[cache].op.axis
ko, ki = s[cache].split(s[cache].op.reduce_axis[0], factor=4)
s[cache].reorder(ko, mc, ki, nc)
s[cache].unroll(ki)
s[cache].vectorize(nc)
s[R].parallel(mo)
s[panels].vectorize(s[panels].op.axis[2])
s[panels].parallel(s[panels].op.axis[0])
with tvm.transform.PassContext(opt_level=3, config={"tir.UnrollLoop": {"auto_max_step": 8}}):
    func = tvm.build(s, [P, Q, R], target="llvm -mcpu=native -libs=cblas", name="product")
assert func

p, q = (tvm.nd.array(numpy.random.rand(*x).astype("float32")) for x in ((M, K), (K, N)))
r = tvm.nd.array(numpy.zeros((M, N), "float32"))
func(p, q, r)
tvm.testing.assert_allclose(r.numpy(), p.numpy() @ q.numpy(), rtol=1e-5)
