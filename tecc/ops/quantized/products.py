"""Products with panels of weights. For quantised ones, the activations are rounded to 8 bits."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.axis import reduce_axis
from tecc.lang.tensor import Tensor
from tecc.lang.whole.operation import stage
from tecc.ops.quantized.formats import Codes, multipliers
from tecc.ops.quantized.panels import Panels


class _Rounded(NamedTuple):
    """Activations in groups, each as `step * code`."""

    codes: Tensor
    steps: Tensor
    sums: Callable[[int], Tensor]
    """Gives the sum of each group's codes, times a number."""


def products(x: Tensor, *matrices: Panels) -> list[Tensor]:
    """Return `x @ w.T` for each matrix. They share the rounding of `x`, which is float32."""
    rounded = cache(lambda group: _rounded(x, group))
    return [
        _with_codes(rounded(w.kind.group), w, w.kind) if isinstance(w.kind, Codes) else _plain(x, w)
        for w in matrices
    ]


def _plain(x: Tensor, w: Panels) -> Tensor:
    k = reduce_axis((0, w.columns), "k")
    shape = (*x.shape[:-1], w.rows)
    return stage(shape, lambda *i: reducers.sum(x(*i[:-1], k) * w.element(i[-1], k), k), "product")


def _rounded(x: Tensor, group: int) -> _Rounded:
    shape = (*x.shape[:-1], x.shape[-1] // group)
    t, u = reduce_axis((0, group), "t"), reduce_axis((0, group), "t")

    def item(*index: Any) -> Any:
        return x(*index[:-2], index[-2] * group + index[-1])

    def code(*index: Any) -> Any:
        # A group of zeros gives NaN here, and the cast makes that 0.
        return scalar.round(item(*index) / steps(*index[:-1])).astype("int8")

    def magnitude(*index: Any) -> Any:
        """As integers, magnitudes keep their order with NaN highest, and compare faster."""
        return reducers.max(scalar.reinterpret("int32", abs(item(*index, t))), t)

    peaks = stage(shape, magnitude, "rounded.peaks")
    steps = stage(shape, lambda *i: scalar.reinterpret("float32", peaks(*i)) / 127, "rounded.steps")
    codes = stage((*shape, group), code, "rounded.codes")

    @cache
    def sums(times: int) -> Tensor:
        def total(*index: Any) -> Any:
            return reducers.sum(codes(*index, u).astype("int32") * times, u)

        return stage(shape, total, "rounded.sums")

    return _Rounded(codes, steps, sums)


def _with_codes(x: _Rounded, w: Panels, kind: Codes) -> Tensor:
    """A group is summed in integers, with its terms written out, and then scaled once.

    The weights' zero and minimum are the same all over a group, so they need only its sum.
    """
    g = reduce_axis((0, x.steps.shape[-1]), "group")

    def total(*index: Any) -> Any:
        at, row = (*index[:-1], g), index[-1]
        terms = [
            w.code(row, g, t).astype("int32") * x.codes(*at, t).astype("int32")
            for t in range(kind.group)
        ]
        terms += [x.sums(-kind.zero)(*at)] if kind.zero else []
        dot = sum(terms[1:], terms[0]).astype("float32")
        scale, *minimum = multipliers(*w.scales(row, g))
        if minimum:
            scaled = dot * scale - x.sums(1)(*at).astype("float32") * minimum[0]
            return reducers.sum(scaled * x.steps(*at), g)
        return reducers.sum(dot * (scale * x.steps(*at)), g)

    return stage((*x.steps.shape[:-1], w.rows), total, "product")
