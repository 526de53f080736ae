"""What the commands do with an ONNX or a GGUF file."""

from __future__ import annotations

import contextlib
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from tecc.driver.module import Module
from tecc.driver.targets import single_targets
from tecc.errors import BuildError
from tecc.export.files import check_export, export_library
from tecc.export.names import check_function_name
from tecc.frontends import gguf
from tecc.frontends.onnx import import_model
from tecc.frontends.onnx.compile import compile_onnx, load_onnx
from tecc.ir.names import Names
from tecc.ir.printer import show_function
from tecc.ir.stmt import Function
from tecc.lowering import pipeline
from tecc.model.making import Options, compiled
from tecc.runtime.image import Image

_SHARE_BEFORE_WRITING = 0.7


def export(options: Namespace) -> None:
    with _compiling(options, options.target, _SHARE_BEFORE_WRITING) as how:
        check_export(options.output, how.name)
        if options.is_gguf:
            write = _language_model(options, how).export_library
        else:
            write = partial(export_library, compile_onnx(options.model, options.shape, how).image)
        how.progress("Writing", 1)
        write(options.output, cc=options.cc)


def image(options: Namespace, target: str | None) -> Image:
    with _compiling(options, target) as how:
        if options.is_gguf:
            return _language_model(options, how).module._image
        return compile_onnx(options.model, options.shape, how).image


def module(options: Namespace) -> Module:
    with _compiling(options, options.target) as how:
        if options.is_gguf:
            return _language_model(options, how).module
        return load_onnx(options.model, options.shape, how).module


def _language_model(options: Namespace, how: Options) -> gguf.LanguageModel:
    how.progress("Compiling", 0)
    return gguf.load(options.model, how.target, name=how.name)


def loop_ir(options: Namespace) -> str:
    """The cache does not hold the IR, so this compiles. The last function lowered is the model."""
    latest: list[Function] = []

    def observe(step: object, function: Function) -> None:
        latest[:] = [function]

    pipeline.observers.append(observe)
    try:
        with _compiling(options, single_targets(options.target or "llvm")[0]) as how:
            how.progress("Reading", 0)
            compiled(import_model(options.model, options.shape), how)
    finally:
        pipeline.observers.remove(observe)
    return show_function(latest[0])


@contextlib.contextmanager
def _compiling(options: Namespace, target: str | None, span: float = 1) -> Iterator[Options]:
    """Show a progress bar on a terminal. The compiler's steps take `span` of it."""
    columns = TextColumn("{task.description:16}"), BarColumn(), TimeElapsedColumn()
    console, is_hidden = Console(stderr=True), not sys.stderr.isatty()
    with Progress(*columns, console=console, transient=True, disable=is_hidden) as bar:
        task = bar.add_task("Reading", total=1)

        def progress(step: str, share: float) -> None:
            bar.update(task, description=step, completed=share * span, refresh=True)

        name = _name_from(options.model) if options.name is None else options.name
        yield Options(target or "llvm", name, options.exact, progress)


def _name_from(path: str) -> str:
    name = Names().fresh(Path(path).stem)
    try:
        check_function_name(name, ())
    except BuildError:
        return f"model_{name}"
    return name
