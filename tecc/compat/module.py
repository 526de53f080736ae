"""The classic module: tecc's own, with the files and the imports that classic programs expect."""

from __future__ import annotations

import base64
import json
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Final

import tecc
from tecc.compat.absent import missing
from tecc.compat.contrib import create_shared
from tecc.driver.module import NoSuchFunction, best_variant
from tecc.errors import ArgumentError, BuildError, FileError, InternalError
from tecc.export import files
from tecc.export.names import check_function_name
from tecc.runtime import llvm
from tecc.runtime.image import CpuImage, Image, OpenCLImage

_KERNEL_FORMATS: Final = ("cl", "ptx", "cubin", "cu")
"""Each holds OpenCL C, since that is what runs a CUDA program."""
_REST: Final = b"\n; tecc module: "


def c_name(name: Any) -> Any:
    """Classic programs may call a function `main` or `fadd`, which a C library may not."""
    try:
        check_function_name(name, ()) if isinstance(name, str) else None
    except BuildError:
        return "classic_" + re.sub(r"[^A-Za-z0-9_]", "_", name)
    return name


class Module:
    """The functions of one build, or of all the object files that a library was linked from."""

    entry_name = "__tvm_main__"

    def __init__(self, parts: Sequence[tecc.Module], kind: str = "") -> None:
        self.parts, self.kind = list(parts), kind
        self._others: list[Module] = []

    def __repr__(self) -> str:
        return f"Module({self.type_key})"

    @property
    def type_key(self) -> str:
        return self.parts[0].type_key if self.parts else "library"

    @property
    def imported_modules(self) -> list[Module]:
        kernels = [Module([own]) for part in self.parts for own in part.imported_modules]
        return kernels + self._others

    def import_module(self, module: Module) -> None:
        """Kernels replace those of the same names. Other modules serve `query_imports`."""
        if not isinstance(module, Module):
            raise ArgumentError(f"{module!r} is not a module", "open the file with load_module")
        if module.type_key != "opencl":
            self._others.append(module)
            return
        source = module.get_source()
        for position, part in enumerate(self.parts):
            image = part._image
            if isinstance(image, OpenCLImage) and _kernels(image.source) <= _kernels(source):
                self.parts[position] = tecc.Module(image._replace(source=source))
                return
        raise ArgumentError("these are not the kernels of this module", "import its own .cl file")

    def _find(self, name: str, query_imports: bool = False) -> Iterator[tuple[tecc.Module, str]]:
        for part in self.parts:
            names = [signature.name for signature in part._image.signatures]
            wanted = names[:1] if name == self.entry_name else [name, c_name(name)]
            wanted += [c_name("main")] * (name == "default_function")  # As `lower` names it.
            yield from ((part, own) for own in wanted if own in names)
        for other in self._others if query_imports else ():
            yield from other._find(name, query_imports)

    def _owner(self, name: str, query_imports: bool = False) -> tuple[tecc.Module, str]:
        for found in self._find(name, query_imports):
            return found
        names = [signature.name for part in self.parts for signature in part._image.signatures]
        remedy = f"use {names}" if names else "use the module that imports this one"
        raise NoSuchFunction(f"this module has no function {name!r}", remedy)

    def implements_function(self, name: str, query_imports: bool = False) -> bool:
        return any(self._find(name, query_imports))

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., None]:
        part, own = self._owner(name, query_imports)
        return part[own]

    __getitem__ = get_function

    @property
    def entry_func(self) -> Callable[..., None]:
        return self.parts[0].entry_func if self.parts else self[self.entry_name]

    def __call__(self, *args: Any) -> None:
        self.entry_func(*args)

    def time_evaluator(
        self,
        func_name: str,
        dev: Any = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        *,
        ctx: Any = None,
        cooldown_interval_ms: float = 0,
        limit_zero_time_iterations: int = 100,
        repeats_to_cooldown: int = 1,
        cache_flush_bytes: int = 0,
        f_preproc: str = "",
    ) -> Any:
        if f_preproc or cache_flush_bytes:
            raise missing("Flushing caches in time_evaluator")
        part, own = self._owner(func_name)
        return part.time_evaluator(own, dev or ctx, number, repeat, min_repeat_ms)

    def get_source(self, fmt: str = "") -> str:
        if self.kind == "c":
            raise missing("The C source of a module")
        return "\n".join(
            part.get_source("" if fmt in _KERNEL_FORMATS else fmt) for part in self.parts
        )

    def save(self, file_name: Any, fmt: str = "") -> None:
        path = Path(file_name)
        fmt = fmt or path.suffix[1:]
        if len(self.parts) != 1:
            raise ArgumentError("this module was linked from several", "use export_library")
        image = self.parts[0]._image
        if fmt in _KERNEL_FORMATS and self.type_key == "opencl":
            source = self.get_source()
            meta = json.dumps({"func_info": {name: {"name": name} for name in _kernels(source)}})
            beside = path.with_suffix(".tvm_meta.json")
            files.write_atomically({path: [source.encode()], beside: [meta.encode()]})
        elif fmt == "stackvm":
            files.write_atomically({path: files.encode(image)})
        elif fmt == "ll" and isinstance(image, CpuImage):
            files.write_atomically({path: [_as_ll(image)]})
        elif fmt == "bc" and isinstance(image, CpuImage):
            variant = best_variant(image)
            files.write_atomically({path: [llvm.emit_bitcode(variant.source, variant.target)]})
        else:
            self.parts[0].save(path, {"obj": "o", "asm": "s"}.get(fmt, fmt))

    def export_library(self, file_name: Any, fcompile: Any = None, **options: Any) -> None:
        """`fcompile(file_name, objects, **options)` links, by default as `.so` or `.tar`."""
        suffix = Path(file_name).suffix
        if suffix in (".stackvm", ".tecc"):
            self.save(file_name, "stackvm")
            return
        link = fcompile or (_create_tar if suffix == ".tar" else create_shared)
        addons = options.pop("addons", None) or []
        with tempfile.TemporaryDirectory(dir=options.pop("workspace_dir", None)) as folder:
            parts = [part for module in (self, *self._others) for part in module.parts]
            objects = [str(Path(folder, f"lib{number}.o")) for number in range(len(parts))]
            for part, name in zip(parts, objects, strict=True):
                part.save(name)
            link(str(file_name), [*objects, *addons], **options)


