"""The scans of Mamba and RWKV, against loops over the tokens in float64."""

import numpy as np
import pytest

import tecc
from tecc import ops
from tests.ops.compare import agree, assert_close, declare
from tests.support import call, refused


def uniform(*shapes, dtype="float32"):
    rng = np.random.default_rng(len(shapes))
    return [rng.uniform(-0.5, 0.5, shape).astype(dtype) for shape in shapes]


def looped(step, sequences, state, like):
    """Return the outputs and the last state, where `step(state, *token)` gives one of each."""
    outputs, state = np.empty_like(like), state.astype("float64")
    for t in range(like.shape[1]):
        outputs[:, t], state = step(state, *(x[:, t].astype("float64") for x in sequences))
    return [outputs, state.astype(like.dtype)]


def mamba(x, dt, A, B, C, state):
    def step(S, x, dt, B, C):
        B, C = (np.repeat(y, x.shape[1] // y.shape[1], 1) for y in (B, C))
        S = S * np.exp(dt[..., None] * A)[:, :, None] + np.einsum("nh,nhf,nhs->nhfs", dt, x, B)
        return np.einsum("nhfs,nhs->nhf", S, C), S

    return looped(step, [x, dt, B, C], state, x)


def rwkv6(r, w, k, v, u, state):
    def step(S, r, w, k, v):
        kv = k[..., None] * v[..., None, :]
        return np.einsum("nhk,nhkv->nhv", r, S + u[..., None] * kv), w[..., None] * S + kv

    return looped(step, [r, w, k, v], state, v)


def rwkv7(r, w, k, v, a, b, state):
    def step(S, r, w, k, v, a, b):
        transition = w[..., None] * np.eye(w.shape[-1]) + a[..., None] * b[..., None, :]
        S = S @ transition + v[..., None] * k[..., None, :]
        return (S @ r[..., None])[..., 0], S

    return looped(step, [r, w, k, v, a, b], state, v)


def cases(t):
    """A batch of 2, with 6 heads. The states are 5 by 19 or 19 by 5."""
    x, dt, BC, S = (2, t, 6, 5), (2, t, 6), (2, t, 3, 19), (2, 6, 5, 19)
    key, one_group = (2, t, 6, 19), (2, t, 1, 19)
    return {
        "mamba-1": (ops.ssm_scan, mamba, [x, dt, (6, 19), one_group, one_group, S]),
        "mamba-2": (ops.ssm_scan, mamba, [x, dt, (6, 1), BC, BC, S]),
        "rwkv-6": (ops.rwkv_wkv6, rwkv6, [key, key, key, x, (6, 19), (2, 6, 19, 5)]),
        "rwkv-7": (ops.rwkv_wkv7, rwkv7, [key, key, key, x, key, key, S]),
    }


@pytest.mark.parametrize("name", cases(7))
def test_one_build_serves_every_number_of_tokens(name, target):
    operator, reference, shapes = cases(7)[name]
    inputs = list(declare(uniform(*shapes), symbolic=[7]))
    outputs = list(operator(*inputs))
    function = tecc.build(tecc.auto_schedule(outputs, target), [*inputs, *outputs], target)
    for tokens in (0, 1, 2, 7):
        arrays = uniform(*cases(tokens)[name][2])
        results = call(function, dict(zip(inputs, arrays, strict=True)), outputs)
        for got, expected in zip(results, reference(*arrays), strict=True):
            assert_close(got, expected)


@pytest.mark.parametrize("name", cases(7))
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_types_with_every_size_symbolic(name, dtype):
    operator, reference, shapes = cases(7)[name]
    arrays, target = uniform(*shapes, dtype=dtype), "llvm" if dtype == "float16" else None
    agree(operator, reference(*arrays), *arrays, symbolic=[2, 3, 5, 6, 7, 19], target=target)


@pytest.mark.parametrize("name", cases(7))
def test_the_state_starts_at_zero_by_default(name):
    operator, reference, shapes = cases(3)[name]
    *arrays, state = uniform(*shapes)
    agree(operator, reference(*arrays, np.zeros_like(state)), *arrays, target=None)


def test_symbolic_groups_are_checked_in_the_call():
    arrays = uniform((1, 2, 6, 5), (1, 2, 6), (6, 1), (1, 2, 4, 3), (1, 2, 4, 3))
    inputs = declare(arrays, symbolic=[4])
    with refused(tecc.ArgumentError, "6 heads do not divide into n4 groups"):
        tecc.evaluate(ops.ssm_scan(*inputs)[0], inputs)
