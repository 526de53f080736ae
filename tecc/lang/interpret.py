"""Runs the statements of an `extern` stage one at a time, for `tecc.evaluate`."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tecc.errors import BoundsError, BuildError, Origin
from tecc.ir.dtypes import HANDLE, DType
from tecc.ir.expr import TRUE, Buffer, Expr, ExternCall, Load, Scope
from tecc.ir.operators import Array
from tecc.ir.printer import show
from tecc.ir.stmt import THREADS, Allocate, Barrier, Block, Evaluate, For, If, Stmt, Store, While
from tecc.ir.walk import walk
from tecc.lang.barriers import has_barrier
from tecc.runtime.callbacks import Callbacks

Values = Callable[[Sequence[Expr], dict[Expr, Array]], list[Array]]


class Interpreter:
    def __init__(self, arrays: dict[Buffer, Array], values: Values, origin: Origin) -> None:
        self.arrays = arrays
        self.values = values
        self.origin = origin
        self.point: dict[Expr, Array] = {}

    def value(self, expr: Expr) -> Array:
        return self.values([expr], self.point)[0]

    def run(self, stmt: Stmt) -> None:
        for _ in self.steps(stmt):
            pass

    def steps(self, stmt: Stmt) -> Iterator[None]:
        """Run a statement, and pause at each barrier."""
        match stmt:
            case Block(stmts):
                for inner in stmts:
                    yield from self.steps(inner)
            case For(kind=kind) if kind in THREADS and has_barrier(stmt):
                self.run_group(stmt)
            case For(var, start, stop, body):
                for position in range(self.value(start), self.value(stop)):
                    self.point[var] = np.int64(position)
                    yield from self.steps(body)
            case While(condition, body):
                while self.value(condition):
                    yield from self.steps(body)
            case If(condition, then, otherwise):
                yield from self.steps(then if self.value(condition) else otherwise)
            case Barrier():
                yield
            case Allocate(buffer) if buffer.scope is not Scope.SHARED or buffer not in self.arrays:
                shape = [max(size, 0) for size in self.values(buffer.shape, self.point)]
                self.arrays[buffer] = np.zeros(shape, buffer.dtype.numpy)
            case Evaluate(value):
                self.value(value)
            case Store(buffer, indices, value):
                *at, data = self.values([*indices, value], self.point)
                array = indexable(self.arrays[buffer], len(at))
                if not all(0 <= index < size for index, size in zip(at, array.shape, strict=True)):
                    problem = (
                        f"{show(Load(buffer, indices, TRUE))} is outside the shape {array.shape}"
                    )
                    raise BoundsError(problem, "guard the store with if_scope", self.origin)
                array[tuple(at)] = data

    def run_group(self, body: Stmt) -> None:
        """Let the threads of a work-group take turns, each from one barrier to the next."""
        ranges = {}
        while isinstance(body, For) and body.kind in THREADS:
            ranges[body.var], body = np.arange(self.value(body.stop)), body.body
        allocated = [x.buffer for x in walk(body) if isinstance(x, Allocate)]
        private = [buffer for buffer in allocated if buffer.scope is not Scope.SHARED]
        threads: list[tuple[Iterator[None], dict[Buffer, Array]]] = []
        for place in itertools.product(*ranges.values()):
            thread = Interpreter(self.arrays, self.values, self.origin)
            thread.point = self.point | dict(zip(ranges, place, strict=True))
            threads.append((thread.steps(body), {}))
        while threads:
            steps, own = threads.pop(0)
            self.arrays.update(own)
            if next(steps, "done") is None:
                threads.append((steps, {x: self.arrays[x] for x in private if x in self.arrays}))


def indexable(array: Array, count: int) -> Array:
    """Return the view of an array that takes `count` indices: itself, or its flat form."""
    return array if count == array.ndim else array.reshape(-1)


def c_function(name: str) -> Any:
    """Look a function up among those that this process has loaded."""
    try:
        return ctypes.CDLL(None)[name]
    except AttributeError:
        remedy = "load its library first, with ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)"
        raise BuildError(f"there is no C function '{name}' in this process", remedy) from None


def call_c(node: ExternCall, args: Sequence[Array], mask: Array) -> Array:
    callbacks = Callbacks([node.symbol])
    function = callbacks.functions.get(node.symbol) or c_function(node.symbol)
    function.restype, function.argtypes = _c_type(node.dtype), [_c_type(x.dtype) for x in node.args]

    def call(is_on: bool, *values: Array) -> Any:
        return function(*(np.asarray(value).item() for value in values)) if is_on else 0

    return np.vectorize(callbacks.around(call), otypes=[node.dtype.numpy])(mask, *args)


def _c_type(dtype: DType) -> Any:
    return ctypes.c_void_p if dtype is HANDLE else np.ctypeslib.as_ctypes_type(dtype.numpy)
