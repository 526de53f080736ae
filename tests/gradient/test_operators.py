"""Each operator's gradient against PyTorch and finite differences, and its second derivative."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tecc
from tecc import ops
from tests.gradient.checks import check, noise, with_head

X, Y, ROW = noise(3, 5), noise(3, 5, seed=1), noise(5)
POSITIVE, SMALL = abs(X) + 0.5, np.tanh(X) * 0.9
CUBE, LINE = noise(2, 3, 5), noise(2, 4, 9)
IMAGE, VOLUME = noise(2, 4, 7, 9), noise(1, 2, 4, 5, 6)
AT = np.array([[0, 2, 2, 4], [1, 1, 1, 3], [4, 0, 3, 0]])
ZEROS = np.array([[2, 0, 3, -1, 4], [0, 5, 0, 2, 3], [1, 2, -3, 4, 0.5]])
CASES = {}


def case(name, arrays, ours, theirs):
    CASES.setdefault(name, []).append((arrays, ours, theirs))


def alike(name, arrays, *args, theirs=None, **options):
    """For an operator that has PyTorch's arguments."""
    peer = theirs or getattr(F, name, None) or getattr(torch, name)
    ours = getattr(ops, name)
    case(name, arrays, *(lambda *x, f=f: f(*x, *args, **options) for f in (ours, peer)))


for name in """abs negative sign square reciprocal floor ceil trunc round exp exp2 expm1 erf sin cos
    tan arctan sinh cosh tanh arcsinh relu relu6 leaky_relu elu selu gelu sigmoid logsigmoid silu
    mish softplus softsign hardsigmoid hardswish tril triu""".split():  # noqa: SIM905
    alike(name, [X * 3])
for name in ("sqrt", "rsqrt", "log", "log2", "log10", "log1p"):
    alike(name, [POSITIVE])
for name in ("arcsin", "arccos", "arctanh"):
    alike(name, [SMALL])
for (
    name
) in "add subtract multiply divide remainder fmod copysign maximum minimum hypot arctan2".split():  # noqa: SIM905
    alike(name, [X, ROW])
alike("arccosh", [POSITIVE + 1])
alike("gelu", [X], approximate="tanh")
alike("power", [POSITIVE, ROW], theirs=torch.pow)
alike("power", [X], 4, theirs=torch.pow)
alike("clip", [X], -0.5, 0.7)
alike("clip", [X, ROW - 1, Y])
alike("where", [X > 0, Y, ROW])
case("floor_divide", [X, ROW], ops.floor_divide, lambda a, b: (a / b).floor())
case("astype", [X], lambda x: x.astype("int32") * x, lambda x: x.int() * x)
case("leaky_relu", [X, ROW], ops.leaky_relu, F.prelu)

for name in ("sum", "mean", "prod", "cumsum", "cumprod", "softmax", "log_softmax", "logsumexp"):
    alike(name, [CUBE], 1)
    alike(name, [ZEROS], -1)
alike("max", [CUBE], (0, 2), theirs=torch.amax)
alike("min", [CUBE], 1, theirs=torch.amin)
case("var", [CUBE], lambda x: ops.var(x, 2, ddof=1), lambda x: x.var(2))
case("std", [CUBE], ops.std, lambda x: x.std(correction=0))
case("sort", [X], ops.sort, lambda x: x.sort()[0])
case("topk", [X], lambda x: ops.topk(x, 2)[0], lambda x: x.topk(2)[0])

alike("reshape", [IMAGE], (6, 14, -1))
alike("reshape", [CUBE], (5, -1))
alike("transpose", [CUBE], (2, 0, 1), theirs=torch.permute)
alike("swapaxes", [CUBE], 0, 2)
alike("flatten", [IMAGE], 1)
alike("squeeze", [VOLUME], 0)
alike("expand_dims", [X], 1, theirs=torch.unsqueeze)
alike("flip", [X], (1,))
alike("roll", [X], 2, 1)
alike("broadcast_to", [X[:, :1]], (2, 3, 4))
alike("tile", [X], (2, 3))
alike("repeat", [X], 3, 1, theirs=torch.repeat_interleave)
for name in ("concatenate", "concat", "stack"):
    both = getattr(ops, name), getattr(torch, name)
    case(name, [X, Y], *(lambda a, b, f=f: f([a, b, a], 1) for f in both))
