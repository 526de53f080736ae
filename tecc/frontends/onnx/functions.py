"""Finds the bodies of operators that ONNX, or the model itself, defines by simpler ones."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, Final

import onnx

from tecc.frontends.onnx.files import Source
from tecc.lang.tensor import Tensor
from tecc.lang.whole.sizes import shape_of

_MOST_DEPTH: Final = 64
_MOST_NODES: Final = 1_000_000


def callee(node: Any) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def nodes_within(node: Any) -> list[Any]:
    return [inner for x in node.attribute for graph in (x.g, *x.graphs) for inner in graph.node]


def local_functions(source: Source) -> dict[tuple[str, str, str], Any]:
    """Refuse functions that recurse, or that make a small file exponentially large."""
    functions = {(x.domain, x.name, x.overload): x for x in source.proto.functions}

    @cache
    def size_of(key: tuple[str, str, str], depth: int) -> int:
        return count(functions[key].node, depth) if key in functions else 0

    def count(nodes: Sequence[Any], depth: int) -> int:
        if nodes and depth > _MOST_DEPTH:
            raise source.damaged(f"it nests functions and branches more than {_MOST_DEPTH} deep")
        inner = depth + 1
        return sum(1 + size_of(callee(x), inner) + count(nodes_within(x), inner) for x in nodes)

    if count(source.proto.graph.node, 0) > _MOST_NODES:
        raise source.damaged(f"with its functions expanded it has more than {_MOST_NODES} nodes")
    return functions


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
