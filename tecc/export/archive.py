"""Wraps an ELF object file in a static library, as `ar rcs` would."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Final

_MAGIC: Final = b"!<arch>\n"
_SECTION: Final = struct.Struct("<4xI16xQQI20x")  # Type, offset, size, linked section.
_SYMBOL: Final = struct.Struct("<IBxH16x")  # Name, binding and type, section.
_SYMBOL_TABLE, _LOCAL, _UNDEFINED = 2, 0, 0


def archive(code: bytes) -> bytes:
    """A linker finds a member through the index, which maps each symbol to the member's offset."""
    names = list(_defined_symbols(code))

    def index(offset: int) -> bytes:
        numbers = struct.pack(f">{1 + len(names)}I", len(names), *[offset] * len(names))
        return _member("/", numbers + b"".join(name + b"\0" for name in names))

    return _MAGIC + index(len(_MAGIC + index(0))) + _member("tecc.o/", code)


def _member(name: str, content: bytes) -> bytes:
    header = f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n"
    return header.encode() + content + b"\n" * (len(content) % 2)


def _defined_symbols(code: bytes) -> Iterator[bytes]:
    start, count = struct.unpack_from("<Q12xH", code, 40)
    sections = list(_SECTION.iter_unpack(code[start : start + count * _SECTION.size]))
    _, offset, size, link = next(section for section in sections if section[0] == _SYMBOL_TABLE)
    strings = sections[link][1]
    for name, info, section in _SYMBOL.iter_unpack(code[offset : offset + size]):
        if info >> 4 != _LOCAL and section != _UNDEFINED:
            yield code[strings + name : code.index(b"\0", strings + name)]
