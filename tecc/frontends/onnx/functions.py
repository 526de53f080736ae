"""Finds the bodies of operators that ONNX, or the model itself, defines by simpler ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx

from tecc.lang.tensor import Tensor
from tecc.lang.whole.sizes import shape_of


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def standard_body(schema: Any, opset: int, node: Any, inputs: Sequence[Tensor | None]) -> Any:
    """Return the `FunctionProto` of a node, or None if ONNX has none for its attributes."""
    if schema.has_context_dependent_function:
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        types = [_type_of(x).SerializeToString() for x in inputs]
        encoded = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    else:
        version = _nearest(schema.function_opset_versions, opset)
        encoded = schema.get_function_with_opset_version(version)
    return onnx.FunctionProto.FromString(encoded) if encoded else None


def _nearest(versions: Sequence[int], opset: int) -> int:
    """A body names its own opset, so one that is newer than the model's serves too."""
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(x: Tensor | None) -> Any:
    if x is None:
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(x.buffer.dtype.numpy)
    shape = [n if isinstance(n, int) else None for n in shape_of(x)]
    return onnx.helper.make_tensor_type_proto(code, shape)
