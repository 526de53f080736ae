"""A module's image: all that was built, as plain data that can be stored and loaded again.

The fields of these types, and of those that they hold, are the `.tecc` file format.
"""

from __future__ import annotations

from typing import NamedTuple

from tecc.runtime.bytecode import Bytecode
from tecc.runtime.signature import Signature
from tecc.target import Target


class Variant(NamedTuple):
    """A module's functions, compiled for one kind of CPU."""

    triple: str
    cpu: str
    features: str
    signatures: tuple[Signature, ...]
    calls: tuple[str, ...]
    """The C functions that the user named."""
    code: bytes
    """An object file."""
    source: str
    """The LLVM IR that it was compiled from."""
    constants: tuple[memoryview, ...] = ()
    """The bytes of each, starting at a multiple of 64. The code refers to them by symbols."""

    @property
    def target(self) -> Target:
        return Target("llvm", self.triple, self.cpu, self.features)


class CpuImage(NamedTuple):
    variants: tuple[Variant, ...]
    """The most demanding first. All have the same functions, with the same parameters."""

    @property
    def signatures(self) -> tuple[Signature, ...]:
        return self.variants[0].signatures


class OpenCLImage(NamedTuple):
    programs: tuple[Bytecode, ...]
    source: str
    """The OpenCL C of all their kernels."""
    constants: tuple[memoryview, ...] = ()
    """The bytes of each. The bytecode refers to them by position."""

    @property
    def signatures(self) -> tuple[Signature, ...]:
        return tuple(program.signature for program in self.programs)


Image = CpuImage | OpenCLImage


def constants_of(image: Image) -> list[tuple[memoryview, ...]]:
    """Return the constants of each variant. An OpenCL image counts as one."""
    owners = image.variants if isinstance(image, CpuImage) else [image]
    return [owner.constants for owner in owners]
