"""A worker's main program. It answers requests on the socket whose number it is given."""

from __future__ import annotations

import os
import resource
import sys
import threading
import time
from multiprocessing.connection import Connection

from tecc.autoschedule.tuning.bench import Bench
from tecc.errors import NOWHERE, BuildError, TeccError


def serve(connection: Connection) -> None:
    bench = Bench()
    while True:
        try:
            method, args = connection.recv()
        except EOFError:
            return
        try:
            answer = getattr(bench, method)(*args)
        except TeccError as error:
            answer = error
        except Exception as error:  # From a user's function, so perhaps of a class that is unknown.
            answer = BuildError(f"{type(error).__name__}: {error}", "mend what raised it", NOWHERE)
        connection.send(answer)


def _leave_with(parent: int) -> None:
    """A candidate that hangs must not outlive a tuner that was killed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash is an ordinary outcome here.
    threading.Thread(target=_leave_with, args=[int(sys.argv[2])], daemon=True).start()
    serve(Connection(int(sys.argv[1])))
