"""Cuts generated code into the part of each kernel, and the rest, which is the host's."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Final, NamedTuple

from tecc.driver.build import image_of_hosts, llvm_source
from tecc.driver.module import best_variant
from tecc.report.rebuild import Rebuilt
from tecc.runtime import llvm
from tecc.runtime.image import CpuImage, Image, OpenCLImage
from tecc.target import Target

HOST: Final = ""
_KERNEL: Final = r"(\w+_kernel\d+)\b"
_FUNCTIONS: Final = {
    "llvm": re.compile(rf"^define [^@\n]*@{_KERNEL}.*?^}}\n", re.M | re.S),
    "asm": re.compile(rf"^{_KERNEL}[\w.]*:.*?^\.Lfunc_end\d+:\n", re.M | re.S),
    "c": re.compile(rf"^(?:__)?kernel\b[^{{]*?{_KERNEL}.*?^}}\n", re.M | re.S),
}


class Code(NamedTuple):
    title: str
    language: str
    text: str


def codes_of_image(image: Image) -> list[Code]:
    if isinstance(image, CpuImage):
        variant = best_variant(image)
        return _for_cpu(variant.source, variant.target)
    bytecode = "\n".join(program.disassemble() for program in image.programs)
    return [Code("OpenCL C", "c", image.source), Code("Bytecode", "bytecode", bytecode)]


def codes_of(rebuilt: Rebuilt) -> list[Code]:
    parts = [rebuilt.function], [rebuilt.host], rebuilt.machine
    if not rebuilt.machine.is_gpu:
        return _for_cpu(llvm_source(*parts, rebuilt.imports)[0], rebuilt.machine)
    image = image_of_hosts(*parts, (), ())
    assert isinstance(image, OpenCLImage)
    return codes_of_image(image)


def _for_cpu(text: str, target: Target) -> list[Code]:
    return [
        Code("LLVM IR", "llvm", text),
        Code("Assembly", "asm", llvm.emit_assembly(text, target)),
    ]


def by_kernel(code: Code) -> dict[str, str]:
    parts: defaultdict[str, str] = defaultdict(str)

    def take(found: re.Match[str]) -> str:
        parts[found[1]] += found[0]
        return ""

    pattern = _FUNCTIONS.get(code.language)
    rest = pattern.sub(take, code.text) if pattern else code.text
    return {**parts, HOST: re.sub(r"\n{3,}", "\n\n", rest)}
