"""Makes object files, static libraries and shared libraries."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from tecc.errors import BuildError
from tecc.export import face, opencl
from tecc.export.archive import archive
from tecc.export.container import encode
from tecc.runtime import llvm
from tecc.runtime.features import platform_of
from tecc.runtime.image import CpuImage, Image

_COMPILE: Final = ("-std=c11", "-O2", "-fPIC")


def relocatable(image: Image, cc: str | None, embedded: bytes = b"") -> bytes:
    code = face.object_file(image, embedded)
    if isinstance(image, CpuImage):
        return code
    return _link(image, code, cc, ["-r", "-nostdlib"], [])


def loadable_object(image: Image) -> bytes:
    """A shared library that is linked from this can be opened by `load_module`."""
    return relocatable(image, None, encode(image))


def static(image: Image, cc: str | None) -> bytes:
    return archive(relocatable(image, cc))


def shared(image: Image, cc: str | None) -> bytes:
    # It must never be unloaded, since the pool's workers wait inside its code.
    options = ["-shared", "-Wl,-z,nodelete,--as-needed"]
    return _link(image, face.object_file(image, encode(image)), cc, options, libraries(image))


def libraries(image: Image) -> list[str]:
    return ["-lm", "-pthread", *(() if isinstance(image, CpuImage) else opencl.LIBRARIES)]


def _link(
    image: Image, code: bytes, cc: str | None, options: Sequence[str], last: Sequence[str]
) -> bytes:
    sources = {} if isinstance(image, CpuImage) else opencl.c_sources(image)
    files = {"face.o": code} | {name: text.encode() for name, text in sources.items()}
    with tempfile.TemporaryDirectory(prefix="tecc-") as folder:
        # All paths are of our own naming, so that no user's path becomes an option.
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        inputs = [str(Path(folder, name)) for name in files if name.endswith((".o", ".c"))]
        result = Path(folder, "result")
        arguments = [*_COMPILE, *options, *inputs, *last, "-o", str(result)]
        _run(cc := cc or _default_compiler(image), arguments)
        if not result.exists():
            raise BuildError(f"{cc!r} wrote no library", "name a C compiler with cc=")
        return result.read_bytes()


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
