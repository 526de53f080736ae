"""The section of a library that holds the constants, and the `.tecc` file if there is one."""

from __future__ import annotations

from typing import NamedTuple

from tecc.export.container import encode_into
from tecc.export.storage import Pieces, Storage
from tecc.runtime.image import Image, constants_of


class Data(NamedTuple):
    symbol: str
    """Stands for its start."""
    pieces: Pieces
    offsets: list[list[int]]
    """For each variant, where each constant is."""
    others: list[int]
    """Where each of the arrays is that were given beside the image."""


def data_of(image: Image, is_loadable: bool, arrays: Pieces = ()) -> Data:
    """In a library that `load_module` opens, the code uses the constants of the embedded file."""
    storage = Storage()
    offsets = [list(map(storage.add, constants)) for constants in constants_of(image)]
    offsets.append(list(map(storage.add, arrays)))
    pieces, start = encode_into(image, storage) if is_loadable else (storage.pieces, 0)
    # No two functions in a program have one name, so no two libraries have this symbol.
    symbol = f"tecc_data_{image.signatures[0].name}"
    *constants, others = [[start + offset for offset in own] for own in offsets]
    return Data(symbol, pieces, constants, others)
