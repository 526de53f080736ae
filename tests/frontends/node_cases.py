"""Runs ONNX's own node tests: `python -m tests.frontends.node_cases [TARGET] [-k REGEX]`."""

import argparse
import re
import sys
import traceback
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx

import tecc
from tecc.frontends.onnx import backend


@cache
def all_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in collect_testcases(None)}


class Evaluated(backend.Prepared):
    """Tests the importer alone, with no compiler."""

    def compile(self, graph):
        def run(feed):
            inputs = {graph.inputs[name]: array for name, array in feed.items()}
            arrays = tecc.evaluate(list(graph.outputs.values()), inputs)
            return dict(zip(graph.outputs, arrays, strict=True))

        return run


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


def check(case, target):
    """Compare as ONNX's runner does. Raises `UnsupportedError` for a refusal."""
    model = (Evaluated if target == "evaluate" else backend.Prepared)(case.model, target)
    for inputs, outputs in case.data_sets:
        results = model.run(list(map(as_array, inputs)))
        for result, wanted in zip(results, map(as_array, outputs), strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
            if result.dtype.kind in "biu":
                np.testing.assert_array_equal(result, wanted)
                continue
            rtol = max(case.rtol, 2**-6) if result.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(result.astype("f8"), wanted.astype("f8"), rtol, case.atol)


def outcome(case, target):
    try:
        check(case, target)
    except tecc.UnsupportedError as error:
        return "refused", " ".join(error.problem.split("\n")[1:])
    except Exception:
        return "wrong", traceback.format_exc(limit=-2)
    return "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", default="llvm", help='a target, or "evaluate"')
    parser.add_argument("-k", default="", help="run the tests whose names match this")
    parser.add_argument("--every", type=int, default=1, help="run one test in this many")
    args = parser.parse_args()
    counts = Counter(passed=0, refused=0, wrong=0)
    for name in sorted(filter(re.compile(args.k).search, all_cases()))[:: args.every]:
        kind, reason = outcome(all_cases()[name], args.target)
        counts[kind] += 1
        print(kind, name, reason, flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in counts.items()))
    return counts["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main())
