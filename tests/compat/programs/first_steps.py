"""The later spelling: a target object, three schedules, timing, and a library."""

import numpy as np
import tvm
import tvm.testing
from tvm import te
from tvm.contrib import utils

tgt = tvm.target.Target(target="llvm", host="llvm")
dev = tvm.device(tgt.kind.name, 0)
n = te.var("n")
X = te.placeholder((n,), name="X")
Y = te.compute(X.shape, lambda i: te.sqrt(X[i]) + 1, name="Y")
x = tvm.nd.array(np.random.rand(1001).astype(X.dtype), dev)

for style in ("plain", "parallel", "vector"):
    s = te.create_schedule(Y.op)
    if style != "plain":
        s[Y].parallel(Y.op.axis[0])
    if style == "vector":
        s[Y].vectorize(s[Y].split(Y.op.axis[0], factor=4)[1])
    assert ("parallel" in str(tvm.lower(s, [X, Y], simple_mode=True))) == (style != "plain")
    f = tvm.build(s, [X, Y], tgt, name="fadd")
    y = tvm.nd.empty(x.shape, Y.dtype, device=dev)
    timing = f.time_evaluator(f.entry_name, dev, number=2, repeat=3)(x, y)
    assert len(timing.results) == 3 and timing.min <= timing.mean
    tvm.testing.assert_allclose(y.numpy(), np.sqrt(x.numpy()) + 1)

temp = utils.tempdir()
for name in ("root.so", "root.tar"):
    f.export_library(temp.relpath(name))
    y = tvm.nd.array(np.zeros(1001, "float32"))
    tvm.runtime.load_module(temp.relpath(name))["fadd"](x, y)
    tvm.testing.assert_allclose(y.numpy(), np.sqrt(x.numpy()) + 1)
