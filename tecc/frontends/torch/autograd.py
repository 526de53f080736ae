"""Gives PyTorch's autograd the derived backward program of a `tecc.jit` function."""

from __future__ import annotations

from typing import Any, Final

import torch
from torch import Tensor

from tecc.model.backward import Split


class TeccJit(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, split: Split, *args: Any) -> Any:
        results = split.forward(*args)
        kept = list(map((args + results).__getitem__, split.kept))
        context.split, context.others = split, {}
        for place, x in enumerate(kept):
            if not isinstance(x, Tensor):
                context.others[place], kept[place] = x, None
        context.save_for_backward(*kept)
        return results[: split.outputs]

    @staticmethod
    def backward(context: Any, *heads: Any) -> Any:
        split: Split = context.split
        args = [*context.saved_tensors, *map(heads.__getitem__, split.floats)]
        for place, x in context.others.items():
            args[place] = x
        if torch.is_grad_enabled():  # Then this gradient may be differentiated in turn.
            wanted = tuple(isinstance(x, Tensor) and x.requires_grad for x in args)
            found = iter(record(split.backward.split(wanted), *args))
        else:
            found = iter(split.backward.run(*args))
        return None, *[next(found) if is_wanted else None for is_wanted in split.wanted]


record: Final = super(torch.autograd.Function, TeccJit).apply
"""`TeccJit.apply`, less its slow preparations for `torch.func`, whose tensors `jit` refuses."""
