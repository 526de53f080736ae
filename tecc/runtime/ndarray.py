"""Arrays that live on a device."""

from __future__ import annotations

import math
import operator
from typing import Any, Final

import numpy as np

from tecc.errors import ArgumentError, DeviceError
from tecc.ir.dtypes import DType, parse_dtype
from tecc.ir.operators import Array
from tecc.runtime import opencl
from tecc.runtime.device import Device, cpu
from tecc.runtime.dlpack import CPU, OPENCL, Descriptor, dense_strides, type_code

CACHE_LINE: Final = 64
_HOST: Final = cpu()


class HostHolder:
    """The native call path reads this one slot straight from memory."""

    __slots__ = ("_host",)
    _host: Array


class NDArray(HostHolder):
    """A dense array on a device. Make one with `tecc.nd.array` or `tecc.nd.empty`."""

    __slots__ = ("_described", "_dtype", "_memory", "device", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: DType, device: Device) -> None:
        self.shape = shape
        self.device = device
        self._dtype = dtype
        self._host, self._memory = None, None
        self._described: Descriptor | None = None
        if device.device_type == OPENCL:
            self._memory = opencl.queue(device.device_id).allocate(math.prod(shape) * dtype.bytes)
        else:
            self._host = aligned_array(shape, dtype)

    @property
    def _descriptor(self) -> Descriptor:
        if self._described is None:
            address = self._host.ctypes.data if self._memory is None else self._memory.address
            code, strides = type_code(self._dtype), dense_strides(self.shape)
            self._described = Descriptor(*self.device, code, self.shape, strides, address, True)
        return self._described

    @property
    def dtype(self) -> str:
        return str(self._dtype)

    @property
    def ctx(self) -> Device:
        """Classic TVM's earlier name for `device`."""
        return self.device

    context = ctx

    def __repr__(self) -> str:
        return f"<tecc.nd.NDArray shape={self.shape}, {self.device}>\n{self.numpy()!r}"

    def __str__(self) -> str:
        return str(self.numpy())

    def numpy(self) -> Array:
        """Wait for the device, and return a copy in a new NumPy array."""
        if self._memory is None:
            return self._host.copy()
        result = aligned_array(self.shape, self._dtype)
        opencl.queue(self.device.device_id).read(self._memory, result)
        return result

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> NDArray:
        """Overwrite this array with another of the same shape, converting its type."""
        source = _as_numpy(source_array)
        if source.shape != self.shape:
            problem = f"cannot copy an array of shape {source.shape} into one of shape {self.shape}"
            raise ArgumentError(problem, "reshape it first")
        source = np.asarray(source, self._dtype.numpy, order="C")
        if self._memory is None:
            self._host[...] = source
        else:
            opencl.queue(self.device.device_id).write(self._memory, source)
        return self

    def copyto(self, target: NDArray | Device) -> NDArray:
        """Copy to another array, or to a new array on a device. Return the destination."""
        if isinstance(target, NDArray):
            return target.copyfrom(self)
        return array(self, target)

    def __setitem__(self, where: Any, source: Any) -> None:
        if not (where is ... or (isinstance(where, slice) and where == slice(None))):
            raise ArgumentError("only the whole array can be assigned", "write a[:] = x")
        self.copyfrom(source)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._memory is not None and copy is False:
            raise ValueError("an array on a device cannot be read without a copy")
        return np.array(self._host if self._memory is None else self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if self._memory is not None:
            raise BufferError("only arrays on the CPU can be shared through DLPack")
        return self._host.__dlpack__(**options)

    to_dlpack = __dlpack__

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device

    def __reduce__(self) -> tuple[Any, ...]:
        # The default would copy the address of the data, and not the data.
        return array, (self.numpy(), self.device)


def holding(host: Array, dtype: DType) -> NDArray:
    """Wrap a new, dense array without a copy."""
    result = object.__new__(NDArray)
    result.shape, result.device, result._dtype = host.shape, _HOST, dtype
    result._host, result._memory, result._described = host, None, None
    return result


def aligned_array(shape: tuple[int, ...], dtype: DType) -> Array:
    """A vector that straddles two cache lines takes twice as long to load."""
    size = math.prod(shape) * dtype.bytes
    try:
        raw = np.empty(size + CACHE_LINE, np.uint8)
    except (MemoryError, ValueError):
        raise DeviceError(f"cannot allocate {size} bytes", "use a smaller shape") from None
    start = -raw.ctypes.data % CACHE_LINE
    return np.ndarray(shape, dtype.numpy, raw, start)


def _as_numpy(source: Any) -> Array:
    array = np.asarray(source)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def empty(shape: Any, dtype: object = "float32", device: Device = _HOST) -> NDArray:
    """Make an array with undefined contents."""
    if not isinstance(device, Device) or not (device.device_type == OPENCL or device == (CPU, 0)):
        raise DeviceError(f"{device!r} is not a device", "use tecc.cpu(0) or tecc.opencl(0)")
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else [shape]))
    except TypeError:
        sizes = (-1,)
    if min(sizes, default=0) < 0:
        raise ArgumentError(f"{shape!r} is not a shape", "use integers that are 0 or more")
    return NDArray(sizes, parse_dtype(dtype), device)


def array(arr: Any, device: Device = _HOST) -> NDArray:
    """Copy an array to a device, keeping its dtype."""
    source = _as_numpy(arr)
    return empty(source.shape, source.dtype, device).copyfrom(source)
