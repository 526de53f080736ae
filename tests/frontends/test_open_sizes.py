"""Shape arithmetic: open sizes stay symbolic, in a simple form, and give ONNX Runtime's results."""

import itertools

import numpy as np
import pytest

import tecc
from tecc.frontends.onnx import import_model
from tecc.lang.tensor import producers_first
from tests.frontends.written import agrees, assert_close, evaluate, noise, parse, reference

END = 2**63 - 1


def stages(model):
    outputs = import_model(model).outputs.values()
    return [op for op in producers_first(x.op for x in outputs) if hasattr(op, "body")]


def test_heads_are_split_by_a_computed_shape():
    model = parse(
        """g (float[b, n, 6] x) => (y, z) {
            s = Shape(x)  b = Gather(s, zero)  n = Slice(s, one, two)  bs = Unsqueeze(b, first)
            t = Concat <axis = 0> (bs, n, two, rest)  y = Reshape(x, t)
            u = Concat <axis = 0> (n, rest)  z = Reshape(x, u)
        }""",
        **{"zero": 0, "first": [0], "one": [1], "two": [2], "rest": [-1]},
    )
    shapes = agrees(model, {"x": noise(2, 5, 6)}, {"x": noise(1, 1, 6)})
    assert shapes == ["(b, n, 2, 3)", "(n, b * 6)"]
    assert [op.name for op in stages(model)] == ["reshape", "reshape"]


def test_pytorchs_expand_and_causal_mask():
    model = parse(
        """g (float[1, n] x, float[b] rows) => (y, mask) {
            b = Shape(rows)  s = Concat <axis = 0> (b, rest)  k = Shape(s)
            ones = ConstantOfShape <value = int64[1] {1}> (k)  minus = Mul(ones, rest)
            keeps = Equal(s, minus)  t = Where(keeps, ones, s)  y = Expand(x, t)
            n = Size(x)  r = Range(zero, n, one)  column = Unsqueeze(r, rest)
            mask = LessOrEqual(r, column)
        }""",
        **{"rest": [-1], "zero": 0, "one": 1},
    )
    feeds = [{"x": noise(1, n), "rows": noise(b)} for b, n in ((2, 3), (1, 1), (0, 0))]
    assert agrees(model, *feeds) == ["(b, n)", "(n, n)"]


def test_sizes_as_data_and_through_floats():
    model = parse(
        """g (float[b, n] x) => (y, count, z) {
            s = Shape(x)  count = ReduceProd <keepdims = 0> (s)
            f = Cast <to = 1> (count)  root = Sqrt(f)  y = Div(x, root)
            fs = Cast <to = 1> (s)  more = Mul(fs, half)  whole = Floor(more)
            t = Cast <to = 7> (whole)  z = ConstantOfShape(t)
        }""",
        half=np.float32(1.5),
    )
    feed = {"x": noise(3, 4)}
    agrees(model, feed)
    assert_close(tecc.compile_model(model).run(feed).values(), reference(model, **feed))


def test_a_table_is_cut_to_the_sequence_with_a_check(target):
    model = parse(
        """g (float[n] x) => (y, length) {
            n = Shape(x)  part = Slice(table, zero, n)  y = Add(x, part)
            other = Slice(short, zero, n)  length = Shape(other)
        }""",
        **{"table": noise(8), "short": noise(6), "zero": [0]},
    )
    assert agrees(model, {"x": noise(6)}, {"x": noise(0)}) == ["(n,)", "(1,)"]
    # No output reads `other`, but its size is wrong unless its check stays.
    with pytest.raises(tecc.ArgumentError, match=r"'other'.*outside a dimension of size 6, n = 7"):
        tecc.compile_model(model, target).run({"x": noise(7)})


@pytest.mark.parametrize("step", [1, 2, -1, -2, END])
def test_each_slice_of_an_open_size(step):
    pairs = list(itertools.product([0, 2, -1, -3, END, -END], repeat=2))
    if step < 0:  # ONNX Runtime departs from the standard here.
        pairs = [pair for pair in pairs if pair[1] != END]
    nodes = " ".join(f"y{i} = Slice(x, a{i}, b{i}, axis, step)" for i in range(len(pairs)))
    bounds = {
        f"{k}{i}": [x] for i, pair in enumerate(pairs) for k, x in zip("ab", pair, strict=True)
    }
    outputs = ", ".join(f"y{i}" for i in range(len(pairs)))
    model = parse(f"g (float[n] x) => ({outputs}) {{ {nodes} }}", axis=[0], step=[step], **bounds)
    agrees(model, *({"x": noise(n)} for n in (1, 2, 3, 6)))


