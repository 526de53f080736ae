"""The ONNX front end. It needs the `onnx` package, which is imported on first use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from tecc.errors import UnsupportedError
from tecc.model.graph import Graph

__all__ = ["backend", "import_model"]


def import_model(
    path_or_proto: Any,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    values: Mapping[str, Any] | None = None,
) -> Graph:
    """Turn an ONNX file, or a `ModelProto`, into tensor expressions.

    `shapes` fixes the open dimensions of inputs. `values` turns inputs into constants.
    """
    require_onnx()
    from tecc.frontends.onnx.files import open_model
    from tecc.frontends.onnx.importer import import_graph

    return import_graph(open_model(path_or_proto), shapes or {}, values or {})


def require_onnx() -> None:
    if find_spec("onnx") is None:
        problem = "reading an ONNX model needs the package 'onnx', which is not installed"
        raise UnsupportedError(problem, "pip install 'tecc[onnx]'")
