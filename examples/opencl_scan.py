"""A recurrence on an OpenCL device: moving averages of many signals, with one launch a step."""

import numpy as np

import tecc

steps, signals = tecc.var("steps"), tecc.var("signals")
X = tecc.placeholder((steps, signals), name="X")
state = tecc.placeholder((steps, signals), name="state")
first = tecc.compute((1, signals), lambda _, i: X[0, i], name="first")
later = tecc.compute(X.shape, lambda t, i: 0.75 * state[t - 1, i] + 0.25 * X[t, i], name="later")
average = tecc.scan(first, later, state, inputs=[X], name="average")

# The steps depend on each other, so the host loops over them. The signals do not.
s = tecc.create_schedule(average.op)
for stage in (first, later):
    block, thread = s[stage].split(stage.op.axis[1], factor=64)
    s[stage].bind(block, tecc.thread_axis("blockIdx.x"))
    s[stage].bind(thread, tecc.thread_axis("threadIdx.x"))
print(tecc.lower(s, [X, average]))

smooth = tecc.build(s, [X, average], "opencl", name="smooth")
dev = tecc.opencl(0)
x = np.random.default_rng(0).standard_normal((11, 203), np.float32)
result = tecc.nd.empty(x.shape, "float32", dev)
smooth(tecc.nd.array(x, dev), result)

expected = x.copy()
for t in range(1, len(x)):
    expected[t] = 0.75 * expected[t - 1] + 0.25 * x[t]
np.testing.assert_allclose(result.numpy(), expected, atol=1e-6)
print(f"The moving average from {dev.device_name} agrees with NumPy's.")
