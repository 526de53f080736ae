"""Writes the statements of an `extern` stage or an intrinsic, in the order that they run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final

from tecc.errors import ExpressionError, here
from tecc.ir.build import load, product
from tecc.ir.dtypes import FLOAT32, INDEX, INT64, parse_dtype
from tecc.ir.expr import ZERO, Buffer, Cast, Expr, Scope
from tecc.ir.stmt import (
    GRID,
    NOTHING,
    THREADS,
    Allocate,
    Barrier,
    Evaluate,
    For,
    Free,
    If,
    LoopKind,
    Stmt,
    While,
    block,
)
from tecc.lang.axis import AxisVar
from tecc.lang.buffers import BufferView
from tecc.lang.declare import checked_shape
from tecc.lang.expression import Expression, Symbolic, Value, as_condition, convert, from_index
from tecc.lang.functions import checked_name
from tecc.lang.threads import ThreadAxis

MAX_NESTING: Final = 48
_KINDS: Final = {
    "serial": LoopKind.SERIAL,
    "parallel": LoopKind.PARALLEL,
    "vectorize": LoopKind.VECTORIZED,
    "unroll": LoopKind.UNROLLED,
}


class WritableView(BufferView):
    """A buffer whose assignments become statements."""

    def __init__(self, view: BufferView, builder: IRBuilder) -> None:
        vars(self).update(vars(view))
        self._builder = builder

    def __setitem__(self, index: Any, value: Value) -> None:
        self._builder.emit(self.vstore(index, value))


class _Suite:
    """The statements of one scope so far."""

    def __init__(self) -> None:
        self.stmts: list[Stmt] = []
        self.threads: list[For] = []

    def close(self) -> Stmt:
        frees = [Free(stmt.buffer) for stmt in self.stmts if isinstance(stmt, Allocate)]
        body = block([*self.stmts, *frees])
        # The threads of a work-group go innermost, since only they share memory.
        self.threads.sort(key=lambda loop: loop.kind in THREADS)
        for loop in reversed(self.threads):
            body = For(loop.var, loop.start, loop.stop, body, loop.kind, loop.origin)
        return body


class IRBuilder:
    """Collects statements. An expression reads memory where it is used; `let` reads it at once."""

    def __init__(self) -> None:
        self._suites = [_Suite()]

    def emit(self, stmt: Stmt | Symbolic) -> None:
        """Add a statement, or a call that is made for its effect."""
        self._suites[-1].stmts.append(as_statement(stmt))

    def get(self) -> Stmt:
        """Return all that was emitted."""
        if len(self._suites) > 1:
            raise ExpressionError(
                "get() was called inside a scope", "call it after the last 'with'"
            )
        return self._suites[0].close()

    def buffer_ptr(self, buf: BufferView) -> WritableView:
        """Return a view that can be read as `p[i]` and written as `p[i] = x`."""
        if not isinstance(buf, BufferView):
            raise ExpressionError(f"{buf!r} is not a buffer", "pass one of ins or outs")
        return WritableView(buf, self)

    def allocate(
        self, dtype: object, shape: Any, name: str = "buf", scope: str = "local"
    ) -> WritableView:
        """Make a temporary, with undefined contents, that lasts to the end of the current scope.

        Each thread has its own, unless the scope is "shared": then each work-group has.
        """
        origin = here(f"buffer '{checked_name(name)}'")
        if scope not in ("", "global", "local", "shared"):
            remedy = "use 'local', 'global' or 'shared'"
            raise ExpressionError(f"the builder has no scope {scope!r}", remedy, origin)
        sizes = [size.as_index() for size in checked_shape(shape, origin)]
        element = FLOAT32 if dtype is None else parse_dtype(dtype)
        buffer = Buffer(name, element, sizes, Scope.SHARED if scope == "shared" else Scope.LOCAL)
        self.emit(Allocate(buffer, product(sizes), origin))
        return WritableView(BufferView(buffer), self)

    def barrier(self) -> None:
        """Wait until every thread of the work-group is here, and its shared writes are visible."""
        self.emit(Barrier())

    def let(self, var_name: str, value: Value) -> Expression:
        """Evaluate `value` here, and return an expression for the result."""
        given = convert(value)
        cell = self.allocate(given.dtype, (), var_name)
        cell[()] = given
        return cell[()]

    @contextmanager
    def _scope(self, wrap: Callable[[Stmt], Stmt]) -> Iterator[None]:
        if len(self._suites) > MAX_NESTING:
            raise ExpressionError(f"scopes are nested more than {MAX_NESTING} deep", "flatten some")
        self._suites.append(_Suite())
        try:
            yield
        finally:
            body = self._suites.pop().close()
        self.emit(wrap(body))

    def new_scope(self) -> Any:
        """Limit the reach of allocations and of `scope_attr`. Each such scope can be a kernel."""
        return self._scope(lambda body: block([body]))

    @contextmanager
    def for_range(
        self, begin: Value, end: Value, name: str = "i", kind: str = "serial"
    ) -> Iterator[Expression]:
        """Loop over `range(begin, end)`. `kind` may be "parallel", "vectorize" or "unroll" too."""
        if kind not in _KINDS:
            raise ExpressionError(f"{kind!r} is not a kind of loop", f"use one of {list(_KINDS)}")
        origin, var = here(f"loop '{checked_name(name)}'"), AxisVar(name, INDEX)
        start, stop = self._fixed(begin), self._fixed(end)
        extent = stop if start is ZERO else stop - start
        with self._scope(lambda body: For(var, ZERO, extent, body, _KINDS[kind], origin)):
            yield from_index(var if start is ZERO else start + var)

    def _fixed(self, bound: Value) -> Expr:
        """A loop's bounds are read once, whatever its body then writes."""
        index = convert(bound).as_index()
        if not index.reads:
            return index
        cell = self.allocate("int64", (), "bound")
        cell[()] = Expression(Cast(index, INT64))
        return Cast(load(cell.buffer), INDEX)

    def while_loop(self, condition: Value) -> Any:
        test = as_condition(condition)
        return self._scope(lambda body: While(test, body))

    def if_scope(self, cond: Value) -> Any:
        test = as_condition(cond)
        return self._scope(lambda body: If(test, body))

    def else_scope(self) -> Any:
        stmts = self._suites[-1].stmts
        first = stmts[-1] if stmts else None
        if not (isinstance(first, If) and first.otherwise is NOTHING):
            raise ExpressionError("else_scope has no if_scope", "put it right after one")
        stmts.pop()
        return self._scope(lambda body: If(first.condition, first.then, body))

    def scope_attr(self, node: Any, attr_key: str, value: Value) -> None:
        """With "thread_extent": run the current scope on `value` threads of the index `node`."""
        suite = self._suites[-1]
        if attr_key != "thread_extent" or not (isinstance(node, ThreadAxis) and node.kind in GRID):
            remedy = 'write ib.scope_attr(tecc.thread_axis("threadIdx.x"), "thread_extent", 64)'
            raise ExpressionError(f"cannot set {attr_key!r} on {node!r}", remedy)
        if any(loop.kind is node.kind for outer in self._suites for loop in outer.threads):
            raise ExpressionError(f"{node.kind} already has an extent", "set it once per kernel")
        if not all(isinstance(stmt, Allocate) for stmt in suite.stmts):
            remedy = "put each kernel in a 'with ib.new_scope():' of its own"
            raise ExpressionError("thread extents must come before a scope's statements", remedy)
        extent, origin = convert(value).as_index(), here(f"thread '{node.name}'")
        if extent.reads:
            raise ExpressionError("a thread extent cannot read a tensor", "use sizes only", origin)
        suite.threads.append(For(node.symbol, ZERO, extent, NOTHING, node.kind, origin))


def as_statement(thing: Any) -> Stmt:
    if isinstance(thing, Stmt):
        return thing
    if not isinstance(thing, Symbolic):
        remedy = "give ib.get(), buffer.vstore(...) or tecc.call_extern(...)"
        raise ExpressionError(f"a {type(thing).__name__} is not a statement", remedy)
    return Evaluate(convert(thing).node)


def create() -> IRBuilder:
    """Make an empty builder."""
    return IRBuilder()
