"""One trial of one candidate. `run_trial` is what an executor runs, on whichever machine."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any, Final, Literal, NamedTuple

from tecc.autoschedule.tuning.bench import Built
from tecc.autoschedule.tuning.sandbox import Crashed, Hung, Sandbox, machine_turn
from tecc.autoschedule.tuning.subjects import Picks
from tecc.errors import CheckError, TeccError

Verdict = Literal["faster", "timed", "same", "refused", "wrong", "crashed", "hung", "late"]

_IDLE_SECONDS: Final = 5.0


class Job(NamedTuple):
    """What all trials of one search share."""

    name: str
    package: bytes
    """The subject and its arguments."""
    machine: str


class Request(NamedTuple):
    picks: Picks
    rivals: list[Picks]
    """The best so far, and then the start if that is another."""
    seen: frozenset[str]
    """The digests of code that has been tried."""
    seconds: float
    """What is left of the search."""
    patience: float
    """How long a build or a first call may take before it counts as a hang."""


class Outcome(NamedTuple):
    verdict: Verdict
    error: Exception | None = None
    built: Built = Built()
    seconds: float = 0
    shares: tuple[float, ...] = ()
    """Its time as a share of each rival's. A slow one has met only the first."""


def run_trial(job: Job, request: Request) -> Outcome:
    with _lock:
        crew = _crews.setdefault(job.name, _Crew(job.name))
    trial = _Trial(crew, request)
    try:
        with crew.lend() as (sandbox, is_new):
            return trial.run(sandbox, job if is_new else None)
    except TeccError as error:
        verdict: Verdict = "wrong" if isinstance(error, CheckError) else "refused"
        return trial.outcome._replace(verdict=verdict, error=error)
    except (Crashed, Hung) as error:
        verdict = "crashed" if isinstance(error, Crashed) else "hung"
        return trial.outcome._replace(verdict=verdict if trial.has_time() else "late", error=error)


class _Trial:
    def __init__(self, crew: _Crew, request: Request) -> None:
        self.crew, self.request = crew, request
        self.deadline = time.monotonic() + request.seconds
        self.outcome = Outcome("same")
        """What is known so far."""

    def left(self) -> float:
        return self.deadline - time.monotonic()

    def has_time(self) -> bool:
        return self.left() > 0 and not self.crew.is_dismissed

    def run(self, sandbox: Sandbox, job: Job | None) -> Outcome:
        picks, rivals, seen, _, patience = self.request

        def ask(limit: float, method: str, *args: Any) -> Any:
            return sandbox.ask(min(limit, self.left()), method, *args)

        with machine_turn(False, self.has_time):
            if job:
                ask(self.left(), "open", job.package, job.machine)
            ask(self.left(), "keep", rivals)
            try:
                built = ask(patience, "build", picks, seen)
            except TeccError as error:  # The worker is none the worse for that.
                return Outcome("refused", error)
            self.outcome = Outcome("same", built=built)
            if built.digest in seen:
                return self.outcome
            ask(patience, "check", picks)
        with machine_turn(True, self.has_time):
            # It has time to answer before the search ends, and to finish the round that it is in.
            allowed = min(0.9 * self.left(), 10 * patience)
            seconds, shares, has_won = ask(allowed + patience, "time", picks, rivals, allowed)
        verdict: Verdict = "faster" if has_won else "timed"
        return self.outcome._replace(verdict=verdict, seconds=seconds, shares=shares)


class _Crew:
    """The workers that this process has for one search. Starting one costs several trials."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.idle: list[Sandbox] = []
        self.busy: set[Sandbox] = set()
        self.is_dismissed = False
        self.timer: threading.Timer | None = None

    @contextlib.contextmanager
    def lend(self) -> Iterator[tuple[Sandbox, bool]]:
        """After any failure a worker's memory may be damaged, so it is not used again."""
        with _lock:
            is_new = not self.idle
            sandbox = Sandbox() if is_new else self.idle.pop()
            self.busy.add(sandbox)
        try:
            yield sandbox, is_new
            with _lock:
                self.idle.append(sandbox)
        except BaseException:
            sandbox.kill()
            raise
        finally:
            with _lock:
                self.busy.discard(sandbox)
                self._leave_when_idle()

    def _leave_when_idle(self) -> None:
        """On another machine, nothing says that the search is over."""
        if self.timer:
            self.timer.cancel()
        if not self.busy:
            self.timer = threading.Timer(0 if self.is_dismissed else _IDLE_SECONDS, self._leave)
            self.timer.daemon = True
            self.timer.start()

    def _leave(self) -> None:
        with _lock:
            if not self.busy:
                dismiss(self.name)


_lock: Final = threading.RLock()
_crews: Final[dict[str, _Crew]] = {}


def dismiss(name: str) -> None:
    """End the workers that this process has for a search."""
    with _lock:
        if crew := _crews.pop(name, None):
            crew.is_dismissed = True
            for sandbox in (*crew.idle, *crew.busy):
                sandbox.kill()
