"""What a work-group may use."""

from __future__ import annotations

from typing import Final

from tecc.runtime import opencl
from tecc.target import Target

_MOST_THREADS: Final = 256
_MOST_SHARED_BYTES: Final = 16 << 10
"""Larger work-groups would leave fewer running at once, and tie an export to large devices."""
_COMPUTE_UNITS: Final = 32
"""Stands in for those of a device that is not here."""


def with_limits(target: Target) -> Target:
    """Where the target states no limit, fill in one that all the devices here can meet."""
    is_stated = target.cores and target.group_threads and target.shared_bytes
    devices = [] if is_stated else opencl.device_limits()
    threads = target.group_threads or min([_MOST_THREADS, *(x.threads for x in devices)])
    shared = target.shared_bytes or min([_MOST_SHARED_BYTES, *(x.shared_bytes for x in devices)])
    return target._replace(
        group_threads=1 << threads.bit_length() - 1,
        shared_bytes=shared,
        cores=target.cores or (devices[0].compute_units if devices else _COMPUTE_UNITS),
    )
