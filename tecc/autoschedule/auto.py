"""`tecc.auto_schedule`."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from tecc.autoschedule import records
from tecc.autoschedule.choices import Choices
from tecc.autoschedule.cpu import schedule_for_cpu
from tecc.autoschedule.gpu import schedule_for_gpu
from tecc.autoschedule.inlining import inline_cheap_stages
from tecc.driver.targets import target_info
from tecc.errors import TeccError
from tecc.ir.expr import Var
from tecc.lang.tensor import operations_of
from tecc.schedule.schedule import Schedule
from tecc.target import Target


def auto_schedule(outputs: Any, target: str = "llvm") -> Schedule:
    """Choose a schedule for a tensor or a list of them, without running anything.

    If `tecc.tune` has found better choices for this graph and machine, it makes those.
    """
    machine = target_info(target)
    if record := records.for_outputs(operations_of(outputs, "auto_schedule"), machine):
        with contextlib.suppress(TeccError):
            schedule = schedule_for(outputs, machine, Choices(record.choices))
            if records.outline(schedule) == record.outline:
                return schedule
    return schedule_for(outputs, machine, Choices())


def schedule_with(outputs: Any, target: str, choices: Choices) -> Schedule:
    return schedule_for(outputs, target_info(target), choices)


def schedule_for(
    outputs: Any, machine: Target, choices: Choices, typical: Mapping[Var, int] | None = None
) -> Schedule:
    """`typical` replaces the guesses at symbolic sizes."""
    schedule = Schedule(operations_of(outputs, "auto_schedule"))
    schedule.typical_sizes.update(typical or {})
    inline_cheap_stages(schedule, machine)
    (schedule_for_gpu if machine.is_gpu else schedule_for_cpu)(schedule, machine, choices)
    return schedule
