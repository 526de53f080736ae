"""The little that tecc reads and writes of 64-bit, little-endian ELF files."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from typing import Final, NamedTuple

from tecc.export.storage import Piece, Pieces, padding, size_of

MAGIC: Final = b"\x7fELF"
_HEADER: Final = struct.Struct("<40xQ12xH2x")  # The offset and the length of the section table.
_SECTION: Final = struct.Struct("<4xI16xQQI20x")  # Type, offset, size, linked section.
_SYMBOL: Final = struct.Struct("<IBxH16x")  # Name, binding and type, section.
_OFFSET_IN_SECTION, _SECTION_IN_SYMBOL = 24, 6
_SYMBOL_TABLE, _LOCAL, _UNDEFINED = 2, 0, 0


class _Symbol(NamedTuple):
    name: bytes
    is_local: bool
    section: int
    place: int
    """Where the file describes it."""


def is_whole(content: Piece) -> bool:
    """Linkers write the section table last."""
    if len(content) < _HEADER.size:
        return False
    start, count = _HEADER.unpack_from(content)
    return bool(start + count * _SECTION.size <= len(content))


def defined_symbols(code: Piece) -> list[bytes]:
    return [x.name for x in _symbols(code) if not x.is_local and x.section != _UNDEFINED]


def with_data(code: bytes, placeholder: str, symbol: str, data: Pieces) -> Pieces:
    """Make `data` the whole section of `placeholder`, and define the undefined `symbol` there."""
    symbols = {each.name: each for each in _symbols(code)}
    section, result = symbols[placeholder.encode()].section, bytearray(code)
    result += bytes(padding(len(code)))
    entry = _HEADER.unpack_from(code)[0] + section * _SECTION.size
    struct.pack_into("<QQ", result, entry + _OFFSET_IN_SECTION, len(result), size_of(data))
    struct.pack_into("<H", result, symbols[symbol.encode()].place + _SECTION_IN_SYMBOL, section)
    return [bytes(result), *data]


def _symbols(code: Piece) -> Iterator[_Symbol]:
    start, count = _HEADER.unpack_from(code)
    sections = list(_SECTION.iter_unpack(code[start : start + count * _SECTION.size]))
    _, offset, size, link = next(section for section in sections if section[0] == _SYMBOL_TABLE)
    _, first, length, _ = sections[link]
    strings = bytes(code[first : first + length])
    entries = _SYMBOL.iter_unpack(code[offset : offset + size])
    for place, (name, info, section) in zip(itertools.count(offset, _SYMBOL.size), entries):
        text = strings[name : strings.index(b"\0", name)]
        yield _Symbol(text, info >> 4 == _LOCAL, section, place)
