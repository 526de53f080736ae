"""What a machine is, as plain data. The driver fills it in; passes and back ends read it."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Target(NamedTuple):
    """The machine that code is compiled for."""

    kind: Literal["llvm", "opencl"]
    triple: str = ""
    cpu: str = ""
    features: str = ""
    """LLVM's spelling: `+avx2,-avx512f`."""
    vector_bits: int = 512
    vector_registers: int = 32
    masked_bits: frozenset[int] = frozenset({8, 16, 32, 64})
    """The element widths that have masked vector loads and stores."""
    has_fma: bool = True
    has_float16: bool = True
    """Whether the machine converts between float16 and float32."""
    cores: int = 8
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    """The caches that each core has to itself."""
    handoff_cycles: int = 4000
    """What it takes to share a loop among the cores. The last four guide only `auto_schedule`."""
    group_threads: int = 0
    shared_bytes: int = 0
    """What `auto_schedule` may give one OpenCL work-group. For a 0 here or in `cores`, it asks."""

    @property
    def is_gpu(self) -> bool:
        return self.kind == "opencl"

    @property
    def has_mask_registers(self) -> bool:
        """Whether a masked load or store costs no more than a plain one."""
        return 8 in self.masked_bits

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")
