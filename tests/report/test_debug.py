"""Keeping intermediate tensors, and finding the first that goes wrong."""

import pickle

import numpy as np
import onnx
import pytest

import tecc
from tests.frontends.small import TOKENS, feed, small, weights
from tests.support import bind_the_rest, f32, refused


def chain(target):
    A = tecc.placeholder((tecc.var("n"),), name="A")
    B = tecc.compute(A.shape, lambda i: A[i] - 2, name="B")
    C = tecc.compute(A.shape, lambda i: tecc.sqrt(B[i]), name="C")
    D = tecc.compute(A.shape, lambda i: tecc.if_then_else(C[i] > 0, C[i], 0), name="D")
    s = tecc.create_schedule(D.op)
    s[B].compute_inline()
    if target == "opencl":
        bind_the_rest(s)
    return tecc.build(s, [A, D], target), B


def test_tensors_of_a_module_whether_stored_or_inlined(target):
    (module, B), out = chain(target), np.zeros(2, "float32")
    kept = tecc.intermediates(module, [B, "C"], f32([6, 11]), out)
    assert {key: x.tolist() for key, x in kept.items()} == {B: [4, 9], "C": [2, 3]}
    assert list(tecc.intermediates(module, None, f32([6, 11]), out)) == ["B", "C", "D"]
    assert not out.any()


def test_a_nan_is_found_although_the_output_hides_it(target):
    module, out = chain(target)[0], np.zeros(3, "float32")
    found = tecc.first_nan(module, f32([6, 1, 0]), out)
    assert (found.name, found.problem) == ("C", "C[1] is NaN (2 of 3 elements are)")
    assert found.inputs["B"].tolist() == [4, -1, -2] and found.value[0] == 2
    assert "C = tecc.compute(A.shape, lambda i: tecc.sqrt(B[i])" in str(found)
    assert tecc.first_nan(module, f32([6, np.nan, 0]), out).name == "A"
    assert tecc.first_nan(module, f32([6, 3, 2]), out) is None
    assert tecc.first_departure(module, f32([6, 1, 0]), out) is None


def test_the_stage_with_a_wrong_schedule_departs():
    """The reducer is said to commute, which is taken on trust."""
    minus = tecc.comm_reducer(lambda a, b: a - b, lambda dtype: tecc.const(0, dtype))
    A, k = tecc.placeholder((4, 16), name="A"), tecc.reduce_axis((0, 16))
    B = tecc.compute(A.shape, lambda i, j: A[i, j] * 2, name="B")
    C = tecc.compute((4,), lambda i: minus(B[i, k], axis=k), name="C")
    D = tecc.compute((4,), lambda i: C[i] + 1, name="D")
    s, args = tecc.create_schedule(D.op), (np.ones((4, 16), "float32"), np.ones(4, "float32"))
    right = tecc.build(s, [A, D])
    s.rfactor(C, s[C].split(k, 4)[0])
    found = tecc.first_departure(tecc.build(s, [A, D]), *args)
    assert found.problem == "C[0] is 32.0, but should be -32.0 (4 of 4 elements differ)"
    assert tecc.first_departure(right, *args) is None
    found = tecc.first_departure(tecc.build(s, [A, D]), *args, samples=1)
    assert found.problem == "C[3] is 32.0, but should be -32.0 (1 of 4 elements differ)"
    assert tecc.first_departure(right, *args, samples=2) is None
    with refused(tecc.ArgumentError, "samples cannot be 0"):
        tecc.first_departure(right, *args, samples=0)


def test_a_models_values_have_the_names_of_its_file(target):
    model, inputs, (table, weight) = tecc.compile_model(small(), target), feed(), weights().values()
    kept = tecc.intermediates(model, ["product", "rows", "scores", "weight"], inputs)
    np.testing.assert_array_equal(kept["product"], table[inputs[TOKENS]] @ weight, strict=True)
    np.testing.assert_array_equal(kept["scores"], model.run(inputs)["scores"], strict=True)
    np.testing.assert_array_equal(kept["weight"], weight, strict=True)
    assert tecc.first_departure(model, inputs) is None
    with refused(tecc.ArgumentError, "no tensor 'prodcut'", "closest names are 'product'"):
        tecc.intermediates(model, "prodcut", inputs)


def test_a_nan_in_a_model_names_its_node_or_its_weight():
    model, inputs = small(), feed()
    inputs["int"][1] = np.inf
    table = weights()["table"] * 0
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(table, "table"))
    found = tecc.first_nan(tecc.compile_model(model), inputs)
    assert str(found) == "node 'scores' (Mul): scores[1, 0, 0] is NaN (15 of 30 elements are)"
    table[9, 7] = np.nan
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(table, "table"))
    found = tecc.first_nan(tecc.compile_model(model), inputs)
    assert str(found) == "table[9, 7] is NaN (1 of 80 elements are)"


def test_a_jit_function_with_repeated_names_and_a_scan():
    @tecc.jit
    def f(x):
        return tecc.ops.log(tecc.ops.cumsum(tecc.ops.log(x), 0))

    x = f32([[3, 2], [0.125, 4]])
    kept = tecc.intermediates(f, ["log", "log#2"], x)
    np.testing.assert_allclose(kept["log"], np.log(x), 1e-6)
    np.testing.assert_array_equal(kept["log#2"], f(x))
    assert tecc.first_nan(f, x).problem == "log#2[1, 0] is NaN (1 of 4 elements are)"
    assert tecc.first_departure(f, x) is None


def test_state_is_seen_as_it_was_and_is_left_as_it_was():
    state, new = tecc.placeholder((3, 2), name="state"), tecc.placeholder((1, 2), name="new")
    after = tecc.ops.update(state, new, (1, 0))
    total = tecc.ops.sum(after, axis=0)
    module = tecc.build(tecc.auto_schedule(total), [state, new, total])
    args = np.ones((3, 2), "float32"), f32([[5, 7]]), f32([0, 0])
    kept = tecc.intermediates(module, [state, after, total], *args)
    assert [x.sum() for x in kept.values()] == [6, 16, 16]
    assert tecc.first_departure(module, *args) is None
    assert args[0].sum() == 6


@pytest.mark.parametrize("function", [tecc.first_nan, tecc.first_departure])
def test_mistakes(function):
    module = chain("llvm")[0]
    with refused(tecc.ArgumentError, "nothing to run it on"):
        function(module)
    with refused(tecc.UnsupportedError, "holds only code"):
        function(pickle.loads(pickle.dumps(module)), f32([1]), f32([1]))
