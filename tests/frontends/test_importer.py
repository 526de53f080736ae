"""Files, functions, the user's shapes, and the errors for all of them."""

import sys

import numpy as np
import onnx
import pytest

import tecc
from tecc.frontends.onnx import import_model
from tests.frontends.written import agrees, assert_close, evaluate, noise, parse, reference


def dense():
    text = "g (float[b, 4] x, float[b, ?] z) => (y) { p = MatMul(x, w)  y = Add(p, z) }"
    return parse(text, w=noise(4, 3))


FEED = {"x": noise(2, 4), "z": noise(2, 3)}


def save_apart(folder):
    folder.mkdir(exist_ok=True)
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(dense(), folder / "model.onnx", **options)
    return folder / "model.onnx"


def test_a_name_is_one_size_in_all_inputs():
    x, z = import_model(dense()).inputs.values()
    assert x.shape[0] is z.shape[0]
    fixed = import_model(dense(), {"x": (5, None)})
    assert [str(x.shape) for x in fixed.inputs.values()] == ["(5, 4)", "(5, z_1)"]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"image": (1, 4)}, r"(?s)'image', which is no input.*its inputs are 'x', 'z'"),
        ({"x": (1, 5)}, r"'x' has the shape \(b, 4\), not \(1, 5\)"),
        ({"x": (4,)}, "give it 2 dimensions"),
        ({"x": (-1, 4)}, "is not valid"),
        ({"x": "1x4"}, "is not valid"),
        ({"x": (1, 4), "z": (2, 3)}, "'b' is 1 in 'x', but 2 in 'z'"),
        ([(1, 4)], "not a dict"),
    ],
)
def test_wrong_shapes(shapes, message):
    with pytest.raises(tecc.ArgumentError, match=message):
        import_model(dense(), shapes)


def test_shapes_that_a_node_cannot_take():
    with pytest.raises(tecc.ExpressionError, match=r"node 'y' \(Add\): .* do not broadcast"):
        import_model(dense(), {"z": (1, 7)})


def test_values_turn_inputs_into_constants():
    model = parse("g (float[6] x, int64[2] s) => (y) { y = Reshape(x, s) }")
    with pytest.raises(tecc.UnsupportedError, match=r"(?s)depends on the data.*fix 's'"):
        import_model(model)
    graph = import_model(model, values={"s": [3, -1]})
    assert (list(graph.inputs), graph.outputs["y"].shape) == (["x"], (3, 2))
    with pytest.raises(tecc.ArgumentError, match="the value of 's' does not fit"):
        import_model(model, values={"s": [1.5, 4]})


def test_external_weights(tmp_path):
    wanted = reference(dense(), **FEED)
    path = save_apart(tmp_path / "blobs")
    assert_close(evaluate(import_model(path), **FEED), wanted)
    # As in a download cache.
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert_close(evaluate(import_model(tmp_path / "snapshot" / "model.onnx"), **FEED), wanted)


def test_external_weights_that_are_missing_or_short(tmp_path):
    path, weights = save_apart(tmp_path), tmp_path / "weights.bin"
    with pytest.raises(tecc.FileError, match="not loaded"):
        import_model(onnx.load(path, load_external_data=False))
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(tecc.FileError, match="ends before the weight 'w'"):
        import_model(path)
    weights.unlink()
    with pytest.raises(tecc.FileError, match=r"cannot read the weight 'w' from .*weights\.bin"):
        import_model(path)


