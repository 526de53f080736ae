"""The C half of an OpenCL export: its programs as tables, and the runtime in `runtime/c/`.

The C face is the same for every target, and comes from `face.py`. For each program it calls

    int32_t tecc_entry_NAME(int64_t *cells, int64_t *details);

which returns what a CPU entry does, or `face.EXPLAINED` once it has written a reason of its own.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final

from tecc.export import face
from tecc.export.data import Data
from tecc.ir.dtypes import INT64
from tecc.runtime.bytecode import FIELDS, LAYOUTS, Bytecode, Opcode
from tecc.runtime.image import OpenCLImage
from tecc.runtime.opencl import MAX_PRIVATE_BYTES, KernelInfo
from tecc.runtime.verifier import verify

LIBRARIES: Final = ("-ldl",)
"""What a program links with, beyond libm and pthreads."""

_RUNTIME: Final = Path(__file__).parents[1] / "runtime" / "c"
_PRELUDE: Final = Path(__file__).with_name("prelude.h")
_ESCAPES: Final = [
    chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
    for byte in range(256)
]


def c_source(image: OpenCLImage, data: Data) -> str:
    """Return the C file to compile."""
    constants = [
        _braces([f"{data.symbol} + {offset}", len(constant)])
        for offset, constant in zip(data.offsets[0], image.constants, strict=True)
    ]
    return "\n".join(
        [
            c_runtime(),
            f"static const char source[] =\n{_text(image.source)};\n",
            f'__attribute__((visibility("hidden"))) extern const char {data.symbol}[];\n',
            *(c_program(program, constants) for program in image.programs),
        ]
    )


def c_runtime() -> str:
    """Return the runtime as one text, with each of its files in the place that includes it."""
    files = {path.name: path.read_text(encoding="utf-8") for path in _RUNTIME.glob("*.[ch]")}
    files["generated.h"] = _PRELUDE.read_text(encoding="utf-8") + _generated()
    return re.sub(r'(?m)^#include "(.*?)".*', lambda found: files[found[1]], files["runtime.c"])


def declarations(image: OpenCLImage) -> str:
    """Return what the header declares after the functions. Two headers may be included together."""
    getters = [f"const char *tecc_source_{each.name}(void);\n" for each in image.signatures]
    comment = "/* Returns the OpenCL C of this export's kernels. */\n"
    return f"{comment}{''.join(getters)}\n{(_RUNTIME / 'api.h').read_text(encoding='utf-8')}"


def _generated() -> str:
    """Write the C runtime's copy of the tables and constants that Python has."""
    opcodes = [f"OP_{opcode.name} = {opcode.value}" for opcode in Opcode]
    counts = [f"[OP_{opcode.name}] = {LAYOUTS[opcode].operands}" for opcode in Opcode]
    constants = [
        f"EXPLAINED = {face.EXPLAINED}",
        f"ERROR_BYTES = {face.ERROR_BYTES}",
        f"MAX_PRIVATE_BYTES = {MAX_PRIVATE_BYTES}",
    ]
    return (
        f"typedef enum {_braces(opcodes)} Opcode;\n"
        f"static const uint8_t OPERAND_COUNTS[] = {_braces(counts)};\n"
        f"typedef enum {_braces(f'FIELD_{field.name}' for field in FIELDS)} Field;\n"
        f"enum {_braces(constants)};\n"
    )


def c_program(program: Bytecode, constants: Sequence[str]) -> str:
    name, params = program.signature.name, program.signature.params
    titles = [_braces([_text(x.title(i)), int(x.is_array)]) for i, x in enumerate(params)]
    calls = [call for kernel in program.kernels for call in kernel.calls]
    fields = {
        "stack_size": verify(program, len(constants)),
        "slot_count": len(program.slots),
        "buffer_count": len(program.buffers),
        "param_count": len(params),
        "kernel_count": len(program.kernels),
        "constant_count": len(constants),
        "constants": _array("Constant", constants),
        "params": _array("Param", titles),
        "kernels": _array("KernelInfo", list(map(_kernel, program.kernels))),
        "code": _array("int64_t", list(map(_word, program.code))),
        "source": "source",
        "calls": _text(", ".join(calls)),
        "lock": "PTHREAD_MUTEX_INITIALIZER",
    }
    return f"""\
static Program program_{name} = {_struct(fields)};

__attribute__((visibility("hidden"))) int32_t tecc_entry_{name}(int64_t *cells, int64_t *details) {{
  return tecc_run_program_v1(&program_{name}, cells, details);
}}

const char *tecc_source_{name}(void) {{ return source; }}
"""


def _kernel(kernel: KernelInfo) -> str:
    place = kernel.origin.place
    fields = {
        "name": _text(kernel.name),
        "argument_count": len(kernel.argument_bytes),
        "argument_bytes": _array("uint8_t", kernel.argument_bytes),
        "fixed_group": _braces(kernel.fixed_group),
        "shared_bytes": kernel.shared_bytes,
        "private_bytes": kernel.private_bytes,
        "needs_float64": int(kernel.needs_float64),
        "origin": _text(place and f"{place}: "),
    }
    return _struct(fields)


def _word(value: int) -> str:
    """C has no literal for the lowest number."""
    return "INT64_MIN" if value == INT64.limits[0] else str(value)


def _text(text: str) -> str:
    """Write a string literal that no text can end, and that holds no trigraph."""
    lines = text.encode(errors="replace").splitlines(keepends=True) or [b""]
    return "\n".join(f'"{"".join(_ESCAPES[byte] for byte in line)}"' for line in lines)


def _array(item_type: str, items: Sequence[object]) -> str:
    return f"(const {item_type}[]){_braces(items)}" if items else "NULL"


def _struct(fields: dict[str, object]) -> str:
    return _braces(f"\n  .{name} = {value}" for name, value in fields.items())


def _braces(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"
