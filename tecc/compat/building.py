"""The classic `lower` and `build`, and functions that are made of one statement."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import tecc
from tecc.arith.simplify import simplify
from tecc.compat.absent import missing, refuse_absent
from tecc.compat.intrinsics import with_rules_applied
from tecc.compat.lanes import whole
from tecc.compat.layouts import as_stored
from tecc.compat.module import Module, c_name, kernels_from, system_lib
from tecc.compat.nodes import node_class
from tecc.compat.scheduling import for_arguments
from tecc.compat.targets import Target, target_or_current
from tecc.driver.lower import LoweredFunction, first_nest, llvm_imports, shown_target
from tecc.errors import BuildError, ScheduleError
from tecc.ir.dtypes import INDEX, INT32
from tecc.ir.printer import show_function
from tecc.ir.stmt import Function, Stmt
from tecc.ir.walk import buffers_written, exprs_in, map_exprs
from tecc.lang.axis import AxisVar
from tecc.lang.buffers import BufferView
from tecc.lang.extern import ExternOp
from tecc.lang.functions import Variable
from tecc.lang.scan import ScanOp
from tecc.lang.tensor import ComputeOp, PlaceholderOp, Tensor
from tecc.runtime.callbacks import registry
from tecc.schedule.schedule import Schedule


class _Printed:
    """Code that can be printed, but not taken apart."""

    def script(self, **style: Any) -> str:
        return repr(self)

    astext = script

    def show(self, *style: Any, **more: Any) -> None:
        print(self)

    def __getattr__(self, name: str) -> Any:
        raise missing(f"IRModule.{name}")

    @property
    def body(self) -> Any:
        return _Body(repr(self))


class _Body(str):
    def __getattr__(self, name: str) -> Any:
        raise missing(f"PrimFunc.body.{name}")


class Lowered(_Printed):
    """A schedule as it was when it was lowered. It prints even if it could not be built yet."""

    def __init__(self, schedule: Any, args: Any, name: str, binds: Any) -> None:
        self.name = name
        self.refusal: BuildError | None = None
        refuse_absent(schedule)
        args, binds = _in_tensors(args, binds)
        args = as_stored(schedule, args) if isinstance(args, list) else args
        schedule = for_arguments(schedule, args)
        try:
            self.nest = first_nest(schedule, args, c_name(name), binds, True)
        except BuildError as error:
            if not (isinstance(schedule, Schedule) and isinstance(args, list)):
                raise
            self.refusal = error
            self.nest = first_nest(schedule, _completed(schedule, args), c_name(name), binds, True)
        self.imports = llvm_imports(schedule)

    def with_attr(self, key: Any, value: Any = None) -> Lowered:
        attrs = key if isinstance(key, Mapping) else {key: value}
        for other in attrs.keys() - {"global_symbol", "tir.noalias", "target"}:
            raise missing(f"PrimFunc.with_attr({other!r})")
        renamed = copy.copy(self)
        renamed.name = str(attrs.get("global_symbol", self.name))
        renamed.nest = replace(self.nest, name=c_name(renamed.name))
        return renamed

    with_attrs = with_attr

    def for_target(self, target: Target) -> LoweredFunction:
        if self.refusal:
            raise self.refusal
        nest = with_rules_applied(self.nest, target.target_name)
        return LoweredFunction(nest, tecc.target_info(target.for_tecc()), self.imports)

    def __repr__(self) -> str:
        nest: Function = replace(self.nest, name=self.name)
        try:
            return repr(LoweredFunction(nest, shown_target(nest)))
        except ScheduleError:  # Tutorials print schedules that are half done. `build` will say so.
            return show_function(replace(nest, body=map_exprs(nest.body, simplify)))


def _in_tensors(args: Any, binds: Any) -> tuple[Any, Any]:
    """An argument may be the buffer that a tensor is bound to. Other tensors' layouts are free."""
    if not isinstance(args, list | tuple) or not isinstance(binds or {}, Mapping):
        return args, binds
    tensors = {id(buffer): tensor for tensor, buffer in (binds or {}).items()}
    args = whole([tensors.get(id(arg), arg) for arg in args])
    return args, {t: buffer for t, buffer in (binds or {}).items() if any(t is x for x in args)}


def _completed(schedule: Schedule, args: list[Any]) -> list[Any]:
    """Add the inputs and the variables that a list of arguments leaves out."""
    ops = [stage.op for stage in schedule.stages]
    states = {x for op in ops if isinstance(op, ScanOp) for x in op.state_placeholder}
    inputs = {op.output(0): None for op in ops if isinstance(op, PlaceholderOp)}
    tensors = [x for x in inputs if x not in states and not any(x is arg for arg in args)]
    exprs = [size for op in ops for tensor in op.outputs for size in tensor.buffer.shape]
    exprs += [x for op in ops if isinstance(op, ComputeOp) for x in op.definition.exprs()]
    exprs += [x for op in ops if isinstance(op, ExternOp) for x in exprs_in(op.stmt)]
    given = {size for x in args + tensors if isinstance(x, Tensor) for size in x.buffer.shape}
    given |= {arg.symbol for arg in args if isinstance(arg, Variable)}
    scalars = []
    for var in sorted({var for x in exprs for var in x.vars} - given, key=lambda var: var.serial):
        if not isinstance(var, AxisVar):
            scalars.append(Variable(var.name, INT32 if var.dtype is INDEX else var.dtype))
            scalars[-1].symbol = var
    return [*args, *tensors, *scalars]


