"""Turns a target string into a description of the machine."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import Any, Final

from tecc.errors import BuildError
from tecc.runtime import llvm
from tecc.runtime.features import needed_features, platform_of
from tecc.runtime.pool import MAX_THREADS, thread_count
from tecc.target import Target

GENERIC_CPU: Final = Target("llvm")
"""What `lower` shows when it gets no target: wide vectors with masks, whatever this machine is."""
OPENCL: Final = Target("opencl", vector_bits=128, masked_bits=frozenset(), cores=0)
_DEVICE_OPTIONS: Final = {
    "-num-cores": ("cores", 1 << 12),
    "-group-threads": ("group_threads", 1 << 12),
    "-shared-bytes": ("shared_bytes", 1 << 20),
}
"""The field that each option of "opencl" sets, and its largest value."""

_V2: Final = ("cx16", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2")
_V3: Final = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4: Final = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_VNNI: Final = (*_V4, "avx512vnni")
_DOT_PRODUCT: Final = ("lse", "fullfp16", "rdm", "dotprod")
# llvmlite cannot list the features of a CPU by name, so names stand for a few levels.
_LEVELS: Final[dict[str, dict[str, tuple[str, ...]]]] = {
    "x86_64": {
        **dict.fromkeys(("x86-64", "generic"), ()),
        **dict.fromkeys(("x86-64-v2", "nehalem", "westmere"), _V2),
        **dict.fromkeys(("x86-64-v3", "core-avx2", "haswell", "broadwell", "skylake"), _V3),
        **dict.fromkeys(("alderlake", "znver1", "znver2", "znver3"), _V3),
        **dict.fromkeys(("x86-64-v4", "skylake-avx512"), _V4),
        **dict.fromkeys(("cascadelake", "icelake-server", "sapphirerapids"), _VNNI),
        **dict.fromkeys(("znver4", "znver5"), _VNNI),
    },
    "aarch64": {
        **dict.fromkeys(("generic", "cortex-a53", "cortex-a57", "cortex-a72"), ()),
        **dict.fromkeys(("cortex-a76", "cortex-a55", "neoverse-n1", "neoverse-v1"), _DOT_PRODUCT),
    },
}


def target_info(spec: object = "llvm") -> Target:
    """Describe a target. `vector_bits` and `vector_registers` help to choose tile sizes.

    Of several variants, it describes the most demanding.
    """
    return variants_of(spec)[0]


def variants_of(spec: object) -> tuple[Target, ...]:
    """Describe each kind of machine that a target names, the most demanding first."""
    if not isinstance(spec, str):
        raise BuildError(f"the target {spec!r} is not a string", 'use "llvm" or "opencl"')
    return _parse(spec)


def single_targets(spec: str) -> list[str]:
    """Cut a target into one for each of its variants, in their order."""
    cpus = re.findall(r"-mcpu=(\S+)", spec)
    singles = [f"{spec} -mcpu={name}" for name in cpus[-1].split(",")] if cpus else [spec]
    by_machine = {target_info(single): single for single in singles}
    return [by_machine[machine] for machine in variants_of(spec)]


@cache
def _parse(spec: str) -> tuple[Target, ...]:
    kind, *options = spec.split() or [""]
    if kind not in ("llvm", "opencl"):
        raise BuildError(
            f"{kind!r} is not a target", 'use "llvm" for the CPU or "opencl" for a GPU'
        )
    settings = dict(option.partition("=")[::2] for option in options)
    allowed = ["-mcpu", "-mtriple", "-num-cores"] if kind == "llvm" else list(_DEVICE_OPTIONS)
    for option in settings.keys() - allowed:
        remedy = f"use {', '.join(allowed)}"
        raise BuildError(f"the target {kind!r} has no option {option!r}", remedy)
    if kind == "opencl":
        return (_device(settings),)
    triple = _triple(settings["-mtriple"]) if "-mtriple" in settings else llvm.host()[0]
    names = settings.get("-mcpu", "generic" if "-mtriple" in settings else "native")
    cpus = dict.fromkeys(_cpu(triple, name) for name in names.split(","))
    if "-num-cores" in settings:
        cores = _count("-num-cores", settings["-num-cores"], MAX_THREADS)
        cpus = dict.fromkeys(cpu._replace(cores=cores) for cpu in cpus)
    return tuple(sorted(cpus, key=lambda cpu: -len(needed_features(cpu))))


def _device(settings: dict[str, str]) -> Target:
    stated: dict[str, Any] = {
        field: _count(option, settings[option], most)
        for option, (field, most) in _DEVICE_OPTIONS.items()
        if option in settings
    }
    return OPENCL._replace(**stated)


def _count(option: str, spelled: str, most: int) -> int:
    if not (re.fullmatch(r"[1-9][0-9]{0,8}", spelled) and int(spelled) <= most):
        raise BuildError(f"{option} cannot be {spelled!r}", f"use 1 to {most}")
    return int(spelled)


def _triple(spelled: str) -> str:
    if not re.fullmatch(r"(x86_64|aarch64|arm64)(-unknown|-pc|-none)?-linux(-gnu)?", spelled):
        remedy = "use aarch64-linux-gnu or x86_64-linux-gnu"
        raise BuildError(f"tecc cannot compile for the triple {spelled!r}", remedy)
    return f"{platform_of(spelled)[0]}-unknown-linux-gnu"


def _cpu(triple: str, name: str) -> Target:
    is_here = platform_of(triple) == platform_of(llvm.host()[0])
    if name == "native" and is_here:
        return describe_cpu(*llvm.host())._replace(cores=thread_count(), **_cache_sizes())
    levels = _LEVELS.get(platform_of(triple)[0], {})
    if name not in levels:
        known = ", ".join([*["native"] * is_here, *levels])
        raise BuildError(f"{name!r} is not a known CPU", f"use {known}")
    cpu = next(level for level, needed in levels.items() if needed is levels[name])
    return describe_cpu(triple, cpu, ",".join(f"+{feature}" for feature in levels[name]))


def _cache_sizes() -> dict[str, Any]:
    """Read this CPU's data caches from Linux. Elsewhere the defaults stand."""
    sizes = {}
    for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        level, kind = (path.with_name(name).read_text().strip() for name in ("level", "type"))
        if level in ("1", "2") and kind != "Instruction":
            sizes[f"l{level}_bytes"] = int(path.read_text().strip().removesuffix("K")) << 10
    return sizes


def describe_cpu(triple: str, cpu: str, features: str) -> Target:
    target = Target("llvm", triple, cpu, features, 128, 32, frozenset())
    if triple.startswith(("aarch64", "arm64")):
        return target
    target = target._replace(has_fma=target.has("fma"), has_float16=target.has("f16c"))
    if target.has("avx512f"):
        masked = (8, 16, 32, 64) if target.has("avx512bw") else (32, 64)
        return target._replace(vector_bits=512, masked_bits=frozenset(masked))
    target = target._replace(vector_registers=16)
    return (
        target._replace(vector_bits=256, masked_bits=frozenset({32, 64}))
        if target.has("avx")
        else target
    )
