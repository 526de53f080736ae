"""The longer expressions in the table of ggml's operators mean what those operators do."""

import re

import numpy as np
import pytest

from tecc import ops
from tests.ops.compare import agree, normal
from tests.ops.test_recurrences import looped, uniform
from tests.support import ROOT, f32, i32

PAGE = (ROOT / "docs" / "ggml.md").read_text(encoding="utf-8")
ROWS = {x[1]: re.findall("`(.*?)`", x[2]) for x in re.finditer(r"^\| `(\w+)` \|(.*)", PAGE, re.M)}
A, B = normal(2, 3, 4), normal(3, 2, 4).reshape(2, 3, 4)


def holds(expressions, expected, **names):
    arrays = {name: x for name, x in names.items() if isinstance(x, np.ndarray)}

    def declared(*tensors):
        scope = {**vars(ops), "np": np, **names, **dict(zip(arrays, tensors, strict=True))}
        return eval(expressions, scope)

    agree(declared, expected, *arrays.values(), target=None)


def rows_set():
    result = A.copy()
    result[0, 2], result[1, 0] = B[:, 0]
    return result


LIMITED = np.minimum(A, 0.5)
CASES = {
    "ROUND": ({"a": f32([0.5, 2.5, -0.5, 0.49999997, -1.7])}, [1, 3, -1, 0, -2]),
    "SWIGLU_OAI": (
        {"alpha": 1.5, "limit": 0.5},
        LIMITED / (1 + np.exp(-1.5 * LIMITED)) * (B.clip(-0.5, 0.5) + 1),
    ),
    "SET_ROWS": ({"b": B[:, :1], "c": i32([[2], [0]])}, rows_set()),
    "DIAG": ({"a": A[:, :1]}, A[:, :1] * np.eye(4)),
    "DIAG_MASK_INF": ({"n_past": 1}, np.where(np.tri(3, 4, 1), A, -np.inf)),
    "REPEAT": ({"counts": (1, 2, 1)}, np.concatenate([A, A], 1)),
    "L2_NORM": ({"eps": 2.0}, A / np.linalg.norm(A, axis=-1, keepdims=True).clip(2)),
    "OUT_PROD": ({}, (B[..., None] * A[:, :, None]).sum(1)),
    "SSM_CONV": (
        {"b": B[0, :, :2]},
        (A[..., :3] * B[0, :, :1] + A[..., 1:] * B[0, :, 1:2]).swapaxes(1, 2),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_expression(name):
    names, expected = CASES[name]
    holds(ROWS[name][0], f32(expected), **{"a": A, "b": B, **names})


def test_gated_linear_attention():
    q, k, v, g, state = uniform(*[(2, 3, 2, 4)] * 4, (2, 2, 4, 4))

    def step(S, q, k, v, g):
        S = g[..., None] * S + k[..., None] * v[..., None, :]
        return np.einsum("nhk,nhkv->nhv", q / 2, S), S

    scan, rest = ROWS["GATED_LINEAR_ATTN"]
    expected = looped(step, [q, k, v, g], state, v)
    holds(f"{scan}[0] + {rest}, {scan}[1]", expected, q=q, k=k, v=v, g=g, state=state, scale=0.5)


def test_gated_delta_net():
    q, k, v, g, beta, state = uniform(*[(2, 3, 2, 4)] * 3, *[(2, 3, 2, 1)] * 2, (2, 2, 4, 4))

    def step(S, q, k, v, g, beta):
        S = S * np.exp(g)[..., None]
        error = beta * (v - np.einsum("nhvk,nhk->nhv", S, k))
        S = S + error[..., None] * k[..., None, :]
        return np.einsum("nhvk,nhk->nhv", S, q / 2), S

    scan, _, decay, _ = ROWS["GATED_DELTA_NET"]
    expected = looped(step, [q, k, v, g, beta], state, v)
    names = {"q": q, "k": k, "v": v, "g": g, "beta": beta, "state": state}
    holds(f"(lambda w: {scan})({decay})", expected, scale=0.5, **names)
