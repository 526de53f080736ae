"""Reads the weights of a file into panels, in one block of memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import BinaryIO, Final

import numpy as np

from tecc.driver.build import build_image
from tecc.driver.module import Module
from tecc.errors import FileError
from tecc.export.storage import aligned_memory, padding
from tecc.frontends.gguf.checkpoint import Checkpoint, Stored
from tecc.frontends.gguf.plan import RATES
from tecc.ir.operators import Array
from tecc.lang.declare import placeholder
from tecc.lang.evaluate import Evaluator, evaluate
from tecc.lang.functions import var
from tecc.lang.tensor import Tensor
from tecc.model.making import remembered_image
from tecc.ops.quantized import dequantize
from tecc.ops.quantized.formats import KINDS
from tecc.ops.quantized.panels import repacked
from tecc.runtime.image import Image
from tecc.schedule.schedule import create_schedule

_BYTES_AT_ONCE: Final = 1 << 21
_ROWS_AT_ONCE: Final = 64
"""A multiple of the height of every panel."""

Weights = dict[str, tuple[Array, ...]]
"""For each name, the arguments that stand for it."""


@cache
def _repacking(kind: str) -> tuple[Tensor, tuple[Tensor, ...]]:
    blocks = placeholder((var("rows"), var("blocks"), KINDS[kind].bytes), "uint8", "blocks")
    return blocks, repacked(blocks, KINDS[kind]).fields


@cache
def field_types(kind: str, shape: tuple[int, ...]) -> list[tuple[tuple[int, ...], str]]:
    """Return the shape and the dtype of each field of a matrix's panels."""
    blocks, fields = _repacking(kind)
    sizes = dict(zip(blocks.shape[:2], (shape[0], shape[1] // KINDS[kind].values), strict=True))
    return [(Evaluator(sizes).shape_of(field.buffer), field.dtype) for field in fields]


def _compile_repacker(kind: str) -> Image:
    blocks, fields = _repacking(kind)
    schedule = create_schedule(list(fields))
    for field in fields:
        schedule[field].parallel(field.op.axis[0])
    return build_image(schedule, [blocks, *fields], name="repack")


def read_weights(checkpoint: Checkpoint, names: Sequence[str]) -> Weights:
    """The matrices lie in the order of `names`, so that a pass reads memory from end to end."""
    tensors = checkpoint.tensors
    matrices = {name: tensors[name] for name in names if len(tensors[name].shape) == 2}
    weights = _allocated(matrices)
    repackers = {
        kind: Module(remembered_image(f"repack {kind}", partial(_compile_repacker, kind), "llvm"))
        for kind in {matrix.kind for matrix in matrices.values()}
    }
    try:
        with checkpoint.path.open("rb") as file:
            for name, matrix in matrices.items():
                _repack(file, matrix, repackers[matrix.kind], weights[name])
            weights |= {x: (_vector(file, tensors[x]),) for x in tensors if x not in matrices}
    except OSError as error:
        problem = f"cannot read {str(checkpoint.path)!r}: {error.strerror}"
        raise FileError(problem, "check the file, and load it again") from None
    exponents = np.arange(0, checkpoint.rope_size, 2) / checkpoint.rope_size
    (slowing,) = weights.pop("rope_freqs.weight", (1,))
    return weights | {RATES: (np.float32(checkpoint.rope_base**-exponents / slowing),)}


def _allocated(matrices: dict[str, Stored]) -> Weights:
    """One allocation gets huge pages, where many small ones would not."""
    types = {name: field_types(x.kind, x.shape) for name, x in matrices.items()}
    sizes = [math.prod(shape) * np.dtype(t).itemsize for own in types.values() for shape, t in own]
    starts = np.cumsum([0, *(size + padding(size) for size in sizes)]).tolist()
    memory, places = aligned_memory(starts[-1]), iter(starts)
    return {
        name: tuple(np.ndarray(shape, dtype, memory, next(places)) for shape, dtype in own)
        for name, own in types.items()
    }


def _repack(file: BinaryIO, matrix: Stored, repacker: Module, fields: Sequence[Array]) -> None:
    kind, (rows, columns) = KINDS[matrix.kind], matrix.shape
    row = columns // kind.values, kind.bytes
    step = max(_BYTES_AT_ONCE // math.prod(row) // _ROWS_AT_ONCE, 1) * _ROWS_AT_ONCE
    file.seek(matrix.offset)
    done = 0
    for first in range(0, rows, step):
        count = min(step, rows - first)
        panels = field_types(matrix.kind, (count, columns))[0][0][0]
        repacker(_read(file, (count, *row)), *(x[done : done + panels] for x in fields))
        done += panels


def _vector(file: BinaryIO, vector: Stored) -> Array:
    kind = KINDS[vector.kind]
    file.seek(vector.offset)
    data = _read(file, (vector.shape[0] // kind.values * kind.bytes,))
    if vector.kind == "F32":
        return data.view(np.float32)
    stored = placeholder(data.shape, "uint8")
    return evaluate(dequantize(stored, vector.kind), {stored: data})


def _read(file: BinaryIO, shape: tuple[int, ...]) -> Array:
    data = np.fromfile(file, np.uint8, math.prod(shape))
    if data.size < math.prod(shape):
        raise OSError(0, "it is truncated")
    return data.reshape(shape)
