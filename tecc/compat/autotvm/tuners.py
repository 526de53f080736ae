"""Tuners. Each trial is one of `tecc.tune`: built in a worker, checked, and then timed."""

from __future__ import annotations

import logging
import math
import random
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Final

from tecc.autoschedule.records import machine_name
from tecc.autoschedule.tuning.samples import describe_arguments
from tecc.autoschedule.tuning.search import FAILED, Search
from tecc.autoschedule.tuning.shipping import pack
from tecc.autoschedule.tuning.subjects import Template
from tecc.autoschedule.tuning.trials import Job, Request, dismiss, run_trial
from tecc.compat import install
from tecc.compat.autotvm.records import MeasureErrorNo, MeasureInput, MeasureResult, Record
from tecc.compat.autotvm.space import ConfigEntity, ConfigSpace
from tecc.compat.autotvm.tasks import Task, run_template
from tecc.compat.targets import STAND_INS, Target
from tecc.driver.targets import target_info
from tecc.errors import ArgumentError

_ERRORS: Final = {
    "refused": MeasureErrorNo.INSTANTIATION_ERROR,
    "wrong": MeasureErrorNo.WRONG_ANSWER,
    "crashed": MeasureErrorNo.RUNTIME_DEVICE,
    "hung": MeasureErrorNo.RUN_TIMEOUT,
    "late": MeasureErrorNo.RUN_TIMEOUT,
}
_SECONDS_TO_START: Final = 120
"""What a new worker may take to compute the reference."""
_log: Final = logging.getLogger("autotvm")


class LocalBuilder:
    """Only the time limit counts: tecc chooses by itself how often to run a candidate."""

    def __init__(self, timeout: float = 10, *others: Any, **options: Any) -> None:
        self.timeout = timeout


def measure_option(builder: Any, runner: Any) -> dict[str, LocalBuilder]:
    parts = {"builder": builder, "runner": runner}
    for role, part in parts.items():
        if not (isinstance(part, LocalBuilder) or part == "local"):
            raise ArgumentError(f"{part!r} cannot be the {role}", 'pass "local"')
    return {role: LocalBuilder() if part == "local" else part for role, part in parts.items()}


class _Installed:
    """A worker that unpickles this first can then unpickle a template that refers to `tvm`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return install, (STAND_INS["cuda"],)


def _instantiate(installed: Any, function: Any, args: Any, target: str, /, **chosen: Any) -> Any:
    with Target(target):
        schedule, tensors = run_template(function, ConfigEntity(0, None, chosen), *args)
    return schedule, list(tensors)


def _job(task: Task) -> Job:
    target, function = task.target.for_tecc(), task.func.function
    make = partial(_instantiate, _Installed(), function, task.args, str(task.target))
    subject = Template(make, task.config_space.space_map, target)
    arguments = describe_arguments(task.instantiate(ConfigSpace())[1], {})
    package = pack((subject, arguments), function)
    return Job(uuid.uuid4().hex, package, machine_name(target_info(target)))


class Tuner:
    """Tries configurations at random."""

    def __init__(self, task: Task, *args: Any, **options: Any) -> None:
        self.task, self.space = task, task.config_space
        self.visited: set[int] = set()
        self.best_config: ConfigEntity | None = None
        self.best_measure_pair: Record | None = None
        self.best_flops, self.best_iter = 0.0, 0

    def has_next(self) -> bool:
        return len(self.visited) < len(self.space)

    def propose(self) -> int:
        while (index := random.randrange(len(self.space))) in self.visited:
            pass
        return index

    def learn(self, index: int, seconds: float | None) -> None:
        """Hear how a configuration did."""

    def load_history(self, data_set: Iterable[Record]) -> None:
        """It would only have guided the search."""

    def tune(
        self,
        n_trial: int,
        measure_option: dict[str, LocalBuilder],
        early_stopping: int | None = None,
        callbacks: Sequence[Callable[..., None]] = (),
        si_prefix: str = "G",
    ) -> None:
        job, patience = _job(self.task), sum(part.timeout for part in measure_option.values())
        try:
            for _ in range(n_trial):
                if not self.has_next():
                    break
                inp, result = self._measure(job, self.propose(), patience)
                for callback in callbacks:
                    callback(self, [inp], [result])
                if len(self.visited) > self.best_iter + (early_stopping or math.inf):
                    break
        finally:
            dismiss(job.name)

    def _measure(self, job: Job, index: int, patience: float) -> Record:
        began, picks = time.time(), {k: v for k, v in self.space.positions(index).items() if v}
        request = Request(picks, [], frozenset(), _SECONDS_TO_START + 3 * patience, patience)
        outcome = run_trial(job, request)
        error = _ERRORS.get(outcome.verdict, MeasureErrorNo.NO_ERROR)
        costs = (outcome.error if error else outcome.seconds,)
        inp = MeasureInput(self.task.target, self.task, self.space.get(index))
        result = MeasureResult(costs, error, time.time() - began, time.time())
        flops = 0 if error else max(self.task.flop, 1) / outcome.seconds
        if flops > self.best_flops:
            self.best_flops, self.best_iter = flops, len(self.visited)
            self.best_config, self.best_measure_pair = inp.config, (inp, result)
        self.visited.add(index)
        self.learn(index, None if error else outcome.seconds)
        speeds = f"{flops / 1e9:.2f}/{self.best_flops / 1e9:.2f}"
        _log.debug(
            "No: %d\tGFLOPS: %s\tresult: %s\t%s", len(self.visited), speeds, costs, inp.config
        )
        return inp, result


class GridSearchTuner(Tuner):
    def propose(self) -> int:
        return len(self.visited)


class GuidedTuner(Tuner):
    """The search of `tecc.tune`, from the first configuration that works."""

    _search: Search | None = None
    _first = 1.0
    """The seconds that its start takes."""

    def propose(self) -> int:
        if not self.visited:
            return 0
        while self._search and (picks := self._search.propose()) is not None:
            if (index := self.space.index_of(picks)) not in self.visited:
                return index
        return super().propose()

    def learn(self, index: int, seconds: float | None) -> None:
        picks = {name: at for name, at in self.space.positions(index).items() if at}
        asked = {name: len(options) for name, options in self.space.space_map.items()}
        if self._search:
            self._search.learn(picks, asked, seconds / self._first if seconds else FAILED)
        elif seconds:
            self._search, self._first = Search(picks, asked), seconds
