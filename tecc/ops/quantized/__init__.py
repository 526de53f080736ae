"""Operators on weights in ggml's types, given as the bytes that a GGUF file holds."""

from __future__ import annotations

from typing import Any

from tecc.ir.dtypes import FLOAT32
from tecc.lang.expression import convert
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, as_tensor, converted
from tecc.lang.whole.operation import operation, require, stage
from tecc.lang.whole.sizes import shape_of, size
from tecc.ops.quantized.formats import Floats, Kind, float_at, kind_named, value_of
from tecc.ops.quantized.panels import repacked
from tecc.ops.quantized.products import products


@operation
def dequantize(data: Tensor, kind: object) -> Tensor:
    """The float32 values of `data`, whose last dimension holds the bytes of whole blocks.

    `kind` is "F32", "F16", "BF16", "Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K" or "Q6_K".
    """
    form = kind_named(kind)
    blocks = _in_blocks(as_tensor(data), form)

    def value(*index: Any) -> Any:
        number, t = index[-1] // form.values, index[-1] % form.values

        def byte(place: Any) -> Any:
            return blocks(*index[:-1], number, place)

        if isinstance(form, Floats):
            return float_at(byte, 0, form.dtype).astype("float32")
        halves = [float_at(byte, start) for start in form.halves]
        return value_of(form, form.code(byte, t), halves, form.factors(byte, t // form.group))

    return stage((*blocks.shape[:-2], blocks.shape[-2] * form.values), value, "dequantize")


@operation
def quantized_matmul(input: Tensor, weight: Tensor, kind: object) -> Tensor:
    """`input @ dequantize(weight, kind).T` in float32, for a weight of shape (outputs, bytes).

    For a Q type, each group of 32 inputs (16 for Q6_K) is first rounded to 8 bits, in steps of
    its largest magnitude over 127.
    """
    x, data, form = as_tensor(input), as_tensor(weight), kind_named(kind)
    problem = f"an input of shape {x.shape} does not fit a weight of shape {data.shape}"
    remedy = f"give each row of the weight {form.bytes} bytes for each {form.values} of the inputs"
    require(x.ndim > 0 and data.ndim == 2, problem, remedy)
    panels = repacked(_in_blocks(data, form), form)
    agreed([shape_of(x)[-1], panels.columns], problem, remedy)
    result = products(converted(x, FLOAT32), panels)[0]
    # Rounding the input would leave it no gradient, so this is that of the exact product.
    result.op.pullback = lambda g: [(x, g @ dequantize(data, kind))]
    return result


def _in_blocks(data: Tensor, kind: Kind) -> Tensor:
    problem = f"the data is {data.dtype} with shape {data.shape}"
    remedy = f"pass uint8 rows of whole blocks, which have {kind.bytes} bytes each"
    require(data.dtype == "uint8" and data.ndim > 0, problem, remedy)
    *outer, length = shape_of(data)
    require(convert(length % kind.bytes).equal(0), problem, remedy)
    shape = (*outer, size(length // kind.bytes), kind.bytes)
    return stage(shape, lambda *i: data(*i[:-2], i[-2] * kind.bytes + i[-1]), data.name)
