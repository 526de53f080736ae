"""topi's references, in NumPy alone."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tecc.compat.topi import get_pad_tuple, pair


def conv2d_nchw_python(a_np: Any, w_np: Any, stride: Any, padding: Any, groups: int = 1) -> Any:
    top, left, bottom, right = get_pad_tuple(padding, w_np.shape[2:])
    padded = np.pad(a_np.astype("float64"), [(0, 0), (0, 0), (top, bottom), (left, right)])
    down, across = pair(stride)
    windows = sliding_window_view(padded, w_np.shape[2:], (2, 3))
    parts = [
        np.einsum("nchwrs,kcrs->nkhw", x[:, :, ::down, ::across], w, optimize=True)
        for x, w in zip(np.split(windows, groups, 1), np.split(w_np, groups), strict=True)
    ]
    result = np.concatenate(parts, 1)
    return result.astype(a_np.dtype) if a_np.dtype.kind == "f" else result


def conv2d_nhwc_python(a_np: Any, w_np: Any, stride: Any, padding: Any, groups: int = 1) -> Any:
    data, weight = a_np.transpose(0, 3, 1, 2), w_np.transpose(3, 2, 0, 1)
    return conv2d_nchw_python(data, weight, stride, padding, groups).transpose(0, 2, 3, 1)


def conv2d_hwcn_python(a_np: Any, w_np: Any, stride: Any, padding: Any) -> Any:
    result = conv2d_nhwc_python(a_np.transpose(3, 0, 1, 2), w_np, stride, padding)
    return result.transpose(1, 2, 3, 0)


def log_softmax_python(a_np: Any, axis: int = 1) -> Any:
    shifted = a_np - a_np.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax_python(a_np: Any, axis: int = 1) -> Any:
    return np.exp(log_softmax_python(a_np, axis))


def dilate_python(input_np: Any, strides: Any, dilation_value: float = 0.0) -> Any:
    shape = [(size - 1) * step + 1 for size, step in zip(input_np.shape, strides, strict=True)]
    result = np.full(shape, dilation_value, input_np.dtype)
    result[tuple(slice(None, None, step) for step in strides)] = input_np
    return result
