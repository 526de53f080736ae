"""The classic declarations of tensors: tecc's own, with tag scopes and lanes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Final

import tecc
from tecc.compat.base import BadValue
from tecc.compat.expressions import convert
from tecc.compat.lanes import Lane, VectorTensor, at_lane, lane_in, split_dtype, whole
from tecc.compat.statements import Buffer
from tecc.lang.expression import Expression
from tecc.lang.tensor import Tensor

_scope_tag: Final = ContextVar("scope_tag", default="")


@contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """Give a tag to each operation that is declared inside. It is a decorator too."""
    outside = _scope_tag.set(_tagged(tag))
    try:
        yield
    finally:
        _scope_tag.reset(outside)


def _tagged(tag: str) -> str:
    if tag and _scope_tag.get():
        raise BadValue(f"the tag {tag!r} is inside the scope of {_scope_tag.get()!r}", "keep one")
    return tag or _scope_tag.get()


def _with_lanes(shape: Any, count: int) -> list[Any]:
    return [*(shape if isinstance(shape, list | tuple) else [shape]), count]


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    scalar, lanes = split_dtype(dtype)
    if lanes == 1:
        return tecc.placeholder(shape, scalar, name)
    return VectorTensor(tecc.placeholder(_with_lanes(shape, lanes), scalar, name))


class _GivesVectors(Exception):
    """The shape needs one more dimension, for the lane that is the argument."""


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Any = None,
    varargs_names: Any = None,
) -> Any:
    attrs = convert(attrs)

    @wraps(fcompute)
    def scalar(*indices: Any) -> Any:
        result = fcompute(*indices)
        if isinstance(result, Expression) and (lane := lane_in(result.node)) is not None:
            raise _GivesVectors(lane)
        return result

    try:
        return tecc.compute(
            shape, scalar if callable(fcompute) else fcompute, name, _tagged(tag), attrs
        )
    except _GivesVectors as signal:
        lane: Lane = signal.args[0]

    def one_lane(*indices: Any) -> Expression:
        return at_lane(fcompute(*indices[:-1]).node, lane, indices[-1])

    shape = _with_lanes(shape, lane.count)
    return VectorTensor(tecc.compute(shape, one_lane, name, _tagged(tag), attrs))


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Any = None,
) -> Any:
    return tecc.scan(init, update, state_placeholder, inputs, name, _tagged(tag), attrs)


def _on_classic_buffers(fcompute: Callable[..., Any]) -> Callable[..., Any]:
    def call(ins: Sequence[Any], outs: Sequence[Any], scalars: Sequence[Any] = ()) -> Any:
        parameters = inspect.signature(fcompute).parameters.values()
        takes_scalars = sum(x.default is x.empty for x in parameters) > 2
        return fcompute([*map(Buffer, ins)], [*map(Buffer, outs)], *[list(scalars)] * takes_scalars)

    return call


def extern(
    shape: Any,
    inputs: Any,
    fcompute: Callable[..., Any],
    name: str = "extern",
    dtype: Any = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Any = None,
) -> Any:
    body, buffers = _on_classic_buffers(fcompute), (in_buffers, out_buffers)
    return tecc.extern(shape, whole(inputs), body, name, dtype, *buffers, _tagged(tag), attrs)


def decl_tensor_intrin(
    op: Any,
    fcompute: Callable[..., Any],
    name: str = "tensor_intrin",
    binds: Any = None,
    scalar_params: Any = None,
    default_buffer_params: Any = None,
) -> Any:
    return tecc.decl_tensor_intrin(op, _on_classic_buffers(fcompute), name, binds, scalar_params)
