"""The `.tecc` format: a header, a JSON manifest, and the bytes that the manifest points to."""

from __future__ import annotations

import json
import struct
import typing
from functools import cache
from typing import Any, Final

import numpy as np

from tecc.errors import FileError, Origin, TeccError
from tecc.export.storage import Piece, Pieces, Storage, aligned_memory, digest, padding
from tecc.ir.dtypes import DType, parse_dtype
from tecc.runtime.image import CpuImage, Image, OpenCLImage

MAGIC: Final = b"\x89TECC\r\n\x1a"
"""As in PNG, a transfer in text mode changes it."""
VERSION: Final = 1
"""Raise it when the image types, the opcodes or the calling convention change."""

_HEADER: Final = struct.Struct("<8sIQQ")  # Magic, version, sizes of the manifest and of the data.
_DIGEST_BYTES: Final = 32
_KINDS: Final = {"cpu": CpuImage, "opencl": OpenCLImage}
_AGAIN: Final = "copy it again, or export it again"
_field_types: Final = cache(typing.get_type_hints)


def encode(image: Image) -> Pieces:
    return encode_into(image, Storage())[0]


def encode_into(image: Image, data: Storage) -> tuple[Pieces, int]:
    """Return the file, and the offset in it of `data`, which gets the image's bytes."""
    kind = "cpu" if isinstance(image, CpuImage) else "opencl"
    manifest = json.dumps({"kind": kind, **_to_json(image, data)}, separators=(",", ":")).encode()
    manifest += b" " * padding(_HEADER.size + len(manifest))
    start = _HEADER.pack(MAGIC, VERSION, len(manifest), data.size) + manifest
    pieces = [start, *data.pieces]
    return [*pieces, digest(pieces)], len(start)


def _to_json(value: Any, data: Storage) -> Any:
    if isinstance(value, bytes | memoryview):
        return [data.add(value), len(value)]
    if isinstance(value, Origin):
        # The file of the source stays behind, so its line cannot be quoted.
        return value.place
    if hasattr(value, "_fields"):
        return {name: _to_json(field, data) for name, field in value._asdict().items()}
    if isinstance(value, tuple):
        return [_to_json(item, data) for item in value]
    return str(value) if isinstance(value, DType) else value


def decode(
    content: Piece, title: str, *, is_embedded: bool = False, is_intact: bool = False
) -> Image:
    """`title` names the file in messages. The image's constants may be views of `content`.

    Other bytes may follow an embedded image. An intact one has passed another checksum.
    """
    content = memoryview(content)
    if not MAGIC.startswith(content[: len(MAGIC)]):
        remedy = "pass a .so or .tecc file that export_library wrote"
        raise FileError(f"{title} is not a tecc module", remedy)
    if len(content) < _HEADER.size:
        raise FileError(f"{title} is truncated: it has {len(content)} bytes", _AGAIN)
    _, version, manifest_size, data_size = _HEADER.unpack_from(content)
    if version > VERSION:
        problem = f"{title} has format version {version}, but this tecc reads up to {VERSION}"
        raise FileError(problem, "upgrade tecc, or export the module again with this one")
    middle = _HEADER.size + manifest_size
    end = middle + data_size
    size = end + _DIGEST_BYTES
    if len(content) < size:
        raise FileError(f"{title} is truncated: it has {len(content)} of {size} bytes", _AGAIN)
    if not is_intact and digest([content[:end]]) != content[end : size if is_embedded else None]:
        raise FileError(f"{title} is damaged: its checksum does not match", _AGAIN)
    try:
        manifest = json.loads(bytes(content[_HEADER.size : middle]))
        data = _aligned(content[middle:end])
        image: Image = _from_json(manifest, _KINDS[manifest["kind"]], data)
        image.signatures  # noqa: B018 (A CPU image has at least one variant.)
    except (LookupError, TypeError, ValueError, RecursionError, TeccError):
        raise FileError(f"{title} is damaged: its manifest is malformed", _AGAIN) from None
    return image


def _aligned(data: memoryview) -> memoryview:
    if not padding(np.frombuffer(data, np.uint8).ctypes.data):
        return data
    copy = aligned_memory(len(data))
    copy[:] = data
    return copy


def _from_json(value: Any, type_: Any, data: memoryview) -> Any:
    if type_ is bytes:
        return bytes(_from_json(value, memoryview, data))
    if type_ is memoryview:
        start, size = _from_json(value, tuple[int, ...], data)
        if not 0 <= start <= start + size <= len(data) or padding(start):
            raise ValueError(value)
        return data[start : start + size]
    if type_ is Origin:
        return Origin(_from_json(value, str, data))
    if type_ is DType:
        return parse_dtype(value)
    if hasattr(type_, "_fields"):
        fields = _field_types(type_).items()
        return type_(**{name: _from_json(value[name], field, data) for name, field in fields})
    is_sequence = typing.get_origin(type_) is tuple
    if not isinstance(value, list if is_sequence else type_):
        raise TypeError(value)
    if is_sequence:
        item_type = typing.get_args(type_)[0]
        return tuple(_from_json(item, item_type, data) for item in value)
    return value
