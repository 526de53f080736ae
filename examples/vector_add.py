"""Adds two vectors on an OpenCL device, and shows each form that the program takes."""

import numpy as np

import tecc

n = tecc.var("n")
A = tecc.placeholder((n,), name="A")
B = tecc.placeholder((n,), name="B")
C = tecc.compute(A.shape, lambda i: A[i] + B[i], name="C")

s = tecc.create_schedule(C.op)
bx, tx = s[C].split(C.op.axis[0], factor=64)
s[C].bind(bx, tecc.thread_axis("blockIdx.x"))
s[C].bind(tx, tecc.thread_axis("threadIdx.x"))
print("--- The loops ---")
print(tecc.lower(s, [A, B, C]))

f = tecc.build(s, [A, B, C], "opencl", target_host="stackvm", name="fadd_cl")
print("\n--- The kernel ---")
print(f.imported_modules[0].get_source())
print("--- The host program ---")
print(f.get_source())

dev = tecc.opencl(0)
a, b = (tecc.nd.array(np.random.rand(1000).astype(A.dtype), dev) for _ in range(2))
c = tecc.nd.empty((1000,), C.dtype, dev)
f(a, b, c)

np.testing.assert_array_equal(c.numpy(), a.numpy() + b.numpy())
print(f"--- The sums, from {dev.device_name} ---")
for x, y, total in zip(a.numpy()[:5], b.numpy()[:5], c.numpy()[:5], strict=True):
    print(f"{x:.6f} + {y:.6f} = {total:.6f}")
print("All 1000 sums equal NumPy's.")
