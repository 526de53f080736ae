"""The CPU features that compiled code may depend on, and where a CPU reports each."""

from __future__ import annotations

from typing import Final, NamedTuple

from tecc.runtime import llvm
from tecc.target import Target


class Feature(NamedTuple):
    word: int
    """Which of the words that `tecc/export/ARCHITECTURE.ll` collects has its bit."""
    bit: int
    state: int = 0
    """The bits of word 0 that must be set too: on x86-64, the registers that the system saves."""


def _in_word(word: int, bits: dict[str, int], state: int = 0) -> dict[str, Feature]:
    return {name: Feature(word, bit, state) for name, bit in bits.items()}


_YMM, _ZMM, _APX = 0x6, 0xE6, 1 << 19
_1_ECX, _7_EBX, _7_ECX, _7_EDX, _7_1_EAX, _7_1_EDX, _24_EBX, _EXTENDED_ECX = range(1, 9)
_HWCAP, _HWCAP2 = 1, 2

# Only those whose instructions LLVM picks by itself. The rest, such as `rdrnd` and `pku`, differ
# between machines that run the same code.
FEATURES: Final = {
    "x86_64": {
        **_in_word(_1_ECX, {"sse3": 0, "pclmul": 1, "ssse3": 9, "cx16": 13, "sse4.1": 19}),
        **_in_word(_1_ECX, {"sse4.2": 20, "movbe": 22, "popcnt": 23}),
        **_in_word(_1_ECX, {"fma": 12, "avx": 28, "f16c": 29}, _YMM),
        **_in_word(_7_EBX, {"bmi": 3, "bmi2": 8}),
        **_in_word(_7_EBX, {"avx2": 5}, _YMM),
        **_in_word(_7_EBX, {"avx512f": 16, "avx512dq": 17, "avx512ifma": 21}, _ZMM),
        **_in_word(_7_EBX, {"avx512cd": 28, "avx512bw": 30, "avx512vl": 31}, _ZMM),
        **_in_word(_7_ECX, {"gfni": 8}),
        **_in_word(_7_ECX, {"avx512vbmi": 1, "avx512vbmi2": 6, "avx512vnni": 11}, _ZMM),
        **_in_word(_7_ECX, {"avx512bitalg": 12, "avx512vpopcntdq": 14}, _ZMM),
        **_in_word(_7_EDX, {"avx512fp16": 23}, _ZMM),
        **_in_word(_7_1_EAX, {"avxvnni": 4, "avxifma": 23}, _YMM),
        **_in_word(_7_1_EAX, {"avx512bf16": 5}, _ZMM),
        **_in_word(_7_1_EDX, {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10}, _YMM),
        **_in_word(_7_1_EDX, {"egpr": 21}, _APX),
        **_in_word(_24_EBX, {"avx10.2": 1}, _ZMM),
        **_in_word(_EXTENDED_ECX, {"sahf": 0, "lzcnt": 5, "sse4a": 6, "tbm": 21}),
        **_in_word(_EXTENDED_ECX, {"xop": 11, "fma4": 16}, _YMM),
    },
    "aarch64": {
        **_in_word(_HWCAP, {"lse": 8, "fullfp16": 10, "rdm": 12, "sha3": 17}),
        **_in_word(_HWCAP, {"dotprod": 20, "sve": 22}),
        **_in_word(_HWCAP2, {"sve2": 1, "i8mm": 13, "bf16": 14}),
    },
}


def platform_of(triple: str) -> tuple[str, str]:
    """Return the architecture and the system, however the triple spells them."""
    architecture = triple.partition("-")[0].replace("arm64", "aarch64")
    return architecture, "linux" if "-linux" in triple else "macos"


def needed_features(target: Target) -> list[str]:
    return [name for name in FEATURES.get(platform_of(target.triple)[0], ()) if target.has(name)]


def lacking(target: Target) -> str:
    """Say what code for `target` needs that this machine lacks. The text is empty if it can run."""
    here = Target("llvm", *llvm.host())
    wanted, present = ("-".join(platform_of(each.triple)) for each in (target, here))
    if wanted != present:
        return f"was built for {wanted}, but this machine is {present}"
    missing = [name for name in needed_features(target) if not here.has(name)]
    return lacks_features(", ".join(missing)) if missing else ""


def lacks_features(names: str) -> str:
    return f"was built for a CPU with {names}, which this one lacks"
