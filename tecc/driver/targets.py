"""Turns a target string into a description of the machine."""

from __future__ import annotations

from functools import cache
from typing import Final

from tecc.errors import BuildError
from tecc.runtime import llvm
from tecc.target import Target

GENERIC_CPU: Final = Target("llvm")
"""What `lower` shows when it gets no target: wide vectors with masks, whatever this machine is."""
OPENCL: Final = Target("opencl", vector_bits=128, masked_bits=frozenset())

_V2: Final = ("cx16", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2")
_V3: Final = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4: Final = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
# llvmlite cannot list the features of a CPU by name, so names stand for x86-64's four levels.
_LEVELS: Final = {
    "x86-64": (),
    **dict.fromkeys(("x86-64-v2", "nehalem", "westmere"), _V2),
    **dict.fromkeys(("x86-64-v3", "core-avx2", "haswell", "broadwell", "skylake"), _V3),
    **dict.fromkeys(("alderlake", "znver1", "znver2", "znver3"), _V3),
    **dict.fromkeys(("x86-64-v4", "skylake-avx512", "cascadelake", "icelake-server"), _V4),
    **dict.fromkeys(("sapphirerapids", "znver4", "znver5"), _V4),
}


def target_info(spec: object = "llvm") -> Target:
    """Describe a target. `vector_bits` and `vector_registers` help to choose tile sizes."""
    if not isinstance(spec, str):
        raise BuildError(f"the target {spec!r} is not a string", 'use "llvm" or "opencl"')
    return _parse(spec)


@cache
def _parse(spec: str) -> Target:
    kind, *options = spec.split() or [""]
    if kind not in ("llvm", "opencl"):
        raise BuildError(
            f"{kind!r} is not a target", 'use "llvm" for the CPU or "opencl" for a GPU'
        )
    settings = dict(option.partition("=")[::2] for option in options)
    allowed = ["-mcpu"] if kind == "llvm" else []
    for option in settings.keys() - allowed:
        remedy = f"use {', '.join(allowed)}" if allowed else "leave it out"
        raise BuildError(f"the target {kind!r} has no option {option!r}", remedy)
    return OPENCL if kind == "opencl" else _cpu(settings.get("-mcpu", "native"))


def _cpu(name: str) -> Target:
    triple, cpu, features = llvm.host()
    if name != "native":
        levels = _LEVELS if triple.startswith("x86_64") else {}
        if name not in levels:
            raise BuildError(
                f"{name!r} is not a known CPU", f"use {', '.join(['native', *levels])}"
            )
        cpu = next(level for level, needed in levels.items() if needed is levels[name])
        features = ",".join(f"+{feature}" for feature in levels[name])
    return describe_cpu(triple, cpu, features)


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


def missing_features(target: Target) -> list[str]:
    """List what code for `target` may use, but this CPU lacks."""
    present = llvm.host()[2].split(",")
    return [f[1:] for f in target.features.split(",") if f.startswith("+") and f not in present]
