"""Holds gradients to finite differences and to PyTorch."""

import numpy as np
import torch

import tecc
from tests.ops.compare import declare, normal


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def floats(inputs):
    return [x for x in inputs if "float" in x.dtype]


def with_head(function, arrays, symbolic=()):
    """Return the inputs with a random head among them, the output, and its gradients."""
    inputs = declare(arrays, symbolic)
    output = function(*inputs)
    wanted, shape = floats(inputs), tecc.evaluate(output, inputs).shape
    head = tecc.placeholder(output.shape, output.dtype, "head")
    inputs[head] = normal(*shape, dtype=output.dtype)
    return inputs, output, tecc.gradient(output, wanted, head)


def assert_slopes(output, weights, gradients, wanted, inputs):
    """Compare with central differences of `sum(output * weights)`, along a random direction."""
    for number, (x, got) in enumerate(zip(wanted, tecc.evaluate(gradients, inputs), strict=True)):
        assert (got.shape, got.dtype) == (inputs[x].shape, inputs[x].dtype)
        step = 1e-6 * noise(*got.shape, seed=number + 1)
        ends = [tecc.evaluate(output, {**inputs, x: inputs[x] + s}) for s in (step, -step)]
        slope = np.sum((ends[0] - ends[1]) * weights) / 2e-6
        np.testing.assert_allclose(np.sum(got * step) / 1e-6, slope, rtol=1e-5, atol=1e-6)


def check(function, *arrays, symbolic=(), peer=None, twice=True):
    """Check the first and the second derivatives of a function of float64 arrays."""
    inputs, output, gradients = with_head(function, arrays, symbolic)
    *wanted, head = floats(inputs)
    assert_slopes(output, inputs[head], gradients, wanted, inputs)
    if peer:
        assert_like_torch(peer, arrays, inputs[head], tecc.evaluate([output, *gradients], inputs))
    for first in gradients[:2] if twice else ():
        weights = tecc.placeholder(first.shape, first.dtype, "weights")
        more = {**inputs, weights: noise(*tecc.evaluate(first, inputs).shape, seed=9)}
        seconds = tecc.gradient(first, [*wanted, head], weights)
        assert_slopes(first, more[weights], seconds, [*wanted, head], more)
    return inputs, gradients


def assert_like_torch(peer, arrays, head, results):
    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    output, wanted = peer(*tensors), [x for x in tensors if x.requires_grad]
    expected = torch.autograd.grad(output, wanted, torch.tensor(head), materialize_grads=True)
    for got, theirs in zip(results, [output, *expected], strict=True):
        np.testing.assert_allclose(got, theirs.detach().numpy(), rtol=1e-7, atol=1e-10)
