"""ONNX Runtime on a `Problem`, with all its optimizations, and its arrays bound ahead of time."""

from __future__ import annotations

from functools import partial
from typing import Final

import onnx
import onnxruntime

from benchmarks.contest import Data, Problem
from benchmarks.measure import Array, Contestant
from tecc.runtime.pool import thread_count

_TYPES: Final = {"float32": "float", "float64": "double"}


def _declared(name: str, array: Array) -> str:
    return f"{_TYPES[array.dtype.name]}{list(array.shape)} {name}"


def contestants(problem: Problem, data: Data) -> dict[str, Contestant]:
    named = [(f"x{i}", array) for i, array in enumerate(data.inputs)]
    inputs, weights = named[: len(named) - problem.weights], named[len(named) - problem.weights :]
    signature = f"({', '.join(_declared(*x) for x in inputs)}) => ({_declared('y', data.output)})"
    header = '<ir_version: 11, opset_import: ["": 23]>'
    model = onnx.parser.parse_model(f"{header} problem {signature} {{ {problem.onnx} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding, y = session.io_binding(), data.output
    for name, array in inputs:
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    return {"ONNX Runtime": data.writer(partial(session.run_with_iobinding, binding))}