case("split", [IMAGE], lambda x: ops.split(x, 2, 1)[1], lambda x: x.chunk(2, 1)[1])
case("slicing", [IMAGE], *[lambda x: x[1, ::2, 1:-1, None, 2::3]] * 2)
for ours, theirs in [
    ("constant",) * 2,
    ("edge", "replicate"),
    ("reflect",) * 2,
    ("wrap", "circular"),
]:
    case(
        "pad",
        [IMAGE[:1, :1, :3, :5]],
        lambda x, mode=ours: ops.pad(x, [(0, 0), (0, 0), (2, 1), (3, 2)], mode),
        lambda x, mode=theirs: F.pad(x, (3, 2, 2, 1), mode),
    )
case(
    "pad",
    [ROW],
    lambda x: ops.pad(x, 7, "symmetric"),
    lambda x: x[np.pad(range(5), 7, "symmetric")],
)

case("take", [X, AT - 5], lambda x, at: ops.take(x, at, 1), lambda x, at: x[:, at])
alike("take_along_axis", [X, AT], 1, theirs=torch.take_along_dim)
case("gather", [X, AT], *(lambda x, at, m=m: m.gather(x, 1, at) for m in (ops, torch)))
alike("embedding", [AT, X.T])
case(
    "scatter",
    [X, AT[:, :2] * [1, 0] + [0, 2], Y[:, :2]],
    *(lambda x, i, y, m=m: m.scatter(x, 1, i, y) for m in (ops, torch)),
)
for ours, theirs in [("add", "sum"), ("multiply", "prod"), ("max", "amax"), ("min", "amin")]:
    case(
        "scatter",
        [X, AT, Y[:, :4]],
        lambda x, at, y, how=ours: ops.scatter(x, 1, at, y, how),
        lambda x, at, y, how=theirs: x.scatter_reduce(1, at, y, how),
    )
case(
    "index_put",
    [X.T, AT, ROW[:3]],
    *(lambda x, at, y, m=m: m.index_put(x, (at,), y, True) for m in (ops, torch)),
)

alike("matmul", [CUBE, X.T])
alike("matmul", [ROW, X.T])
alike("linear", [CUBE, X, ROW[:3]])
for text, arrays in [("bij,ij,j->bi", [CUBE, X, ROW]), ("ii->i", [X[:, :3]])]:
    case("einsum", arrays, *(lambda *x, m=m, t=text: m.einsum(t, *x) for m in (ops, torch)))

alike("conv1d", [LINE, noise(6, 2, 3), noise(6)], stride=3, padding=2, dilation=2, groups=2)
for options in [
    {},
    {"stride": 2, "padding": 1},
    {"stride": (2, 4), "dilation": (3, 2), "padding": 2},
]:
    alike("conv2d", [IMAGE, noise(10, 4, 3, 3)], **options)
alike("conv2d", [IMAGE, noise(4, 1, 3, 2)], stride=2, groups=4)
alike("conv3d", [VOLUME, noise(3, 2, 2, 1, 3)], stride=2)
alike("conv_transpose1d", [LINE, noise(4, 3, 3)], stride=2, dilation=3, groups=2)
alike("conv_transpose2d", [IMAGE, noise(4, 3, 3, 4)], stride=2, padding=1, output_padding=1)
alike("conv_transpose3d", [VOLUME, noise(2, 1, 2, 2, 2)], stride=2)
for rank, x in enumerate([LINE, IMAGE, VOLUME], 1):
    alike(f"max_pool{rank}d", [x], 3, 2, 1, ceil_mode=True)
    alike(f"avg_pool{rank}d", [x], 3, 2, 1, count_include_pad=False)
    alike(f"adaptive_avg_pool{rank}d", [x], (4, 3, 2)[:rank])
    alike(f"adaptive_max_pool{rank}d", [x], (4, 3, 2)[:rank])
