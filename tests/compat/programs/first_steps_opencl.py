"""The earlier spelling: build for a GPU, save the host and the kernels, link, load and import."""

import os

import numpy as np
import tvm
from tvm.contrib import cc, util

tgt, tgt_host = "cuda", "llvm"
n = tvm.var("n")
X, Y = tvm.placeholder((n,), name="X"), tvm.placeholder((n,), name="Y")
Z = tvm.compute(X.shape, lambda i: 2 * X[i] - Y[i], name="Z")
s = tvm.create_schedule(Z.op)
block, thread = s[Z].split(Z.op.axis[0], factor=32)
s[Z].bind(block, tvm.thread_axis("blockIdx.x"))
s[Z].bind(thread, tvm.thread_axis("threadIdx.x"))
f = tvm.build(s, [X, Y, Z], tgt, target_host=tgt_host, name="combine")
assert "__kernel" in f.imported_modules[0].get_source()

ctx = tvm.context(tgt, 0)
x, y = (tvm.nd.array(np.random.rand(100).astype(X.dtype), ctx) for _ in range(2))


def check(function):
    z = tvm.nd.array(np.zeros(100, Z.dtype), ctx=ctx)
    function(x, y, z)
    assert z.ctx == ctx
    tvm.testing.assert_allclose(z.asnumpy(), 2 * x.asnumpy() - y.asnumpy())


check(f)
temp = util.tempdir()
f.save(temp.relpath("combine.o"))
f.imported_modules[0].save(temp.relpath("combine.ptx"))
cc.create_shared(temp.relpath("combine.so"), [temp.relpath("combine.o")])
assert os.path.exists(temp.relpath("combine.tvm_meta.json"))
loaded = tvm.module.load(temp.relpath("combine.so"))
loaded.import_module(tvm.module.load(temp.relpath("combine.ptx")))
check(loaded)
f.export_library(temp.relpath("packed.so"))
check(tvm.module.load(temp.relpath("packed.so")))
