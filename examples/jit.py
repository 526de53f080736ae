"""Compiles functions on tensors at their first call, with no schedule to write."""

import numpy as np

import tecc
from tecc import ops


@tecc.jit(dynamic={"points": 0})
def distances(points, centres):
    """The Manhattan distance from each point to each centre, which no library call gives."""
    k = tecc.reduce_axis((0, points.shape[1]), name="k")
    shape = points.shape[0], centres.shape[0]
    return tecc.compute(shape, lambda i, j: tecc.sum(abs(points[i, k] - centres[j, k]), axis=k))


@tecc.jit(dynamic={"points": 0})
def nearest(points, centres):
    """Inside another function, `distances` is just more of the same graph."""
    table = distances(points, centres)
    return ops.argmin(table, axis=1), ops.min(table, axis=1)


rng = np.random.default_rng(0)
centres = rng.integers(0, 100, (24, 10)).astype("float32").T  # A view is read where it lies.
for count in 1000, 37:  # Both run the same code.
    points = rng.integers(0, 100, (count, 24)).astype("float32")
    labels, gaps = nearest(points, centres)
    table = np.abs(points[:, None] - centres).sum(axis=2)
    np.testing.assert_array_equal(labels, table.argmin(axis=1))
    np.testing.assert_array_equal(gaps, table.min(axis=1))
print("The nearest centres agree with NumPy's.")
