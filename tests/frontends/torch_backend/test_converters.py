"""Each converter against PyTorch, by `tecc.evaluate`."""

import math

import pytest
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from tecc.frontends.torch.backend.converters import CONVERTERS
from tecc.frontends.torch.backend.decompositions import decompositions
from tests.frontends.torch_backend.harness import Compiled, assert_alike, floats, outcome

pytestmark = pytest.mark.usefixtures("without_compiling")
aten = torch.ops.aten
EDGES = [0.0, -0.0, 0.1, 0.5, -0.7, 1.0, 1.5, 2.5, -3.0, 7.25, 30.0, math.inf, -math.inf, math.nan]
UNARY = (
    *(torch.abs, torch.ceil, torch.floor, torch.trunc, torch.round, torch.sqrt, torch.rsqrt),
    *(torch.reciprocal, torch.exp, torch.exp2, torch.expm1, torch.log, torch.log2, torch.log10),
    *(torch.log1p, torch.erf, torch.sin, torch.cos, torch.tan, torch.sinh, torch.cosh, torch.tanh),
    *(torch.asin, torch.acos, torch.atan, torch.asinh, torch.acosh, torch.atanh, torch.sigmoid),
    *(torch.neg, torch.sign, torch.relu, torch.isnan, torch.isinf, torch.logical_not),
)
BINARY = (
    *(torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum, torch.eq, torch.ne, torch.lt),
    *(torch.le, torch.gt, torch.ge, torch.logical_and, torch.logical_or, torch.logical_xor),
    *(torch.div, torch.atan2, torch.copysign),
)


def unary(x):
    return [function(x) for function in UNARY]


def binary(a, b):
    return [function(a, b) for function in BINARY]


def activations(x):
    plain = F.silu, F.mish, F.hardsigmoid, F.hardswish, F.gelu, F.selu, F.elu, F.relu6
    others = F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.2), F.softplus(x, 2, 3), F.celu(x, 2)
    return [function(x) for function in plain], others


def with_numbers(x, y):
    tests = x == 0.1, x != 0.1, x < 0.1, x <= 0.1, x > 0.1, x >= 0.1
    scalars = aten.add.Scalar(x, 2, 3), aten.sub.Scalar(x, 2), aten.mul.Scalar(x, 3)
    limits = x.clamp(-1, 2), x.clamp(max=y), x.clamp(2, 1), torch.where(x > y, x, 3)
    return tests, scalars, limits, aten.div.Scalar(x, 3), x.sub(y, alpha=2), x**2, x**-1, 2**x


