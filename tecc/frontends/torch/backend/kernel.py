"""Compiles a subgraph, and calls it on PyTorch's tensors where they lie.

Weights are inputs like any other, so no change to one can leave a stale copy behind.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, Final, NamedTuple

import torch

from tecc.errors import ArgumentError
from tecc.frontends.torch.backend.importer import import_subgraph
from tecc.frontends.torch.backend.sizes import evaluated
from tecc.frontends.torch.backend.subgraph import DTYPES, Form, Subgraph
from tecc.frontends.torch.threads import pytorch_threads
from tecc.model.making import Options, remembered
from tecc.runtime.bare import BareCall
from tecc.runtime.cpu import function_behind
from tecc.runtime.dlpack import CPU, Descriptor, dense_strides, type_code

_MOST_SHAPES: Final = 256


class _Layout(NamedTuple):
    """A tensor's form, for the sizes of one call."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any


class _Plan(NamedTuple):
    inputs: list[_Layout]
    outputs: list[_Layout]
    run: BareCall


class Kernel:
    def __init__(self, subgraph: Subgraph) -> None:
        self.subgraph = subgraph
        identity = f"PyTorch {torch.__version__} {subgraph!r}"
        found = remembered(lambda: identity, lambda: import_subgraph(subgraph), Options())
        self._function = function_behind(found.load().module.entry_func)
        self._plan = lru_cache(_MOST_SHAPES)(self._new_plan)

    def __call__(self, sizes: tuple[int, ...], tensors: Sequence[Any]) -> list[Any]:
        """Raise a `TeccError` if the arguments are not what the graph said they would be."""
        plan = self._plan(sizes)
        inputs = list(map(_as_planned, tensors, plan.inputs))
        outputs = [torch.empty_strided(n, s, dtype=t, device="cpu") for n, s, t in plan.outputs]
        with pytorch_threads():
            plan.run([0] * len(sizes) + [x.data_ptr() for x in inputs + outputs])
        return outputs

    def _new_plan(self, sizes: tuple[int, ...]) -> _Plan:
        if min(sizes, default=0) < 0:
            raise ArgumentError(f"an integer is {min(sizes)}", "pass one that is 0 or more")
        symbols = dict(zip(self.subgraph.symbols, sizes, strict=True))
        value = cache(lambda formula: evaluated(formula, symbols))
        forms = [*self.subgraph.inputs, *self.subgraph.forms_of_outputs()]
        layouts = [_layout(form, value) for form in forms]
        arrays = [_descriptor(_Layout((n, 0), (0, 1), torch.bool), (0, 1)) for n in sizes]
        arrays += map(_descriptor, layouts, [form.order for form in forms])
        count = len(self.subgraph.inputs)
        return _Plan(layouts[:count], layouts[count:], BareCall(self._function, arrays))


def _layout(form: Form, value: Callable[[Any], int]) -> _Layout:
    shape = tuple(map(value, form.shape))
    if form.strides is not None:
        return _Layout(shape, tuple(map(value, form.strides)), form.dtype)
    strides = dict(zip(form.order, dense_strides([shape[d] for d in form.order]), strict=True))
    return _Layout(shape, tuple(strides[d] for d in range(len(shape))), form.dtype)


def _descriptor(layout: _Layout, order: Sequence[int]) -> Descriptor:
    shape, strides = (tuple(each[d] for d in order) for each in layout[:2])
    return Descriptor(CPU, 0, type_code(DTYPES[layout.dtype]), shape, strides, 0, True)


def _as_planned(x: Any, layout: _Layout) -> Any:
    """Compiled code sees only addresses, so this is the check that keeps it inside the arrays."""
    if (x.shape, x.stride(), x.dtype) == layout and x.is_cpu and not x.is_neg():
        return x
    if (x.shape, x.dtype) != (layout.shape, layout.dtype) or not x.is_cpu:
        problem = f"a tensor is {x.dtype} of shape {tuple(x.shape)} on {x.device}"
        raise ArgumentError(problem, f"pass {layout.dtype} of shape {layout.shape} on the CPU")
    return torch.empty_strided(*layout[:2], dtype=x.dtype, device="cpu").copy_(x)
