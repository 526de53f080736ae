"""topi's operators, with its ready schedules."""

import numpy as np
import tvm
import tvm.topi.testing
from tvm import te, topi

rng = np.random.default_rng(0)
a, b = te.placeholder((6, 4, 5), name="a"), te.placeholder((4, 5), name="b")
total = topi.sum(topi.elemwise_sum([a + b, a * b]) / 2.0)
image, kernel = te.placeholder((1, 3, 9, 9)), te.placeholder((4, 3, 3, 3))
with tvm.target.Target("cuda"):
    features = topi.nn.relu(topi.cuda.conv2d_nchw(image, kernel, 2, 1, 1))
    schedules = topi.cuda.schedule_reduce(total), topi.generic.nn.schedule_conv2d_nchw([features])
assert "barrier" in str(tvm.lower(schedules[0], [a, b], simple_mode=True))


def run(schedule, inputs, output):
    dev = tvm.cuda(0)
    arrays = [rng.normal(size=topi.utils.get_const_tuple(x.shape)).astype("f4") for x in inputs]
    result = tvm.nd.empty(output.shape, output.dtype, dev)
    func = tvm.build(schedule, [*inputs, output], "cuda")
    func(*(tvm.nd.array(x, dev) for x in arrays), result)
    return *arrays, result.numpy()


x, y, got = run(schedules[0], [a, b], total)
tvm.testing.assert_allclose(got, np.sum((x + y + x * y) / 2), atol=1e-4)
x, w, got = run(schedules[1], [image, kernel], features)
expected = np.maximum(tvm.topi.testing.conv2d_nchw_python(x, w, 2, 1), 0)
tvm.testing.assert_allclose(got, expected, atol=1e-5)
