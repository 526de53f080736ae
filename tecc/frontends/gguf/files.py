"""Reads the header of a GGUF file, and refuses a model that tecc would not run rightly."""

from __future__ import annotations

import math
import os
import struct
from pathlib import Path
from typing import Any, Final

import gguf

from tecc.errors import ArgumentError, FileError, UnsupportedError
from tecc.frontends.gguf.checkpoint import Checkpoint, Stored, expected_shapes
from tecc.frontends.gguf.llama import Config
from tecc.ops.quantized.formats import KINDS

_MAGIC: Final = b"GGUF"
_LENGTH, _ARRAY = struct.Struct("<Q"), struct.Struct("<IQ")
_AGAIN: Final = "download it again, or convert the model again"


class _Reader(gguf.GGUFReader):
    """Steps over arrays. The package takes seconds and 200 MB to parse a vocabulary."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        data = self.data.data
        (item_type, count), end = _ARRAY.unpack_from(data, orig_offs), orig_offs + _ARRAY.size
        if item_type == gguf.GGUFValueType.STRING:
            for _ in range(min(count, len(data))):
                end += _LENGTH.size + _LENGTH.unpack_from(data, end)[0]
        else:
            end += count * self.gguf_scalar_to_np[item_type]().itemsize
        return end - orig_offs, [], [], [gguf.GGUFValueType.ARRAY]


def read_checkpoint(file_name: object) -> Checkpoint:
    if not isinstance(file_name, str | os.PathLike):
        raise ArgumentError(f"{file_name!r} is not a path", "pass a string or a pathlib.Path")
    path = Path(os.fsdecode(file_name))
    header = _Header(_opened(path), repr(str(path)))
    header.check_is_plain_llama()
    tensors = {x.name: header.stored(x) for x in header.reader.tensors}
    config = header.config(tensors)
    rope_size = header.count("rope.dimension_count", config.head_size)
    if config.heads % config.key_heads or rope_size % 2 or rope_size > config.head_size:
        raise FileError(f"{header.title} has heads whose sizes do not fit each other", _AGAIN)
    optional = {"output.weight": (config.vocabulary, config.width)}
    header.check_tensors(tensors, config, {**optional, "rope_freqs.weight": (rope_size // 2,)})
    base = header.number("rope.freq_base", 10000.0)
    context, end = header.count("context_length"), header.value("tokenizer.ggml.eos_token_id", -1)
    return Checkpoint(path, config, context, base, rope_size, tensors, None if end == -1 else end)


def _opened(path: Path) -> _Reader:
    title = repr(str(path))
    try:
        with path.open("rb") as file:
            start = file.read(8)
        if not _MAGIC.startswith(start[:4]):
            raise FileError(f"{title} is not a GGUF file", "pass a .gguf file of llama.cpp's")
        if len(start) == 8 and start[4:] not in (b"\2\0\0\0", b"\3\0\0\0"):
            problem = f"{title} is not little-endian GGUF of version 2 or 3"
            raise UnsupportedError(problem, "convert the model again")
        return _Reader(path)
    except OSError as error:
        raise FileError(f"cannot read {title}: {error.strerror}", "check the path") from None
    except (ValueError, LookupError, OverflowError, struct.error) as error:
        if "GGMLQuantizationType" in str(error):
            raise _unsupported_type(f"{title} has a tensor whose type is unknown") from None
        raise FileError(f"{title} is truncated or damaged", _AGAIN) from None


def _unsupported_type(problem: str) -> UnsupportedError:
    return UnsupportedError(problem, f"use a file whose types are among {', '.join(KINDS)}")


class _Header:
    def __init__(self, reader: _Reader, title: str) -> None:
        self.reader, self.title = reader, title

    def value(self, key: str, default: object = None) -> Any:
        if (field := self.reader.get_field(key)) is None:
            if default is None:
                raise FileError(f"{self.title} lacks the setting {key!r}", _AGAIN)
            return default
        if field.types[0] is gguf.GGUFValueType.ARRAY:
            problem = f"{self.title} has a list for {key!r}"
            raise UnsupportedError(problem, "use a model whose layers are all alike")
        is_text = field.types[0] is gguf.GGUFValueType.STRING
        return bytes(field.parts[-1]).decode(errors="replace") if is_text else field.contents()

    def number(self, key: str, default: float | None = None) -> Any:
        value = self.value(f"llama.{key}", default)
        if not (isinstance(value, int | float) and 0 <= value < math.inf):
            raise FileError(f"{self.title} has {value!r} for 'llama.{key}'", _AGAIN)
        return value

    def count(self, key: str, default: int | None = None) -> int:
        if not (isinstance(value := self.number(key, default), int) and value):
            raise FileError(f"{self.title} has {value!r} for 'llama.{key}'", _AGAIN)
        return value

    def check_is_plain_llama(self) -> None:
        if (parts := self.value("split.count", 1)) not in (0, 1):
            problem = f"{self.title} is one of {parts} parts"
            raise UnsupportedError(problem, "join them with llama-gguf-split --merge")
        if (architecture := self.value("general.architecture")) != "llama":
            problem = f"{self.title} has the architecture {architecture!r}"
            raise UnsupportedError(problem, "use a model whose architecture is 'llama'")
        if self.number("expert_count", 0):
            raise UnsupportedError(f"{self.title} is a mixture of experts", "use a dense model")
        factor = self.number("rope.scaling.factor", self.number("rope.scale_linear", 1))
        scaling = self.value("llama.rope.scaling.type", "none" if factor in (0, 1) else "linear")
        if scaling != "none" and (scaling != "linear" or factor not in (0, 1)):
            problem = f"{self.title} asks for {scaling!r} RoPE scaling, which is not supported"
            raise UnsupportedError(problem, "use a model with none, or with Llama 3's")

    def stored(self, tensor: Any) -> Stored:
        kind, shape = tensor.tensor_type.name, tuple(map(int, reversed(tensor.shape)))
        if kind not in KINDS:
            raise _unsupported_type(f"{self.title} stores {tensor.name!r} as {kind}")
        return Stored(kind, shape, int(tensor.data_offset))

    def config(self, tensors: dict[str, Stored]) -> Config:
        width, heads = self.count("embedding_length"), self.count("attention.head_count")
        table = tensors.get("token_embd.weight")
        return Config(
            layers=self.count("block_count"),
            width=width,
            hidden=self.count("feed_forward_length"),
            heads=heads,
            key_heads=self.count("attention.head_count_kv", heads),
            head_size=self.count("attention.key_length", width // heads),
            vocabulary=max(table.shape[0], 1) if table and table.shape else 1,
            epsilon=self.number("attention.layer_norm_rms_epsilon"),
        )

    def check_tensors(
        self, tensors: dict[str, Stored], config: Config, optional: dict[str, tuple[int, ...]]
    ) -> None:
        # A damaged count of layers must not take long to refuse.
        expected = expected_shapes(config._replace(layers=min(config.layers, len(tensors))))
        for name in (name for name in expected if name not in tensors):
            raise FileError(f"{self.title} lacks the tensor {name!r}", _AGAIN)
        for name, tensor in tensors.items():
            shape = expected.get(name) or optional.get(name)
            if shape is None:
                problem = f"{self.title} has the tensor {name!r}, which a plain Llama has not"
                raise UnsupportedError(problem, "use a model without it")
            if tensor.shape != shape:
                problem = f"in {self.title}, {name!r} has the shape {tensor.shape}, not {shape}"
                raise FileError(problem, _AGAIN)
