"""`cross_entropy` and `adamw`. The gradient of the first is tested with those of all operators."""

import numpy as np
import pytest
import torch

import tecc
from tecc import ops
from tests.ops.compare import agree, normal
from tests.support import refused


@pytest.mark.parametrize("settings", [{}, {"lr": 0.1, "betas": (0.0, 0.5), "weight_decay": 0.3}])
@pytest.mark.parametrize("kind", [int, np.float32, np.array])
def test_adamw_follows_pytorch(settings, kind):
    theirs = torch.tensor(ours := normal(3, 5), requires_grad=True)
    optimizer, moments = torch.optim.AdamW([theirs], **settings), [np.zeros_like(ours)] * 2
    step = tecc.jit(lambda *args: ops.adamw(*args, **settings))
    for number in (1, 2, 3):
        theirs.grad = torch.tensor(gradient := normal(number, 3, 5)[-1])
        optimizer.step()
        ours, *moments = step(ours, gradient, *moments, kind(number))
    state = optimizer.state[theirs]
    expected = [theirs.detach(), state["exp_avg"], state["exp_avg_sq"]]
    np.testing.assert_allclose([ours, *moments], np.stack(expected), rtol=2e-6, atol=2e-7)


def test_adamw_keeps_the_type_of_each_tensor():
    half, full = tecc.placeholder((2,), "bfloat16"), tecc.placeholder((2,))
    assert [x.dtype for x in ops.adamw(half, half, full, full, 1)] == ["bfloat16", *["float32"] * 2]


def test_cross_entropy_of_extreme_scores():
    scores = np.float32([[1000, 0, -np.inf], [-1000, -1000, -1000], [np.nan, 0, 0], [np.nan, 0, 0]])
    expected = np.float32([1000, np.log(3), np.nan, 0])
    labels = np.int32([1, 2, 1, -100])
    agree(lambda x, y: ops.cross_entropy(x, y, reduction="none"), expected, scores, labels)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_class_out_of_range(label):
    with pytest.raises(tecc.BoundsError):
        tecc.jit(ops.cross_entropy)(normal(2, 3), np.array([0, label]))


X, LABELS = tecc.placeholder((2, 3)), tecc.placeholder((2,), "int64")


@pytest.mark.parametrize(
    ("mistake", "problem"),
    [
        (lambda: ops.cross_entropy(X.T, LABELS), "the target has shape (2,), and the input (3, 2)"),
        (lambda: ops.cross_entropy(X, LABELS * 1.0), "the target has shape (2,)"),
        (lambda: ops.cross_entropy(X, LABELS > 0), "the target is bool"),
        (lambda: ops.cross_entropy(X, LABELS, LABELS), "there are 3 channels"),
        (lambda: ops.cross_entropy(X, LABELS, reduction="max"), "no reduction 'max'"),
        (lambda: ops.cross_entropy(X, LABELS, label_smoothing=2), "label_smoothing is 2"),
        (lambda: ops.adamw(X, X.T, X, X, 1), "grad has shape (3, 2)"),
        (lambda: ops.adamw(*[LABELS] * 4, 1), "param is int64"),
        (lambda: ops.adamw(X, X, X, X, 0), "step is 0"),
        (lambda: ops.adamw(X, X, X, X, 1, lr=X), "not one number"),
        (lambda: ops.adamw(X, X, X, X, 1, betas=0.9), "betas is 0.9"),
    ],
)
def test_mistakes(mistake, problem):
    with refused(tecc.ExpressionError, problem):
        mistake()
