"""Writes the C source and the header of a model's handle. The logic is in `handle.c`."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from tecc.driver.build import bytes_of
from tecc.export import face
from tecc.export.header import header
from tecc.export.library import Wrapper
from tecc.export.names import check_function_name
from tecc.frontends.gguf.llama import BLOCK
from tecc.frontends.gguf.plan import LONGEST_CONTEXT, MOST_ROWS, POSITION, Plan, Step
from tecc.ir.dtypes import parse_dtype
from tecc.ir.operators import Array
from tecc.runtime.dlpack import type_code
from tecc.runtime.image import CpuImage, Image

_CALLS = ("create", "forward", "reset", "position", "vocabulary_size", "free")


def handle_for(
    image: Image, plan: Plan, weights: Mapping[str, Sequence[Array]], name: str, context: int
) -> Wrapper:
    for symbol in (name, *(f"{name}_{call}" for call in _CALLS)):
        check_function_name(symbol, ())
    arrays = [array for own in weights.values() for array in own]
    numbers = itertools.count()
    slots = {key: [next(numbers)] for key in plan.variables}
    slots |= {key: [next(numbers) for _ in own] for key, own in weights.items()}

    def call(step: Step) -> str:
        args = [
            "position" if key == POSITION else ", ".join(f"&arrays[{n}]" for n in slots[key])
            for key in step.inputs + step.outputs
        ]
        one, many = step.function_for(True), step.function_for(False)
        function = many if one == many else f"(count == 1 ? {one} : {many})"
        return f"  TRY({function}({', '.join(args)}));"

    settings = {
        "name": name,
        "context": context,
        "longest_context": LONGEST_CONTEXT,
        "block": BLOCK,
        "most_rows": MOST_ROWS,
        "error_bytes": face.ERROR_BYTES,
        "is_opencl": int(not isinstance(image, CpuImage)),
        "vocabulary": plan.variables["logits"].shape[0],
        "tokens": slots["tokens"][0],
        "logits": slots["logits"][0],
        "layers": "\n".join(map(call, plan.steps[:-1])),
        "predict": call(plan.steps[-1]),
    }
    declarations = _filled("handle.h", settings)

    def source(symbol: str, offsets: Sequence[int]) -> str:
        rows = [_row(x.dtype, x.shape, "NULL") for x in plan.variables.values()]
        places = zip(arrays, offsets, strict=True)
        rows += [_row(x.dtype.name, x.shape, f"{symbol} + {offset}") for x, offset in places]
        body = _filled("handle.c", {**settings, "data": symbol, "arrays": "\n".join(rows)})
        return "\n".join([header(image), declarations, body])

    return Wrapper(bytes_of(arrays), source, declarations)


def _row(dtype: str, shape: Sequence[int | str], data: str) -> str:
    code = type_code(parse_dtype(dtype))
    listed = ", ".join(str(size).upper() for size in shape)
    return f"    {{{{{code & 255}, {code >> 8 & 255}, 1}}, {len(shape)}, {{{listed}}}, {data}}},"


def _filled(file_name: str, settings: Mapping[str, object]) -> str:
    text = Path(__file__).with_name(file_name).read_text(encoding="utf-8")
    return Template(text).substitute(settings)
