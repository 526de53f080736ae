"""A pytest plugin that keeps only the OpenCL tests, and fails any that Oclgrind reports on.

Real drivers hide races, above all those that run a work-group on one CPU thread. Oclgrind finds
them, but only writes them to a log. `make test-races` runs pytest under it with this plugin.
"""

import fcntl
import os
import tempfile
from pathlib import Path

import pytest

import tecc

SIMULATOR = "Oclgrind Simulator"
LOG_BYTES = 1 << 20
LEFT_OUT = {
    "test_operators.py::test_compiled[int64-": "it rounds twice from int64 to float32",
    "test_without_a_driver_the_source_and_the_cpu_still_work": "it cannot be hidden like a driver",
    "test_pocl_without_a_linker": "it replaces PoCL",
    "test_each_call_has_its_own_arguments_and_temporaries": "it aborts if threads share a queue",
}
"""Parts of the ids of tests that the simulator cannot run, with the reasons."""
LOG = pytest.StashKey[int]()


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    # A pipe, because each process that a test starts would empty a file on opening it.
    path = Path(folder.name) / "log"
    os.mkfifo(path)
    config.stash[LOG] = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    fcntl.fcntl(config.stash[LOG], fcntl.F_SETPIPE_SZ, LOG_BYTES)
    os.environ.update(
        OCLGRIND_LOG=str(path),
        OCLGRIND_DATA_RACES="1",
        # Few enough to fit in the pipe. A process goes quiet after these, but has failed by then.
        OCLGRIND_MAX_ERRORS="200",
        # It runs some optimized code on vectors of bools wrongly.
        OCLGRIND_BUILD_OPTIONS="-cl-opt-disable",
        # pyopencl would otherwise keep the simulator's binaries in the user's cache.
        PYOPENCL_NO_CACHE="1",
    )
    device = tecc.opencl(0)
    name = device.device_name if device.exist else "missing"
    if name != SIMULATOR:
        raise pytest.UsageError(f"the OpenCL device is {name}; run pytest under oclgrind")


def pytest_collection_modifyitems(config, items):
    for item in items:
        for part, reason in LEFT_OUT.items():
            if part in item.nodeid:
                item.add_marker(pytest.mark.no_simulator(reason))

    def is_wanted(item):
        return "opencl" in item.nodeid.lower() and not item.get_closest_marker("no_simulator")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    # Oclgrind runs a kernel only when something waits for it.
    tecc.opencl(0).sync()
    try:
        text = os.read(item.config.stash[LOG], LOG_BYTES).decode(errors="replace")
    except BlockingIOError:
        return report
    report.outcome = "failed"
    report.longrepr = f"Oclgrind reported:\n{text[:2000]}\n{report.longreprtext}"
    return report