def quotients(a, b):
    rounded = [torch.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc", None)]
    by_numbers = a % -3, a.fmod(3), aten.div.Scalar_mode(a, 2, rounding_mode="floor")
    return rounded, by_numbers, a % b, a.fmod(b), a.hypot(b), a.abs() ** b


def integers(a, b):
    bits = a & b, a | b, a ^ b, ~a, a & 5, a | 5, a ^ 5
    return bits, a // -3, a % -3, a.fmod(3), a.div(-3, rounding_mode="trunc"), a * 100, a**3, a / 2


def reductions(x):
    whole = x.sum(), x.mean(), x.prod(), x.max(), x.min(), x.argmax(), x.var(), (x > 1).any()
    along = x.sum((0, -1), True), x.mean(1), x.prod(0), x.amax(1), x.amin((0, 1)), x.argmin(1, True)
    counts = (x > 0).sum(1), (x > 1).any(1), (x > 1).any((0, 1)), x.cumsum(1), (x > 0).cumsum(0)
    moments = torch.var_mean(x, 1, correction=0), x.std(0)
    return whole, along, counts, moments, x.max(1), x.min(0, True), x.softmax(0), x.log_softmax(-1)


def of_one_number(x):
    return x.sum(0), x.mean(), x.argmax(), x.softmax(0), x.max(-1), x.flip(0), x.view(1, 1) + 1


def views(x):
    parts = x[1:, ::2], x[:, -3:-1], x[-1], x[:, 9:], x[-99:99], *x.split([1, x.shape[1] - 1], 1)
    moved = x.permute(2, 0, 1), x.reshape(-1), x[:, None].expand(-1, 2, -1, -1), x[None].squeeze(0)
    return [y + 1 for y in (*parts, *moved, x.detach(), x.transpose(0, 1).reshape(-1))]


def copies(x):
    joined = torch.cat([x, x.double()], 1), torch.cat([torch.zeros(0), x], 2), torch.stack([x, x])
    placed = x.slice_scatter(x[:, 1::2] * 2, 1, 1, None, 2), x.select_scatter(x[0], 0, 1)
    others = F.pad(x, (1, -1, 0, 2), value=3), x.flip(0, 2), x.repeat(2, 1, 1, 2), x.tril()
    return joined, placed, others, torch.zeros_like(x).copy_(x[0]), x.long(), x.half()


def creation(x):
    ranges = torch.arange(x.shape[0]), torch.arange(1, -2, -0.5), torch.arange(x.shape[1], 0, -2)
    constants = torch.full((x.shape[0] * 2, 2), x.shape[1]), torch.tensor([1.0, 2.0]) * x.sum()
    return ranges, constants, torch.eye(x.shape[0]), x / x.shape[0], x * (x.shape[1] // 2 % 3)


def indexing(x, at):
    reads = F.embedding(at, x), x.gather(1, at), x.index_select(1, at[0]), x[at - 2], x[at, at]
    writes = x.scatter(1, at[:1], x * 2), x.scatter_add(0, at, x), x.index_put((at,), x[0], True)
    return reads, writes, x.scatter(1, at[:, :1].repeat(2, 1), 5.0), x.index_put((x > 0,), x[0, 0])


def products(a, b, bias):
    ignored = torch.addmm(bias * math.nan, a, b, beta=0)
    return a @ b, torch.addmm(bias, a, b, beta=2, alpha=3), ignored.detach(), a[None] @ b[None]


def convolutions(x, w, bias):
    line = F.conv1d(x[:, :, 0], w[:, :, 0], padding=1, groups=2)
    transposed = F.conv_transpose2d(x, w, None, 2, 1, 1)
    return line, F.conv2d(x, w, bias, (2, 1), (1, 2), (1, 2), 2), transposed


def pooling(x):
    flat = F.max_pool2d(x, 3, 2, 1, return_indices=True), F.avg_pool2d(x, 2, ceil_mode=True)
    deep = F.max_pool3d(x, 2), F.avg_pool3d(x, 2), F.adaptive_avg_pool3d(x, 2)
    return flat, deep, F.adaptive_avg_pool2d(x, (3, 2))


def norms(x, w, mean):
    by_channel = F.batch_norm(x, mean, mean.exp(), w, w), F.batch_norm(x, None, None, w, w, True)
    return by_channel, F.layer_norm(x, x.shape[1:]), F.group_norm(x, 2, w, w), F.normalize(x)


def attention(q, k, v, mask):
    attend = F.scaled_dot_product_attention
    grouped = attend(q, k[:, :2], v[:, :2], enable_gqa=True, scale=0.3)
    return attend(q, k, v, mask), attend(q, k, v, is_causal=True), grouped


def losses(x, targets):
    return F.cross_entropy(x, targets, ignore_index=2), F.mse_loss(x, x.sin())


def in_place_by_tensors(x, rate):
    return x.clone().addcmul_(x, x, value=rate)


def edges():
    return torch.tensor(EDGES)


def whole(dtype):
    return torch.arange(-7, 8).to(dtype)


def attention_inputs():
    # The first query sees no key.
    mask = torch.ones(5, 7, dtype=torch.bool).tril(-1)
    return *(floats(2, 4, n, 3, grad=True) for n in (5, 7, 7)), mask


CASES = {
    "unary": (unary, lambda: [edges()]),
    "unary on integers": (unary, lambda: [whole(torch.int32)]),
    "binary": (binary, lambda: [edges()[:, None], edges()]),
    "promotion": (binary, lambda: [whole(torch.int8), torch.tensor(300.5, dtype=torch.float64)]),
    "bfloat16": (binary, lambda: [edges().bfloat16(), torch.tensor(0.5)]),
    "activations": (activations, lambda: [floats(40, grad=True)]),
    "numbers": (with_numbers, lambda: [edges(), edges().flip(0)]),
    "numbers in float16": (with_numbers, lambda: [edges().half(), edges().flip(0).half()]),
    "quotients": (quotients, lambda: [floats(9, 1) * 5, floats(7)]),
    "integers": (integers, lambda: [whole(torch.int8), whole(torch.int8).flip(0)]),
    "reductions": (reductions, lambda: [floats(3, 4, 5)]),
    "reductions with NaN": (reductions, lambda: [edges().view(2, 7)]),
    "one number": (of_one_number, lambda: [floats()]),
    "views": (views, lambda: [floats(3, 4, 5, grad=True)]),
    "copies": (copies, lambda: [floats(3, 4, 5)]),
    "creation": (creation, lambda: [floats(3, 7)]),
    "indexing": (indexing, lambda: [floats(4, 5), torch.tensor([[3, 0, 1], [0, 0, 2]])]),
    "products": (products, lambda: [floats(3, 4, grad=True), floats(4, 5, grad=True), floats(5)]),
    "convolutions": (
        convolutions,
        lambda: [floats(*shape, grad=True) for shape in ((2, 4, 7, 6), (4, 2, 3, 2), (4,))],
    ),
    "frozen weights": (
        convolutions,
        lambda: [floats(1, 4, 4, 3, grad=True), floats(4, 2, 3, 2), None],
    ),
    "pooling": (pooling, lambda: [floats(2, 4, 7, 5, grad=True)]),
    "norms": (norms, lambda: [floats(3, 4, 5, grad=True), floats(4, grad=True), floats(4)]),
    "attention": (attention, attention_inputs),
    "losses": (losses, lambda: [floats(4, 5, grad=True), torch.tensor([4, 2, 0, 4])]),
    "fma": (in_place_by_tensors, lambda: [floats(3), torch.tensor(0.5, dtype=torch.float64)]),
}
SYMBOLIC = "reductions", "views", "copies", "creation", "convolutions", "attention", "losses"


@pytest.mark.parametrize(
    ("name", "dynamic"), [*((name, False) for name in CASES), *((name, True) for name in SYMBOLIC)]
)
def test_results_and_gradients_are_those_of_pytorch(name, dynamic):
    function, inputs = CASES[name]
    compiled = Compiled(function, fullgraph=True, dynamic=dynamic)
    assert_alike(function, compiled, *inputs(), tolerance=8e-3 if "16" in name else 2e-5)
    assert compiled.is_whole, compiled.lines(("left", "PyTorch"))


def test_the_cases_reach_every_converter():
    seen = set()

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.add(operator)
            if operator in decompositions():
                with self:
                    result = decompositions()[operator](*args, **kwargs or {})
                if result is not NotImplemented:
                    return result
            return operator(*args, **kwargs or {})

    for function, inputs in CASES.values():
        args = inputs()
        with Recording():
            outcome(function, args)
    # Only tracing writes these.
    traced = {"copy", "lift_fresh_copy", "fma", "convert_element_type", "true_divide"}
    assert {x.overloadpacket.__name__ for x in CONVERTERS.keys() - seen} - traced == set()
