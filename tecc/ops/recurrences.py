"""The recurrences of Mamba and RWKV, in which each head keeps a matrix as its state."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tecc.ir.dtypes import DType
from tecc.lang import functions as scalar
from tecc.lang import reducers
from tecc.lang.declare import placeholder
from tecc.lang.expression import convert
from tecc.lang.scan import scan
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import agreed, as_tensor, element, require_broadcasts
from tecc.lang.whole.contraction import axes_over, reduced
from tecc.lang.whole.operation import in_bounds, operation, require, stage
from tecc.lang.whole.promotion import Operand, float_type, typed, working_type
from tecc.lang.whole.sizes import Shape, Size, same, shape_of, size

Reader = Callable[..., Any]


class _Recurrence:
    """A scan whose row `t` holds the state after `t` tokens, and the output for the last of them.

    The functions that it takes and gives have the subscripts (token, batch, head, ...).
    """

    def __init__(self, name: str, tokens: Size, state: Shape, dtype: DType) -> None:
        self.name, self.tokens, self.shape, self.dtype = name, tokens, state, dtype
        self.working = working_type(dtype)
        self.rows = size(tokens + 1)
        self.states = placeholder((self.rows, *state), str(self.working), f"{name}.states")

    def sequence(self, x: Tensor) -> Reader:
        """Read an input of shape (batch, tokens, heads, ...)."""
        return lambda t, n, *rest: x(n, t, *rest).cast(self.working)

    def before(self, t: Any, *index: Any) -> Any:
        """Read the state that token `t` finds."""
        return self.states(t, *index)

    def each_token(self, name: str, shape: Shape, value: Reader) -> Tensor:
        """Declare a compute of the step. Token `t` is its row `t + 1`."""
        return stage((self.rows, *shape), lambda t, *i: value(t - 1, *i), f"{self.name}.{name}")

    def run(self, initial: Operand, update: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs, with the batch first again, and the last state."""
        start = as_tensor(initial)
        require_broadcasts(start, self.shape, "the state")
        batch, *rest = shape_of(output)[1:]
        name, working = self.name, self.working
        inits = [
            stage((1, *self.shape), lambda _, *i: element(start, i).cast(working), f"{name}.start"),
            stage((1, batch, *rest), lambda *i: typed(0, working), f"{name}.unused"),
        ]
        # With the outputs inside the scan, nothing needs a state once the next one is there.
        earlier = placeholder(output.shape, str(working), f"{name}.outputs")
        states, outputs = scan(inits, [update, output], [self.states, earlier], name=f"{name}.scan")
        shape, dtype = (batch, self.tokens, *rest), self.dtype
        return (
            stage(shape, lambda n, t, *i: outputs(t + 1, n, *i).cast(dtype), name),
            stage(self.shape, lambda *i: states(self.tokens, *i).cast(dtype), f"{name}.state"),
        )


class _Operand(NamedTuple):
    tensor: Tensor
    layout: str
    """The names of its dimensions."""


def _sizes(**operands: _Operand) -> dict[str, Size]:
    """Require the dimensions of one name to agree, and return their sizes."""
    found: dict[str, list[Size]] = {}
    for name, (x, layout) in operands.items():
        labels = layout.split(", ")
        require(x.ndim == len(labels), f"{name} has shape {x.shape}", f"make it ({layout})")
        for label, n in zip(labels, shape_of(x), strict=True):
            found.setdefault(label, []).append(n)

    def common(label: str) -> Size:
        users = {k: x for k, x in operands.items() if label in x.layout.split(", ")}
        shapes = ", ".join(f"{name} {x.tensor.shape}" for name, x in users.items())
        layouts = ", ".join(f"{name} ({x.layout})" for name, x in users.items())
        problem = f"the size '{label}' differs among {shapes}"
        return agreed(found[label], problem, f"give them the shapes {layouts}")

    return {label: common(label) for label in found}


def _total(extent: Size, item: Reader) -> Any:
    axes = axes_over([extent])
    return reduced(reducers.sum, item(*axes), axes)


