"""LLVM functions for host programs, kernels and the bodies of parallel loops.

Every function returns 0, or the code of a failure once it has freed what it allocated.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Final

from tecc.codegen.llvm.expressions import Expressions
from tecc.codegen.llvm.text import FunctionText, stored_type_of, type_of
from tecc.codegen.signature import details, failure_codes
from tecc.errors import InternalError
from tecc.ir import stmt as s
from tecc.ir.build import maximum
from tecc.ir.dtypes import INDEX
from tecc.ir.expr import Buffer, Const, Var
from tecc.ir.walk import free_buffers, free_vars
from tecc.runtime.cpu import constant_symbol, entry_symbol
from tecc.runtime.ndarray import CACHE_LINE
from tecc.runtime.pool import PARALLEL_FOR
from tecc.runtime.signature import OUT_OF_MEMORY

MAX_OPTIMIZED_RUN: Final = 4000
"""In instructions without a store or a branch. Optimizing more than that can take LLVM minutes."""
_MOST_OPTIMIZED_ARRAYS: Final = 32
"""For more, optimizing the checks at entry would take LLVM longer than all the kernels do."""
_ENTRY_PARAMS: Final = ("ptr %cells.", "ptr %details.")
_LIBC: Final = {
    "aligned_alloc": "declare noalias ptr @aligned_alloc(i64, i64) nounwind",
    "free": "declare void @free(ptr) nounwind",
}


def llvm_module(hosts: Mapping[str, s.Stmt]) -> str:
    """Return the LLVM IR for some host programs, by name, and for their kernels."""
    module = _Module()
    for name, host in hosts.items():
        function = _Function(module, entry_symbol(name), (), failure_codes(host))
        function.define("i32", _ENTRY_PARAMS, _with_checks_apart(function, host))
    return "\n".join([*module.definitions, *module.declarations.values(), ""])


def _with_checks_apart(entry: _Function, host: s.Stmt) -> s.Stmt:
    """Call the checks of many arrays as a function that is not optimized, and return the rest.

    The rest must be optimized, or its temporaries would not share the stack.
    """
    stmts = s.statements(host)
    unpacked = [place for place, stmt in enumerate(stmts) if isinstance(stmt, s.Unpack)]
    if len(unpacked) <= _MOST_OPTIMIZED_ARRAYS:
        return host
    checks, rest = stmts[: unpacked[0]], stmts[unpacked[0] :]
    function = _Function(entry.module, f"{entry.name}.checks", (), entry.codes)
    function.define("internal i32", _ENTRY_PARAMS, s.block(checks), optimize=False)
    entry.call(function.name, _ENTRY_PARAMS)
    return s.block([*(stmt for stmt in checks if isinstance(stmt, s.Let)), *rest])


class _Module:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.outlined: set[str] = set()

    def outline(
        self, name: str, inputs: Sequence[Buffer | Var], body: s.Stmt, aliased: Collection[Buffer]
    ) -> None:
        """Define a function of buffers and variables."""
        self.outlined.add(name)
        function = _Function(self, name, aliased, {})
        params = []
        for thing in inputs:
            value = f"%{function.out.names.fresh(thing.name)}"
            if isinstance(thing, Var):
                function.exprs.values[thing] = value
                params.append(f"{type_of(thing.dtype)} {value}")
            else:
                # The host program has checked this. Inputs may overlap, but nothing writes them.
                function.exprs.pointers[thing] = value
                params.append(f"ptr {'' if thing in aliased else 'noalias '}{value}")
        function.define("internal i32", params, body)


class _Function:
    def __init__(
        self, module: _Module, name: str, aliased: Collection[Buffer], codes: dict[s.Assert, int]
    ) -> None:
        self.module = module
        self.name = name
        self.aliased = aliased
        self.codes = codes
        self.out = FunctionText()
        self.exprs = Expressions(self.out, module.declarations)
        self.heap_slots: dict[Buffer, int] = {}
        self.on_stack: set[Buffer] = set()
        self.exits: list[str] = []

    def define(
        self, result: str, params: Sequence[str], body: s.Stmt, *, optimize: bool = True
    ) -> None:
        out = self.out
        self.stmt(body)
        out.emit("ret i32 0")
        prologue = []
        if count := len(self.heap_slots):
            prologue = [
                f"  %heap. = alloca [{count} x ptr]",
                f"  call void @llvm.memset.p0.i64(ptr %heap., i8 0, i64 {8 * count}, i1 false)",
            ]
        if self.exits:
            out.start("failed.")
            code = out.value(f"phi i32 {', '.join(self.exits)}")
            if count:
                with out.loop("slot", "0", str(count)) as number:
                    slot = out.value(f"getelementptr ptr, ptr %heap., i64 {number}")
                    out.emit(f"call void @free(ptr {out.value(f'load ptr, ptr {slot}')})")
            out.emit(f"ret i32 {code}")
        # Kernels stay apart, since LLVM's time grows faster than the size of a function.
        header = f"define {result} @{self.name}({', '.join(params)}) noinline nounwind"
        if out.longest_run > MAX_OPTIMIZED_RUN or not optimize:
            header += " optnone"
        self.module.definitions.append(out.definition(header, prologue))

    def go_on_if(self, condition: str, code: str) -> None:
        after = self.out.fresh("ok")
        self.out.emit(f"br i1 {condition}, label %{after}, label %failed.")
        self.exits.append(f"[{code}, %{self.out.block}]")
        self.out.start(after)

    def call(self, name: str, args: Sequence[str]) -> None:
        code = self.out.value(f"call i32 @{name}({', '.join(args)})")
        self.exprs.memory_changed()
        self.go_on_if(self.out.value(f"icmp eq i32 {code}, 0"), code)

    def passed(self, thing: Buffer | Var) -> str:
        return (
            self.exprs.typed(thing)
            if isinstance(thing, Var)
            else f"ptr {self.exprs.pointers[thing]}"
        )

    def stmt(self, stmt: s.Stmt) -> None:
        out, exprs = self.out, self.exprs
        match stmt:
            case s.Store(buffer, (index,), value, mask):
                exprs.store(buffer, index, value, mask)
            case s.Block(stmts):
                for inner in stmts:
                    self.stmt(inner)
            case s.For(kind=s.LoopKind.PARALLEL):
                self.parallel(stmt)
            case s.For(var, start, stop, body):
                with out.loop(var.name, exprs.of(start), exprs.of(stop)) as counter, exprs.scope():
                    exprs.values[var] = counter
                    self.stmt(body)
            case s.If():
                self.branch(stmt)
            case s.While():
                self.repeat(stmt)
            case s.Evaluate(value):
                exprs.of(value)
                exprs.memory_changed()
            case s.Prefetch(value):
                # For reading, to be kept in every level of the data cache.
                out.emit(f"call void @llvm.prefetch.p0({exprs.typed(value)}, i32 0, i32 3, i32 1)")
            case s.Let(var, value):
                exprs.values[var] = exprs.of(value)
            case s.Allocate():
                self.allocate(stmt)
            case s.Free(buffer):
                self.free(buffer)
            case s.Report(status, code):
                out.emit(f"store atomic i32 {code}, {self.passed(status)} monotonic, align 4")
            case s.Assert():
                self.check(stmt)
            case s.Unpack(buffer, position):
                exprs.pointers[buffer] = exprs.data_of(position)
            case s.Constant(buffer, position):
                pointer = exprs.pointers[buffer] = f"@{constant_symbol(position)}"
                self.module.declarations[pointer] = f"{pointer} = external global [0 x i8]"
            case s.Place(buffer, arena, offset):
                address = f"getelementptr i8, {self.passed(arena)}, {exprs.typed(offset)}"
                exprs.pointers[buffer] = out.value(address)
            case s.Launch(kernel, buffers):
                if kernel.name not in self.module.outlined:
                    inputs: tuple[Buffer | Var, ...] = (*kernel.buffers, *kernel.scalars)
                    self.module.outline(kernel.name, inputs, kernel.body, kernel.aliased)
                args: tuple[Buffer | Var, ...] = (*buffers, *kernel.scalars)
                self.call(kernel.name, [self.passed(thing) for thing in args])
            case _:
                raise InternalError(f"no LLVM code for {type(stmt).__name__}")

    def branch(self, stmt: s.If) -> None:
        out = self.out
        then, otherwise, after = out.fresh("then"), out.fresh("else"), out.fresh("after")
        out.emit(f"br {self.exprs.typed(stmt.condition)}, label %{then}, label %{otherwise}")
        for label, body in ((then, stmt.then), (otherwise, stmt.otherwise)):
            out.start(label)
            with self.exprs.scope():
                self.stmt(body)
            out.emit(f"br label %{after}")
        out.start(after)

    def repeat(self, loop: s.While) -> None:
        out = self.out
        test, body, after = out.fresh("while"), out.fresh("do"), out.fresh("after")
        out.emit(f"br label %{test}")
        out.start(test)
        with self.exprs.scope():
            out.emit(f"br {self.exprs.typed(loop.condition)}, label %{body}, label %{after}")
            out.start(body)
            self.stmt(loop.body)
        out.emit(f"br label %{test}")
        out.start(after)

    def check(self, stmt: s.Assert) -> None:
        # Storing the details always is cheaper to compile than a block of its own for each failure.
        for position, detail in enumerate(details(stmt)):
            place = self.out.value(f"getelementptr i64, ptr %details., i64 {position}")
            self.out.emit(f"store {self.exprs.typed(detail)}, ptr {place}")
        self.go_on_if(self.exprs.of(stmt.condition), str(self.codes[stmt]))

    def allocate(self, stmt: s.Allocate) -> None:
        out, buffer = self.out, stmt.buffer
        if not stmt.on_heap and isinstance(stmt.size, Const):
            type_ = f"[{max(stmt.size.value, 1)} x {stored_type_of(buffer.dtype)}]"
            align = CACHE_LINE if stmt.size.value > 1 else 8
            pointer = out.slot(type_, out.names.fresh(buffer.name), align)
            out.emit(f"call void @llvm.lifetime.start.p0(ptr {pointer})")
            self.on_stack.add(buffer)
        else:
            self.module.declarations.update(_LIBC)
            size = self.exprs.typed((maximum(stmt.size, 1) * buffer.dtype.bytes + 63) & -CACHE_LINE)
            pointer = out.value(f"call ptr @aligned_alloc(i64 {CACHE_LINE}, {size})")
            out.emit(f"store ptr {pointer}, ptr {self.heap_slot(buffer)}")
            self.go_on_if(out.value(f"icmp ne ptr {pointer}, null"), str(OUT_OF_MEMORY))
        self.exprs.pointers[buffer] = pointer

    def heap_slot(self, buffer: Buffer) -> str:
        """Return the place that holds a buffer's pointer, so that a failure can free it."""
        number = self.heap_slots.setdefault(buffer, len(self.heap_slots))
        return self.out.value(f"getelementptr ptr, ptr %heap., i64 {number}")

    def free(self, buffer: Buffer) -> None:
        self.exprs.memory_changed()
        if buffer in self.on_stack:
            self.on_stack.remove(buffer)
            self.out.emit(f"call void @llvm.lifetime.end.p0({self.passed(buffer)})")
        else:
            self.out.emit(f"call void @free({self.passed(buffer)})")
            self.out.emit(f"store ptr null, ptr {self.heap_slot(buffer)}")

    def parallel(self, loop: s.For) -> None:
        """Make a function of the loop over any range, and hand that to the pool."""
        out, name = self.out, f"{self.name}.{self.out.fresh('range')}"
        bounds = Var("start", INDEX), Var("stop", INDEX)
        part = replace(loop, start=bounds[0], stop=bounds[1], kind=s.LoopKind.SERIAL)
        captured: list[Buffer | Var] = [*free_buffers(part)]
        captured += [var for var in free_vars(part) if var not in bounds]
        self.module.outline(name, [*captured, *bounds], part, self.aliased)

        args = [self.passed(thing) for thing in captured]
        types = [type_of(x.dtype) if isinstance(x, Var) else "ptr" for x in captured]
        record = f"{{ {', '.join(types)} }}"
        closure, task = out.slot(record, "closure"), FunctionText()
        unpacked = []
        for position, (type_, arg) in enumerate(zip(types, args, strict=True)):
            field = f"getelementptr {record}, ptr {{}}, i64 0, i32 {position}"
            out.emit(f"store {arg}, ptr {out.value(field.replace('{}', closure))}")
            place = task.value(field.replace("{}", "%closure"))
            unpacked.append(f"{type_} {task.value(f'load {type_}, ptr {place}')}")
        listed = ", ".join([*unpacked, "i64 %start", "i64 %stop"])
        task.emit(f"ret i32 {task.value(f'call i32 @{name}({listed})')}")
        header = f"define internal i32 @{name}.task(ptr %closure, i64 %start, i64 %stop) nounwind"
        self.module.definitions.append(task.definition(header))

        declaration = f"declare i32 @{PARALLEL_FOR}(ptr, ptr, i64, i64) nounwind"
        self.module.declarations[PARALLEL_FOR] = declaration
        limits = map(self.exprs.typed, (loop.start, loop.stop))
        self.call(PARALLEL_FOR, [f"ptr @{name}.task", f"ptr {closure}", *limits])
