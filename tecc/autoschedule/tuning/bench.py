"""What a worker does: it builds candidates, checks their results, and times them."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Collection, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from tecc.autoschedule.records import machine_name, outline
from tecc.autoschedule.tuning.race import Timer, race
from tecc.autoschedule.tuning.samples import Unknown, samples
from tecc.autoschedule.tuning.shipping import unpack
from tecc.autoschedule.tuning.subjects import Graph, Key, Picks, key
from tecc.driver.build import build
from tecc.driver.check import difference
from tecc.driver.lower import lower
from tecc.driver.module import Module
from tecc.driver.targets import target_info
from tecc.errors import ArgumentError, BoundsError, CheckError, DeviceError
from tecc.runtime import ndarray
from tecc.runtime.device import Device, device

_BATCH_SECONDS: Final = 0.002


class Built(NamedTuple):
    digest: str = ""
    """Of its loop IR."""
    asked: dict[str, int] | None = None
    outline: str = ""
    effort: float = 0
    """How long it took to build."""


class Bench:
    """Each public method is one request, with a time limit of its own."""

    def open(self, package: bytes, machine: str) -> None:
        """Find inputs that the program accepts, and the outputs that they should give."""
        self.subject, arguments = unpack(package)
        if (here := machine_name(target_info(self.subject.target))) != machine:
            problem = f"a worker runs on '{here}', but the results would be for '{machine}'"
            raise DeviceError(problem, "call tecc.tune on a machine like the executor's")
        self.device = device(self.subject.target)
        self.modules: dict[Key, Module] = {}
        self.outputs = {
            i: x for i, x in enumerate(arguments) if isinstance(x, Unknown) and x.is_output
        }
        self.built: dict[Key, Built] = {}
        if isinstance(self.subject, Graph):
            self.build({}, ())
            args, reference = self.subject.args, self.modules[key({})]
        else:
            schedule, args, _ = self.subject.reference()
            reference = build(schedule, args, self.subject.target)
        self.names = [arg.name for arg in args]
        self._choose_sample(reference, arguments)

    def _choose_sample(self, reference: Module, arguments: Sequence[Any]) -> None:
        chosen, refusal = None, ""
        for self.sample in samples(arguments):
            self.args = [ndarray.array(x, self.device) if _is_array(x) else x for x in self.sample]
            try:
                results = self._run(reference)
            except BoundsError as error:
                refusal = error.problem
                continue
            # A NaN is equal to the poison, so it would hide a candidate that does nothing.
            is_telling = all(np.isfinite(result).all() for result in results)
            if is_telling or not chosen:
                chosen = self.sample, results
            if is_telling:
                break
        if not chosen:
            problem = f"none of the inputs that were tried is valid: {refusal}"
            raise ArgumentError(problem, "pass typical arrays, as in inputs={Where: indices}")
        self.sample, self.expected = chosen

    def _run(self, module: Module) -> list[Any]:
        """Start from fresh arguments, whatever an earlier candidate did to them."""
        for arg, value in zip(self.args, self.sample, strict=True):
            if _is_array(value):
                arg.copyfrom(value)
        module(*self.args)
        return [self.args[position].numpy() for position in self.outputs]

    def build(self, picks: Picks, seen: Collection[str]) -> Built:
        """Compile a candidate, unless the digest of its code has been seen."""
        if key(picks) in self.modules:
            return self.built[key(picks)]
        began = time.monotonic()
        schedule, args, asked = self.subject.make(picks)
        lowered = lower(schedule, args, "candidate", target=self.subject.target)
        digest = hashlib.sha256(str(lowered).encode()).hexdigest()[:16]
        if digest not in seen:
            self.modules[key(picks)] = build(lowered, target=self.subject.target)
        self.built[key(picks)] = Built(digest, asked, outline(schedule), time.monotonic() - began)
        return self.built[key(picks)]

    def keep(self, rivals: Sequence[Picks]) -> None:
        """Have these ready to run, and forget the other candidates."""
        wanted = {key({}), *map(key, rivals)}
        self.modules = {k: module for k, module in self.modules.items() if k in wanted}
        for picks in rivals:
            if key(picks) not in self.modules:
                self.build(picks, ())
                self._run(self.modules[key(picks)])

    def check(self, picks: Picks) -> None:
        results = self._run(self.modules[key(picks)])
        for position, actual, expected in zip(self.outputs, results, self.expected, strict=True):
            name, dtype = self.names[position], self.outputs[position].dtype
            if problem := difference(name, dtype, actual, expected):
                remedy = "look at what is taken on trust: intrinsics, store predicates and C calls"
                raise CheckError(problem, remedy)

    def time(
        self, picks: Picks, rivals: Sequence[Picks], seconds: float
    ) -> tuple[float, tuple[float, ...], bool]:
        """Return its seconds, its share of each rival's, and whether it is surely the fastest."""
        timers = [_timer(self.modules[key(x)], self.args, self.device) for x in (picks, *rivals)]
        return race(timers, time.monotonic() + seconds)


def _timer(module: Module, args: Sequence[Any], where: Device) -> Timer:
    count = 1

    def seconds_per_call() -> float:
        nonlocal count
        while True:
            start = time.perf_counter()
            for _ in range(count):
                module(*args)
            where.sync()
            seconds = time.perf_counter() - start
            if seconds >= _BATCH_SECONDS:
                return seconds / count
            count = int(count * 1.3 * _BATCH_SECONDS / seconds) + 1

    return seconds_per_call


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray)
