"""Runs a function with and without the back end, and compares all that a user could see."""

import copy

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import tecc
from tecc.frontends.torch.backend import compile as back_end
from tecc.frontends.torch.backend.importer import import_subgraph
from tecc.frontends.torch.backend.sizes import evaluated
from tecc.frontends.torch.backend.subgraph import DTYPES


class Compiled:
    """Keeps the report."""

    def __init__(self, function, **options):
        self.reports = []
        report = {"report": self.reports.append}
        self.function = torch.compile(function, backend=back_end.backend, options=report, **options)

    def __call__(self, *args):
        return self.function(*args)

    def lines(self, start):
        lines = (line.strip() for text in self.reports for line in text.splitlines())
        return [line for line in lines if line.startswith(start)]

    @property
    def is_whole(self):
        return self.lines("region") and not self.lines(("left", "PyTorch takes over"))


class Evaluated:
    """Stands in for a `Kernel`, with `tecc.evaluate` in place of compiled code."""

    def __init__(self, subgraph):
        self.subgraph, self.graph = subgraph, import_subgraph(subgraph)

    def __call__(self, sizes, tensors):
        subgraph, graph = self.subgraph, self.graph
        arrays = [np.empty((size, 0), bool) for size in sizes]
        arrays += map(_array, tensors, subgraph.inputs)
        outputs = [tecc.compute(x.shape, x.__call__) for x in graph.outputs.values()]
        results = tecc.evaluate(outputs, dict(zip(graph.inputs.values(), arrays, strict=True)))
        symbols = dict(zip(subgraph.symbols, sizes, strict=True))
        return [
            _tensor(*pair, symbols)
            for pair in zip(results, subgraph.forms_of_outputs(), strict=True)
        ]


def _array(tensor, form):
    plain = tensor.detach().permute(form.order)
    wide = plain.float() if plain.dtype is torch.bfloat16 else plain
    return np.array(wide.numpy(), DTYPES[form.dtype].numpy, order="C")


def _tensor(array, form, symbols):
    shape, strides = ([evaluated(x, symbols) for x in each] for each in (form.shape, form.strides))
    result = torch.empty_strided(shape, strides, dtype=form.dtype)
    target = result.permute(form.order)
    assert (array.shape, array.dtype) == (target.shape, DTYPES[form.dtype].numpy)
    target.copy_(torch.tensor(array.astype("float32") if form.dtype is torch.bfloat16 else array))
    return result


def floats(*shape, dtype=torch.float32, grad=False):
    generator = torch.Generator().manual_seed(sum(shape) + floats.count)
    floats.count += 1
    return torch.randn(shape, generator=generator).to(dtype).requires_grad_(grad)


floats.count = 0


def outcome(function, args):
    """Return the results, the arguments afterwards, and the gradients of a weighted sum."""
    args = copy.deepcopy(args)
    torch.manual_seed(0)
    results = tree_leaves(function(*args))
    gradients = []
    if tracked := [x for x in results if x.requires_grad]:
        weighted = sum((x * torch.linspace(-1, 2, x.numel()).view(x.shape)).sum() for x in tracked)
        wanted = [x for x in args if isinstance(x, torch.Tensor) and x.requires_grad]
        gradients = torch.autograd.grad(weighted, wanted)
    return {"results": results, "arguments": args, "gradients": gradients}


def assert_alike(function, compiled, *args, tolerance=2e-5):
    expected, got = outcome(function, args), outcome(compiled, args)
    torch.testing.assert_close(got, expected, equal_nan=True, atol=tolerance, rtol=tolerance)
    return got["results"], expected["results"]
