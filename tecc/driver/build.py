"""`tecc.build`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from tecc.codegen.llvm.module import llvm_module
from tecc.codegen.opencl.kernels import kernel_info, opencl_source
from tecc.codegen.signature import signature_of
from tecc.codegen.stackvm.assembler import assemble
from tecc.driver.lower import LoweredFunction, first_nest
from tecc.driver.targets import missing_features, target_info
from tecc.errors import BuildError, DeviceError
from tecc.ir.stmt import Function, Kernel, Launch, Stmt
from tecc.ir.walk import extern_symbols, walk
from tecc.lang.interpret import c_function
from tecc.lowering.host import host_program
from tecc.lowering.pipeline import context_of, run_passes
from tecc.runtime import llvm
from tecc.runtime.cpu import load_functions
from tecc.runtime.module import Entry, Module
from tecc.runtime.vm import HostFunction
from tecc.target import Target


def build(
    inputs: Any,
    args: Any = None,
    target: str | None = None,
    target_host: str | None = None,
    name: str = "default_function",
    binds: Any = None,
    *,
    checks: bool = True,
) -> Module:
    """Compile a schedule, a result of `lower`, or a list of such results.

    `target` is "llvm" (this CPU, the default) or "opencl", whose host program runs on the stack VM.
    With `checks=False`, indices that depend on data are trusted to be in range.
    """
    machine = target_info("llvm" if target is None else target)
    _check_host(machine, target_host)
    if isinstance(inputs, LoweredFunction | list | tuple):
        functions = [lowered._for(machine) for lowered in _lowered(inputs, args)]
    else:
        functions = [run_passes(first_nest(inputs, args, name, binds, checks), machine)]
    for function in functions:
        if not function.outputs:
            problem = f"no argument of '{function.name}' is computed, so a call would give nothing"
            raise BuildError(problem, "list the outputs among the arguments too: [A, B, C]")
    hosts = [host_program(function, context_of(function, machine)) for function in functions]
    return _for_opencl(functions, hosts) if machine.is_gpu else _for_cpu(functions, hosts, machine)


def _check_host(target: Target, host: object) -> None:
    kind = next(iter(str(host).split()), "")
    if host is not None and kind != "llvm" and not (kind == "stackvm" and target.is_gpu):
        problem = f"{host!r} cannot be the host of the target '{target.kind}'"
        raise BuildError(problem, "leave target_host out")


def _lowered(inputs: Any, args: Any) -> Sequence[LoweredFunction]:
    functions = [inputs] if isinstance(inputs, LoweredFunction) else inputs
    if not functions or not all(isinstance(function, LoweredFunction) for function in functions):
        raise BuildError("the list must hold results of tecc.lower", "lower each schedule first")
    if args is not None:
        raise BuildError("a lowered function has its arguments already", 'write target="llvm"')
    names = [function.name for function in functions]
    if len(set(names)) < len(names):
        raise BuildError(f"the names {names} hold a repeat", "give each tecc.lower its own name=")
    return functions


def _for_cpu(functions: Sequence[Function], hosts: Sequence[Stmt], target: Target) -> Module:
    text = llvm_module(
        {function.name: host for function, host in zip(functions, hosts, strict=True)}
    )
    for function in functions:
        for symbol in extern_symbols(function.body):
            c_function(symbol)  # Fails here, with a reason, and not in the linker.
    signatures = list(map(signature_of, functions, hosts))
    if missing := missing_features(target):
        refuse: Entry = partial(_refuse_to_run, missing)
        entries = {function.name: refuse for function in functions}
    else:
        entries = load_functions(llvm.emit_object(text, target), signatures)
    sources: dict[str, Callable[[], str]] = {
        **dict.fromkeys(("", "ll"), lambda: text),
        **dict.fromkeys(("asm", "s"), partial(llvm.emit_assembly, text, target)),
    }
    return Module("llvm", entries, sources)


def _refuse_to_run(missing: list[str], *args: Any) -> NoReturn:
    problem = f"the function was built for a CPU with {', '.join(missing)}, which this one lacks"
    raise DeviceError(problem, 'build it for the plain target "llvm"')


def _for_opencl(functions: Sequence[Function], hosts: Sequence[Stmt]) -> Module:
    kernels: list[list[Kernel]] = [
        [stmt.kernel for stmt in walk(host) if isinstance(stmt, Launch)] for host in hosts
    ]
    source = opencl_source([kernel for own in kernels for kernel in own])
    programs = [
        assemble(function, host, {kernel.name: kernel_info(kernel) for kernel in own})
        for function, host, own in zip(functions, hosts, kernels, strict=True)
    ]
    device_module = Module("opencl", {}, dict.fromkeys(("", "cl"), lambda: source))
    return Module(
        "stackvm",
        {program.signature.name: HostFunction(program, source) for program in programs},
        {"": lambda: "\n".join(program.disassemble() for program in programs)},
        [device_module],
    )
