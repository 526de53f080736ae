"""The thread pool. It is set up once in each process, so most tests start a process."""

import os
import sys

import numpy as np
import pytest

import tecc
from tecc.runtime import pool
from tests.support import build, check, f32, like, numbers, python, refused

PRELUDE = """
    import os, sys, threading, time
    import numpy as np
    import tecc

    A = tecc.placeholder((tecc.var("n"),), "int64")
    B = tecc.compute(A.shape, lambda i: A[i] + 1)
    s = tecc.create_schedule(B.op)
    s[B].parallel(B.op.axis[0])
    add_one = tecc.build(s, [A, B])

    def count(size=1000, times=1):
        # In place, so that an iteration that runs twice shows as clearly as one that is lost.
        a = np.zeros(size, np.int64)
        for _ in range(times):
            add_one(a, a)
        assert (a == times).all()
        return int(a.sum())

    def threads():
        return len(os.listdir("/proc/self/task"))

    def in_child(work):
        sys.stdout.flush()
        if (child := os.fork()) == 0:
            import signal
            signal.alarm(60)
            print(work(), flush=True)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")


@on_linux
@pytest.mark.parametrize("wanted", [1, 3])
def test_workers_start_when_first_needed_and_only_once(wanted):
    script = """
        before = threads()
        for size in 1, 2, 1000, 1000:
            count(size)
            print(threads() - before)
    """
    output = python(PRELUDE, script, TECC_NUM_THREADS=str(wanted))
    assert output.split() == [str(min(size, wanted) - 1) for size in (1, 2, 1000, 1000)]


@on_linux
def test_the_pool_keeps_to_the_allowed_cpus_and_does_not_pin():
    script = """
        count()
        tasks = map(int, os.listdir("/proc/self/task"))
        print(all(os.sched_getaffinity(task) == os.sched_getaffinity(0) for task in tasks))
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(tecc.runtime.pool.thread_count())
    """
    assert python(PRELUDE, script, TECC_NUM_THREADS="").split() == ["True", "1"]


@pytest.mark.parametrize("setting", ["0", "-1", "257", "two", "1.5", "9" * 5000])
def test_a_wrong_thread_count(monkeypatch, setting):
    monkeypatch.setenv("TECC_NUM_THREADS", setting)
    with refused(tecc.DeviceError, f"TECC_NUM_THREADS is '{setting}'", "from 1 to 256"):
        pool.thread_count()


@pytest.mark.parametrize("wanted", [2, min(4 * os.cpu_count() + 1, 256), 256])
def test_each_iteration_runs_once(wanted):
    script = "print(sum(count(size, 20) for size in [*range(40), 255, 256, 257, 4099]))"
    assert python(PRELUDE, script, TECC_NUM_THREADS=str(wanted)) == str(20 * 5647)


def test_several_python_threads_at_once():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        print(*ThreadPoolExecutor(4).map(lambda size: count(size, 2000), [1000, 3, 1000, 77]))
    """
    assert python(PRELUDE, script, TECC_NUM_THREADS="3") == "2000000 6000 2000000 154000"


@on_linux
def test_idle_workers_sleep_and_are_woken():
    script = """
        def read(worker, field):
            lines = open(f"/proc/self/task/{worker}/status").read().splitlines()
            return next(line.split()[1] for line in lines if line.startswith(field))

        def wait_for(condition):
            deadline = time.monotonic() + 60
            while not condition():
                assert time.monotonic() < deadline
                time.sleep(0.01)

        others = set(os.listdir("/proc/self/task"))
        count()
        [worker] = set(os.listdir("/proc/self/task")) - others
        for _ in range(3):
            wait_for(lambda: read(worker, "State") == "S")
            sleeps = read(worker, "voluntary_ctxt_switches")
            print(count())
            wait_for(lambda: read(worker, "voluntary_ctxt_switches") != sleeps)
    """
    assert python(PRELUDE, script, TECC_NUM_THREADS="2").split() == ["1000"] * 3


@on_linux
def test_a_forked_child_gets_workers_of_its_own():
    script = """
        print(count())
        in_child(lambda: f"{count()} {threads()}")
        print(count())
    """
    assert python(PRELUDE, script, TECC_NUM_THREADS="3").split() == ["1000", "1000", "3", "1000"]


def test_forking_while_other_threads_run_loops_and_llvm():
    script = """
        def forever(work):
            while not stop.is_set():
                work()

        stop = threading.Event()
        for work in lambda: count(100_000, 50), lambda: add_one.get_source("asm"):
            threading.Thread(target=forever, args=[work]).start()
        try:
            for _ in range(6):
                time.sleep(0.03)
                in_child(lambda: tecc.build(s, [A, B]) and count())
        finally:
            stop.set()
    """
    assert python(PRELUDE, script, TECC_NUM_THREADS="2").split() == ["1000"] * 6


def test_nested_parallel_loops():
    a = numbers(7, 11, 13)
    A = like(a)
    B = tecc.compute(a.shape, lambda i, j, k: A[i, j, k] + 1)
    s = tecc.create_schedule(B.op)
    for axis in B.op.axis:
        s[B].parallel(axis)
    check(s, {A: a}, B, a + 1)


def test_a_million_launches_from_a_serial_loop():
    B = tecc.compute((1_000_000, 2), lambda i, j: i + j)
    s = tecc.create_schedule(B.op)
    s[B].parallel(B.op.axis[1])
    check(s, {}, B, np.arange(1_000_000)[:, None] + [0, 1])


def with_a_temporary_in_each_task(size):
    Where = tecc.placeholder((4,), "int32")
    T = tecc.compute((4, size), lambda i, j: (i + j % 3).astype("float32"), name="T")
    B = tecc.compute((4,), lambda i: T[i, Where[i]] + T[i, 0] + T[i, size - 1], name="B")
    s = tecc.create_schedule(B.op)
    s[B].parallel(B.op.axis[0])
    s[T].compute_at(s[B], B.op.axis[0])
    return s, Where, B


def test_a_64_mib_temporary_in_a_parallel_loop():
    s, Where, B = with_a_temporary_in_each_task(16 << 20)
    b = f32([0] * 4)
    build(s, [Where, B])(np.full(4, 3002, np.int32), b)
    assert b.tolist() == [2, 5, 8, 11]


def test_a_task_that_runs_out_of_memory_fails_only_its_own_call():
    n = tecc.var("n")
    s, Where, B = with_a_temporary_in_each_task(n)
    function, where, b = build(s, [n, Where, B]), np.zeros(4, np.int32), f32([0] * 4)
    with refused(tecc.DeviceError, "out of memory", line="function(2**55"):
        function(2**55, where, b)
    function(1, where, b)
    assert b.tolist() == [0, 3, 6, 9]
