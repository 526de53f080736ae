"""Tunes the tile of a hand-written min-plus product, which no BLAS has. Usage: tune.py [SECONDS]"""

import sys

import numpy as np

import tecc

N = 192


def min_plus(rows, columns):
    A, B = tecc.placeholder((N, N), name="A"), tecc.placeholder((N, N), name="B")
    k = tecc.reduce_axis((0, N), name="k")
    C = tecc.compute((N, N), lambda i, j: tecc.min(A[i, k] + B[k, j], axis=k), name="C")
    s = tecc.create_schedule(C.op)
    i_outer, j_outer, i, j = s[C].tile(*C.op.axis, rows, columns)
    s[C].reorder(i_outer, j_outer, k, i, j)
    s[C].unroll(i)
    s[C].vectorize(j)
    return s, [A, B, C]


seconds = float(sys.argv[1]) if sys.argv[1:] else 10
choices = {"rows": [1, 2, 4, 6, 8], "columns": [4, 8, 16, 32, 64]}
s = tecc.tune(min_plus, "llvm", seconds, choices=choices, progress=sys.stderr.isatty())
for trial in s.tuning.trials:
    time = f"{trial.seconds * 1e3:6.2f} ms" if trial.seconds else trial.reason
    print(f"{trial.choices!s:30} {trial.verdict:8}{time}")
print(f"{s.tuning.choices} is {s.tuning.speedup:.1f} times as fast as the start.")

a, b = np.random.rand(2, N, N).astype("float32")
c = np.empty((N, N), "float32")
tecc.build(s, s.tuning.args, "llvm")(a, b, c)
np.testing.assert_array_equal(c, (a[:, :, None] + b).min(axis=1))
print("Its result equals NumPy's.")
