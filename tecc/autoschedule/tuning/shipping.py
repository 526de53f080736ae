"""Pickles graphs of tensors, and users' functions, for a worker.

Plain pickle would recurse along a deep graph, and would make copies of interned expressions. So
each node is pickled alone, and stands as a number wherever it is used.
"""

from __future__ import annotations

import contextlib
import inspect
import io
import pickle
from collections.abc import Iterator
from typing import Any

import cloudpickle

from tecc.ir.dtypes import DType, dtype_of
from tecc.ir.expr import Buffer, Expr
from tecc.ir.stmt import NOTHING
from tecc.lang.expression import Expression
from tecc.lang.tensor import Operation, Tensor
from tecc.lang.threads import ThreadAxis


def pack(root: object, function: object = None) -> bytes:
    """What `function` uses of its own module goes along, so that no worker imports that module."""
    nodes: list[Any] = []
    numbers: dict[int, int] = {}

    class Packer(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> object:
            if isinstance(value, DType):
                return value.kind, value.bits, value.lanes
            if not isinstance(value, Expr | Buffer | Tensor | Operation | Expression):
                return "nothing" if value is NOTHING else None
            if id(value) not in numbers:
                numbers[id(value)] = len(nodes)
                nodes.append(value)
            return numbers[id(value)]

    def dumps(value: object) -> bytes:
        stream = io.BytesIO()
        Packer(stream).dump(value)
        return stream.getvalue()

    with _by_value(function):
        packed_root = dumps(root)
        states = [dumps(_state(node)) for node in nodes]  # The list grows as it is read.
    shells = [(type(node), node.dtype if isinstance(node, Buffer) else None) for node in nodes]
    # Each expression is younger than its operands.
    exprs = sorted((x.serial, number) for number, x in enumerate(nodes) if isinstance(x, Expr))
    return pickle.dumps((dumps(shells), [number for _, number in exprs], states, packed_root))


def _state(node: Any) -> object:
    return [getattr(node, x) for x in node.__match_args__] if isinstance(node, Expr) else vars(node)


def unpack(data: bytes) -> Any:
    packed_shells, exprs, states, packed_root = pickle.loads(data)
    nodes: dict[int, Any] = {}

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, key: Any) -> object:
            if isinstance(key, tuple):
                return dtype_of(*key)
            return NOTHING if key == "nothing" else nodes[key]

    def loads(packed: bytes) -> Any:
        return Unpacker(io.BytesIO(packed)).load()

    # The other nodes form cycles, so they start empty. A load needs only its buffer's dtype.
    shells = loads(packed_shells)
    for number, (type_, dtype) in enumerate(shells):
        if not issubclass(type_, Expr):
            nodes[number] = object.__new__(type_)
            vars(nodes[number]).update({"dtype": dtype} if dtype else {})
    empty = dict(nodes)
    for number in exprs:
        nodes[number] = shells[number][0](*loads(states[number]))
    for number, node in empty.items():
        vars(node).update(loads(states[number]))
        if isinstance(node, ThreadAxis):
            node.register()
    return loads(packed_root)


@contextlib.contextmanager
def _by_value(function: Any) -> Iterator[None]:
    function = getattr(function, "func", function)  # As in functools.partial.
    module = inspect.getmodule(function) if function else None
    with contextlib.ExitStack() as undo:
        if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
