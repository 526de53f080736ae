"""Gives PyTorch's autograd the derived backward program of a `tecc.jit` function."""

from __future__ import annotations

from typing import Any

import torch

from tecc.model.backward import Split


def record(split: Split, *args: Any) -> Any:
    return TeccJit.apply(split, *args)


class TeccJit(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, split: Split, *args: Any) -> Any:
        results = split.forward(*args)
        every = (*args, *results)
        kept = [every[number] for number in split.kept]
        context.split = split
        context.others = [None if isinstance(x, torch.Tensor) else x for x in kept]
        context.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in kept])
        return results[: split.outputs]

    @staticmethod
    def backward(context: Any, *heads: Any) -> Any:
        split: Split = context.split
        pairs = zip(context.saved_tensors, context.others, strict=True)
        args = [other if tensor is None else tensor for tensor, other in pairs]
        args += [heads[number] for number in split.floats]
        if torch.is_grad_enabled():  # Then this gradient may be differentiated in turn.
            wanted = tuple(isinstance(x, torch.Tensor) and x.requires_grad for x in args)
            found = iter(record(split.backward.split(wanted), *args))
        else:
            found = iter(split.backward.run(*args))
        return None, *[next(found) if is_wanted else None for is_wanted in split.wanted]
