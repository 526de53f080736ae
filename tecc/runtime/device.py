"""The places where arrays live."""

from __future__ import annotations

from typing import NamedTuple

from tecc.errors import DeviceError
from tecc.runtime import opencl as driver
from tecc.runtime.dlpack import CPU, DEVICE_NAMES, OPENCL


class Device(NamedTuple):
    """A device. Naming one succeeds even if it does not exist."""

    device_type: int
    device_id: int

    def __repr__(self) -> str:
        return (
            f"{DEVICE_NAMES.get(self.device_type, f'device{self.device_type}')}({self.device_id})"
        )

    @property
    def exist(self) -> bool:
        if self.device_type == OPENCL:
            return 0 <= self.device_id < driver.device_count()
        return self == (CPU, 0)

    @property
    def device_name(self) -> str:
        return driver.queue(self.device_id).name if self.device_type == OPENCL else "CPU"

    @property
    def max_threads_per_block(self) -> int:
        return int(self._queue().device.max_work_group_size)

    @property
    def max_shared_memory_per_block(self) -> int:
        return int(self._queue().device.local_mem_size)

    def _queue(self) -> driver.Queue:
        if self.device_type != OPENCL:
            raise DeviceError(f"{self} has no work-groups", "ask tecc.opencl(0)")
        return driver.queue(self.device_id)

    def sync(self) -> None:
        """Wait until the device has done all that it was given."""
        if self.device_type == OPENCL:
            driver.queue(self.device_id).finish()


def cpu(dev_id: int = 0) -> Device:
    """The host."""
    return Device(CPU, dev_id)


def opencl(dev_id: int = 0) -> Device:
    """An OpenCL device. GPUs get the lowest numbers."""
    return Device(OPENCL, dev_id)


def device(dev_type: str, dev_id: int = 0) -> Device:
    """The device that runs a target, such as "llvm" or "opencl"."""
    kind = next(iter(str(dev_type).split()), "")
    if kind not in ("cpu", "llvm", "stackvm", "opencl", "cl"):
        raise DeviceError(f"{dev_type!r} is not a kind of device", "use 'cpu' or 'opencl'")
    return opencl(dev_id) if kind in ("opencl", "cl") else cpu(dev_id)
