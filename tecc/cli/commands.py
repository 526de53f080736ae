"""The commands. Each returns the text to print, and its docstring is its line in the help."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

from tecc.cli.sources import load_file, schedule_from
from tecc.driver.build import build, image_of_lowered
from tecc.driver.lower import LoweredFunction, lower
from tecc.driver.module import Module, best_variant
from tecc.driver.targets import target_info
from tecc.errors import NOWHERE, BuildError, FileError
from tecc.export.files import export_library, read_image
from tecc.export.storage import digest
from tecc.ir.stmt import GRID
from tecc.runtime import opencl, pool
from tecc.runtime.features import lacking
from tecc.runtime.image import CpuImage, Image, constants_of
from tecc.runtime.signature import Signature
from tecc.runtime.verifier import verify
from tecc.schedule.schedule import Schedule

FORMS: Final = {"ir": None, "llvm": "llvm", "asm": "llvm", "opencl": "opencl", "vm": "opencl"}
"""Each form that `show` prints, with the kind of target that has it."""


def show(options: Namespace) -> str:
    """Print the loop IR or the generated code of functions or a model."""
    kind = FORMS[options.emit]
    target = options.target or kind
    if kind and target_info(target).kind != kind:
        problem = f"the target {target!r} has no {options.emit!r} form"
        raise BuildError(problem, f"use --target {kind}", NOWHERE)
    if options.model:
        if options.emit == "ir":
            return str(_models().loop_ir(options))
        module = Module(_models().image(options, target))
    else:
        functions, target = _lower(options, target)
        if options.emit == "ir":
            return "\n\n".join(map(repr, functions))
        module = Module(image_of_lowered(functions, target))
    if options.emit == "opencl":
        return module.imported_modules[0].get_source()
    return module.get_source("asm" if options.emit == "asm" else "")


def compile_(options: Namespace) -> str:
    """Compile functions or a model into a C library with its header, or a .tecc file."""
    if options.model:
        _models().export(options)
    else:
        functions, target = _lower(options, options.target)
        export_library(image_of_lowered(functions, target), options.output, options.cc)
    output = Path(options.output)
    header = "" if output.suffix == ".tecc" else f" and {output.with_suffix('.h')}"
    return f"wrote {output}{header}"


def explain(options: Namespace) -> str:
    """Report on each kernel of functions or a model, and write that as a page."""
    if isinstance(path := options.sources[0], Path):
        module = Module(read_image(path))
    elif options.model:
        module = _models().module(options)
    else:
        functions, target = _lower(options, options.target)
        module = build(functions, target=target)
    # The libraries of the report would slow the other commands down.
    from tecc.cli.reports import report_on_module

    return report_on_module(module, options)


def _models() -> Any:
    """The progress bar and the model compiler would slow the other commands down."""
    from tecc.cli import models

    return models


def _lower(options: Namespace, target: str | None) -> tuple[list[LoweredFunction], str]:
    if options.name is not None and len(options.sources) > 1:
        raise BuildError("--name cannot name several functions", "leave it out", NOWHERE)
    modules = {path: load_file(path) for path in dict.fromkeys(x.path for x in options.sources)}
    calls = [
        (*schedule_from(modules[x.path], x, target or "llvm"), options.name or x.name)
        for x in options.sources
    ]
    if target is None:
        target = "opencl" if any(_is_bound(schedule) for schedule, _, _ in calls) else "llvm"
    return [lower(*call, target=target) for call in calls], target


def _is_bound(schedule: Schedule) -> bool:
    return any(mark.kind in GRID for stage in schedule.stages for mark in stage.marks.values())


def inspect(options: Namespace) -> str:
    """Describe an exported module, without running any of it."""
    path = Path(options.file)
    try:
        image = read_image(path)
    except FileError:
        if path.suffix not in (".a", ".o") or not path.is_file():
            raise
        problem = f"a {path.suffix} file holds only code, with no description"
        remedy = f"read {str(path.with_suffix('.h'))!r}, or compile to .so or .tecc"
        raise FileError(problem, remedy, NOWHERE) from None
    functions = [line for signature in image.signatures for line in _describe(signature)]
    return "\n".join([*_describe_code(image), *_describe_constants(image), *functions])


def _describe_code(image: Image) -> Iterator[str]:
    if isinstance(image, CpuImage):
        for variant in image.variants:
            yield f"code: {variant.triple}, {variant.cpu}, {len(variant.code)} bytes"
        best = best_variant(image)
        reason = lacking(best.target)
        yield f"runs here: no, it {reason}" if reason else f"runs here: yes, as {best.cpu}"
        return
    for program in image.programs:
        verify(program, len(image.constants))
    kernels = sum(len(program.kernels) for program in image.programs)
    words = sum(len(program.code) for program in image.programs)
    yield f"code: OpenCL, {kernels} kernel{'s' * (kernels != 1)}, {words} words of bytecode"


def _describe_constants(image: Image) -> Iterator[str]:
    """Count them as the file stores them: equal ones once."""
    distinct = {digest([x]): len(x) for constants in constants_of(image) for x in constants}
    if distinct:
        yield f"constants: {len(distinct)}, of {sum(distinct.values()):,} bytes in all"


def _describe(signature: Signature) -> Iterator[str]:
    yield f"\n{signature.name}({', '.join(param.name for param in signature.params)})"
    for param in signature.params:
        if not param.is_array:
            yield f"  {param.name}: {param.dtype}"
            continue
        strides = f", strides ({', '.join(param.strides)})" if param.strides else ""
        role = "output" if param.is_output else "input"
        yield f"  {param.name}: {param.dtype}[{', '.join(param.shape)}]{strides}, {role}"


def devices(options: Namespace) -> str:
    """List this machine's CPU and OpenCL devices."""
    cpu = target_info("llvm")
    lines = [
        f"cpu(0): {cpu.cpu}",
        f"  {cpu.triple}, {pool.thread_count()} threads, "
        f"{cpu.vector_registers} vector registers of {cpu.vector_bits} bits",
    ]
    for number in range(opencl.device_count()):
        queue = opencl.queue(number)
        device = queue.device
        lines += [
            f"opencl({number}): {queue.name}",
            f"  {device.platform.name} {device.driver_version}, "
            f"{device.max_compute_units} compute units, {device.global_mem_size >> 20} MiB, "
            f"{'' if device.double_fp_config else 'no '}float64",
            f"  a work-group has up to {device.max_work_group_size} threads "
            f"and {device.local_mem_size >> 10} KiB of shared memory",
        ]
    if not opencl.device_count():
        lines += ["no OpenCL device", f"  {opencl.INSTALL}"]
    return "\n".join(lines)
