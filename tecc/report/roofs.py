"""Measures the roofs of a roofline: the most arithmetic and traffic that tecc gets here."""

from __future__ import annotations

import time
from functools import cache, reduce
from operator import add
from typing import Any, Final, NamedTuple

import numpy as np

from tecc.autoschedule.auto import auto_schedule
from tecc.driver.build import build
from tecc.driver.targets import target_info
from tecc.lang import reducers
from tecc.lang.axis import reduce_axis
from tecc.lang.declare import compute, placeholder
from tecc.lang.tensor import Tensor
from tecc.lang.threads import thread_axis
from tecc.runtime import ndarray
from tecc.runtime.device import Device
from tecc.schedule.schedule import Schedule, create_schedule

_ROWS, _DEPTH, _GROUP = 6, 128, 64
_STREAMS, _BEYOND_CACHES = 4, 256 << 20
_SECONDS: Final = 0.15


class Roofs(NamedTuple):
    operations: float
    """Of float32, in a second."""
    bandwidths: dict[str, float]
    """In bytes a second, under where the data is."""


@cache
def roofs_of(target: str, device: Device) -> Roofs:
    machine = target_info(target)
    sizes = {"memory": _BEYOND_CACHES}
    sizes |= {} if machine.is_gpu else {"L2 cache": machine.l2_bytes * machine.cores // 2}
    bandwidths = {name: _bandwidth(target, device, size) for name, size in sizes.items()}
    return Roofs(_multiply_adds(target, device), bandwidths)


def _multiply_adds(target: str, device: Device) -> float:
    """Each task sums outer products from the first cache into a tile of registers."""
    machine = target_info(target)
    tasks, turns = (1 << 13, 2) if machine.is_gpu else (machine.cores * 16, 512)
    width = machine.vector_bits // 16
    A, B = placeholder((_DEPTH, _ROWS)), placeholder((2, _DEPTH, width))
    turn, k = reduce_axis((0, turns)), reduce_axis((0, _DEPTH))
    C = compute(
        (tasks, _ROWS, width),
        lambda t, i, j: reducers.sum(A[k, i] * B[(t + turn) % 2, k, j], axis=[turn, k]),
    )
    schedule = create_schedule(C.op)
    stage, (task, row, lane) = schedule[C], C.op.axis
    stage.reorder(task, turn, k, row, lane)
    stage.unroll(row)
    vector, lane = stage.split(lane, nparts=2)
    stage.unroll(vector)
    stage.vectorize(lane)
    if machine.is_gpu:
        for axis, tag in zip(stage.split(task, _GROUP), ("blockIdx.x", "threadIdx.x"), strict=True):
            stage.bind(axis, thread_axis(tag))
    else:
        stage.parallel(task)
    seconds = _fastest(schedule, [A, B, C], target, device)
    return 2 * tasks * turns * _DEPTH * _ROWS * width / seconds


def _bandwidth(target: str, device: Device, size: int) -> float:
    length = size // 4 // (_STREAMS + 1)
    length -= length % 1024 - 80  # The rows are aligned, but do not share their cache sets.
    inputs = [placeholder((length,)) for _ in range(_STREAMS)]
    total = compute((length,), lambda i: reduce(add, [x[i] for x in inputs]))
    seconds = _fastest(auto_schedule(total, target), [*inputs, total], target, device)
    return 4 * length * (_STREAMS + 1) / seconds


def _fastest(schedule: Schedule, tensors: list[Tensor], target: str, device: Device) -> float:
    function = build(schedule, tensors, target)
    shapes: list[Any] = [tuple(map(int, x.shape)) for x in tensors]
    arrays = [ndarray.array(np.ones(shape, np.float32), device) for shape in shapes]
    times: list[float] = []
    while len(times) < 5 or sum(times[1:]) < _SECONDS:
        start = time.perf_counter()
        function(*arrays)
        device.sync()
        times.append(time.perf_counter() - start)
        if len(times) == 1000:
            break
    return min(times)