def _kernels(source: str) -> set[str]:
    return set(re.findall(r"__kernel\b[^;{]*?\bvoid\s+(\w+)", source))


def _create_tar(output: str, objects: Sequence[str]) -> None:
    with tarfile.open(output, "w:gz") as archive:
        for name in objects:
            archive.add(name, Path(name).name)


def _images_in_tar(path: Path) -> Iterator[Image]:
    with tarfile.open(path) as archive, tempfile.NamedTemporaryFile() as copy:
        for member in filter(None, map(archive.extractfile, archive)):
            Path(copy.name).write_bytes(member.read())
            yield from files.read_images(copy.name)


def _as_ll(image: CpuImage) -> bytes:
    """A last comment holds what the text cannot say, such as the names of the parameters."""
    variant = best_variant(image)
    rest = b"".join(files.encode(CpuImage((variant._replace(code=b"", source=""),))))
    return variant.source.encode() + _REST + base64.b64encode(rest) + b"\n"


def _images_in_ll(path: Path) -> Iterator[Image]:
    text, _, rest = path.read_bytes().partition(_REST)
    image = files.decode(base64.b64decode(rest), repr(str(path))) if rest else None
    if not isinstance(image, CpuImage):
        raise ValueError(path)
    variant, source = image.variants[0], text.decode()
    try:
        code = llvm.emit_object(source, variant.target)
    except InternalError:
        raise ValueError(path) from None
    yield CpuImage((variant._replace(code=code, source=source),))


def kernels_from(source: Any) -> Module:
    if not isinstance(source, str):
        raise ArgumentError(f"{source!r} is not OpenCL C", "give the text of the kernels")
    return Module([tecc.Module(OpenCLImage((), source))])


def load_module(path: Any, fmt: str = "") -> Module:
    """Open what `save` or `export_library` wrote. Its code is trusted."""
    file = Path(path)
    fmt = fmt or file.suffix[1:]
    readers = {"tar": _images_in_tar, "ll": _images_in_ll}
    try:
        if fmt in _KERNEL_FORMATS:
            return kernels_from(file.read_text(encoding="utf-8"))
        images = list(readers.get(fmt, files.read_images)(file))
    except (OSError, ValueError, tarfile.TarError) as error:
        reason = getattr(error, "strerror", "it has another format")
        raise FileError(f"cannot read {str(file)!r}: {reason}", "check the path") from None
    return Module([tecc.Module(image) for image in images])


@cache
def system_lib() -> Module:
    """Holds what this process has built with the option `-system-lib`."""
    return Module([])
