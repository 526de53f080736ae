"""Problems of other kinds than those that the automatic scheduler's estimates were fitted to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import tecc
from benchmarks.contest import Problem
from benchmarks.problems import product
from tecc import ops

Shapes = Sequence[tuple[int, ...]]


def _ints(name: str, *values: int) -> str:
    return f"{name} = Constant<value_ints = {list(values)}>() "


def _as_in_numpy(name: str, shapes: Shapes, formula: Callable[..., Any], onnx: str) -> Problem:
    """`formula` takes `tecc.ops`, NumPy or PyTorch, and then the inputs."""
    return Problem(
        name,
        shapes,
        lambda *x: formula(ops, *x),
        lambda *x, out: np.copyto(out, formula(np, *x)),
        lambda torch, *x: formula(torch, *x).contiguous(),
        onnx,
    )


def _as_in_torch(name: str, shapes: Shapes, formula: Callable[..., Any], onnx: str) -> Problem:
    """`formula` takes `tecc.ops` or `torch.nn.functional`, and then the inputs."""

    def evaluated(*arrays: Any, out: Any) -> None:
        inputs = {tecc.placeholder(x.shape, x.dtype): x for x in arrays}
        np.copyto(out, tecc.evaluate(formula(ops, *inputs), inputs))

    return Problem(
        name,
        shapes,
        lambda *x: formula(ops, *x),
        evaluated,
        lambda torch, *x: formula(torch.nn.functional, *x),
        onnx,
        numpy_competes=False,
    )


def problems() -> Iterator[Problem]:
    yield product(64, 64, 50_000, "TN")
    yield product(7, 1000, 1000, "NT")
    yield _as_in_numpy(
        "transpose 1500 x 2001", [(1500, 2001)], lambda _, x: x.T, "y = Transpose(x0)"
    )
    yield _as_in_numpy(
        "column variances 20000 x 100",
        [(20_000, 100)],
        lambda xp, x: xp.mean((x - xp.mean(x, 0)) ** 2, 0),
        _ints("rows", 0) + "m = ReduceMean(x0, rows) d = Sub(x0, m) s = Mul(d, d) "
        "y = ReduceMean<keepdims = 0>(s, rows)",
    )
    yield _as_in_numpy(
        "L1 distances 500 x 700 x 48",
        [(500, 1, 48), (700, 48)],
        lambda xp, a, b: xp.sum(abs(a - b), 2),
        _ints("last", 2) + "d = Sub(x0, x1) y = ReduceL1<keepdims = 0>(d, last)",
    )
    yield _as_in_numpy(
        "contraction abcd,dbe->aec, each 32",
        [(32,) * 4, (32,) * 3],
        lambda xp, a, b: xp.einsum("abcd,dbe->aec", a, b),
        'y = Einsum<equation = "abcd,dbe->aec">(x0, x1)',
    )
    yield _as_in_torch(
        "two layers with GELU, 200 x 256 x 1024",
        [(200, 256), (1024, 256), (256, 1024)],
        lambda f, x, a, b: f.linear(f.gelu(f.linear(x, a)), b),
        "h = Gemm<transB = 1>(x0, x1) g = Gelu(h) y = Gemm<transB = 1>(g, x2)",
    )
    yield _as_in_torch(
        "conv1d 7 dilated by 3, 48 channels, 4000",
        [(1, 48, 4000), (48, 48, 7)],
        lambda f, x, w: f.conv1d(x, w, dilation=3),
        "y = Conv<dilations = [3]>(x0, x1)",
    )
    yield _as_in_torch(
        "transposed conv 4x4/2, 64 to 32 channels, 32x32",
        [(1, 64, 32, 32), (64, 32, 4, 4)],
        lambda f, x, w: f.conv_transpose2d(x, w, stride=2, padding=1),
        "y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(x0, x1)",
    )
    yield _as_in_torch(
        "max pool 3x3/2, 64 channels, 112x112",
        [(1, 64, 112, 112)],
        lambda f, x: f.max_pool2d(x, 3, 2, 1),
        "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x0)",
    )
    yield _as_in_torch(
        "bilinear resize, 3 x 480 x 640 to 224 x 224",
        [(1, 3, 480, 640)],
        lambda f, x: f.interpolate(x, (224, 224), mode="bilinear"),
        _ints("size", 1, 3, 224, 224) + 'y = Resize<mode = "linear">(x0, , , size)',
    )._replace(slack=10)  # The peers round each position to float32.
    yield _as_in_torch(
        "group norm with SiLU, 320 x 64 x 64",
        [(1, 320, 64, 64), (320,), (320,)],
        lambda f, x, w, b: f.silu(f.group_norm(x, 32, w, b)),
        "n = GroupNormalization<num_groups = 32>(x0, x1, x2) s = Sigmoid(n) y = Mul(n, s)",
    )
    yield _as_in_torch(
        "log softmax over 21 classes, 256 x 256",
        [(1, 21, 256, 256)],
        lambda f, x: f.log_softmax(x, 1),
        "y = LogSoftmax<axis = 1>(x0)",
    )
