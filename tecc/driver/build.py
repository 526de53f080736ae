"""`tecc.build`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tecc.codegen.llvm.module import llvm_module
from tecc.codegen.opencl.kernels import kernel_info, opencl_source
from tecc.codegen.signature import signature_of
from tecc.codegen.stackvm.assembler import assemble
from tecc.driver.lower import LoweredFunction, first_nest
from tecc.driver.module import Module
from tecc.driver.targets import variants_of
from tecc.errors import BuildError
from tecc.ir.stmt import Function, Kernel, Launch, Stmt
from tecc.ir.walk import extern_symbols, walk
from tecc.lowering.host import host_program
from tecc.lowering.pipeline import context_of, run_passes
from tecc.runtime import llvm
from tecc.runtime.image import CpuImage, Image, OpenCLImage, Variant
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
    return Module(build_image(inputs, args, target, target_host, name, binds, checks))


def build_image(
    inputs: Any,
    args: Any = None,
    target: str | None = None,
    target_host: str | None = None,
    name: str = "default_function",
    binds: Any = None,
    checks: bool = True,
) -> Image:
    machines = variants_of("llvm" if target is None else target)
    _check_host(machines[0], target_host)
    if isinstance(inputs, LoweredFunction | list | tuple):
        lowerings = [lowered._for for lowered in _lowered(inputs, args)]
    else:
        lowerings = [partial(run_passes, first_nest(inputs, args, name, binds, checks))]
    if machines[0].is_gpu:
        return _for_opencl(*_programs(lowerings, machines[0]))
    return CpuImage(tuple(_for_cpu(*_programs(lowerings, cpu), cpu) for cpu in machines))


def _programs(
    lowerings: Sequence[Callable[[Target], Function]], target: Target
) -> tuple[list[Function], list[Stmt]]:
    """Return the functions for a target, and the host program of each."""
    functions = [lower_for(target) for lower_for in lowerings]
    for function in functions:
        if not function.outputs:
            problem = f"no argument of '{function.name}' is computed, so a call would give nothing"
            raise BuildError(problem, "list the outputs among the arguments too: [A, B, C]")
    return functions, [host_program(each, context_of(each, target)) for each in functions]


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


def _for_cpu(functions: Sequence[Function], hosts: Sequence[Stmt], target: Target) -> Variant:
    text = llvm_module(
        {function.name: host for function, host in zip(functions, hosts, strict=True)}
    )
    signatures = tuple(map(signature_of, functions, hosts))
    calls = {symbol for function in functions for symbol in extern_symbols(function.body)}
    code = llvm.emit_object(text, target)
    cpu = target.triple, target.cpu, target.features
    return Variant(*cpu, signatures, tuple(sorted(calls)), code, text)


def _for_opencl(functions: Sequence[Function], hosts: Sequence[Stmt]) -> OpenCLImage:
    kernels: list[list[Kernel]] = [
        [stmt.kernel for stmt in walk(host) if isinstance(stmt, Launch)] for host in hosts
    ]
    source = opencl_source([kernel for own in kernels for kernel in own])
    programs = [
        assemble(function, host, {kernel.name: kernel_info(kernel) for kernel in own})
        for function, host, own in zip(functions, hosts, kernels, strict=True)
    ]
    return OpenCLImage(tuple(programs), source)
