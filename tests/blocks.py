"""Random weights in each of ggml's types. The `gguf` package cannot quantise to the K types."""

import gguf
import numpy as np

FLOATS = ["F32", "F16", "BF16"]
# Where the float16s of a block are, and a size for them that makes the values about 1.
HALVES = {
    "Q8_0": {0: 1 / 64},
    "Q4_0": {0: 1 / 4},
    "Q5_0": {0: 1 / 8},
    "Q4_K": {0: 1 / 256, 2: 1 / 32},
    "Q5_K": {0: 1 / 512, 2: 1 / 32},
    "Q6_K": {208: 1 / 1024},
}
KINDS = [*FLOATS, *HALVES]


def random_blocks(kind, rows, columns, scale=1.0, seed=0):
    """Return the bytes of a matrix, and its values as the `gguf` package reads them."""
    rng, type_ = np.random.default_rng([seed, rows, columns]), gguf.GGMLQuantizationType[kind]
    if kind in FLOATS:
        values = rng.standard_normal((rows, columns), np.float32) * np.float32(scale)
        data = gguf.quantize(values, type_).view(np.uint8)
    else:
        values, size = gguf.GGML_QUANT_SIZES[type_]
        data = rng.integers(0, 256, (rows, columns // values, size), np.uint8)
        signs = rng.uniform(0.5, 1, (*data.shape[:2], 1)) * rng.choice(
            [-1, 1], (*data.shape[:2], 1)
        )
        for start, size in HALVES[kind].items():
            data[..., start : start + 2] = np.float16(signs * size * scale).view(np.uint8)
        data = data.reshape(rows, -1)
    return data, gguf.dequantize(data, type_)


def rounded(x, kind):
    """Round activations as a product with weights of this kind does."""
    if kind in FLOATS:
        return x
    groups = np.float32(x).reshape(-1, 16 if kind == "Q6_K" else 32)
    steps = np.abs(groups).max(-1, keepdims=True) / np.float32(127)
    return (np.round(groups / np.where(steps, steps, 1)) * steps).reshape(x.shape)
