"""Wraps an ELF object file in a static library, as `ar rcs` would."""

from __future__ import annotations

import struct
from typing import Final

from tecc.export import elf

_MAGIC: Final = b"!<arch>\n"


def archive(code: bytes) -> bytes:
    """A linker finds a member through the index, which maps each symbol to the member's offset."""
    names = list(elf.defined_symbols(code))

    def index(offset: int) -> bytes:
        numbers = struct.pack(f">{1 + len(names)}I", len(names), *[offset] * len(names))
        return _member("/", numbers + b"".join(name + b"\0" for name in names))

    return _MAGIC + index(len(_MAGIC + index(0))) + _member("tecc.o/", code)


def _member(name: str, content: bytes) -> bytes:
    header = f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n"
    return header.encode() + content + b"\n" * (len(content) % 2)
