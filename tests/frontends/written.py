"""Models written as text, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import tecc
from tecc.frontends.onnx import import_model

onnxruntime.set_default_logger_severity(3)


def parse(text, opset=18, **weights):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def noise(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def evaluate(graph, **inputs):
    return tecc.evaluate(list(graph.outputs.values()), {graph.inputs[k]: inputs[k] for k in inputs})


def reference(model, **inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_close(results, references, tolerance=1e-5):
    for result, wanted in zip(results, references, strict=True):
        np.testing.assert_allclose(result, wanted, tolerance, tolerance, strict=True)


def agrees(model, *feeds):
    """Import once, compare on each dict of inputs, and return the outputs' shapes as text."""
    graph = import_model(model)
    for feed in feeds:
        assert_close(evaluate(graph, **feed), reference(model, **feed))
    return [str(x.shape) for x in graph.outputs.values()]
