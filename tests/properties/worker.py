"""Runs programs in another process, so that a crash or an endless build is just one failure."""

import faulthandler
import json
import os
import re
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

import tecc
from tecc.lowering import pipeline

OVER_A_DEVICE_LIMIT = "the kernel is over a limit of the device"
_ROOT = Path(__file__).parents[2]
_PATIENCE_IN_SECONDS = 120


class Outcome(NamedTuple):
    verdict: str
    """One of "accepted", "refused" and "failed"."""
    kind: str = ""
    """What went wrong, without names and numbers. Shrinking keeps it the same."""
    details: str = ""


class Worker:
    def __init__(self, patience=_PATIENCE_IN_SECONDS):
        self._patience = patience
        self._process = None

    def __enter__(self):
        self._log = tempfile.TemporaryFile("a+")
        return self

    def __exit__(self, *error):
        self._stop()
        self._log.close()

    def run(self, program):
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-m", "tests.properties.worker", str(self._patience)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            cwd=_ROOT,
            # Thousands of kernels that never come again would only fill the disk.
            env={"POCL_KERNEL_CACHE": "0", "PYOPENCL_NO_CACHE": "1", **os.environ},
        )
        self._log.truncate(0)
        print(json.dumps(program), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        self._log.seek(0)
        log = self._log.read()
        if not answer:
            return Outcome("failed", f"the process ended with status {self._stop()}", log)
        # Oclgrind only prints what it finds.
        if found := re.search(r"data race|Invalid (read|write)|divergence", log):
            return Outcome("failed", found[0], log)
        return Outcome(*json.loads(answer))

    def _stop(self):
        process, self._process = self._process, None
        if process:
            process.communicate()
        return process and process.returncode


def _outcome(program):
    try:
        exec(program, {})
    except tecc.ScheduleError as error:
        return Outcome("refused", _general(error.problem), str(error))
    except Exception as error:
        problem = getattr(error, "problem", str(error)).partition("\n")[0]
        if isinstance(error, tecc.DeviceError) and problem.startswith("the kernel needs"):
            return Outcome("refused", OVER_A_DEVICE_LIMIT, str(error))
        place = traceback.extract_tb(error.__traceback__)[-1].name
        kind = f"{type(error).__name__} in {place}: {_general(problem)}"
        return Outcome("failed", kind, traceback.format_exc(-6))
    return Outcome("accepted")


def _general(problem):
    """Keep the plain words of a message."""
    problem = re.sub(r"'[^']*'|\b(min|max|select)\(", "", problem)
    return " ".join(re.findall(r"(?<![\w.])[A-Za-z]{2,}(?![\w.(])", problem)[:12])


def _serve(patience):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    faulthandler.enable()
    pipeline.observers.append(pipeline.verify_after)
    for line in sys.stdin:
        faulthandler.dump_traceback_later(patience, exit=True)
        outcome = _outcome(json.loads(line))
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(outcome), file=answers, flush=True)


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