class IRModule(_Printed):
    """Lowered functions by name."""

    def __init__(self, functions: Mapping[str, Lowered] | None = None) -> None:
        self.functions = dict(functions or {})

    @classmethod
    def from_expr(cls, expr: Lowered) -> IRModule:
        refuse_absent(expr)
        return cls({expr.name: expr})

    @property
    def name(self) -> str:
        return next(iter(self.functions))

    def __getitem__(self, name: str) -> Lowered:
        # The two spellings have different default names.
        if name in ("main", "default_function") and len(self.functions) == 1:
            return self.functions[self.name]
        return self.functions[name]

    def update(self, other: IRModule) -> None:
        self.functions.update(other.functions)

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.functions.values()))


def lower(
    sch: Any = None,
    args: Any = None,
    name: str | None = None,
    binds: Any = None,
    simple_mode: bool = False,
    *,
    inp: Any = None,
) -> IRModule:
    given = sch if inp is None else inp
    if isinstance(given, IRModule | Lowered):
        return IRModule({function.name: function for function in _functions(given)})
    return IRModule.from_expr(Lowered(given, args, name or "main", binds))


def ScheduleOps(sch: Schedule, bounds: Any, debug_keep_trivial_loop: bool = False) -> IRModule:
    return lower(sch, [tensor for op in sch.outputs for tensor in op.outputs])


def create_prim_func(ops: Sequence[Any]) -> Lowered:
    computed = [x for x in ops if isinstance(x, Tensor) and not isinstance(x.op, PlaceholderOp)]
    return Lowered(tecc.create_schedule(computed), list(ops), "main", None)


def _of_statement(params: Sequence[Any], body: Stmt) -> Lowered:
    """Make a function of a statement on declared buffers, as one extern stage."""
    buffers = [param for param in params if isinstance(param, BufferView)]
    if not buffers:
        raise BuildError("the function has no buffer to work on", "list one from decl_buffer")
    written = buffers_written(body)
    outs = [view for view in buffers if view.buffer in written] or buffers[:1]
    ins = [view for view in buffers if view not in outs]
    inputs = [tecc.placeholder(view.shape, view.dtype, view.name) for view in ins]
    shapes = [view.shape for view in outs]
    result = tecc.extern(shapes, inputs, lambda *_: body, outs[0].name, None, ins, outs)
    outputs = result if isinstance(result, list) else [result]
    tensors = dict(zip(map(id, ins + outs), inputs + outputs, strict=True))
    args = [tensors.get(id(param), param) for param in params]
    return Lowered(tecc.create_schedule(outputs), args, "main", None)


PrimFunc = node_class("PrimFunc", _of_statement, lambda x: isinstance(x, Lowered))


def MakeAPI(stmt: Stmt, name: str, api_args: Sequence[Any], *conventions: Any) -> Lowered:
    return _of_statement(api_args, stmt).with_attr("global_symbol", name)


def _functions(inputs: Any) -> list[Lowered]:
    if isinstance(inputs, IRModule):
        inputs = list(inputs.functions.values())
    if isinstance(inputs, list | tuple):
        return [function for part in inputs for function in _functions(part)]
    refuse_absent(inputs)
    if not isinstance(inputs, Lowered):
        problem = f"cannot build a {type(inputs).__name__}"
        raise BuildError(problem, "pass a schedule, or results of lower")
    return [inputs]


def build(
    inputs: Any = None,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    *later: Any,
    name: str = "default_function",
    binds: Any = None,
    runtime: Any = None,
    sch: Any = None,
) -> Module:
    """After `target_host` come `name` and `binds`, with `runtime` before them in later releases."""
    later = later[1:] if later and not isinstance(later[0], str) else later
    name, binds = later[0] if later else name, later[1] if later[1:] else binds
    inputs = sch if inputs is None else inputs
    if isinstance(inputs, Mapping):
        first, *others = (build(x, None, own, target_host) for own, x in inputs.items())
        return Module([part for module in (first, *others) for part in module.parts], first.kind)
    if isinstance(inputs, Schedule):
        inputs = Lowered(inputs, args, name, binds)
    elif isinstance(args, str | Target) and target is None:
        target = args
    chosen = target_or_current(target, target_host)
    functions = [function.for_target(chosen) for function in _functions(inputs)]
    module = Module([tecc.build(functions, target=chosen.for_tecc())], chosen.target_name)
    _postprocess(module, chosen)
    if any("system-lib" in each.attrs for each in (chosen, chosen.host) if each):
        system_lib().parts[:0] = module.parts
    return module


def _postprocess(module: Module, target: Target) -> None:
    """A registered function may rewrite the kernels. Later releases pass it the target too."""
    rewrite = registry.get(f"tvm_callback_{target.target_name}_postproc")
    if rewrite and module.imported_modules:
        given = module.imported_modules[0].get_source(), target
        source = rewrite(*given[: len(inspect.signature(rewrite).parameters)])
        module.import_module(kernels_from(source))
