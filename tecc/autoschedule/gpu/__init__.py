"""Schedules a graph for an OpenCL device: cuts it into kernels, and lays each out on threads.

A kernel is of one of three kinds, by what its threads share:

- `points`: nothing. Each thread computes one element, and neighbours take neighbouring ones.
- `rows`: reductions. The threads of a row reduce it together, and then finish it together.
- `tiles`: operands. A work-group fetches them once, and each thread sums a block in registers.
"""

from __future__ import annotations

from tecc.autoschedule.choices import Choices
from tecc.autoschedule.gpu.fusion import Graph, inline_repeated_stages
from tecc.autoschedule.gpu.limits import with_limits
from tecc.autoschedule.gpu.points import schedule_points
from tecc.autoschedule.gpu.rows import cut_long_reduction, schedule_rows
from tecc.autoschedule.gpu.tiles import schedule_tiles
from tecc.autoschedule.work import stored_work
from tecc.schedule.schedule import Schedule
from tecc.target import Target


def schedule_for_gpu(schedule: Schedule, target: Target, choices: Choices) -> None:
    target = with_limits(target)
    inline_repeated_stages(Graph(schedule, target))
    for number, work in enumerate(stored_work(schedule)):
        cut_long_reduction(schedule, work, target, choices, str(number))

    graph = Graph(schedule, target)
    done = set()
    for number, root in reversed(list(enumerate(graph.works))):
        if root in done:
            continue
        options = [
            (build, group)
            for build, group in (
                (schedule_tiles, graph.tile_group(root)),
                (schedule_rows, graph.row_group(root)),
                (schedule_points, graph.point_group(root)),
            )
            if group is not None
        ]
        build, group = choices.pick(f"kernel {number}", options)
        build(schedule, group, target, choices, str(number))
        done.update(group.members)
