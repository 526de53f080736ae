"""Schedules a graph for an OpenCL device."""

from __future__ import annotations

from tecc.autoschedule.choices import Choices
from tecc.autoschedule.work import stored_work
from tecc.lang.threads import thread_axis
from tecc.schedule.schedule import Schedule
from tecc.target import Target


def schedule_for_gpu(schedule: Schedule, target: Target, choices: Choices) -> None:
    for work in stored_work(schedule):
        stage = work.stage
        groups, threads = stage.split(stage.fuse(*stage.op.axis[work.is_step :]), factor=64)
        stage.bind(groups, thread_axis("blockIdx.x"))
        stage.bind(threads, thread_axis("threadIdx.x"))