def test_only_the_sizes_that_simplify_something_must_be_positive():
    model = parse(
        """g (float[n] x, float[past] cache) => (last, new) {
            all = Concat <axis = 0> (cache, x)  last = Slice(all, rest, end)
            past = Shape(cache)  new = Slice(all, past, end)
        }""",
        **{"rest": [-1], "end": [END]},
    )
    feeds = [{"x": noise(2), "cache": noise(past)} for past in (0, 3)]
    assert agrees(model, *feeds) == ["(1,)", "(n,)"]
    with pytest.raises(tecc.ArgumentError, match="an input is empty, n = 0"):
        evaluate(import_model(model), x=noise(0), cache=noise(0))


def test_a_product_of_merged_rows_does_not_divide():
    model = parse(
        """g (float[b, n, 4] x) => (y) {
            s = Shape(x)  rows = Reshape(x, flat)  p = Gemm(rows, w, bias)  y = Reshape(p, s)
        }""",
        **{"flat": [-1, 4], "w": noise(4, 4), "bias": noise(4)},
    )
    assert agrees(model, {"x": noise(2, 3, 4)}) == ["(b, n, 4)"]
    assert [op.name for op in stages(model)] == ["gemm", "gemm.bias"]


def test_scalars_become_literals():
    model = parse(
        "g (float[n] x) => (y, z) { p = Pow(x, two)  y = Add(p, half)  z = Mul(x, deep) }",
        **{"two": 2, "half": np.float32([0.5]), "deep": np.float32([[3]])},
    )
    assert agrees(model, {"x": noise(3)}) == ["(n,)", "(1, n)"]
    assert [str(op.body[0]) for op in stages(model)[:2]] == ["x[i0] * x[i0]", "power[i0] + 0.5"]


def test_a_branch_is_chosen_by_a_shape():
    text = """g (float[SHAPE] x) => (y) {
        s = Shape <end = 1> (x)  c = Equal(s, one)
        y = If(c) <
            then_branch = a () => (r) { r = Squeeze(x, zero) },
            else_branch = b () => (r) <float w = {2}> { r = Mul(x, w) }
        >
    }"""
    one, two, open_ = (
        parse(text.replace("SHAPE", x), one=[1], zero=[0]) for x in ("1, n", "2, n", "b, n")
    )
    x = noise(2, 3)
    assert_close(evaluate(import_model(one), x=x[:1]), [x[0]])
    assert_close(evaluate(import_model(two), x=x), [2 * x])
    with pytest.raises(tecc.UnsupportedError, match=r"(?s)If with a condition that.*shapes="):
        import_model(open_)


@pytest.mark.parametrize(
    "node",
    [
        'Resize <mode = "nearest"> (x, , scales)',
        'Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, , scales)',
        'Resize <mode = "cubic", exclude_outside = 1> (x, , scales)',
        'Resize <mode="linear", coordinate_transformation_mode="pytorch_half_pixel"> (x, , , s)',
        'Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)',
        'Conv <auto_pad = "SAME_LOWER", dilations = [1, 1]> (x, w)',
        'ConvTranspose <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)',
        "AveragePool <kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1> (x)",
        'Pad <mode = "reflect"> (x, pads)',
        "Pad(x, pads)",
        "LRN <size = 3, alpha = 0.5> (x)",
        "Flatten <axis = 3> (x)",
    ],
)
def test_operators_on_an_image_of_any_size(node):
    model = parse(
        f"g (float[b, 2, h, v] x) => (y) {{ t = Shape(x)  s = Add(t, more)  y = {node} }}",
        scales=np.float32([1, 1, 2, 1.5]),
        **{"w": noise(2, 2, 2, 3), "pads": [0, 0, 1, -1, 0, 0, 2, 1], "more": [0, 0, 3, 1]},
    )
    agrees(model, {"x": noise(1, 2, 4, 6)}, {"x": noise(2, 2, 7, 5)})


@pytest.mark.parametrize(
    ("layer", "gates", "outputs"),
    [
        ("RNN <", 1, "y, h"),
        ("GRU <", 3, "y, h"),
        ("GRU <linear_before_reset = 1,", 3, "y, h"),
        ("LSTM <", 4, "y, h, c"),
    ],
)
def test_recurrent_layers_in_both_directions(layer, gates, outputs):
    model = parse(
        f"""g (float[n, b, 2] x, int32[b] lengths, float[2, b, 3] first) => ({outputs}) {{
            {outputs} = {layer} hidden_size = 3, direction = "bidirectional">
                (x, w, r, bias, lengths, first)
        }}""",
        **{"w": noise(2, 3 * gates, 2), "r": noise(2, 3 * gates, 3), "bias": noise(2, 6 * gates)},
    )
    agrees(model, {"x": noise(4, 2, 2), "lengths": np.int32([4, 2]), "first": noise(2, 2, 3)})
