"""The C face of a module: for each function, `int name(const DLTensor *A, DLTensor *B)`.

The logic is in `face.ll`. This writes its tables, and compiles it with the kernels of all variants
and the thread pool into one object file.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from tecc.codegen.llvm.text import stored_type_of
from tecc.errors import BuildError
from tecc.export import elf, messages
from tecc.export.data import Data
from tecc.export.names import check_function_name
from tecc.export.storage import Pieces
from tecc.runtime import llvm, pool
from tecc.runtime.cpu import constant_symbol, entry_symbol
from tecc.runtime.dlpack import DEVICE_NAMES, DTYPE_OF_CODE
from tecc.runtime.features import FEATURES, needed_features, platform_of
from tecc.runtime.image import CpuImage, Image, Variant
from tecc.runtime.signature import Param, Signature
from tecc.target import Target

EXPLAINED: Final = -2
"""What an entry returns once it has put a reason of its own in `tecc_error_buffer_v1()`."""
ERROR_BYTES: Final = 2048

_PLACEHOLDER: Final = "face.data"
_NO_POOL: Final = "define internal ptr @face.start_pool() { ret ptr null }"
_ESCAPES: Final = [f"\\{byte:02X}" for byte in range(256)]


class _Body(NamedTuple):
    """One variant of one function."""

    symbol: str
    signature: Signature


def triple_of(image: Image) -> str:
    return image.variants[0].triple if isinstance(image, CpuImage) else llvm.host()[0]


def object_file(image: Image, data: Data) -> Pieces:
    """Compile the C face, with a CPU module's code."""
    baseline = _baseline(triple_of(image))
    variants = image.variants if isinstance(image, CpuImage) else ()
    for signature in image.signatures:
        check_function_name(signature.name, [name for each in variants for name in each.calls])
    if variants:
        bodies = [
            [_Body(_symbol(number, signature), signature) for signature in variant.signatures]
            for number, variant in enumerate(variants)
        ]
    else:
        bodies = [[_Body(f"tecc_entry_{each.name}", each) for each in image.signatures]]
    uses_pool = any(pool.PARALLEL_FOR in variant.source for variant in variants)

    tables = _Tables()
    tables.variants([variant.target for variant in variants] or [baseline])
    for alternatives in zip(*bodies, strict=True):
        tables.function(alternatives)
    if data.pieces:
        tables.leave_room_for(data)
    runtime = [_read("face"), _read(platform_of(baseline.triple)[0])]
    runtime.append(_read("threads") if uses_pool else _NO_POOL)
    parts = [("\n".join([*runtime, *tables.lines]), baseline)]
    parts += [(pool.source(baseline.triple), baseline)] * uses_pool
    parts += [(_renamed(number, each, data), each.target) for number, each in enumerate(variants)]
    private = [body.symbol for own in bodies for body in own] if variants else []
    code = llvm.emit_linked(parts, private)
    return elf.with_data(code, _PLACEHOLDER, data.symbol, data.pieces) if data.pieces else [code]


def _baseline(triple: str) -> Target:
    """The face runs before any feature is known to be there."""
    architecture, system = platform_of(triple)
    if system != "linux" or architecture not in FEATURES:
        remedy = 'export a .tecc file, or build for "llvm -mtriple=aarch64-linux-gnu"'
        raise BuildError(f"libraries for C are for Linux, and this module is for {triple}", remedy)
    # Asking an x86-64 CPU takes assembly, and llvmlite can parse only this machine's.
    if architecture == "x86_64" != platform_of(llvm.host()[0])[0]:
        raise BuildError("only an x86-64 machine can export for x86-64", "export it on one")
    return Target("llvm", triple, "x86-64" if architecture == "x86_64" else "generic")


def _read(stem: str) -> str:
    return Path(__file__).with_name(f"{stem}.ll").read_text(encoding="utf-8")


def _symbol(variant: int, signature: Signature) -> str:
    return f"{signature.name}.variant{variant}"


def _renamed(number: int, variant: Variant, data: Data) -> str:
    """Give a variant's entries names that the others lack, and its constants their places."""
    places = {
        f"@{constant_symbol(position)}": f"getelementptr (i8, ptr @{data.symbol}, i64 {offset})"
        for position, offset in enumerate(data.offsets[number])
    }
    lines = [x for x in variant.source.split("\n") if x.partition(" ")[0] not in places]
    text = re.sub(r"@[\w.]+", lambda name: places.get(name[0], name[0]), "\n".join(lines))
    text += f"\n{_declaration(data)}\n" * bool(places)
    for signature in variant.signatures:
        before, after = entry_symbol(signature.name), _symbol(number, signature)
        text = text.replace(f"define i32 @{before}(", f"define i32 @{after}(")
    return text


def _declaration(data: Data) -> str:
    return f"@{data.symbol} = external hidden global [0 x i8], align 64"


