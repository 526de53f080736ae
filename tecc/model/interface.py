"""A model's inputs and outputs: their names, types and shapes, with no graph behind them."""

from __future__ import annotations

import io
import pickle
import re
from collections.abc import Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from tecc.errors import ArgumentError, Origin
from tecc.ir.dtypes import DType, dtype_of
from tecc.ir.expr import Buffer, Const, Expr, Var
from tecc.ir.names import Names
from tecc.ir.printer import show, show_shape, show_stmt
from tecc.ir.stmt import Let
from tecc.ir.walk import postorder
from tecc.lang.evaluate import Evaluator
from tecc.lang.tensor import Tensor
from tecc.model.graph import Graph
from tecc.runtime.image import CpuImage, Image
from tecc.runtime.signature import Failure, Signature

Shape = tuple[int, ...]
_STRAY_READ: Final = re.compile(r"(\w+)\[(.*)\] is outside the shape (.*)")


class ArrayType(NamedTuple):
    dtype: str
    shape: tuple[int | str, ...]
    """An open size is its name, or a formula of such names."""

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def array_type(buffer: Buffer) -> ArrayType:
    sizes = (int(x.value) if isinstance(x, Const) else _formula(x) for x in buffer.shape)
    return ArrayType(str(buffer.dtype), tuple(sizes))


def _formula(size: Expr) -> str:
    """A C program gets its output's shape from this, so a long one must not be cut short."""
    if "..." not in (text := show(size)):
        return text
    *steps, last = show_stmt(Let(Var("size", size.dtype), size)).splitlines()
    return last.partition(" = ")[2] + f" where {'; '.join(steps)}" * bool(steps)


class Interface(NamedTuple):
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]

    def output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape]:
        """Check the shapes of the inputs too."""
        evaluator = Evaluator({})
        sources: dict[Var, tuple[str, int]] = {}
        for buffer, shape in zip(self.inputs, input_shapes, strict=True):
            for size, length in zip(buffer.shape, shape, strict=False):
                if isinstance(size, Var) and size not in sources:
                    sources[size] = buffer.name, length
                    evaluator.scalars[size] = np.asarray(length, np.int64)
            if len(shape) != len(buffer.shape):
                raise _wrong_shape(buffer, shape, {})
        for buffer, shape in zip(self.inputs, input_shapes, strict=True):
            if shape != evaluator.shape_of(buffer):
                raise _wrong_shape(buffer, shape, sources)
        return [evaluator.shape_of(buffer) for buffer in self.outputs]

    def to_bytes(self) -> bytes:
        sizes = [size for buffer in (*self.inputs, *self.outputs) for size in buffer.shape]
        file = io.BytesIO()
        # Operands go first, so that a deep formula needs no deep recursion.
        _Pickler(file).dump((postorder(sizes), self))
        return file.getvalue()

    @staticmethod
    def from_bytes(content: bytes | memoryview) -> Interface:
        interface: Interface = pickle.loads(content)[1]
        return interface


class _Pickler(pickle.Pickler):
    """Expressions and types are interned, so they must be made by their constructors."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Expr):
            return type(value), tuple(getattr(value, field) for field in value.__match_args__)
        if isinstance(value, DType):
            return dtype_of, (value.kind, value.bits, value.lanes)
        return NotImplemented


def _wrong_shape(buffer: Buffer, shape: Shape, sources: Mapping[Var, tuple[str, int]]) -> Exception:
    clashes = [
        f", where {show(size)} is {sources[size][1]} as in '{sources[size][0]}'"
        for size, length in zip(buffer.shape, shape, strict=False)
        if isinstance(size, Var) and size in sources and sources[size][1] != length
    ]
    wanted = show_shape(buffer.shape) + "".join(clashes)
    problem = f"the input '{buffer.name}' should have shape {wanted}, but has {shape}"
    return ArgumentError(problem, "pass an array of that shape")


def interface_of(graph: Graph) -> Interface:
    def buffers(tensors: Mapping[str, Tensor]) -> tuple[Buffer, ...]:
        return tuple(Buffer(name, x.buffer.dtype, x.buffer.shape) for name, x in tensors.items())

    return Interface(buffers(graph.inputs), buffers(graph.outputs))


def labelled(image: Image, interface: Interface) -> Image:
    """Give the function's parameters the model's names, in its header and its messages."""
    buffers = *interface.inputs, *interface.outputs
    if isinstance(image, CpuImage):
        variants = [
            x._replace(signatures=(_labelled(x.signatures[0], buffers),)) for x in image.variants
        ]
        return CpuImage(tuple(variants))
    [program] = image.programs
    program = program._replace(signature=_labelled(program.signature, buffers))
    return image._replace(programs=(program,))


def _labelled(signature: Signature, buffers: Sequence[Buffer]) -> Signature:
    pairs = zip(signature.params, buffers, strict=True)
    params = tuple(
        param._replace(name=buffer.name, shape=tuple(map(str, array_type(buffer).shape)))
        for param, buffer in pairs
    )
    inputs = [param.name for param in params if not param.is_output]
    titles = {
        old.title(position): params[position].title(position)
        for position, old in enumerate(signature.params)
        if old.name != params[position].name
    }

    def reworded(text: str) -> str:
        for old, new in titles.items():
            text = text.replace(old, new)
        return text

    def failure(old: Failure) -> Failure:
        old = _about_inputs(old, inputs) if old.is_read else old
        problem = tuple(part and reworded(part) for part in old.problem)
        # The only line of Python is the one that happened to compile the model.
        return old._replace(problem=problem, origin=Origin(old.origin.subject))

    return Signature(signature.name, params, tuple(map(failure, signature.failures)))


def _about_inputs(failure: Failure, inputs: Sequence[str]) -> Failure:
    """A model's user did not write the index expression, and needs only the inputs in it."""
    problem = failure.problem
    if found := _STRAY_READ.fullmatch(problem[0] or ""):
        words = set(re.findall(r"\w+", found[2]))
        sources = " or ".join(f"'{name}'" for name in inputs if Names().fresh(name) in words)
        index = f"a value of {sources}" if sources else "an index"
        problem = f"{index} is out of range for '{found[1]}', of shape {found[3]}", *problem[1:]
    remedy = "check the inputs that serve as indices, such as tokens"
    return failure._replace(problem=problem, remedy=remedy)
