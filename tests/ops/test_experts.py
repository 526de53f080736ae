"""`indexed_linear`."""

import numpy as np
import pytest

import tecc
from tecc import ops
from tests.ops.compare import agree, declare, normal
from tests.support import i32, refused, run

CHOSEN = i32([[0, 3], [3, 3], [2, 0], [1, 2], [0, 1]])


@pytest.mark.parametrize(("slots", "dtype"), [(1, "float32"), (2, "float16")])
def test_each_row_meets_its_expert(slots, dtype, target):
    x, weight, bias = (
        normal(*shape, dtype=dtype) for shape in [(5, slots, 37), (4, 9, 37), (4, 9)]
    )
    total = (weight[CHOSEN].astype("float64") @ x[..., None])[..., 0]

    def both(x, weight, chosen, bias):
        return [ops.indexed_linear(x, weight, chosen), ops.indexed_linear(x, weight, chosen, bias)]

    expected = [total.astype(dtype), (total + bias[CHOSEN]).astype(dtype)]
    agree(both, expected, x, weight, CHOSEN, bias, symbolic=[4, 5], target=target)


@pytest.mark.parametrize("expert", [-1, 4, 1 << 32])
def test_an_expert_out_of_range_raises(expert, target):
    inputs = declare([normal(2, 37), normal(4, 9, 37), np.array([0, expert])])
    y = ops.indexed_linear(*inputs)
    with refused(tecc.BoundsError, "experts"):
        run(tecc.auto_schedule(y, target), inputs, y, target)


def test_the_product_is_in_vectors_and_has_no_checks():
    inputs = list(declare([normal(5, 1, 256), normal(4, 64, 256), CHOSEN], symbolic=[5]))
    y = ops.indexed_linear(*inputs)
    text = str(tecc.lower(tecc.auto_schedule(y), [*inputs, y]))
    assert "fma(x0[lanes(" in text
    assert "report_fault" not in text[text.index("fma(") :]
