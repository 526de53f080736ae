"""Makes object files, static libraries and shared libraries."""

from __future__ import annotations

import mmap
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from tecc.errors import BuildError, FileError
from tecc.export import face, opencl
from tecc.export.archive import archive
from tecc.export.data import data_of
from tecc.export.storage import Pieces
from tecc.runtime import llvm
from tecc.runtime.features import platform_of
from tecc.runtime.image import CpuImage, Image

_COMPILE: Final = ("-std=c11", "-O2", "-fPIC")


class Wrapper(NamedTuple):
    """C code around a module's functions, which is all that the library's header then shows."""

    arrays: Pieces
    source: Callable[[str, Sequence[int]], str]
    """Takes the symbol of the library's data, and the offset from there of each of `arrays`."""
    declarations: str


def relocatable(
    image: Image, cc: str | None, wrapper: Wrapper | None = None, is_loadable: bool = False
) -> Pieces:
    if isinstance(image, CpuImage) and not wrapper:
        return face.object_file(image, data_of(image, is_loadable))
    return _link(image, wrapper, is_loadable, cc, ["-r", "-nostdlib"], [])


def loadable_object(image: Image) -> Pieces:
    """A shared library that is linked from this can be opened by `load_module`."""
    return relocatable(image, None, is_loadable=True)


def static(image: Image, cc: str | None, wrapper: Wrapper | None = None) -> Pieces:
    return archive(relocatable(image, cc, wrapper))


def shared(image: Image, cc: str | None, wrapper: Wrapper | None = None) -> Pieces:
    # It must never be unloaded, since the pool's workers wait inside its code.
    options = ["-shared", "-Wl,-z,nodelete,--as-needed"]
    return _link(image, wrapper, not wrapper, cc, options, libraries(image))


def libraries(image: Image) -> list[str]:
    return ["-lm", "-pthread", *(() if isinstance(image, CpuImage) else opencl.LIBRARIES)]


def _link(
    image: Image,
    wrapper: Wrapper | None,
    is_loadable: bool,
    cc: str | None,
    options: Sequence[str],
    last: Sequence[str],
) -> Pieces:
    data = data_of(image, is_loadable, wrapper.arrays if wrapper else ())
    files = {"face.o": face.object_file(image, data)}
    if wrapper:
        files["wrapper.c"] = [wrapper.source(data.symbol, data.others).encode()]
    if not isinstance(image, CpuImage):
        files["runtime.c"] = [opencl.c_source(image, data).encode()]
    with tempfile.TemporaryDirectory(prefix="tecc-") as folder:
        # All paths are of our own naming, so that no user's path becomes an option.
        for name, content in files.items():
            _write(Path(folder, name), content)
        inputs = [str(Path(folder, name)) for name in files]
        result = Path(folder, "result")
        arguments = [*_COMPILE, *options, *inputs, *last, "-o", str(result)]
        _run(cc := cc or _default_compiler(image), arguments)
        if not (result.exists() and result.stat().st_size):
            raise BuildError(f"{cc!r} wrote no library", "name a C compiler with cc=")
        with result.open("rb") as file:
            # The mapping outlives the file's name, and saves a copy of the weights.
            return [memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))]


def _write(path: Path, content: Pieces) -> None:
    try:
        with path.open("wb") as file:
            file.writelines(content)
    except OSError as error:
        remedy = "set TMPDIR to a folder with room for twice the library"
        raise FileError(f"cannot write {str(path)!r}: {error.strerror}", remedy) from None


def _default_compiler(image: Image) -> str:
    architecture, system = platform_of(face.triple_of(image))
    if (architecture, system) == platform_of(llvm.host()[0]):
        return os.environ.get("CC") or "cc"
    return f"{architecture}-linux-gnu-gcc"


def _run(cc: str, arguments: Sequence[str]) -> None:
    try:
        done = subprocess.run([*shlex.split(cc), *arguments], capture_output=True, errors="replace")
    except (OSError, ValueError):
        problem = f"this export needs a C compiler, and {cc!r} cannot be run"
        remedy = "install one or name it with cc=, or export a .tecc file, or a CPU .a or .o"
        raise BuildError(problem, remedy) from None
    if done.returncode:
        problem = f"the C compiler {cc!r} failed:\n{done.stderr.strip()}"
        raise BuildError(problem, "name a compiler for the module's target with cc=")
