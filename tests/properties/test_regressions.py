"""Programs that the random tests found to fail, after shrinking."""

import tecc
from tests.properties.compare import compare


def test_vectorized_reduction_over_an_empty_range():
    n2 = tecc.var("n2", "int32")
    A1 = tecc.placeholder((n2, 2), "float64", "A1")
    _T1, T2 = tecc.compute((n2, 2), lambda i, j: (A1[i, j], A1[i, j]), "T1")
    k1 = tecc.reduce_axis((0, 2), "k1")
    k2 = tecc.reduce_axis((2, 2), "k2")
    T3 = tecc.compute((n2, 4), lambda i, j: tecc.sum(T2[tecc.const(0), k2], axis=[k1, k2]), "T3")
    s = tecc.create_schedule([T3])
    _a1, _a2, _a3, a4 = s[T3].leaf_iter_vars
    s[T3].vectorize(a4)
    compare(s, [A1], [T3], "llvm -mcpu=x86-64-v3", [{n2: 4}])