for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area"):
    alike("interpolate", [IMAGE[:1, :1]], (16, 4), mode=mode)
alike("interpolate", [LINE], scale_factor=2, mode="linear", align_corners=True)

case(
    "layer_norm",
    [CUBE, ROW, Y[0]],
    *(lambda x, *p, m=m: m.layer_norm(x, (5,), *p) for m in (ops, F)),
)
case("rms_norm", [CUBE, ROW], *(lambda x, w, m=m: m.rms_norm(x, (5,), w) for m in (ops, F)))
case("group_norm", [IMAGE, ROW[:4]], *(lambda x, w, m=m: m.group_norm(x, 2, w) for m in (ops, F)))
alike("instance_norm", [IMAGE])
case(
    "batch_norm",
    [IMAGE, ROW[:4]],
    *(lambda x, w, m=m: m.batch_norm(x, None, None, w, None, True) for m in (ops, F)),
)
QUERY, KEY, VALUE = noise(1, 4, 3, 5), noise(1, 2, 7, 5), noise(1, 2, 7, 6)
alike("scaled_dot_product_attention", [QUERY, KEY, VALUE], is_causal=True, enable_gqa=True)
alike("scaled_dot_product_attention", [QUERY[:, :2], KEY, VALUE, noise(3, 7)])


def rotated(x, cos, sin):
    a, b, rest = x[..., :2], x[..., 2:4], x[..., 4:]
    return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1)


def angles(at):
    return at[:, None] * 10000 ** -torch.tensor([0, 0.5], dtype=torch.float64)


case("rope", [CUBE, X[:, :2], Y[:, :2]], ops.rope, rotated)
case(
    "rope",
    [CUBE, X[:, :2], Y[:, :2]],
    lambda *x: ops.rope(*x, interleaved=True),
    lambda x, *tables: rotated(x[..., [0, 2, 1, 3, 4]], *tables)[..., [0, 2, 1, 3, 4]],
)
case(
    "rope_tables",
    [ROW],
    lambda x: ops.rope_tables(x, 4, dtype="float64")[1],
    lambda x: angles(x).sin(),
)

for options in [{}, {"reduction": "none", "label_smoothing": 0.2}, {"ignore_index": 1}]:
    alike("cross_entropy", [X, np.array([4, 1, 0])], **options)
alike("cross_entropy", [CUBE, abs(CUBE[::-1].copy())], reduction="sum", label_smoothing=0.1)
alike("cross_entropy", [ROW, np.array(3)])
case(
    "cross_entropy",
    [CUBE, np.array([[0, 2, 1, -100, 2], [1, 1, 0, 2, -100]]), np.array([1, 3, 2])],
    lambda x, y, w: ops.cross_entropy(x, y, w, label_smoothing=0.3),
    lambda x, y, w: F.cross_entropy(x, y, w.double(), label_smoothing=0.3),
)


def token_by_token(step):
    """`step(state, *token)` gives an output and the next state. The state is the last argument."""

    def run(*sequences):
        state, outputs = sequences[-1], []
        for token in zip(*(x.unbind(1) for x in sequences[:-1]), strict=True):
            output, state = step(state, *token)
            outputs.append(output)
        return torch.stack(outputs, 1) + state.sum()

    return run


def both_results(function):
    return lambda *x: (lambda outputs, state: outputs + ops.sum(state))(*function(*x))


def mamba(state, x, dt, b, c):
    state = (
        state * torch.exp(dt * -0.5)[..., None, None] + (dt[..., None] * x)[..., None] * b[:, None]
    )
    return (state * c[:, None]).sum(-1), state


def rwkv6(state, r, w, k, v):
    added = k[..., None] * v[..., None, :]
    return (r[..., None] * (state + 0.5 * added)).sum(-2), w[..., None] * state + added


def rwkv7(state, r, w, k, v, a, b):
    added = (state @ a[..., None]) * b[..., None, :] + v[..., None] * k[..., None, :]
    state = state * w[..., None, :] + added
    return (state @ r[..., None])[..., 0], state


