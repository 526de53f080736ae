import numpy as np
import pytest

import tecc
from tecc.ir.stmt import Allocate
from tests.support import check, lowered, refused

TARGETS = ["llvm", "opencl"]


def spread(s, tensor, target, axis=1):
    stage = s[tensor]
    outer, inner = stage.split(stage.op.axis[axis], factor=4)
    if target == "opencl":
        stage.bind(outer, tecc.thread_axis("blockIdx.x"))
        stage.bind(inner, tecc.thread_axis("threadIdx.x"))
    else:
        stage.parallel(outer)
        stage.vectorize(inner)
    return inner


def running_sum(rows, columns):
    X = tecc.placeholder((rows, columns), name="X")
    state = tecc.placeholder((rows, columns), name="state")
    init = tecc.compute((1, columns), lambda _, i: X[0, i], name="init")
    update = tecc.compute((rows, columns), lambda t, i: state[t - 1, i] + X[t, i], name="update")
    return X, init, update, tecc.scan(init, update, state, inputs=[X])


def test_evaluate_gives_a_cumulative_sum():
    X, _, _, S = running_sum(5, 3)
    x = np.arange(15, dtype="float32").reshape(5, 3)
    np.testing.assert_array_equal(tecc.evaluate(S, {X: x}), x.cumsum(axis=0))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sizes", [(1, 5), (2, 1), (7, 9), "symbolic"])
def test_a_running_sum(target, sizes):
    X, init, update, S = running_sum(*(map(tecc.var, "mn") if sizes == "symbolic" else sizes))
    s = tecc.create_schedule(S.op)
    spread(s, init, target)
    spread(s, update, target)
    assert tecc.check(s, [X, S], target) > 0


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("place", ["step", "inline", "attached", "cached"])
def test_a_recurrent_cell_with_a_reduction_and_a_consumer(target, place):
    X, W = tecc.placeholder((6, 7), name="X"), tecc.placeholder((7, 7), name="W")
    state, k = tecc.placeholder((6, 7), name="state"), tecc.reduce_axis((0, 7), "k")
    init = tecc.compute((2, 7), lambda t, i: X[t, i], name="init")
    mixed = tecc.compute((6, 7), lambda t, i: state[t - 1, i] - state[t - 2, 6 - i], name="mixed")
    cell = tecc.compute((6, 7), lambda t, i: tecc.sum(mixed[t, k] * W[k, i], axis=k), name="cell")
    update = tecc.compute((6, 7), lambda t, i: tecc.tanh(cell[t, i] / 9 + X[t, i]), name="update")
    S = tecc.scan(init, update, state)
    last = tecc.compute((7,), lambda i: S[5, i] * 2, name="last")
    s = tecc.create_schedule(last.op)
    if place == "cached":
        cache = s.cache_write(update, "local")
    spread(s, init, target)
    spread(s, last, target, axis=0)
    inner = spread(s, update, target)
    if place == "inline":
        s[mixed].compute_inline()
    else:
        spread(s, mixed, target)
    if place == "cached":
        s[cache].compute_at(s[update], inner)
    if place == "attached":
        s[cell].compute_at(s[update], inner)
    else:
        spread(s, cell, target)
    assert tecc.check(s, [X, W, last], target) == 1


def test_two_states_give_the_fibonacci_numbers():
    a, b = (tecc.placeholder((10,), "int32", name) for name in "ab")
    one = tecc.compute((1,), lambda _: 1)
    updates = tecc.compute((10,), lambda t: (b[t - 1], a[t - 1] + b[t - 1]))
    F, G = tecc.scan([one, one], updates, [a, b])
    out = np.zeros(10, "int32")
    tecc.build(tecc.create_schedule(F.op), [F])(out)
    assert out.tolist() == [1, 1, 2, 3, 5, 8, 13, 21, 34, 55]
    assert tecc.evaluate(G, {})[-1] == 89


def test_a_state_must_be_read_at_earlier_rows():
    state = tecc.placeholder((4,), name="state")
    update = tecc.compute((4,), lambda t: state[t] + 1, name="update")
    with pytest.raises(tecc.ExpressionError, match=r"state\[t\] may not be computed yet"):
        tecc.scan(tecc.compute((1,), lambda _: 0.0), update, state)


def test_a_step_stage_is_read_at_its_own_row():
    state = tecc.placeholder((4,), name="state")
    cell = tecc.compute((4,), lambda t: state[t - 1], name="cell")
    update = tecc.compute((4,), lambda t: cell[t - 1], name="update")
    with pytest.raises(tecc.ExpressionError, match="not from this step"):
        tecc.scan(tecc.compute((1,), lambda _: 0.0), update, state)


def test_the_update_cannot_be_used_outside_its_scan():
    X, _, update, S = running_sum(4, 3)
    with pytest.raises(tecc.ScheduleError, match="only within a step"):
        tecc.build(tecc.create_schedule(S.op), [X, update, S])


