"""Reads a model and its weights, which may lie in files beside it."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from tecc.errors import ArgumentError, FileError, Origin
from tecc.frontends.onnx.refusals import Unsupported
from tecc.ir.dtypes import DType, from_numpy
from tecc.ir.operators import Array

_POINTER = b"version https://git-lfs"
_COMMENTS = "doc_string", "metadata_props", "producer_name", "producer_version", "value_info"


class Source(NamedTuple):
    proto: Any
    path: Path | None

    def damaged(self, problem: str, subject: str = "") -> FileError:
        name = f"'{self.path}'" if self.path else "the model"
        problem = f"{name} is not a valid ONNX model: {problem}"
        return FileError(problem, "download or export it again", Origin(subject))

    def array(self, tensor: Any) -> Array:
        """Return the value of a `TensorProto`."""
        dtype = element_type(tensor.data_type)
        try:
            if any(size < 0 for size in tensor.dims):
                raise ValueError("a size is negative")
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._external(tensor, dtype)
            return np.asarray(onnx.numpy_helper.to_array(tensor))
        except ValueError as error:
            raise self.damaged(f"the tensor '{tensor.name}' cannot be read ({error})") from None

    def dense(self, sparse: Any) -> Array:
        """Return the value of a `SparseTensorProto`."""
        values, at = self.array(sparse.values), self.array(sparse.indices)
        try:
            result = np.zeros(tuple(sparse.dims), values.dtype)
            flat = at if at.ndim == 1 else np.ravel_multi_index(tuple(at.T), result.shape)
            result.reshape(-1)[flat] = values
        except (ValueError, IndexError, TypeError, MemoryError) as error:
            raise self.damaged(f"'{sparse.values.name}' cannot be read ({error})") from None
        return result

    def _external(self, tensor: Any, dtype: DType) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = self.beside(entries.get("location", ""), tensor.name)
        count, offset = math.prod(tensor.dims), int(entries.get("offset", 0))
        length = count * dtype.bytes
        if offset < 0 or int(entries.get("length", length)) != length:
            raise ValueError(f"its place in '{file.name}' does not fit its shape")
        try:
            if offset + length > file.stat().st_size:
                problem = f"'{file}' ends before the weight '{tensor.name}' does"
                raise FileError(problem, "download or export it again")
            return np.fromfile(file, dtype.numpy, count, offset=offset).reshape(tensor.dims)
        except OSError as error:
            problem = f"cannot read the weight '{tensor.name}' from '{file}': {error.strerror}"
            raise FileError(problem, "put that file in the model's folder") from None

    def beside(self, location: str, weight: str) -> Path:
        if self.path is None:
            problem = f"the weight '{weight}' is in the file '{location}', which is not loaded"
            raise FileError(problem, "pass the model's path, or load it with its external data")
        file = self.path.parent / location
        # A download cache links both the model and its weights into one other folder.
        folders = self.path.parent.resolve(), self.path.resolve().parent
        is_inside = any(Path(os.path.realpath(file)).is_relative_to(folder) for folder in folders)
        if os.path.isabs(location) or ".." in Path(location).parts or not is_inside:
            problem = f"the weight '{weight}' is in '{location}', outside the model's folder"
            raise FileError(problem, "save the model with its weights beside it")
        return file


def open_model(model: Any) -> Source:
    if isinstance(model, onnx.ModelProto):
        source = Source(model, None)
    elif isinstance(model, str | os.PathLike):
        source = _read(Path(model))
    else:
        problem = f"the model is a {type(model).__name__}"
        raise ArgumentError(problem, "pass the path of an ONNX file, or an onnx.ModelProto")
    if not source.proto.graph.output:
        raise source.damaged("it has no graph, or one without outputs")
    if not source.proto.opset_import:
        raise source.damaged("it names no opset")
    if not _has_readable_names(source.proto):
        raise source.damaged("a name in it is not UTF-8")
    return source


def _has_readable_names(message: Any) -> bool:
    """Protobuf gives bytes in place of such a string."""
    if not isinstance(message, Message):
        return isinstance(message, str)
    if isinstance(message, onnx.TensorProto):  # Listing its fields would copy its data.
        return all(map(_has_readable_names, [message.name, *message.external_data]))
    for field, value in message.ListFields():
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) and field.name not in _COMMENTS:
            items = [value] if isinstance(value, str | bytes | Message) else value
            if not all(map(_has_readable_names, items)):
                return False
    return True


def _read(path: Path) -> Source:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise FileError(f"cannot read '{path}': {error.strerror}", "check the path") from None
    if content.startswith(_POINTER):
        raise FileError(f"'{path}' is a Git LFS pointer, not a model", "run git lfs pull")
    source = Source(onnx.ModelProto(), path)
    try:
        source.proto.ParseFromString(content)
    except DecodeError:
        raise source.damaged("it is cut short, or of another format") from None
    return source


def element_type(code: int) -> DType:
    """Return the type that a member of `TensorProto.DataType` stands for."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise Unsupported(f"the element type number {code}")
    if dtype := from_numpy(onnx.helper.tensor_dtype_to_np_dtype(code)):
        return dtype
    raise Unsupported(f"the type {onnx.TensorProto.DataType.Name(code).lower()}")
