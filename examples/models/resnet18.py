"""Writes ResNet-18 as an ONNX file, for `classify.c`.

    pip install 'tecc[onnx]' huggingface_hub safetensors
    python resnet18.py resnet18.onnx

It downloads timm's ImageNet weights, of 47 MB. With `--random` it makes weights up instead.
"""

import argparse

import numpy as np
import onnx
from onnx import helper


def pretrained_weights():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    arrays = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    return lambda name, shape: arrays[name].reshape(shape)


def random_weights():
    """They are scaled so that the activations neither vanish nor explode."""
    rng = np.random.default_rng(0)

    def weight(name, shape):
        if len(shape) > 1:
            return rng.standard_normal(shape, "float32") / float(np.sqrt(np.prod(shape[1:])))
        is_scale = name.endswith(("weight", "var"))
        return rng.uniform(-0.2, 0.2, shape).astype("float32") + is_scale

    return weight


def resnet18(weight):
    """`weight(name, shape)` gives each array. The batch size is left open."""
    nodes, initializers = [], []

    def apply(operator, inputs, parameters=(), **attributes):
        initializers.extend(onnx.numpy_helper.from_array(weight(*x), x[0]) for x in parameters)
        name, names = f"{operator}{len(nodes)}", [name for name, _ in parameters]
        nodes.append(helper.make_node(operator, [*inputs, *names], [name], name, **attributes))
        return name

    def convolve(x, convolution, norm, shape, stride):
        window = {"strides": [stride] * 2, "pads": [shape[-1] // 2] * 4}
        x = apply("Conv", [x], [(f"{convolution}.weight", shape)], **window)
        parts = "weight", "bias", "running_mean", "running_var"
        return apply("BatchNormalization", [x], [(f"{norm}.{part}", shape[:1]) for part in parts])

    def block(x, name, before, after):
        y = convolve(x, f"{name}.conv1", f"{name}.bn1", (after, before, 3, 3), after // before)
        y = convolve(apply("Relu", [y]), f"{name}.conv2", f"{name}.bn2", (after, after, 3, 3), 1)
        if after != before:
            shortcut = f"{name}.downsample"
            x = convolve(x, f"{shortcut}.0", f"{shortcut}.1", (after, before, 1, 1), 2)
        return apply("Relu", [apply("Add", [x, y])])

    x = apply("Relu", [convolve("image", "conv1", "bn1", (64, 3, 7, 7), 2)])
    x = apply("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer, (before, after) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        x = block(block(x, f"layer{layer}.0", before, after), f"layer{layer}.1", after, after)
    x = apply("Flatten", [apply("GlobalAveragePool", [x])])
    apply("Gemm", [x], [("fc.weight", (1000, 512)), ("fc.bias", (1000,))], transB=1)
    nodes[-1].output[0] = "logits"

    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 1000])
    graph = helper.make_graph(nodes, "resnet18", [image], [logits], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write ResNet-18 as an ONNX file.")
    parser.add_argument("path")
    parser.add_argument("--random", action="store_true", help="download nothing")
    options = parser.parse_args()
    onnx.save(resnet18(random_weights() if options.random else pretrained_weights()), options.path)