@operation
def ssm_scan(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, state: Operand = 0
) -> tuple[Tensor, Tensor]:
    """Mamba's selective scan: `S = S * exp(dt * A) + outer(dt * x, B)`, and then `y = S @ C`.

    `x` is (batch, tokens, heads, features), `dt` is (batch, tokens, heads), and `B` and `C` are
    (batch, tokens, groups, states). Each group serves a run of heads. `A` is (heads, states), or
    for Mamba-2 (heads, 1). Returns `y`, and the last state, (batch, heads, features, states).
    """
    x, dt, A, B, C = map(as_tensor, (x, dt, A, B, C))
    is_one_rate = A.ndim == 2 and same(shape_of(A)[1], 1)
    n = _sizes(
        x=_Operand(x, "batch, tokens, heads, features"),
        dt=_Operand(dt, "batch, tokens, heads"),
        A=_Operand(A, "heads, 1" if is_one_rate else "heads, states"),
        B=_Operand(B, "batch, tokens, groups, states"),
        C=_Operand(C, "batch, tokens, groups, states"),
    )
    heads, groups = n["heads"], n["groups"]
    problem = f"{heads} heads do not divide into {groups} groups"
    is_even = scalar.all(convert(groups) > 0, (convert(heads) % groups).equal(0))
    require(is_even, problem, "give x a multiple of the groups of B and C as its heads")
    shape = (n["batch"], heads, n["features"], n["states"])
    steps = _Recurrence("ssm_scan", n["tokens"], shape, float_type(x, dt, A, B, C, state))
    x_at, dt_at, b_at, c_at = map(steps.sequence, (x, dt, B, C))

    def group(h: Any) -> Any:
        return 0 if same(groups, 1) else h // size(heads // groups)

    def rate(t: Any, b: Any, h: Any, s: Any) -> Any:
        return scalar.exp(dt_at(t, b, h) * A(h, s).cast(steps.working))

    def advanced(t: Any, b: Any, h: Any, f: Any, s: Any) -> Any:
        added = x_at(t, b, h, f) * dt_at(t, b, h) * b_at(t, b, group(h), s)
        return steps.before(t, b, h, f, s) * rate(t, b, h, 0 if is_one_rate else s) + added

    def read_out(t: Any, b: Any, h: Any, f: Any) -> Any:
        return _total(n["states"], lambda s: update(t + 1, b, h, f, s) * c_at(t, b, group(h), s))

    update = in_bounds(steps.each_token("update", shape, advanced))
    return steps.run(state, update, in_bounds(steps.each_token("output", shape[:3], read_out)))


def _rwkv_sizes(value: Tensor, **like_keys: Tensor) -> tuple[Size, ...]:
    """Return the batch, the tokens, the heads, and the features of a key and of a value."""
    keys = {k: _Operand(x, "batch, tokens, heads, key features") for k, x in like_keys.items()}
    return tuple(_sizes(**keys, v=_Operand(value, "batch, tokens, heads, value features")).values())


@operation
def rwkv_wkv6(
    r: Tensor, w: Tensor, k: Tensor, v: Tensor, u: Operand, state: Operand = 0
) -> tuple[Tensor, Tensor]:
    """RWKV-6's mixing: `y = r @ (S + outer(u * k, v))`, then `S = w[:, None] * S + outer(k, v)`.

    `r`, `w` and `k` are (batch, tokens, heads, K), `v` is (batch, tokens, heads, V), and `u`
    broadcasts to (heads, K). Returns `y`, and the last state, (batch, heads, K, V).
    """
    dtype = float_type(r, w, k, v, u, state)
    r, w, k, v, bonus = map(as_tensor, (r, w, k, v, u))
    batch, tokens, heads, keys, values = _rwkv_sizes(v, r=r, w=w, k=k)
    require_broadcasts(bonus, (heads, keys), "u")
    steps = _Recurrence("rwkv_wkv6", tokens, (batch, heads, keys, values), dtype)
    r_at, w_at, k_at, v_at = map(steps.sequence, (r, w, k, v))

    def advanced(t: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
        kept = steps.before(t, b, h, i, j) * w_at(t, b, h, i)
        return kept + k_at(t, b, h, i) * v_at(t, b, h, j)

    def read_out(t: Any, b: Any, h: Any, j: Any) -> Any:
        def item(i: Any) -> Any:
            own = element(bonus, (h, i)).cast(steps.working) * k_at(t, b, h, i) * v_at(t, b, h, j)
            return r_at(t, b, h, i) * (own + steps.before(t, b, h, i, j))

        return _total(keys, item)

    update = steps.each_token("update", steps.shape, advanced)
    return steps.run(state, update, steps.each_token("output", (batch, heads, values), read_out))


@operation
def rwkv_wkv7(
    r: Tensor, w: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor, state: Operand = 0
) -> tuple[Tensor, Tensor]:
    """RWKV-7's mixing: `S = S * w + outer(S @ a, b) + outer(v, k)`, and then `y = S @ r`.

    `v` is (batch, tokens, heads, V), and the others are (batch, tokens, heads, K). Returns `y`,
    and the last state, (batch, heads, V, K).
    """
    dtype = float_type(r, w, k, v, a, b, state)
    r, w, k, v, a, b = map(as_tensor, (r, w, k, v, a, b))
    batch, tokens, heads, keys, values = _rwkv_sizes(v, r=r, w=w, k=k, a=a, b=b)
    steps = _Recurrence("rwkv_wkv7", tokens, (batch, heads, values, keys), dtype)
    r_at, w_at, k_at, v_at, a_at, b_at = map(steps.sequence, (r, w, k, v, a, b))

    def recalled(t: Any, n: Any, h: Any, i: Any) -> Any:
        return _total(keys, lambda j: steps.before(t, n, h, i, j) * a_at(t, n, h, j))

    def advanced(t: Any, n: Any, h: Any, i: Any, j: Any) -> Any:
        added = recall(t + 1, n, h, i) * b_at(t, n, h, j) + v_at(t, n, h, i) * k_at(t, n, h, j)
        return steps.before(t, n, h, i, j) * w_at(t, n, h, j) + added

    def read_out(t: Any, n: Any, h: Any, i: Any) -> Any:
        return _total(keys, lambda j: update(t + 1, n, h, i, j) * r_at(t, n, h, j))

    recall = steps.each_token("recall", steps.shape[:3], recalled)
    update = steps.each_token("update", steps.shape, advanced)
    return steps.run(state, update, steps.each_token("output", steps.shape[:3], read_out))
