"""`tecc.build`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tecc.codegen.llvm.module import llvm_module
from tecc.codegen.opencl.kernels import kernel_info, opencl_source
from tecc.codegen.signature import signature_of
from tecc.codegen.stackvm.assembler import assemble
from tecc.driver.lower import LoweredFunction, design_of, first_nest, llvm_imports
from tecc.driver.module import Module
from tecc.driver.recipe import Recipe
from tecc.driver.targets import variants_of
from tecc.errors import BuildError
from tecc.ir.operators import Array
from tecc.ir.stmt import Function, Launch, Stmt
from tecc.ir.walk import extern_symbols, walk
from tecc.lowering.host import Launches, host_program
from tecc.lowering.pipeline import context_of, run_passes
from tecc.lowering.sharing import Seen, share_kernels
from tecc.runtime import llvm
from tecc.runtime.callbacks import is_callback
from tecc.runtime.image import CpuImage, Image, OpenCLImage, Variant
from tecc.schedule.schedule import Schedule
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
    target = "llvm" if target is None else target
    _check_host(variants_of(target)[0], target_host)
    if isinstance(inputs, LoweredFunction | list | tuple):
        lowered = _lowered(inputs, args)
        image = image_of_lowered(lowered, target)
        known = [each._design for each in lowered if each._design]
        if len(known) < len(lowered):
            return Module(image)
    else:
        image = build_image(inputs, args, name, binds, checks, target)
        known = [design_of(inputs, args, name, binds, checks)]
    return Module(image, Recipe(target, lambda single: known))


def build_image(
    schedule: Schedule,
    args: Any,
    name: str,
    binds: Any = None,
    checks: bool = True,
    target: str = "llvm",
) -> Image:
    """Compile a schedule for each machine of a target, and load none of it."""
    nest = first_nest(schedule, args, name, binds, checks)
    _check_outputs([nest])
    return joined([image_of(nest, x, (), llvm_imports(schedule)) for x in variants_of(target)])


def image_of_lowered(functions: Sequence[LoweredFunction], target: str) -> Image:
    """The same for results of `lower`."""
    _check_outputs([each._nest for each in functions])
    imports = [text for each in functions for text in each._imports]
    machines = variants_of(target)
    return joined([_compiled([f._for(x) for f in functions], x, (), imports) for x in machines])


def image_of(
    nest: Function, machine: Target, constants: Sequence[Array], imports: Sequence[str] = ()
) -> Image:
    """Compile a first loop nest. The image refers to the arrays, and does not copy them."""
    views = bytes_of(constants)
    return _compiled([run_passes(share_kernels(nest), machine)], machine, views, imports)


def image_of_all(nests: Sequence[Function], machine: Target) -> Image:
    """Compile several first loop nests, which have no constants, and each kernel once."""
    seen: Seen = {}
    functions = [run_passes(share_kernels(nest, seen), machine) for nest in nests]
    return _compiled(functions, machine, (), ())


def joined(images: Sequence[Image]) -> Image:
    """Make one image of those for several CPUs."""
    variants = [each for image in images if isinstance(image, CpuImage) for each in image.variants]
    return CpuImage(tuple(variants)) if variants else images[0]


def _compiled(
    functions: Sequence[Function],
    machine: Target,
    constants: tuple[memoryview, ...],
    imports: Sequence[str],
) -> Image:
    launches: Launches = {}
    hosts = [host_program(x, context_of(x, machine), earlier=launches) for x in functions]
    return image_of_hosts(functions, hosts, machine, constants, imports)


def image_of_hosts(
    functions: Sequence[Function],
    hosts: Sequence[Stmt],
    machine: Target,
    constants: tuple[memoryview, ...],
    imports: Sequence[str],
) -> Image:
    if machine.is_gpu:
        return _for_opencl(functions, hosts)._replace(constants=constants)
    return CpuImage((_for_cpu(functions, hosts, machine, imports)._replace(constants=constants),))


def bytes_of(arrays: Sequence[Array]) -> tuple[memoryview, ...]:
    return tuple(array.reshape(-1).view(np.uint8).data for array in arrays)


def _check_outputs(functions: Sequence[Function]) -> None:
    for function in functions:
        if not function.outputs:
            problem = f"no argument of '{function.name}' is computed, so a call would give nothing"
            raise BuildError(problem, "list the outputs among the arguments too: [A, B, C]")
        if function.constants:
            problem = f"'{function.constants[0].name}' is a constant, which only a model can hold"
            raise BuildError(problem, "make it a placeholder")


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


def llvm_source(
    functions: Sequence[Function], hosts: Sequence[Stmt], target: Target, imports: Sequence[str]
) -> tuple[str, set[str]]:
    """Return the LLVM IR, and the C functions that it leaves to be found."""
    text = llvm_module(
        {function.name: host for function, host in zip(functions, hosts, strict=True)}
    )
    calls = {symbol for function in functions for symbol in extern_symbols(function.body)}
    return llvm.with_imports(text, calls, imports, target) if imports else (text, calls)


def _for_cpu(
    functions: Sequence[Function], hosts: Sequence[Stmt], target: Target, imports: Sequence[str]
) -> Variant:
    text, calls = llvm_source(functions, hosts, target, imports)
    signatures = tuple(map(signature_of, functions, hosts))
    code = llvm.emit_object(text, target)
    cpu = target.triple, target.cpu, target.features
    return Variant(*cpu, signatures, tuple(sorted(calls)), code, text)


def _for_opencl(functions: Sequence[Function], hosts: Sequence[Stmt]) -> OpenCLImage:
    for function in functions:
        if any(map(is_callback, extern_symbols(function.body))):
            problem = f"'{function.name}' calls Python, which an OpenCL kernel cannot do"
            raise BuildError(problem, 'build it for "llvm"')
    kernels = [
        list({x.kernel.name: x.kernel for x in walk(host) if isinstance(x, Launch)}.values())
        for host in hosts
    ]
    source = opencl_source(list({x.name: x for own in kernels for x in own}.values()))
    programs = [
        assemble(function, host, {kernel.name: kernel_info(kernel) for kernel in own})
        for function, host, own in zip(functions, hosts, kernels, strict=True)
    ]
    return OpenCLImage(tuple(programs), source)
