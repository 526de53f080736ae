"""Exports a kernel as a static library, and links and runs the C program in `examples/c/`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tecc

A = tecc.placeholder((tecc.var("n"),), name="A")
B = tecc.placeholder(A.shape, name="B")
C = tecc.compute(A.shape, lambda i: A[i] + B[i], name="C")
s = tecc.create_schedule(C.op)
outer, inner = s[C].split(C.op.axis[0], factor=4096)
s[C].parallel(outer)
s[C].vectorize(inner)

# On x86-64 the library holds code for three generations of CPU, and uses the best that it can.
is_x86 = tecc.target_info("llvm").triple.startswith("x86_64")
target = "llvm -mcpu=x86-64-v2,x86-64-v3,x86-64-v4" if is_x86 else "llvm"
add = tecc.build(s, [A, B, C], target, name="add")

with tempfile.TemporaryDirectory() as name:
    folder, source = Path(name), Path(__file__).with_name("c") / "main.c"
    add.export_library(folder / "add.a")  # This writes add.h too.
    command = ["cc", source.resolve(), "-I.", "add.a", "-lm", "-pthread", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    print(f"The program takes {(folder / 'main').stat().st_size} bytes.")
    output = subprocess.check_output([folder / "main"], text=True)

print(output, end="")
a = np.arange(10_000, dtype="float32")
assert f"last sum is {(a + a / 2)[-1]}" in output
print("The C program agrees with NumPy.")