class _Tables:
    """The part of the face that depends on the module, as lines of LLVM IR."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._constants: dict[str, str] = {}
        for key, text in messages.FORMATS.items():
            self.constant(_string(text), f"@text.{key}")
        dtypes = {code: str(dtype) for code, dtype in DTYPE_OF_CODE.items()}
        for name, texts in (("@face.dtypes", dtypes), ("@face.devices", DEVICE_NAMES)):
            rows = [f"{{ {self.text(text)}, i32 {code} }}" for code, text in texts.items()]
            self.constant(_array("%name", [*rows, "zeroinitializer"]), name)

    def constant(self, value: str, name: str = "") -> str:
        """Define a constant, and return a typed pointer to it. Unnamed ones are shared."""
        if name or value not in self._constants:
            self._constants[value] = name or f"@constant.{len(self.lines)}"
            self.lines.append(f"{self._constants[value]} = private unnamed_addr constant {value}")
        return f"ptr {self._constants[value]}"

    def text(self, text: str) -> str:
        return self.constant(_string(text))

    def leave_room_for(self, data: Data) -> None:
        """LLVM would take minutes to parse weights, so they are put into its output.

        Linkers for x86-64 put this section last, where its size keeps nothing out of reach.
        """
        self.lines += [
            f'@{_PLACEHOLDER} = internal constant i8 0, section ".lrodata", align 64',
            _declaration(data),
            f"@llvm.used = appending global [2 x ptr] [ptr @{_PLACEHOLDER}, ptr @{data.symbol}], "
            'section "llvm.metadata"',
        ]

    def variants(self, targets: Sequence[Target]) -> None:
        needs = [self.constant(_array("%need", self._needs(target))) for target in targets]
        self.constant(_pointers(needs), "@face.variants")
        self.constant(f"i64 {len(needs)}", "@face.variant_count")

    def _needs(self, target: Target) -> Iterable[str]:
        for name in needed_features(target):
            word, bit, state = FEATURES[platform_of(target.triple)[0]][name]
            yield f"{{ {self.text(name)}, i32 {word}, i32 u0x{1 << bit:08x}, i32 {state} }}"
        yield "zeroinitializer"

    def function(self, alternatives: Sequence[_Body]) -> None:
        signature = alternatives[0].signature
        titles = [
            self.text(messages.plain(param.title(position))) if param.is_array else "ptr null"
            for position, param in enumerate(signature.params)
        ]
        fields = [
            self.text(messages.prefix(signature)),
            f"i64 {len(titles)}",
            self.constant(_pointers(titles)),
            self.constant(_array("%body", map(self._body, alternatives))),
        ]
        self.lines += _wrapper(signature, self.constant(f"%function {{ {', '.join(fields)} }}"))

    def _body(self, body: _Body) -> str:
        self.lines.append(f"declare i32 @{body.symbol}(ptr, ptr)")
        rows = []
        for failure in body.signature.failures:
            message = "".join(f"{x}\0" for x in messages.failure_formats(body.signature, failure))
            culprit = -1 if failure.culprit is None else failure.culprit
            rows.append(f"{{ {self.text(message)}, i64 {culprit} }}")
        return f"{{ ptr @{body.symbol}, {self.constant(_array('%failure', rows))} }}"


def _wrapper(signature: Signature, function: str) -> Iterable[str]:
    params = list(enumerate(signature.params))
    listed = ", ".join(f"{_passed_type(param)} %argument.{i}" for i, param in params)
    yield f"define i32 @{signature.name}({listed}) nounwind {{"
    yield f"  %cells = alloca i64, i64 {len(params)}"
    for i, param in params:
        type_, value = _passed_type(param), f"%argument.{i}"
        yield f"  %cell.{i} = getelementptr i64, ptr %cells, i64 {i}"
        yield f"  store i64 0, ptr %cell.{i}"
        if not param.is_array and param.dtype.is_signed and param.dtype.bits < 64:
            yield f"  %wide.{i} = sext {type_} {value} to i64"
            type_, value = "i64", f"%wide.{i}"
        yield f"  store {type_} {value}, ptr %cell.{i}"
    yield f"  %result = call i32 @face.call({function}, ptr %cells)"
    yield "  ret i32 %result\n}"


def _passed_type(param: Param) -> str:
    return "ptr" if param.is_array else stored_type_of(param.dtype)


def _array(type_: str, rows: Iterable[str]) -> str:
    items = [f"{type_} {row}" for row in rows]
    return f"[{len(items)} x {type_}] [{', '.join(items)}]"


def _pointers(pointers: Sequence[str]) -> str:
    return f"[{len(pointers)} x ptr] [{', '.join(pointers)}]"


def _string(text: str) -> str:
    content = text.encode(errors="replace") + b"\0"
    return f'[{len(content)} x i8] c"{content.decode("latin-1").translate(_ESCAPES)}"'
