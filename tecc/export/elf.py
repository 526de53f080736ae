"""The little that tecc reads of 64-bit, little-endian ELF files."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Final

MAGIC: Final = b"\x7fELF"
_HEADER: Final = struct.Struct("<40xQ12xH2x")  # The offset and the length of the section table.
_SECTION: Final = struct.Struct("<4xI16xQQI20x")  # Type, offset, size, linked section.
_SYMBOL: Final = struct.Struct("<IBxH16x")  # Name, binding and type, section.
_SYMBOL_TABLE, _LOCAL, _UNDEFINED = 2, 0, 0


def is_whole(content: bytes) -> bool:
    """Linkers write the section table last."""
    if len(content) < _HEADER.size:
        return False
    start, count = _HEADER.unpack_from(content)
    return bool(start + count * _SECTION.size <= len(content))


def defined_symbols(code: bytes) -> Iterator[bytes]:
    start, count = _HEADER.unpack_from(code)
    sections = list(_SECTION.iter_unpack(code[start : start + count * _SECTION.size]))
    _, offset, size, link = next(section for section in sections if section[0] == _SYMBOL_TABLE)
    strings = sections[link][1]
    for name, info, section in _SYMBOL.iter_unpack(code[offset : offset + size]):
        if info >> 4 != _LOCAL and section != _UNDEFINED:
            yield code[strings + name : code.index(b"\0", strings + name)]
