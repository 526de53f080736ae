"""The C header of an export."""

from __future__ import annotations

import hashlib
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from tecc.export import opencl
from tecc.export.library import libraries
from tecc.export.names import parameter_names
from tecc.ir.dtypes import DType, Kind
from tecc.runtime.dlpack import type_code
from tecc.runtime.image import CpuImage, Image
from tecc.runtime.signature import Param, Signature

SIGNATURE: Final = "Written by tecc"
"""The first words of each header."""


def header(image: Image, declarations: str | None = None) -> str:
    """Given `declarations`, it has those in place of the image's functions."""
    is_cpu = isinstance(image, CpuImage)
    parts = [_function(each, "kDLCPU" if is_cpu else "kDLOpenCL") for each in image.signatures]
    if not isinstance(image, CpuImage):
        parts.append(opencl.declarations(image))
    body = declarations or "\n".join(parts)
    # The file's name may be in any script, and may be that of another export.
    guard = f"TECC_{hashlib.sha256(body.encode()).hexdigest()[:16].upper()}_H_"
    introduction = [
        f"{SIGNATURE}, for {_target(image)}. Link with {' '.join(libraries(image))}.",
        "",
        "Each function returns 0, or else leaves the reason in tecc_last_error(). Several "
        "threads may call it at once. A size with a name is read from the arguments.",
    ]
    return "\n".join(
        [
            comment(introduction[:1] if declarations else introduction),
            f"#ifndef {guard}\n#define {guard}\n",
            Path(__file__).with_name("prelude.h").read_text(encoding="utf-8"),
            '#ifdef __cplusplus\nextern "C" {\n#endif\n',
            body,
            "#ifdef __cplusplus\n}\n#endif\n\n#endif\n",
        ]
    )


def _target(image: Image) -> str:
    if not isinstance(image, CpuImage):
        return "OpenCL"
    return f"{image.variants[0].triple} ({', '.join(variant.cpu for variant in image.variants)})"


def _function(signature: Signature, device: str) -> str:
    named = list(zip(parameter_names(signature), signature.params, strict=True))
    lines = [f"{_label(name, param)}: {_describe(param, device)}" for name, param in named]
    listed = ", ".join(f"{_c_type(param)}{name}" for name, param in named)
    return f"{comment(lines)}\nint {signature.name}({listed});\n"


def _label(name: str, param: Param) -> str:
    return name if name == param.name else f"{name} ('{param.name}')"


def _describe(param: Param, device: str) -> str:
    dtype = param.dtype
    if not param.is_array:
        return f"the bits of a {dtype}." if dtype.is_small_float else f"{dtype} scalar."
    layout = f"strides {_tuple(param.strides)}" if param.strides else "contiguous"
    role = "output" if param.is_output else "input"
    return f"{role}, {dtype} {_dlpack(dtype)}, shape {_tuple(param.shape)}, {layout}, on {device}."


def _dlpack(dtype: DType) -> str:
    names = {Kind.INT: "kDLInt", Kind.UINT: "kDLUInt", Kind.FLOAT: "kDLFloat"}
    # DLPack has had a name for bool only since 0.8.
    kind = (names | {Kind.BFLOAT: "kDLBfloat"}).get(dtype.kind, type_code(dtype) & 0xFF)
    return f"{{{kind}, {dtype.bits}, 1}}"


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _c_type(param: Param) -> str:
    dtype = param.dtype
    if param.is_array:
        return "DLTensor *" if param.is_output else "const DLTensor *"
    if dtype.is_float:
        return {16: "uint16_t ", 32: "float ", 64: "double "}[dtype.bits]
    return "bool " if dtype.is_bool else f"{dtype}_t "


def comment(paragraphs: Sequence[str]) -> str:
    """Write a comment that no text can end, nest, or continue by a backslash or a trigraph."""
    lines = []
    for paragraph in paragraphs:
        text = "".join(x if x.isprintable() and x != "\\" else "_" for x in paragraph)
        text = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)
        lines += textwrap.wrap(text, 96) or [""]
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines), " */"])
