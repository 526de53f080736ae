"""OpenCL where it is missing, broken, inherited or too small: errors, and never a crash."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tecc
from tests.support import bind, build, call, numbers, python, refused, run

PRELUDE = """
    import os, sys
    import numpy as np
    import tecc

    A = tecc.placeholder((4,))
    B = tecc.compute((4,), lambda i: A[i] + 1)
    s = tecc.create_schedule(B.op)
    on_cpu = tecc.build(s, [A, B])
    s[B].bind(B.op.axis[0], tecc.thread_axis("threadIdx.x"))
    on_device = tecc.build(s, [A, B], "opencl")
    a = np.zeros(4, np.float32)

    def attempt(work):
        try:
            work()
        except tecc.DeviceError as error:
            print(error.problem, "|", error.remedy, flush=True)
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs the ICD loader and PoCL")


@on_linux
def test_without_a_driver_the_source_and_the_cpu_still_work():
    script = """
        on_cpu(a, a)
        source = on_device.imported_modules[0].get_source()
        print(a.sum(), tecc.opencl(0).exist, "__kernel" in source)
        attempt(lambda: tecc.nd.array(a, tecc.opencl(0)))
        attempt(lambda: on_device(a, a))
    """
    # Naming one driver that does not exist hides all the others.
    first, *errors = python(PRELUDE, script, OCL_ICD_VENDORS="/nonexistent.icd").splitlines()
    assert first == "4.0 False True"
    assert len(errors) == 2
    assert all("no OpenCL device" in error and "pocl-opencl-icd" in error for error in errors)


@on_linux
def test_pocl_without_a_linker():
    script = """
        devices = map(tecc.opencl, range(tecc.runtime.opencl.device_count()))
        pocl = next(d for d in devices if d.device_name.startswith(("pthread", "cpu-")))
        a = tecc.nd.array(a, pocl)
        attempt(lambda: on_device(a, a))
    """
    output = python(PRELUDE, script, PATH="/nonexistent")
    assert "needs the linker 'ld'" in output and "install binutils" in output


def test_a_forked_child_is_told_to_spawn():
    script = """
        a = tecc.nd.array(a, tecc.opencl(0))
        on_device(a, a)
        a.device.sync()
        if (child := os.fork()) == 0:
            import signal
            signal.alarm(60)
            for work in lambda: on_device(a, a), a.numpy, a.device.sync, lambda: a.copyto(a.device):
                attempt(work)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        on_device(a, a)
        print(a.numpy().sum())
    """
    *errors, total = python(PRELUDE, script).splitlines()
    assert len(errors) == 4
    assert all("forked" in error and "'spawn'" in error for error in errors)
    assert total == "8.0"


def test_one_function_runs_on_every_device():
    """Beside a system driver, the one that pip installs is not device 0."""
    A = tecc.placeholder((5,))
    B = tecc.compute((5,), lambda i: A[i] + 1)
    function = build(B, [A, B], "opencl")
    for number in range(max(tecc.runtime.opencl.device_count(), 1)):
        a = tecc.nd.array(numbers(5), tecc.opencl(number))
        function(a, a)
        assert np.array_equal(a.numpy(), numbers(5) + 1)


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_too_many_threads_in_a_work_group(is_symbolic):
    most = tecc.opencl(0).max_threads_per_block
    A = tecc.placeholder((tecc.var("n") if is_symbolic else most + 1,))
    B = tecc.compute(A.shape, lambda i: A[i] + 1, name="B")
    s = tecc.create_schedule(B.op)
    bind(s[B], B.op.axis[0], "threadIdx.x")
    with refused(tecc.DeviceError, "stage 'B'", f"needs {most + 1} threads", f"allows {most}"):
        run(s, {A: numbers(most + 1)}, B, "opencl")


@pytest.mark.parametrize(
    ("scope", "problem"), [("shared", "bytes of shared memory"), ("local", "local bytes")]
)
def test_too_much_memory_in_a_work_group(scope, problem):
    size = tecc.opencl(0).max_shared_memory_per_block // 4 + 1 if scope == "shared" else 1 << 16
    A, k = tecc.placeholder((size,)), tecc.reduce_axis((0, size))
    B = tecc.compute((64,), lambda i: tecc.sum(A[k], axis=k), name="B")
    s = tecc.create_schedule(B.op)
    bind(s[B], B.op.axis[0], "threadIdx.x")
    s[s.cache_read(A, scope, [B])].compute_at(s[B], B.op.axis[0])
    with refused(tecc.DeviceError, "stage 'B'", problem, "use smaller tiles"):
        run(s, {A: numbers(size)}, B, "opencl")


def test_a_temporary_too_large_for_the_device():
    n, Where = tecc.var("n"), tecc.placeholder((1,), "int64")
    T = tecc.compute((n,), lambda i: i)
    B = tecc.compute((1,), lambda i: T[Where[i]])
    with refused(tecc.DeviceError, f"{2**52} bytes are needed"):
        run(B, {n: 2**50, Where: np.zeros(1, np.int64)}, B, "opencl")


def test_each_call_has_its_own_arguments_and_temporaries(target):
    A = tecc.placeholder((tecc.var("n"),))
    T = tecc.compute(A.shape, lambda i: A[i] + 1)
    B = tecc.compute(A.shape, lambda i: T[A.shape[0] - 1 - i])
    function = build(B, [A, B], target)

    def is_right(size):
        a = numbers(size)
        return np.array_equal(call(function, {A: a}, [B])[0], a[::-1] + 1)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(200)))
