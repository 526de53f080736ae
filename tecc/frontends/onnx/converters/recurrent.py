"""Recurrent layers. One product serves the inputs of all steps, and a scan does the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

from tecc import ops
from tecc.frontends.onnx.converters.table import register
from tecc.frontends.onnx.refusals import supported
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.axis import reduce_axis
from tecc.lang.declare import placeholder
from tecc.lang.scan import scan
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import converted
from tecc.lang.whole.operation import stage
from tecc.lang.whole.promotion import type_of, working_type
from tecc.lang.whole.sizes import integer, shape_of

Element = Callable[[Any, Any, Any], Any]
"""A value at a step, a sample and a hidden unit."""

_ACTIVATIONS: Final[dict[str, Callable[[Any], Any]]] = {
    "Sigmoid": scalar.sigmoid,
    "Tanh": scalar.tanh,
    "Relu": lambda x: reducers.max(x, 0),
}


class _Pass:
    """One direction of a layer. Row `t` of a state is its value after `t` steps."""

    def __init__(self, x: Tensor, w: Tensor, r: Tensor, bias: Any, states: int) -> None:
        (steps, batch, _), (rows, width) = shape_of(x), shape_of(r)
        self.r, self.width, self.shape = r, integer(width, "the hidden size"), (steps + 1, batch)
        self.inputs = ops.linear(x, w, None if bias is None else bias[:rows])
        self.bias = None if bias is None else bias[rows:]
        self.states = [placeholder((*self.shape, width), x.dtype, "state") for _ in range(states)]

    def stage(self, element: Element, name: str) -> Tensor:
        return stage((*self.shape, self.width), element, name)

    def previous(self, number: int) -> Element:
        return lambda t, n, j: self.states[number](t - 1, n, j)

    def given(self, gate: int) -> Element:
        return lambda t, n, j: self.inputs(t - 1, n, gate * self.width + j)

    def fed_back(self, gate: int, state: Element) -> Element:
        k, first = reduce_axis((0, self.width), "k"), gate * self.width
        total = self.stage(
            lambda t, n, j: reducers.sum(state(t, n, k) * self.r(first + j, k), k), "recurrence"
        )
        bias = self.bias
        return total if bias is None else lambda *i: total(*i) + bias(first + i[2])

    def gate(self, gate: int, state: Element | None = None) -> Element:
        given, fed_back = self.given(gate), self.fed_back(gate, state or self.previous(0))
        return lambda *i: given(*i) + fed_back(*i)


def _plain(one: _Pass, activations: Any, peepholes: Any, resets_late: int) -> list[Element]:
    (f,), gate = activations, one.gate(0)
    return [lambda *i: f(gate(*i))]


def _gated(one: _Pass, activations: Any, peepholes: Any, resets_late: int) -> list[Element]:
    (f, g), old, update, reset = activations, one.previous(0), one.gate(0), one.gate(1)
    if resets_late:
        given, fed_back = one.given(2), one.fed_back(2, old)
        candidate = one.stage(lambda *i: given(*i) + f(reset(*i)) * fed_back(*i), "gru.candidate")
    else:
        gate = one.gate(2, one.stage(lambda *i: f(reset(*i)) * old(*i), "gru.reset"))
        candidate = one.stage(gate, "gru.candidate")
    return [lambda *i: (1 - f(update(*i))) * g(candidate(*i)) + f(update(*i)) * old(*i)]


def _long_memory(one: _Pass, activations: Any, peepholes: Any, resets_late: int) -> list[Element]:
    (f, g, h), gates, old = activations, [one.gate(k) for k in range(4)], one.previous(1)

    def opening(k: int, cell: Element, *i: Any) -> Any:
        x = gates[k](*i)
        return f(x if peepholes is None else x + peepholes(k * one.width + i[2]) * cell(*i))

    cell = one.stage(
        lambda *i: opening(2, old, *i) * old(*i) + opening(0, old, *i) * g(gates[3](*i)),
        "lstm.cell",
    )
    return [lambda *i: opening(1, cell, *i) * h(cell(*i)), cell]


def _in_order(x: Tensor, lengths: Tensor | None, is_reverse: bool) -> Tensor:
    """Reverse each sequence if asked, and give zeros past its end."""
    if lengths is None:
        return ops.flip(x, 0) if is_reverse else x

    def value(t: Any, n: Any, j: Any) -> Any:
        item = x(lengths(n) - 1 - t if is_reverse else t, n, j)
        return scalar.if_then_else(t < lengths(n), item, 0)

    return stage(x.shape, value, "sequence")


def _scanned(one: _Pass, new: list[Element], firsts: list[Any], lengths: Any) -> list[Tensor]:
    def update(number: int, t: Any, n: Any, j: Any) -> Any:
        is_running = True if lengths is None else t <= lengths(n)
        return scalar.if_then_else(is_running, new[number](t, n, j), one.previous(number)(t, n, j))

    shape, dtype = (1, one.shape[1], one.width), one.states[0].dtype
    inits = [ops.full(shape, 0, dtype) if x is None else ops.reshape(x, shape) for x in firsts]
    updates = [one.stage(partial(update, number), "step") for number in range(len(new))]
    result = scan(inits, updates, one.states)
    return result if isinstance(result, list) else [result]


def _layer(
    cell: Callable[..., list[Element]],
    defaults: Sequence[str],
    *inputs: Any,
    direction: str,
    hidden_size: int = 0,
    layout: int = 0,
    activations: Sequence[str] = (),
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> list[Tensor]:
    supported(not input_forget, "input_forget")
    for name in activations:
        supported(name in _ACTIVATIONS, f"the activation {name}")
    dtype, count = type_of(inputs[0]), 1 + (cell is _long_memory)
    wide: list[Any] = [x and converted(x, working_type(type_of(x))) for x in inputs]
    x, w, r, bias, lengths, *firsts, peepholes = wide + [None] * (8 - len(wide))
    if layout:
        x, *firsts = (one and ops.swapaxes(one, 0, 1) for one in (x, *firsts))
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    names, passes = iter(activations or [*defaults] * 2), []
    for d, is_reverse in enumerate(ways):
        own_bias, own_peepholes, *starts = (p and p[d] for p in (bias, peepholes, *firsts[:count]))
        one = _Pass(_in_order(x, lengths, is_reverse), w[d], r[d], own_bias, count)
        functions = [_ACTIVATIONS[next(names, "")] for _ in defaults]
        new = cell(one, functions, own_peepholes, linear_before_reset)
        states = _scanned(one, new, starts, lengths)
        passes.append([_in_order(states[0][1:], lengths, is_reverse), *(y[-1] for y in states)])
    every, *lasts = zip(*passes, strict=True)
    y, ends = ops.stack(every, 1), [ops.stack(last, layout) for last in lasts]
    return [
        converted(one, dtype) for one in (ops.transpose(y, (2, 0, 1, 3)) if layout else y, *ends)
    ]


register(
    {
        "RNN": partial(_layer, _plain, ["Tanh"]),
        "GRU": partial(_layer, _gated, ["Sigmoid", "Tanh"]),
        "LSTM": partial(_layer, _long_memory, ["Sigmoid", "Tanh", "Tanh"]),
    }
)
