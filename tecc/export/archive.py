"""Wraps an ELF object file in a static library, as `ar rcs` would."""

from __future__ import annotations

import struct
from typing import Final

from tecc.errors import BuildError
from tecc.export import elf
from tecc.export.storage import Pieces, size_of

_MAGIC: Final = b"!<arch>\n"


def archive(code: Pieces) -> Pieces:
    """A linker finds a member through the index, which maps each symbol to the member's offset."""
    names = elf.defined_symbols(code[0])

    def index(offset: int) -> Pieces:
        numbers = struct.pack(f">{1 + len(names)}I", len(names), *[offset] * len(names))
        return _member("/", [numbers, *(name + b"\0" for name in names)])

    return [_MAGIC, *index(len(_MAGIC) + size_of(index(0))), *_member("tecc.o/", code)]


def _member(name: str, content: Pieces) -> Pieces:
    size = size_of(content)
    if size >= 10**10:
        problem = f"a static library holds less than 10 GB, and this one needs {size} bytes"
        raise BuildError(problem, "export a .o or a .so")
    header = f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{size:<10}`\n"
    return [header.encode(), *content, b"\n" * (size % 2)]
