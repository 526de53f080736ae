"""Chooses which of PyTorch's own decompositions to apply."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, Final

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._prims_common import make_contiguous_strides_for
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from tecc.frontends.torch.backend.converters import CONVERTERS

_BEYOND_CORE: Final = (
    *("native_layer_norm", "native_group_norm", "native_batch_norm", "_native_batch_norm_legit"),
    *("_native_batch_norm_legit_no_training", "_native_batch_norm_legit_functional"),
    *("linalg_vector_norm", "addmv", "upsample_nearest2d"),
)


@cache
def decompositions() -> dict[Any, Any]:
    """Those to PyTorch's core operators, and those of the norms, whose parts then fuse.

    Random operators stay whole, so that a seed gives the numbers that it gives without tecc.
    """
    table = _core_aten_decompositions_post_autograd()
    table |= get_decompositions([getattr(torch.ops.aten, name) for name in _BEYOND_CORE])
    table[torch.ops.aten.as_strided.default] = _as_view
    return {
        operator: function
        for operator, function in table.items()
        if operator not in CONVERTERS and torch.Tag.nondeterministic_seeded not in operator.tags
    }


def _as_view(x: Any, shape: list[Any], strides: list[Any], offset: Any = None) -> Any:
    """The decomposition of group norm spells a plain reshape as `as_strided`."""
    given = [x.numel(), *x.stride(), *strides]
    plain = [math.prod(shape), *make_contiguous_strides_for(x.shape)]
    plain += make_contiguous_strides_for(shape)
    is_reshape = offset is None and statically_known_true(sym_eq(given, plain))
    return x.view(shape) if is_reshape else NotImplemented
