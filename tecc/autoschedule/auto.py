"""`tecc.auto_schedule`."""

from __future__ import annotations

from typing import Any

from tecc.autoschedule.choices import Choices
from tecc.autoschedule.cpu import schedule_for_cpu
from tecc.autoschedule.gpu import schedule_for_gpu
from tecc.autoschedule.inlining import inline_cheap_stages
from tecc.driver.targets import target_info
from tecc.lang.tensor import operations_of
from tecc.schedule.schedule import Schedule
from tecc.target import Target


def auto_schedule(outputs: Any, target: str = "llvm") -> Schedule:
    """Choose a schedule for a tensor or a list of them, without running anything."""
    return schedule_with(outputs, target, Choices())


def schedule_with(outputs: Any, target: str, choices: Choices) -> Schedule:
    return schedule_for(outputs, target_info(target), choices)


def schedule_for(outputs: Any, machine: Target, choices: Choices) -> Schedule:
    schedule = Schedule(operations_of(outputs, "auto_schedule"))
    inline_cheap_stages(schedule)
    (schedule_for_gpu if machine.is_gpu else schedule_for_cpu)(schedule, machine, choices)
    return schedule
