"""`tvm.contrib`: temporary folders, and calls of the C compilers."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tecc.errors import BuildError


class tempdir:
    """A folder that is removed with this object."""

    def __init__(self, custom_path: Any = None, keep_for_debug: bool | None = None) -> None:
        if custom_path:
            os.mkdir(custom_path)
        self.temp_dir = str(custom_path or tempfile.mkdtemp())
        self.path = Path(self.temp_dir)
        self.remove = weakref.finalize(self, shutil.rmtree, self.temp_dir, ignore_errors=True)
        if keep_for_debug:
            self.remove.detach()

    def relpath(self, name: Any) -> str:
        return str(self.path / name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def __truediv__(self, name: Any) -> Path:
        return Path(self.relpath(name))

    def __enter__(self) -> tempdir:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _run(compiler: str, arguments: Sequence[Any], source: str | None = None) -> str:
    command = [*shlex.split(compiler), *map(str, arguments)]
    try:
        done = subprocess.run(command, input=source, capture_output=True, errors="replace")
    except OSError:
        raise BuildError(f"the compiler {compiler!r} cannot be run", "install it") from None
    if done.returncode:
        raise BuildError(f"{compiler!r} failed:\n{done.stderr.strip()}", "mend what it reports")
    return done.stdout


def create_executable(output: Any, objects: Any, options: Any = None, cc: Any = None) -> None:
    inputs = objects if isinstance(objects, list | tuple) else [objects]
    paths = [os.path.abspath(path) for path in inputs]  # So that none is taken for an option.
    libraries = ["-lm", "-pthread", *(options or ())]
    _run(cc or os.environ.get("CC") or "cc", ["-o", output, *paths, *libraries])


def create_shared(output: Any, objects: Any, options: Any = None, cc: Any = None) -> None:
    create_executable(output, objects, ["-shared", "-fPIC", *(options or ())], cc)


def cross_compiler(compile_func: Any, options: Any = None, **how: Any) -> Callable[..., None]:
    """Return an `fcompile` for `export_library`, from a compiler's command or another one."""
    fixed = list(options or ())

    def link(output: Any, objects: Any, options: Any = None) -> None:
        inputs, every = [*objects, *(how.get("add_files") or ())], [*fixed, *(options or ())]
        if isinstance(compile_func, str):
            create_shared(output, inputs, every, compile_func)
        else:
            compile_func(output, inputs, options=every)

    return link


def find_clang(required: bool = True) -> list[str]:
    found = shutil.which("clang")
    if required and not found:
        raise BuildError("clang is not on the PATH", "install it, or pass import_llvm a .ll file")
    return [found] if found else []


def create_llvm(inputs: Any, output: Any = None, options: Any = None, cc: Any = None) -> str:
    """Compile C++, given as text or as a file, to LLVM IR."""
    parts = [inputs] if isinstance(inputs, str) else inputs
    source = "\n".join(Path(x).read_text() if os.path.isfile(x) else x for x in parts)
    arguments = ["-S", "-emit-llvm", "-O2", *(options or ()), "-o", "-", "-x", "c++", "-"]
    text = _run(cc or shlex.quote(find_clang()[0]), arguments, source)
    if output:
        Path(output).write_text(text)
    return text


def has_cuda_feature(*device: Any, **named: Any) -> bool:
    return False


def memoize(key: str, save_at_exit: bool = False) -> Callable[[Any], Any]:
    """Tests use it to keep reference data on disk. Here that is computed each time."""
    return lambda function: function
