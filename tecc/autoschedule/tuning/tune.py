"""`tecc.tune`."""

from __future__ import annotations

import contextlib
import numbers
import time
import uuid
from collections.abc import Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, Final

from tecc.autoschedule import records
from tecc.autoschedule.tuning.report import Display, TunedSchedule
from tecc.autoschedule.tuning.samples import describe_arguments
from tecc.autoschedule.tuning.shipping import pack
from tecc.autoschedule.tuning.subjects import Made, Subject, Template, subject_of
from tecc.autoschedule.tuning.trials import Job
from tecc.autoschedule.tuning.tuner import Tuner
from tecc.driver.lower import first_nest
from tecc.driver.targets import target_info
from tecc.errors import ArgumentError, DeviceError
from tecc.runtime import opencl
from tecc.runtime.features import lacking
from tecc.runtime.pool import thread_count
from tecc.target import Target

_MOST_LOCAL_WORKERS, _EXECUTOR_WORKERS, _MOST_WORKERS = 4, 8, 1024
_MOST_SECONDS: Final = 1_000_000


def tune(
    outputs: Any,
    target: str = "llvm",
    seconds: float = 10,
    *,
    inputs: Mapping[Any, Any] | None = None,
    choices: Mapping[str, Any] | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> TunedSchedule:
    """Measure schedules near the automatic one, and return the fastest. `auto_schedule` recalls it.

    `outputs` may instead be a function that takes one option of each of `choices`, and returns a
    schedule and its arguments. `inputs` gives symbolic sizes their values, and may give arrays.
    `workers` is the number of trials that run at once, here or on `executor`.
    """
    began = time.monotonic()
    inputs = {} if inputs is None else inputs
    _check_options(seconds, inputs, executor, workers)
    machine = target_info(target)
    _check_machine(machine)
    subject = subject_of(outputs, target, choices, inputs)
    making = time.monotonic()
    first = subject.make({})
    # Making the winner at the end will take about as long.
    deadline = began + seconds - (time.monotonic() - making)
    job = Job(uuid.uuid4().hex, _package(subject, first, inputs), records.machine_name(machine))
    tuner = Tuner(subject, first, job, deadline, Display(began, seconds, progress))
    if workers is None:
        workers = _EXECUTOR_WORKERS if executor else min(thread_count(), _MOST_LOCAL_WORKERS)
    with contextlib.nullcontext(executor) if executor else ThreadPoolExecutor(workers) as runner:
        tuner.run(runner, workers)
    return tuner.result()


def _check_options(seconds: Any, inputs: Any, executor: Any, workers: Any) -> None:
    if not (isinstance(seconds, numbers.Real) and 0 <= float(seconds) <= _MOST_SECONDS):
        problem = f"seconds={seconds!r} is not a length of time that a search can take"
        raise ArgumentError(problem, f"use 0 to {_MOST_SECONDS}")
    if not isinstance(inputs, Mapping):
        raise ArgumentError("inputs= is not a dictionary", "write inputs={n: 1000, A: array}")
    if not (executor is None or isinstance(executor, Executor)):
        remedy = "pass a concurrent.futures.Executor; for Dask, that is client.get_executor()"
        raise ArgumentError(f"a {type(executor).__name__} is not an executor", remedy)
    if not (workers is None or (isinstance(workers, int) and 1 <= workers <= _MOST_WORKERS)):
        raise ArgumentError(f"workers={workers!r} is not a count", f"use 1 to {_MOST_WORKERS}")


def _check_machine(machine: Target) -> None:
    if machine.is_gpu:
        opencl.queue(0)
    elif reason := lacking(machine):
        problem = f"tuning runs the code, but that {reason}"
        raise DeviceError(problem, "tune on a machine of that kind, and copy the tuning file")


def _package(subject: Subject, first: Made, inputs: Mapping[Any, Any]) -> bytes:
    function = None
    if isinstance(subject, Template):
        function = subject.function
        first_nest(first.schedule, first.args, "candidate", None, True)  # Checks the arguments.
    arguments = describe_arguments(first.args, inputs)
    try:
        return pack((subject, arguments), function)
    except Exception as error:  # Each object that resists pickling may raise what it likes.
        problem = f"what is tuned cannot be sent to a worker: {error}"
        raise ArgumentError(problem, "keep files, locks and the like out of it") from None