*TOKENS, STATE = (*(noise(1, 3, 2, 2, seed=n) for n in range(6)), noise(1, 2, 2, 2))
case(
    "ssm_scan",
    [TOKENS[0], TOKENS[1][..., 0], TOKENS[2][:, :, :1], TOKENS[3][:, :, :1], STATE],
    both_results(lambda x, dt, *rest: ops.ssm_scan(x, dt, ops.full((2, 1), -0.5), *rest)),
    token_by_token(mamba),
)
case(
    "rwkv_wkv6",
    [*TOKENS[:4], STATE],
    both_results(lambda *x: ops.rwkv_wkv6(*x[:4], 0.5, x[4])),
    token_by_token(rwkv6),
)
case("rwkv_wkv7", [*TOKENS, STATE], both_results(ops.rwkv_wkv7), token_by_token(rwkv7))
case(
    "indexed_linear",
    [X, CUBE, np.array([1, 0, 1]), Y[:2, :3]],
    ops.indexed_linear,
    lambda x, w, at, bias: (w[at] @ x[..., None])[..., 0] + bias[at],
)
case(
    "im2col",
    [IMAGE],
    lambda x: ops.im2col(x, 3, 2, 1),
    lambda x: F.unfold(x, 3, 1, 1, 2).mT.reshape(2, 4, 5, -1),
)
case(
    "window_partition",
    [IMAGE],
    lambda x: ops.window_partition(x, 4),
    lambda x: F.pad(x, (0, 0, 0, 1)).reshape(2, 4, 2, 4, 9).transpose(1, 2).flatten(0, 1),
)
case(
    "window_unpartition",
    [IMAGE[:, :, :6]],
    lambda x: ops.window_unpartition(x, (3, 11)),
    lambda x: torch.cat(list(x), 1)[None, :3, :11],
)
case(
    "relative_positions",
    [X.T],
    lambda x: ops.relative_positions(x, 4, 2),
    lambda x: x[torch.arange(4)[:, None] - torch.arange(2) + 1],
)
case(
    "add_relative_positions",
    [noise(3, 10), X[:, :2], Y],
    ops.add_relative_positions,
    lambda x, rows, columns: x + (rows[..., None] + columns[:, None]).flatten(1),
)
case(
    "timestep_embedding",
    [ROW],
    lambda x: ops.timestep_embedding(x, 4, dtype="float64"),
    lambda x: torch.cat([angles(x).cos(), angles(x).sin()], 1),
)
case(
    "slice_put",
    [X, Y[:2, :2]],
    lambda x, y: ops.slice_put(x, np.s_[1:, ::3], y),
    lambda x, y: torch.cat([x[:1], x[1:].slice_scatter(y, 1, step=3)]),
)

FLAT = [(name, *one) for name, each in CASES.items() for one in each]


@pytest.mark.parametrize(("name", "arrays", "ours", "theirs"), FLAT, ids=[x[0] for x in FLAT])
def test_gradient(name, arrays, ours, theirs):
    check(ours, *arrays, peer=theirs)


@pytest.mark.parametrize(("name", "arrays", "ours", "theirs"), FLAT, ids=[x[0] for x in FLAT])
def test_gradient_with_symbolic_sizes(name, arrays, ours, theirs):
    check(ours, *arrays, symbolic=(2, 3, 5, 7, 9), twice=False)


def test_a_quantized_product_has_the_gradient_of_the_exact_one():
    codes = np.random.default_rng(0).integers(-127, 128, (3, 32), "int8")
    blocks = np.hstack([np.full((3, 1), 0.5, "float16").view("uint8"), codes.view("uint8")])
    arrays = [noise(2, 32).astype("float32"), blocks]
    inputs, _, gradients = with_head(lambda x, w: ops.quantized_matmul(x, w, "Q8_0"), arrays)
    expected = list(inputs.values())[-1] @ (codes * 0.5)
    np.testing.assert_allclose(tecc.evaluate(gradients, inputs)[0], expected, atol=1e-4)
