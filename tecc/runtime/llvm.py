"""Compiles LLVM IR and loads machine code. The only module that talks to llvmlite."""

from __future__ import annotations

import itertools
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, Final

from tecc.errors import BuildError, InternalError
from tecc.target import Target

_X86_DOT: Final = re.compile(r"@llvm\.x86\.\w+\.(vpdpbusd|pmadd)")
_library_numbers: Final = itertools.count()
# llvmlite locks each call, but a pass manager and its context are used across several.
lock: Final = threading.RLock()
# A fork waits for it. Otherwise the child would find it held by a thread that the child lacks.
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

runtime_store: Final[ContextVar[Callable[[str, Callable[[], bytes]], bytes]]] = ContextVar(
    "runtime_store", default=lambda description, make: make()
)
"""Gives the code of a piece of the runtime. `tecc.jit` sets it to the disk cache."""


@cache
def _binding() -> Any:
    import llvmlite.binding

    llvmlite.binding.initialize_all_targets()
    llvmlite.binding.initialize_all_asmprinters()
    llvmlite.binding.initialize_native_asmparser()
    return llvmlite.binding


def version() -> str:
    return str(_binding().llvm_version_info)


@cache
def host() -> tuple[str, str, str]:
    """Return the triple, the name and the features of this CPU."""
    llvm = _binding()
    return (
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )


@cache
def _machine(triple: str, cpu: str, features: str) -> Any:
    try:
        target = _binding().Target.from_triple(triple)
    except RuntimeError:
        remedy = "use one such as x86_64-linux-gnu or aarch64-linux-gnu"
        raise BuildError(f"LLVM does not know the triple {triple!r}", remedy) from None
    return target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")


def _parsed(texts: Sequence[str], machine: Any) -> Any:
    """Parse some modules, and link them into the first."""
    llvm = _binding()
    # A context of its own: constants and types live as long as their context does.
    context = llvm.create_context()
    try:
        first, *others = modules = [llvm.parse_assembly(text, context) for text in texts]
        for module in modules:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
        for module in others:
            first.link_in(module)
        first.verify()
    except RuntimeError as error:
        raise InternalError(f"LLVM rejected the generated code: {error}") from None
    return first


def _optimized(module: Any, machine: Any) -> Any:
    llvm = _binding()
    # Loops are already unrolled and vectorized as the schedule says.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_interleaving = False
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module


def emit_object(text: str, target: Target) -> bytes:
    with _generating([(text, target)]) as machine:
        return bytes(machine.emit_object(_optimized(_parsed([text], machine), machine)))


def emit_assembly(text: str, target: Target) -> str:
    with _generating([(text, target)]) as machine:
        return str(machine.emit_assembly(_optimized(_parsed([text], machine), machine)))


def emit_bitcode(text: str, target: Target) -> bytes:
    with _generating([(text, target)]) as machine:
        return bytes(_parsed([text], machine).as_bitcode())


def with_imports(
    text: str, calls: set[str], imports: Sequence[str], target: Target
) -> tuple[str, set[str]]:
    """Link a user's LLVM IR into a module, in private. Also return the C functions left to find.

    Of two texts that define one function, the later counts.
    """
    with _generating([(text, target)]) as machine:
        try:
            module, *others = [_binding().parse_assembly(x) for x in (text, *reversed(imports))]
            defined: set[str] = set()
            for other in (module, *others):
                other.triple, other.data_layout = machine.triple, str(machine.target_data)
            for other in others:
                calls = calls | {x.name for x in other.functions if x.is_declaration}
                for function in (x for x in other.functions if not x.is_declaration):
                    if function.name in defined:
                        function.linkage = "internal"
                    defined.add(function.name)
                module.link_in(other)
            for function in (x for x in module.functions if x.name in defined):
                function.linkage = "internal"
            module.verify()
        except RuntimeError as error:
            reason = " ".join(str(error).splitlines()[:2])
            problem = f"the text of import_llvm cannot be used: {reason}"
            raise BuildError(problem, "pass a whole module of LLVM IR") from None
        return str(module), {x for x in calls - defined if not x.startswith("llvm.")}


def emit_linked(parts: Sequence[tuple[str, Target]], private: Sequence[str]) -> bytes:
    """Make one object file of several texts, each compiled for its own CPU of one architecture.

    The functions in `private` are visible among the texts, but not outside.
    """
    with _generating(parts) as machine:
        module = _parsed([_pinned(text, target) for text, target in parts], machine)
        for name in private:
            module.get_function(name).linkage = "internal"
        return bytes(machine.emit_object(_optimized(module, machine)))


def _pinned(text: str, target: Target) -> str:
    """Mark each function with its CPU. llvmlite can set no attribute that has a value."""
    attributes = f'"target-cpu"="{target.cpu}" "target-features"="{target.features}"'
    return re.sub(
        r"^define .*(?= \{$)", lambda header: f"{header[0]} {attributes}", text, flags=re.M
    )


@contextmanager
def _generating(parts: Sequence[tuple[str, Target]]) -> Iterator[Any]:
    """Give the machine that generates code for the first target, made safe for all the texts.

    For AVX-512, LLVM 22's peephole pass folds a masked load into an operation with the same mask.
    A later pass may unfold it without the mask, and it then reads past the end of an array. In a
    tile of x86 dot products, its scheduler hoists loads until the accumulators spill, which halves
    the speed. The options are global, so they are put back for llvmlite's other users.
    """
    options = {}
    if any(cpu.has("avx512f") and "@llvm.masked.load" in text for text, cpu in parts):
        options["-disable-peephole=true"] = "-disable-peephole=false"
    if any(_X86_DOT.search(text) for text, _ in parts):
        options["-enable-misched=false"] = "-enable-misched=true"
    target = parts[0][1]
    with lock:
        for option in options:
            _binding().set_option("tecc", option)
        try:
            yield _machine(target.triple, target.cpu, target.features)
        finally:
            for option in options.values():
                _binding().set_option("tecc", option)


@cache
def _jit() -> Any:
    """JITLink keeps an object's sections together.

    The default linker maps each on its own, and aborts if a large array comes between them.
    """
    return _binding().create_lljit_compiler(use_jit_link=True)


def load(image: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Any:
    """Link an object file into this process.

    The result maps each of `exports` to its address. The code lives as long as the result does.
    """
    with lock:
        builder = _binding().JITLibraryBuilder().add_object_img(image).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        try:
            return builder.link(_jit(), f"tecc{next(_library_numbers)}")
        except RuntimeError as error:
            raise InternalError(f"the generated code does not link: {error}") from None


def load_for_host(text: str, exports: Sequence[str], imports: Mapping[str, int]) -> Any:
    """Compile and link a piece of the runtime."""
    code = runtime_store.get()(
        f"{host()}\n{text}", lambda: emit_object(text, Target("llvm", *host()))
    )
    return load(code, exports, imports)
