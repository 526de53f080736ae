"""Ways to compile and run C programs that use an export."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tecc
from tecc.ir.dtypes import from_numpy
from tecc.runtime.dlpack import type_code

ARM = "llvm -mtriple=aarch64-linux-gnu"
ARM_CC = "aarch64-linux-gnu-gcc"
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Wundef", "-Werror"]
SYSTEM_OPENCL = [
    pytest.mark.no_simulator("the C runtime opens the system's OpenCL library"),
    pytest.mark.skipif(
        not any(Path("/etc/OpenCL/vendors").glob("pocl*.icd")) and os.environ.get("CI") != "true",
        reason="needs pocl-opencl-icd",
    ),
]

PRELUDE = r"""
#define _GNU_SOURCE
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define VECTOR(data, size) \
  ((DLTensor){data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){size}, NULL, 0})

/* Reads an array from the standard input, to a place that ends at a guard page. */
void *receive(size_t size) {
  size_t page = 65536, room = (size + page - 1) / page * page;
  char *start = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  mprotect(start + room, page, PROT_NONE);
  if (fread(start + room - size, 1, size, stdin) != size) abort();
  return start + room - size;
}

int threads(void) {
  int count = -2;
  for (DIR *tasks = opendir("/proc/self/task"); readdir(tasks);) count++;
  return count;
}
"""


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool, os.F_OK)]
    is_optional = os.environ.get("CI") != "true"
    return pytest.mark.skipif(bool(missing) and is_optional, reason=f"needs {missing}")


def scaling(name="twice", factor=2):
    """A vectorized, threaded function of one size."""
    A = tecc.placeholder((tecc.var("n"),), name="A")
    B = tecc.compute(A.shape, lambda i: A[i] * factor, name="B")
    s = tecc.create_schedule(B.op)
    outer, inner = s[B].split(B.op.axis[0], 16)
    s[B].parallel(outer)
    s[B].vectorize(inner)
    return tecc.lower(s, [A, B], name=name)


def execute(*command, data=b"", **environment):
    result = subprocess.run(
        command, input=data, capture_output=True, timeout=120, env=os.environ | environment
    )
    assert result.returncode == 0, (result.returncode, result.stderr.decode(errors="replace"))
    return result.stdout


def program(text, *libraries, cc="cc"):
    """Compile C that may use the prelude and the headers of some exports. Return its path."""
    folder = libraries[0].parent
    includes = "".join(f'#include "{library.stem}.h"\n' for library in libraries)
    source = PRELUDE.replace("#include", includes + "#include", 1) + text
    (folder / "main.c").write_text(source, encoding="utf-8")
    options = ["-lm", "-pthread", "-ldl", *["-static"] * (cc == ARM_CC)]
    execute(cc, folder / "main.c", *libraries, *options, "-o", folder / "main")
    return folder / "main"


def call_all(library, calls, cc="cc", emulator=()):
    """Make calls, each a name and contiguous arrays or numbers, and return each one's arguments."""
    lines, arrays = [], []
    for name, *args in calls:
        passed, first = [], len(arrays)
        for arg in args:
            if isinstance(arg, np.ndarray):
                lines.append(f"DLTensor t{len(arrays)} = {_initializer(arg)};")
                passed.append(f"&t{len(arrays)}")
                arrays.append(arg)
            else:
                passed.append(repr(arg))
        lines.append(f"if ({name}({', '.join(passed)})) return fputs(tecc_last_error(), stderr);")
        for i in range(first, len(arrays)):
            lines.append(f"fwrite(t{i}.data, 1, {arrays[i].nbytes}, stdout);")
    main = program("int main(void) {\n" + "\n".join(lines) + "\n}", library, cc=cc)
    data = b"".join(array.tobytes() for array in arrays)
    output = bytearray(execute(*emulator, main, data=data, TECC_NUM_THREADS="3"))

    def take(like):
        array = np.frombuffer(output[: like.nbytes], like.dtype).reshape(like.shape)
        del output[: like.nbytes]
        return array

    return [[take(x) if isinstance(x, np.ndarray) else x for x in args] for _, *args in calls]


def _initializer(array):
    dtype = f"{{{type_code(from_numpy(array.dtype)) & 255}, {8 * array.itemsize}, 1}}"
    shape = f"(int64_t[]){{{', '.join(map(str, [*array.shape, 0]))}}}"
    return f"{{receive({array.nbytes}), {{kDLCPU, 0}}, {array.ndim}, {dtype}, {shape}, NULL, 0}}"
