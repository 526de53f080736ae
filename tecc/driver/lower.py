"""`tecc.lower`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tecc.driver.recipe import Design
from tecc.driver.targets import GENERIC_CPU, OPENCL, target_info
from tecc.errors import BuildError
from tecc.ir.dtypes import INDEX, INT64
from tecc.ir.expr import Buffer
from tecc.ir.printer import show_function
from tecc.ir.stmt import GRID, For, Function, Scalar
from tecc.ir.walk import walk
from tecc.lang.functions import Variable
from tecc.lang.intrinsics import bound_buffers
from tecc.lang.tensor import Tensor
from tecc.lowering.assemble import assemble
from tecc.lowering.pipeline import run_passes
from tecc.schedule.broadcast import with_broadcast_reads
from tecc.schedule.schedule import Schedule
from tecc.schedule.snapshot import snapshot
from tecc.target import Target


class LoweredFunction:
    """The loop IR of a schedule. Print it, or pass it to `tecc.build`."""

    def __init__(
        self,
        nest: Function,
        target: Target,
        imports: Sequence[str] = (),
        design: Design | None = None,
    ) -> None:
        self.name = nest.name
        self._design = design
        self._imports = imports
        self._nest = nest
        self._target = target
        self._function = run_passes(nest, target)

    def _for(self, target: Target) -> Function:
        return self._function if target == self._target else run_passes(self._nest, target)

    @cached_property
    def _text(self) -> str:
        return show_function(self._function)

    def __repr__(self) -> str:
        return self._text


def lower(
    sch: Schedule,
    args: Any,
    name: str = "default_function",
    binds: Any = None,
    simple_mode: bool = False,
    *,
    target: str | None = None,
    checks: bool = True,
) -> LoweredFunction:
    """Turn a schedule into loops. `args` lists the tensors and scalars of a call, in order.

    Without `target`, the result is for OpenCL if a loop is bound, and otherwise for a CPU with
    masked 512-bit vectors. `simple_mode` changes nothing: the checks at entry are never shown.
    """
    nest = first_nest(sch, args, name, binds, checks)
    machine = shown_target(nest) if target is None else target_info(target)
    design = design_of(sch, args, name, binds, checks)
    return LoweredFunction(nest, machine, llvm_imports(sch), design)


def design_of(schedule: Schedule, args: Any, name: str, binds: Any, checks: bool) -> Design:
    return Design(name, list(args), snapshot(schedule), dict(binds or {}), checks)


def shown_target(nest: Function) -> Target:
    is_bound = any(isinstance(stmt, For) and stmt.kind in GRID for stmt in walk(nest.body))
    return OPENCL if is_bound else GENERIC_CPU


def llvm_imports(schedule: Schedule) -> list[str]:
    return [text for stage in schedule.stages for text in stage.llvm_imports]


def first_nest(schedule: Any, args: Any, name: Any, binds: Any, checks: bool) -> Function:
    if not isinstance(schedule, Schedule):
        problem = f"expected a schedule, but got a {type(schedule).__name__}"
        raise BuildError(problem, "make one with tecc.create_schedule(C.op)")
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,119}", name)):
        remedy = "use up to 120 ASCII letters, digits and underscores, and no digit first"
        raise BuildError(f"{name!r} cannot name a function", remedy)
    params, layouts = _params(args, schedule), bound_buffers(binds)
    for buffer in layouts.keys() - set(params):
        raise BuildError(f"binds has '{buffer.name}', which is not an argument", "take it out")
    strided = {tensor: layout for tensor, layout in layouts.items() if layout.strides}
    if stretched := {tensor.buffer for tensor, view in (binds or {}).items() if view.broadcasts}:
        schedule = with_broadcast_reads(schedule, stretched)
    return assemble(schedule, params, strided, name, checks)


def _params(args: Any, schedule: Schedule) -> list[Buffer | Scalar]:
    if not isinstance(args, list | tuple):
        raise BuildError("the arguments are not a list", "list the inputs and outputs: [A, B, C]")
    sizes = {
        var
        for stage in schedule.stages
        for t in stage.tensors()
        for x in t.buffer.shape
        for var in x.vars
    }
    params: dict[object, Buffer | Scalar] = {}
    for arg in args:
        if not isinstance(arg, Tensor | Variable):
            raise BuildError(f"{arg!r} cannot be an argument", "list tensors and tecc.var only")
        if arg in params:
            raise BuildError(f"'{arg.name}' is listed twice", "list each argument once")
        if isinstance(arg, Variable):
            is_size = arg.symbol in sizes and arg.symbol.dtype is INDEX
            params[arg] = Scalar(arg.symbol, INT64 if is_size else arg.node.dtype)
        else:
            params[arg] = arg.buffer
    return list(params.values())
