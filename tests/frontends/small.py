"""A small ONNX model with weights, open sizes, tokens and awkward names."""

import numpy as np
import onnx

TEXT = """
    <ir_version: 10, opset_import: ["": 18]>
    small (int64[batch, length] "token/ids:0", float[batch] "int")
    => (float[] scores, float[] pairs) {
        rows = Gather(table, "token/ids:0")
        product = MatMul(rows, weight)
        axes = Constant<value_ints = [1, 2]>()
        scale = Unsqueeze("int", axes)
        scores = Mul(product, scale)
        pairs = Concat<axis = 1>(rows, rows)
    }
"""
TOKENS = "token/ids:0"


def weights(seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"table": (10, 8), "weight": (8, 5)}
    return {name: rng.integers(-9, 10, shape).astype("float32") for name, shape in shapes.items()}


def small(seed=0):
    model = onnx.parser.parse_model(TEXT)
    tensors = [onnx.numpy_helper.from_array(x, name) for name, x in weights(seed).items()]
    model.graph.initializer.extend(tensors)
    return model


def feed(batch=2, length=3):
    tokens = np.arange(batch * length, dtype="int64").reshape(batch, length) * 7 % 10
    return {TOKENS: tokens, "int": np.arange(1, batch + 1, dtype="float32")}


def expected(inputs, seed=0):
    table, weight = weights(seed).values()
    rows = table[inputs[TOKENS]]
    scores = rows @ weight * inputs["int"][:, None, None]
    return {"scores": scores, "pairs": np.concatenate([rows, rows], 1)}


def assert_right(model, inputs, seed=0):
    outputs = model.run(inputs)
    assert list(outputs) == ["scores", "pairs"]
    for name, array in expected(inputs, seed).items():
        np.testing.assert_array_equal(outputs[name], array, strict=True)