def test_weights_are_never_read_from_outside_the_folder(tmp_path):
    save_apart(tmp_path)
    path = save_apart(tmp_path / "inner")
    (path.parent / "link.bin").symlink_to(tmp_path / "weights.bin")
    for location in ("../weights.bin", str(tmp_path / "weights.bin"), "link.bin"):
        model = onnx.load(path, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(tecc.FileError, match="outside the model's folder"):
            import_model(path)


def test_float16_weights(target):
    model = parse(
        """g (float[2, 4] x) => (y, z) {
            wide = Cast <to = 1> (w)  y = MatMul(x, wide)
            narrow = Cast <to = 10> (x)  p = MatMul(narrow, w)  z = Softmax(p)
        }""",
        w=noise(4, 3, dtype="float16"),
    )
    feed = {"x": noise(2, 4)}
    results = tecc.compile_model(model, target).run(feed).values()
    assert_close(results, reference(model, **feed), 2e-3)


def test_a_long_softmax_in_float16_does_not_overflow():
    graph = import_model(parse("g (float16[n] x) => (y) { y = Softmax(x) }"))
    assert (evaluate(graph, x=np.zeros(1 << 17, "float16"))[0] == 2.0**-17).all()


def test_softmax_before_opset_13_spans_the_later_dimensions():
    agrees(parse("g (float[2, 3, 4] x) => (y) { y = Softmax(x) }", 11), {"x": noise(2, 3, 4)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no graph"),
        (b"<!DOCTYPE html><html>", "cut short, or of another format"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (dense().SerializeToString()[:60], "cut short"),
    ],
    ids=["empty", "html", "pointer", "cut"],
)
def test_files_that_are_no_models(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(tecc.FileError, match=message):
        import_model(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x, lost)", "nothing before this point gives 'lost'"),
        ("z = Relu(x)", "nothing before this point gives 'y'"),
        ("a, y = Split <num_outputs = 99999999999> (x)", "but it has 2 outputs"),
        ("y = Add(x)", r"node 'y' \(Add\).*input size 1"),
        ("y = Concat(x, x)", "attribute 'axis' is missing"),
        ("y = Softmax <axis = 1.5> (x)", "Mismatched attribute type"),
        ("n = Shape(x)  y = Add(x, n)", "the types float32, int64"),
    ],
)
def test_invalid_nodes(nodes, message):
    with pytest.raises(tecc.FileError, match=message):
        import_model(parse(f"g (float[2] x) => (y) {{ {nodes} }}"))


def test_any_damaged_byte_gives_a_graph_or_an_error_of_teccs(tmp_path):
    model = parse(
        """g (float[b, 1, 3] x) => (y) {
            c = Conv <pads = [1, 1]> (x, w)  s = Constant <value = int64[2] {0, -1}> ()
            y = Reshape(c, s)
        }""",
        w=noise(1, 1, 2),
    )
    content, path, refused = model.SerializeToString(), tmp_path / "model.onnx", 0
    for position in range(len(content)):
        for mask in (0x01, 0x08, 0x80):
            damaged = bytearray(content)
            damaged[position] ^= mask
            path.write_bytes(damaged)
            try:
                import_model(path)
            except tecc.TeccError:
                refused += 1
    assert refused > len(content)


def test_one_message_lists_all_that_is_missing():
    model = parse(
        """g (float[2, 2] x, string[1] text, bool c) => (y) {
            [first] a = Det(x)  [second] b = own.Magic(a)  [third] d = Det(b)  e = own.Outer(d)
            y = If(c) <
                then_branch = t () => (r) { [inner] r = NonZero(e) },
                else_branch = f () => (r) { r = Relu(e) }
            >
        }
        <domain: "own", opset_import: ["" : 18]> Outer (p) => (q) { [deep] q = Unique(p) }"""
    )
    with pytest.raises(tecc.UnsupportedError) as caught:
        import_model(model)
    assert [line.strip() for line in caught.value.problem.splitlines()[1:]] == [
        "the type string: input 'text'",
        "Det: node 'first' and 1 more",
        "own.Magic: node 'second'",
        "Unique: node 'deep'",
        "If with a condition that depends on the data: node 'y'",
        "NonZero: node 'inner'",
    ]


def test_what_no_output_needs_may_be_unsupported():
    agrees(parse("g (float[2, 2] x) => (y) { d = Det(x)  y = Relu(x) }"), {"x": noise(2, 2)})


@pytest.mark.parametrize("opset", [6, 99])
def test_opsets_that_are_too_old_or_too_new(opset):
    with pytest.raises(tecc.UnsupportedError, match=f"Add with opset {opset}"):
        import_model(parse("g (float[2] x) => (y) { y = Add(x, x) }", opset))


def test_local_functions_with_attributes_and_optional_inputs():
    model = parse(
        """g (float[n] x) => (y) { a = own.Outer <slope = 0.5> (x, low)  y = own.Outer(a) }
        <domain: "own", opset_import: ["" : 18, "own" : 1]>
        Outer <slope: float = 0.25> (x, limit) => (y) {
            a = own.Inner <rate: float = @slope> (x)  y = Clip(a, limit)
        }
        <domain: "own", opset_import: ["" : 18]>
        Inner <rate> (x) => (y) { y = LeakyRelu <alpha: float = @rate> (x) }""",
        low=np.float32(-1),
    )
    [y] = evaluate(import_model(model), x=np.float32([-8, -1, 3]))
    assert y.tolist() == [-0.25, -0.125, 3]


def test_functions_that_recurse_or_multiply():
    header = '<domain: "own", opset_import: ["" : 18, "own" : 1]>'
    main = "g (float[1] x) => (y) { y = own.F0(x) }"
    with pytest.raises(tecc.FileError, match="more than 64 deep"):
        import_model(parse(f"{main} {header} F0 (x) => (y) {{ y = own.F0(x) }}"))
    twice = "{} F{} (x) => (y) {{ a = own.F{n}(x)  y = own.F{n}(a) }}"
    bodies = [twice.format(header, i, n=i + 1) for i in range(40)]
    model = parse(" ".join([main, *bodies, header, "F40 (x) => (y) { y = Identity(x) }"]))
    with pytest.raises(tecc.FileError, match="more than 1000000 nodes"):
        import_model(model)


def test_the_work_is_linear_in_the_nodes():
    def calls(layers):
        layer = "s{i} = Shape(x{i})  r{i} = Reshape(x{i}, s{i})  x{j} = Add(r{i}, x{i})"
        nodes = " ".join(layer.format(i=i, j=i + 1) for i in range(layers))
        model, count = parse(f"g (float[n, 2] x0) => (x{layers}) {{ {nodes} }}"), [0]
        sys.setprofile(lambda *event: count.__setitem__(0, count[0] + 1))
        try:
            import_model(model)
        finally:
            sys.setprofile(None)
        return count[0]

    assert calls(1) < calls(50) * 4.2 > calls(200)


def test_without_the_onnx_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(tecc.UnsupportedError, match=r"pip install 'tecc\[onnx\]'"):
        import_model("model.onnx")


def test_sparse_weights():
    model = parse("g (float[2, 2] x) => (y) { y = Add(x, w) }")
    parts = np.float32([5, 7]), np.int64([[0, 1], [1, 0]])
    values, indices = map(onnx.numpy_helper.from_array, parts, ("w", ""))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, (2, 2)))
    assert evaluate(import_model(model), x=np.ones((2, 2), "f4"))[0].tolist() == [[1, 6], [8, 1]]
    model.graph.sparse_initializer[0].dims[0] = 1
    with pytest.raises(tecc.FileError, match="'w' cannot be read"):
        import_model(model)