def test_a_scan_cannot_be_shorter_than_its_init():
    X, _, _, S = running_sum(tecc.var("m"), 3)
    f = tecc.build(tecc.create_schedule(S.op), [X, S])
    with pytest.raises(tecc.TeccError, match="fewer rows than its init"):
        f(np.zeros((0, 3), "float32"), np.zeros((0, 3), "float32"))


def test_a_step_can_be_put_at_the_time_axis_which_itself_is_fixed():
    state = tecc.placeholder((4,), "int32")
    twice = tecc.compute((4,), lambda t: state[t - 1] * 2)
    powers = tecc.scan(
        tecc.compute((1,), lambda _: 1), tecc.compute((4,), lambda t: twice[t] + 1), state
    )
    s, time = tecc.create_schedule(powers), powers.op.scan_axis
    assert (time.dom.min.value, time.dom.extent.value) == (1, 3)
    s[twice].compute_inline()
    s[twice].compute_at(s[powers], time)
    assert not s[twice].is_inlined
    check(s, {}, powers, [1, 3, 7, 15])
    with refused(tecc.ScheduleError, "the steps of a scan run in order"):
        s[powers].parallel(time)


def fibonacci_rows(rows):
    X = tecc.placeholder((rows, 7), name="X")
    state = tecc.placeholder((rows, 7), name="state")
    init = tecc.compute((2, 7), lambda t, i: X[t, i], name="init")
    update = tecc.compute(
        (rows, 7), lambda t, i: state[t - 1, i] - state[t - 2, 6 - i] + X[t, i], name="update"
    )
    return X, init, tecc.scan(init, update, state, name="S")


READERS = {
    "the last row": (lambda S, init, i: S[11, i], 3),
    "the last five rows": (lambda S, init, i: S[11, i] + S[7, i], 5),
    "rows that vary": (lambda S, init, i: S[i + 5, i], 12),
    "the init too": (lambda S, init, i: S[11, i] + init[0, i], 12),
}


@pytest.mark.parametrize("reader", READERS)
def test_only_the_rows_that_are_still_needed_are_stored(target, reader):
    read, rows = READERS[reader]
    X, init, S = fibonacci_rows(12)
    out = tecc.compute((7,), lambda i: read(S, init, i), name="out")
    allocations = lowered(tecc.create_schedule(out), [X, out], Allocate)
    assert [x.size.value for x in allocations if x.buffer.name == "S"] == [rows * 7]
    assert tecc.check(tecc.auto_schedule(out, target), [X, out], target) > 0


def test_a_ring_serves_any_number_of_rows(target):
    n = tecc.var("n")
    X, _, S = fibonacci_rows(n)
    out = tecc.compute((7,), lambda i: S[n - 1, i], name="out")
    allocations = lowered(tecc.create_schedule(out), [X, out], Allocate)
    assert [x.size.value for x in allocations if x.buffer.name == "S"] == [3 * 7]
    assert tecc.check(tecc.auto_schedule(out, target), [X, out], target) > 0


def test_a_step_that_reads_all_earlier_rows_keeps_them():
    X, state = tecc.placeholder((9,), name="X"), tecc.placeholder((9,), name="state")
    init = tecc.compute((1,), lambda _: X[0], name="init")
    update = tecc.compute((9,), lambda t: state[(t - 1) // 2] + X[t], name="update")
    out = tecc.compute((), lambda: tecc.scan(init, update, state)[8], name="out")
    assert tecc.check(tecc.create_schedule(out), [X, out]) > 0


@pytest.mark.parametrize("how", ["plain", "cached", "factored"])
def test_a_compute_that_looks_back_at_an_input_is_part_of_the_step(how):
    X, state = tecc.placeholder((5, 3), name="X"), tecc.placeholder((6,), name="state")
    k = tecc.reduce_axis((0, 3), "k")
    drive = tecc.compute((6,), lambda t: tecc.sum(X[t - 1, k], axis=k), name="drive")
    update = tecc.compute((6,), lambda t: state[t - 1] + drive[t], name="update")
    S = tecc.scan(tecc.compute((1,), lambda _: 0.0), update, state)
    s = tecc.create_schedule(S.op)
    if how == "cached":
        s[drive].split(drive.op.axis[0], factor=4)
        s.cache_write(drive, "local")
    elif how == "factored":
        s.rfactor(drive, k)
    x = np.arange(15, dtype="float32").reshape(5, 3)
    expected = np.array([0, *x.sum(1).cumsum()], "float32")
    np.testing.assert_array_equal(tecc.evaluate(S, {X: x}), expected)
    check(s, {X: x}, S, expected)
    with refused(tecc.ScheduleError, "exists only within a step"):
        tecc.lower(s, [X, drive, S])
