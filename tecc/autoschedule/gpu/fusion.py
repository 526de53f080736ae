"""Decides which stages share a kernel. Memory costs a GPU more than arithmetic does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Final

from tecc.autoschedule.gpu.rows import reduces_across_threads, row_axes
from tecc.autoschedule.gpu.tiles import sides_of
from tecc.autoschedule.groups import Group
from tecc.autoschedule.work import Work, needed_whole, stored_work
from tecc.ir.expr import ZERO, Load
from tecc.ir.walk import loads_in, postorder
from tecc.schedule.schedule import Schedule
from tecc.target import Target

_MOST_MEMBERS: Final = 12
_MOST_NODES: Final = 200
_COST_OF_STORING: Final = 64
"""In additions, for each element."""
_TILE_REUSE: Final = 32
"""About how many results use each element that a work-group fetches into shared memory."""


class Graph:
    """The stages that are stored, and who reads each."""

    def __init__(self, schedule: Schedule, target: Target) -> None:
        self.target = target
        self.works = stored_work(schedule)
        self.tiled = {work for work in self.works if sides_of(work, target)}
        self.uses: defaultdict[Work, list[tuple[Work, Load]]] = defaultdict(list)
        """The reads of each stage that may move: not an output, nor what a scan or extern uses."""
        self.producers: defaultdict[Work, dict[Work, None]] = defaultdict(dict)
        whole = needed_whole(schedule)
        movable = {
            tensor.buffer: work
            for work in self.works
            if not (work.stage in whole or work.is_step)
            for tensor in work.stage.op.outputs
        }
        for reader in self.works:
            for read in loads_in(reader.body.exprs()):
                if producer := movable.get(read.buffer):
                    self.uses[producer].append((reader, read))
                    self.producers[reader][producer] = None

    def _grown(self, root: Work, admits: Callable[[Group, Work], bool]) -> Group:
        """Add each producer that only the group reads, an element for each, if `admits` agrees."""
        group = Group.of(root)
        # Sizes are estimated as at least 1, so an empty root would seem to follow a single element.
        is_empty = ZERO in root.tensor.buffer.shape
        while len(group.members) < _MOST_MEMBERS and not (root.is_step or is_empty):
            options = (
                (group.joined_by(work, self.uses[work]), work)
                for reader in group.windows
                for work in self.producers[reader]
                if work not in group.windows
                and all(other in group.windows for other, _ in self.uses[work])
            )
            larger = next((x for x, work in options if _follows(x, work) and admits(x, work)), None)
            if larger is None:
                break
            group = larger
        return group

    def tile_group(self, root: Work) -> Group | None:
        """A reduction that is worth tiling, by itself or under its epilogue."""
        if root.reduced:
            return Group.of(root) if root in self.tiled else None

        def admits(group: Group, work: Work) -> bool:
            return len(group.members) == 1 and work in self.tiled and _is_pointwise(group, work)

        group = self._grown(root, admits)
        return group if group.members else None

    def row_group(self, root: Work) -> Group | None:
        """Reductions of the same rows, with the stages that lead from them to the root."""
        if root.reduced and not reduces_across_threads(root, self.target):
            return None

        def admits(group: Group, work: Work) -> bool:
            reductions = [x for x in group.windows if x.reduced]
            rows = row_axes(group, work)
            return (
                rows == row_axes(group, root if root.reduced else group.members[0])
                and (_is_pointwise(group, work) or root.data[-1] not in rows)
                and work not in self.tiled
                and (not work.reduced or reduces_across_threads(work, self.target))
                and sum(x.result_bytes for x in reductions) * 2 <= self.target.shared_bytes
            )

        group = self._grown(root, admits)
        lengths = [work.count(work.reduced) for work in group.windows if work.reduced]
        rows = row_axes(group, list(group.windows)[-1])
        # One work-group finishes each row, which must not be much more work than reducing it.
        is_even = lengths and root.count(x for x in root.data if x not in rows) <= 4 * max(lengths)
        return group if is_even else None

    def point_group(self, root: Work) -> Group:
        """The root, with the producers of which each thread needs an element of its own."""

        def admits(group: Group, work: Work) -> bool:
            is_alone = work not in self.tiled and not reduces_across_threads(work, self.target)
            return is_alone and _is_pointwise(group, work)

        return self._grown(root, admits)


def _follows(group: Group, work: Work) -> bool:
    """Whether each axis of a member moves in step with an axis of the root, each with another."""
    windows = group.windows[work].values()
    is_in_step = all(window.scale == 1 and window.low == window.high == 0 for window in windows)
    return is_in_step and len(row_axes(group, work)) == len(work.data)


def _is_pointwise(group: Group, work: Work) -> bool:
    return len(work.data) == len(group.root.data)


def inline_repeated_stages(graph: Graph) -> None:
    """Inline what a CPU would rather store, such as an `exp` that is read twice, or padding."""
    nodes = {work: len(postorder(work.body.exprs())) for work in graph.works}
    inlined: set[Work] = set()
    for work in reversed(graph.works):
        uses = graph.uses[work]
        readers = {reader for reader, _ in uses}
        # The repeats of a chain of such stages would multiply.
        if work.reduced or not uses or not readers.isdisjoint(inlined):
            continue
        points = sum(x.points / (_TILE_REUSE if x in graph.tiled else 1) for x, _ in uses)
        cost = sum(work.costs.values()) + 4 * max(len(work.loads) - 1, 0)
        is_small = all(nodes[x] + len(uses) * nodes[work] <= _MOST_NODES for x in readers)
        is_gather = any(index.reads for read in work.loads for index in read.indices)
        if is_small and not is_gather and (points / work.points - 1) * cost <= _COST_OF_STORING:
            work.stage.compute_inline()
            inlined.add(work)
            for reader, _ in uses:
                nodes[reader] += nodes[work]
