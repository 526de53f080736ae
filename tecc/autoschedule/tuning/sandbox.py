"""Worker processes, which can be killed, and the lock that gives one of them a quiet machine."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing import Pipe
from typing import Any, Final

from tecc.errors import TeccError

_MOST_WAIT: Final = 10.0
"""A tuner that was suspended while it held the lock slows the others, but does not stop them."""


class Crashed(Exception):
    """The worker has died."""


class Hung(Exception):
    """The worker did not answer in time."""


class Sandbox:
    """A new interpreter that runs `worker.py`.

    It is not from `multiprocessing`, which would run the user's script again, and which the
    daemon processes of a cluster may not use.
    """

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            arguments = str(theirs.fileno()), str(os.getpid())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tecc.autoschedule.tuning.worker", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # It finds the same modules, also those that are not installed.
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the tuner.
            )

    def ask(self, limit: float, method: str, *args: Any) -> Any:
        """Call a method of the worker's `Bench`, and wait for up to `limit` seconds."""
        try:
            self._connection.send((method, args))
            if not self._connection.poll(max(limit, 0)):
                raise Hung(f"it was stopped after {limit:.1f} s")
            answer = self._connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            raise Crashed(signal.strsignal(-status) if status < 0 else f"exit {status}") from None
        if isinstance(answer, TeccError):
            raise answer
        return answer

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


@contextlib.contextmanager
def machine_turn(is_alone: bool, should_wait: Callable[[], bool]) -> Iterator[None]:
    """Workers compile together, but each times alone, whichever process started it."""
    path = os.path.join(tempfile.gettempdir(), f"tecc-tuning-{os.getuid()}.lock")
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    give_up = time.monotonic() + _MOST_WAIT
    try:
        while should_wait() and time.monotonic() < give_up:
            try:
                fcntl.flock(file, (fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.002)
        yield
    finally:
        os.close(file)
