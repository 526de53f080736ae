import re

import numpy as np
import pytest

import tecc
from tecc import ops
from tests.support import ROOT, refused

A, V = tecc.placeholder((3, 4), name="A"), tecc.placeholder((5,))
BYTES = tecc.placeholder((2,), "int8")
IMAGE, W = tecc.placeholder((1, 4, 5, 5)), tecc.placeholder((6, 4, 3, 3))
MISTAKES = {
    "add: the shapes (3, 4) and (5,) do not broadcast": lambda: A + V,
    "multiply: expected a tensor or a number, but got ndarray": lambda: np.ones(4) * A,
    "add: 300 does not fit in int8": lambda: BYTES + 300,
    "subtract: '-' is not defined on bool": lambda: (A > 0) - (A > 1),
    "power: an integer has a negative power": lambda: BYTES**-1,
    "bitwise_and: '&' is not defined on float32": lambda: A & A,
    "the functions for whole tensors are in tecc.ops": lambda: tecc.exp(A),
    "matmul: cannot multiply the shapes (3, 4) and (3, 4)": lambda: A @ A,
    "matmul: cannot multiply the shapes (3, 1) and (3, 4)": lambda: A[:, :1] @ A,
    "sum: axis 2 is out of range for 2 dimensions": lambda: ops.sum(A, 2),
    "mean: the axes (0, -2) hold a repeat": lambda: ops.mean(A, (0, -2)),
    "max: an axis of the shape (0, 4) is empty": lambda: ops.max(A[:0], 0),
    "reshape: cannot reshape (3, 4) to (5, -1)": lambda: A.reshape(5, -1),
    "the size -2 is negative": lambda: A.reshape(-2, -6),
    "transpose: (0,) does not order 2 dimensions": lambda: A.transpose((0,)),
    "the index -4 is outside a dimension of size 3": lambda: A[-4],
    "'A' has 2 dimensions, but gets 3 indices": lambda: A[:, :, :],
    "a list is not an index": lambda: A[[0, 2]],
    "the indices 'less' are bool": lambda: A[A < 0],
    "a slice's bound must be an integer, but is 1.5": lambda: A[1.5:],
    "concatenate: cannot join the shapes (3, 4), (4, 3)": lambda: ops.concatenate([A, A.T]),
    "split: a size of 5 does not divide into 2": lambda: ops.split(V, 2),
    "pad: the margin -1 is negative": lambda: ops.pad(A, -1),
    "pad: there is no mode 'mean'": lambda: ops.pad(A, 1, "mean"),
    "einsum: 'i' does not fit the shape (3, 4)": lambda: ops.einsum("i", A),
    "einsum: the result 'k' repeats a letter, or": lambda: ops.einsum("ij->k", A),
    "einsum: the shapes (3, 4) and (5,) do not fit": lambda: ops.einsum("ij,j", A, V),
    "conv2d: the input has 4 channels": lambda: ops.conv2d(IMAGE, W, groups=2),
    "conv2d: the bias has shape (5,)": lambda: ops.conv2d(IMAGE, W, V),
    "conv2d: stride is 0": lambda: ops.conv2d(IMAGE, W, stride=0),
    "conv2d: the window (3, 3) does not fit": lambda: ops.conv2d(IMAGE, W, dilation=3),
    "conv2d: padding is (1, 1, 1, 1)": lambda: ops.conv2d(IMAGE, W, padding=(1, 1, 1, 1)),
    "conv1d: the input has shape (1, 4, 5, 5)": lambda: ops.conv1d(IMAGE, W),
    "layer_norm: the shape (3, 4) does not end in (3,)": lambda: ops.layer_norm(A, 3),
    "group_norm: 4 channels do not divide into 3": lambda: ops.group_norm(IMAGE, 3),
    "interpolate: there must be either a size or": lambda: ops.interpolate(IMAGE),
    "the mask has shape (5,)": lambda: ops.scaled_dot_product_attention(A, A, A, V),
    "topk: k is 6, but the dimension has 5": lambda: ops.topk(V, 6),
    "slice_put: the tensor of values has shape (5,)": lambda: ops.slice_put(A, 0, V),
    "slice_put: the key holds a tensor": lambda: ops.slice_put(A, BYTES, 0),
    "slice_put: the key holds None": lambda: ops.slice_put(A, None, 0),
    "indexed_linear: an input of shape (3, 4)": lambda: ops.indexed_linear(A, A, BYTES),
    "(3,) and (2,) do not broadcast": lambda: ops.indexed_linear(A, A[None], BYTES),
    "im2col: the window (6, 6) does not fit": lambda: ops.im2col(IMAGE, 6),
    "window_partition: window_size is 0": lambda: ops.window_partition(IMAGE, 0),
    "window_unpartition: there are 6 windows": lambda: ops.window_unpartition(W, (8, 6)),
    "timestep_embedding: max_period is 0": lambda: ops.timestep_embedding(V, 4, 0),
    "relative_positions: the table has shape (3, 4)": lambda: ops.relative_positions(A, 3, 3),
    "the scores (3, 4) do not fit the biases": lambda: ops.add_relative_positions(A, V, V),
    "ssm_scan: dt has shape (3, 4)": lambda: ops.ssm_scan(IMAGE, A, A, IMAGE, IMAGE),
    "rwkv_wkv6: the size 'batch' differs among r": lambda: ops.rwkv_wkv6(W, W, W, IMAGE, 0),
    "rwkv_wkv7: the state has shape (5,)": lambda: ops.rwkv_wkv7(W, W, W, W, W, W, V),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_the_operator_and_quotes_the_line(message):
    with refused(tecc.ExpressionError, message, line="lambda:"):
        MISTAKES[message]()


def test_the_manual_mentions_every_operator():
    page = (ROOT / "docs" / "ops.md").read_text(encoding="utf-8")
    quoted = " ".join(re.findall(r"`([^`\n]+)`", page))
    assert set(ops.__all__) - set(re.findall(r"\w+", quoted)) == set()
