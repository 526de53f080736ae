"""Classic targets and devices, and which of tecc's they stand for."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from types import SimpleNamespace
from typing import Any, Final

from tecc.compat.base import BadValue, Scoped
from tecc.driver.targets import target_info
from tecc.errors import BuildError, DeviceError, TeccError
from tecc.runtime.device import Device
from tecc.runtime.dlpack import CPU, OPENCL

STAND_INS: Final[dict[str, str | None]] = {
    **dict.fromkeys(("llvm", "cpu", "stackvm", "c"), "llvm"),
    **dict.fromkeys(("opencl", "cl"), "opencl"),
    "cuda": None,
}
"""The target of tecc that runs each kind. `install` sets that of CUDA."""

_DEVICE_TYPES: Final = {
    **dict.fromkeys(("llvm", "cpu", "stackvm", "c"), CPU),
    **{"cuda": 2, "gpu": 2, "nvptx": 2, "opencl": OPENCL, "cl": OPENCL, "aocl": 5, "sdaccel": 6},
    **{"aocl_sw_emu": 5, "vulkan": 7, "metal": 8, "vpi": 9, "rocm": 10, "opengl": 11},
    **{"ext_dev": 12, "micro_dev": 13, "hexagon": 14, "webgpu": 15},
}
_PASSED_ON: Final = {
    "llvm": {"mcpu": "mcpu", "mtriple": "mtriple", "target": "mtriple", "num-cores": "num-cores"},
    "opencl": {},
}
_DESCRIPTIONS: Final = {
    *("device", "model", "keys", "libs", "mattr", "system-lib", "link-params", "mfloat-abi"),
    *("mabi", "opt-level", "arch", "runtime", "jit", "max_num_threads", "thread_warp_size"),
    *("max_threads_per_block", "max_shared_memory_per_block", "max_function_args"),
}
"""Options that cannot change a result."""


class Target(Scoped):
    """A kind with options. Inside `with target:` it is the default of `build`."""

    def __init__(self, target: Any, host: Any = None) -> None:
        if isinstance(target, Mapping):
            host = host or target.get("host")
            options = [
                f"-{k}={_spelled(v)}" for k, v in target.items() if k not in ("kind", "host")
            ]
            target = shlex.join([str(target.get("kind")), *options])
        host = host or getattr(target, "host", None)
        self.host: Target | None = None if host is None else Target(host)
        self._text = str(target).strip()
        name, *self.options = shlex.split(self._text) or [""]
        if name not in _DEVICE_TYPES:
            raise BadValue(f"{name!r} is not a kind of target", 'use "llvm" or "opencl"')
        self.target_name = name
        self.kind = self.id = SimpleNamespace(name=name)
        self.attrs = dict(option.lstrip("-").partition("=")[::2] for option in self.options)
        self.device_name, self.mcpu = self.attrs.get("device", ""), self.attrs.get("mcpu", "")
        self.model = self.attrs.get("model", "unknown")
        self.mattr, self.libs = self._list("mattr"), self._list("libs")
        is_cpu = _DEVICE_TYPES[name] == CPU
        general = ["cpu"] if is_cpu else [name, "gpu"]
        self.keys = list(dict.fromkeys([*self._list("keys"), *self._list("device"), *general]))
        threads, warp = (1, 1) if is_cpu else (1024, 32) if name == "cuda" else (256, 1)
        self.max_num_threads = int(self.attrs.get("max_num_threads", threads))
        self.thread_warp_size = int(self.attrs.get("thread_warp_size", warp))

    def _list(self, option: str) -> list[str]:
        return list(filter(None, self.attrs.get(option, "").split(",")))

    def __repr__(self) -> str:
        return self._text

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        if not (Target.entered() or allow_none):
            raise BuildError("no target is active", 'put this inside with Target("llvm"):')
        return next(iter(Target.entered()), None)

    def with_host(self, host: Any = None) -> Target:
        return Target(self._text, host)

    def get_target_device_type(self) -> int:
        return device(self).device_type

    def for_tecc(self) -> str:
        """Return the target that `tecc.build` takes for this one."""
        kind = STAND_INS.get(self.target_name)
        if kind is None:
            raise BuildError(*_absence(self.target_name))
        if self.host and kind == "opencl" and {"mtriple", "target"} & self.host.attrs.keys():
            raise BuildError("the host of an OpenCL build is this machine", "leave the triple out")
        known = _PASSED_ON[kind]
        for option in self.attrs.keys() - known.keys() - _DESCRIPTIONS:
            raise BuildError(
                f"the target '{self}' has an unknown option, -{option}", "leave it out"
            )
        return " ".join([kind, *(f"-{known[k]}={v}" for k, v in self.attrs.items() if k in known)])


def _spelled(value: Any) -> str:
    return ",".join(value) if isinstance(value, list | tuple) else str(value)


def _absence(kind: str) -> tuple[str, str]:
    if _DEVICE_TYPES[kind] == _DEVICE_TYPES["cuda"]:
        remedy = 'run "cuda" on OpenCL with --cuda=opencl, or tecc.compat.install(cuda="opencl")'
        return "tecc has no CUDA back end", remedy
    return f"tecc has no back end for {kind}", 'use "llvm" or "opencl"'


def target_or_current(target: Any, host: Any = None) -> Target:
    return Target(target or Target.current() or "llvm", host)


def _preset(text: str, model: str = "unknown", options: Any = None) -> Target:
    extra = [options] if isinstance(options, str) else options or []
    return Target(" ".join([text, f"-model={model}", *extra]))


def cuda_target(model: str = "unknown", arch: Any = None, options: Any = None) -> Target:
    return _preset("cuda", model, options)


current_target = Target.current
intel_graphics = partial(_preset, "opencl -device=intel_graphics")
mali = partial(_preset, "opencl -device=mali")
arm_cpu = partial(_preset, "llvm -device=arm_cpu")


def generic_func(default: Callable[..., Any]) -> Any:
    """Make a function that calls what `.register(key)` has for a key of the active target."""
    special: dict[str, Callable[..., Any]] = {}

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        keys = target.keys if (target := Target.current()) else []
        return next((special[key] for key in keys if key in special), default)(*args, **kwargs)

    def register(key: Any, func: Any = None, override: bool = False) -> Any:
        if func is None:
            return partial(register, key)
        special.update(dict.fromkeys([key] if isinstance(key, str) else key, func))
        return func

    vars(dispatch).update(register=register, fdefault=default)
    return update_wrapper(dispatch, default)


class ClassicDevice(Device):
    __slots__ = ()

    warp_size = 1
    compute_version = "1.2"
    """That of the OpenCL C that tecc writes."""

    def require_back_end(self) -> None:
        if self.device_type not in (CPU, OPENCL):
            kind = next(kind for kind, type_ in _DEVICE_TYPES.items() if type_ == self.device_type)
            raise DeviceError(*_absence(kind))


def device(dev_type: Any, dev_id: int = 0) -> ClassicDevice:
    """Name a device by its number, its kind or a target. That succeeds even if it is absent."""
    if isinstance(dev_type, Device):
        dev_type, dev_id = dev_type
    number = dev_type if isinstance(dev_type, int) else _DEVICE_TYPES.get(_kind(dev_type))
    if number is None or number not in _DEVICE_TYPES.values():
        raise BadValue(f"{dev_type!r} is not a kind of device", 'use "cpu" or "opencl"')
    is_borrowed = number == _DEVICE_TYPES["cuda"] and STAND_INS["cuda"]
    return ClassicDevice(OPENCL if is_borrowed else number, dev_id)


def _kind(target: Any) -> str:
    text = target.get("kind") if isinstance(target, Mapping) else target
    return next(iter(str(text).split()), "")


def enabled(target: Any) -> bool:
    """Whether programs for a target can be built here."""
    try:
        target_info(Target("cuda" if _kind(target) == "gpu" else target).for_tecc())
    except TeccError:
        return False
    return device(target).exist


cpu, opencl, cuda, rocm, metal = (
    partial(device, kind) for kind in ("cpu", "opencl", "cuda", "rocm", "metal")
)
vulkan, vpi, opengl, ext_dev, hexagon, webgpu = (
    partial(device, kind) for kind in ("vulkan", "vpi", "opengl", "ext_dev", "hexagon", "webgpu")
)
