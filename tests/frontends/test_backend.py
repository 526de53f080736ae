"""ONNX's backend interface, and a part of its node tests. `node_cases.py` runs them all."""

import inspect
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import tecc
from tecc.frontends.onnx import backend
from tecc.frontends.onnx.converters import CONVERTERS, NEWEST_OPSET
from tests.frontends.node_cases import all_cases, main, outcome
from tests.frontends.written import noise, parse
from tests.support import ROOT


def of_one_node():
    cases = sorted(all_cases().items())
    return [case for _, case in cases if len(case.model.graph.node) == 1]


def test_each_converter_passes_some_node_tests_and_fails_none():
    """Up to four for each operator, from the first to the last, on the NumPy evaluator."""
    by_operator = {}
    for case in of_one_node():
        by_operator.setdefault(case.model.graph.node[0].op_type, []).append(case)
    passed = set()
    for operator, cases in by_operator.items():
        for position in sorted({(len(cases) - 1) * k // 3 for k in range(4)}):
            kind, reason = outcome(cases[position], "evaluate")
            assert kind != "wrong", (cases[position].name, reason)
            passed |= {operator} if kind == "passed" else set()
    assert set(CONVERTERS) - passed == set()


@pytest.mark.parametrize(
    "name",
    [
        "attention_4d_causal_fp16",
        "constant_pad_negative_pads",
        "gemm_high_rank_transpose",
        "gridsample_bicubic",
        "logsoftmax_small_log_probability_float32_axis_1_expanded",
        "lstm_with_peepholes",
        "qlinearconv",
        "resize_downsample_sizes_cubic_antialias",
        "scatternd_add",
        "top_k",
    ],
)
def test_compiled_node_tests(name, target):
    assert outcome(all_cases()[f"test_{name}"], target) == ("passed", "")


def test_it_specialises_once_for_each_value_of_a_shape():
    class Counting(backend.Prepared):
        def compile(self, graph):
            compiled.append(list(graph.inputs))
            return super().compile(graph)

    compiled, x = [], noise(6)
    model = Counting(parse("g (float[n] x, int64[2] s) => (y) { y = Reshape(x, s) }"), "llvm")
    for shape in (2, 3), (3, 2), (2, 3):
        np.testing.assert_array_equal(model.run([x, np.array(shape)]).y, x.reshape(shape))
    assert compiled == [["x"], ["x"]]
    with pytest.raises(tecc.ArgumentError, match="got 1 inputs"):
        model.run([x])


def test_the_rest_of_the_interface():
    x = noise(2, 3)
    [y] = backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [x])
    unranked = parse("g (float[] x) => (y) { y = Neg(x) }")
    np.testing.assert_array_equal([y, backend.run_model(unranked, {"x": x})["y"]], [-x, -x])
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    with pytest.raises(tecc.UnsupportedError, match="Det"):
        backend.prepare(parse("g (float[2, 2] x) => (y) { y = Det(x) }"))


def test_the_manual_lists_each_converter():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
    assert set(CONVERTERS) - set(re.findall(r"\w+", page)) == set()


def test_each_converter_takes_each_version_of_its_operator():
    """The node tests have only the newest ones."""
    unread = set()
    for name, converter in CONVERTERS.items():
        signature = inspect.signature(converter)
        context = {key: 1 for key in ("opset", "outputs") if key in signature.parameters}
        for opset in range(11, NEWEST_OPSET + 1):
            if (
                not onnx.defs.has(name, opset)
                or (schema := onnx.defs.get_schema(name, opset)).deprecated
            ):
                continue
            attributes = schema.attributes.items()
            given = {key: 0 for key, x in attributes if x.required or x.default_value.name}
            for count in (schema.min_input, len(schema.inputs)):
                signature.bind(*[None] * count, **given, **context)
            unread |= {(name, key) for key, _ in attributes if key not in signature.parameters}
    assert {key for _, key in unread} == {
        *("value_string", "value_strings", "softmax_precision"),
        *("clip", "activation_alpha", "activation_beta"),
    }


def test_the_command_in_the_manual(capsys, monkeypatch):
    page = (ROOT / "docs" / "onnx.md").read_text(encoding="utf-8")
    [options] = re.findall(rf"^python -m {main.__module__} (.*)", page, re.M)
    monkeypatch.setattr("sys.argv", ["node_cases", *options.split(), "-k", "relu$"])
    assert not main()
    assert re.search(r"^[1-9]\d* passed", capsys.readouterr().out, re.M)
