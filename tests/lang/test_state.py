"""`ops.update` changes an argument in place, and gives what a pure update would."""

import numpy as np
import pytest

import tecc
from tecc import ops
from tests.support import f32, i32, numbers, refused


def built(outputs, args, target="llvm"):
    """Return a function of NumPy arrays that copies each back from the device."""
    f = tecc.build(tecc.auto_schedule(outputs, target), args, target)

    def run(*values):
        placed = [
            tecc.nd.array(x, tecc.device(target)) if isinstance(x, np.ndarray) else x
            for x in values
        ]
        try:
            f(*placed)
        finally:
            for value, array in zip(values, placed, strict=True):
                if value is not array:
                    value[...] = array.numpy()

    return run


def appending():
    cache = tecc.placeholder((tecc.var("room"), 5), name="cache")
    rows, start = tecc.placeholder((tecc.var("n"), 5), name="rows"), tecc.var("start")
    new = ops.update(cache, rows * 2, start)
    return cache, rows, start, new, ops.sum(new, 0)


def test_rows_are_appended_from_call_to_call(target):
    cache, rows, start, _, total = appending()
    run = built(total, [cache, rows, start, total], target)
    state, expected, sums = numbers(7, 5), numbers(7, 5), np.empty(5, "float32")
    for first, count in [(0, 3), (3, 0), (3, 1), (4, 3)]:
        run(state, numbers(count, 5), first, sums)
        expected[first : first + count] = numbers(count, 5) * 2
        assert state.tolist() == expected.tolist() and sums.tolist() == expected.sum(0).tolist()
    for first in (-1, 6):
        with pytest.raises(tecc.BoundsError, match="outside"):
            run(state, numbers(2, 5), first, sums)
    assert state.tolist() == expected.tolist()


def test_a_place_from_data_is_checked_where_it_runs_and_the_later_value_wins(target):
    state, values = tecc.placeholder((4,)), tecc.placeholder((3,))
    places = tecc.placeholder((3,), "int32")
    run = built(ops.update(state, values, lambda i: places[i]), [state, values, places], target)
    array = f32([0, 0, 0, 0])
    run(array, f32([1, 2, 3]), i32([2, 0, 2]))
    assert array.tolist() == [2, 0, 3, 0]
    with pytest.raises(tecc.BoundsError):
        run(array, f32([7, 8, 9]), i32([1, 4, -1]))
    assert array.tolist() == [2, 7, 3, 0]


@pytest.mark.parametrize("shape", [(2,), (2, 3000)])
def test_the_position_may_be_state_too(target, shape):
    state, values = tecc.placeholder((5, *shape[1:])), tecc.placeholder(shape)
    position = tecc.placeholder((1,), "int32")
    outputs = [ops.update(state, values, position[0]), ops.update(position, position + 2, 0)]
    run = built(outputs, [state, values, position], target)
    array, count, rows = np.zeros(state.shape, "float32"), i32([1]), numbers(*shape)
    run(array, rows, count)
    run(array, -rows, count)
    assert array.tolist() == [(0 * rows[0]).tolist(), *rows.tolist(), *(-rows).tolist()]
    assert count.tolist() == [5]
    start = tecc.placeholder((), "int32")
    given = {state: array, values: rows, start: i32(3)}
    assert (tecc.evaluate(ops.update(state, values, start), given)[3:] == rows).all()


def test_the_old_values_are_read_before_they_are_replaced(target):
    state = tecc.placeholder((40,), name="state")
    old = state + 1
    first = ops.update(state, state[::-1][:30] * 3, 0)
    between = first * 2
    second = ops.update(first, first[:5] + 0, lambda i: (i * 7 + 3) % 40)
    # Nothing but the order of its reads makes `old` or `between` come before an update.
    result = second + between + old
    assert tecc.check(tecc.auto_schedule(result, target), [state, result], target)
    array = numbers(40)
    expected = np.concatenate([array[::-1][:30] * 3, array[30:]])
    assert tecc.evaluate(first, {state: array}).tolist() == expected.tolist()
    assert array.tolist() == numbers(40).tolist()


def test_a_read_that_would_come_too_late_is_refused():
    state, values = tecc.placeholder((4,), name="state"), tecc.placeholder((2,))
    new = ops.update(state, values, 1)
    both = tecc.compute((4,), lambda i: new[i] - state[i], "both")
    old = tecc.compute((4,), lambda i: state[i] * 2, "old")
    change = tecc.compute((4,), lambda i: new[i] - old[i], "change")
    s = tecc.create_schedule(change)
    assert tecc.check(s, [state, values, change])
    s[old].compute_inline()
    twice = ops.update(state, values, 0) + new
    for schedule, output in [
        (s, change),
        (tecc.create_schedule(both), both),
        (tecc.create_schedule(twice), twice),
    ]:
        with refused(tecc.ScheduleError, "would read 'state' after an update has overwritten it"):
            tecc.lower(schedule, [state, values, output])


def test_state_is_checked_as_an_output_is():
    cache, rows, start, new, total = appending()
    f = tecc.build(tecc.create_schedule(total), [cache, rows, start, total])
    state, sums = numbers(4, 5), np.empty(5, "float32")
    with pytest.raises(tecc.ArgumentError, match="should not overlap"):
        f(state, state, 0, sums)
    state.flags.writeable = False
    with pytest.raises(tecc.ArgumentError, match="read-only"):
        f(state, numbers(1, 5), 0, sums)
    for args in ([rows, start, new, total], [cache, rows, start, new, total]):
        with refused(tecc.BuildError, "'cache' is updated in place"):
            tecc.build(tecc.create_schedule(total), args)


def test_refusals():
    state, values = tecc.placeholder((4, 3), name="state"), tecc.placeholder((2, 3))
    with refused(tecc.ExpressionError, "the state is not an input"):
        ops.update(state * 2, values, 0)
    with refused(tecc.ExpressionError, "the values are int32"):
        ops.update(state, values.astype("int32"), 0)
    with refused(tecc.ExpressionError, "placed by 3 indices"):
        ops.update(state, values, (0, 0, 0))
    with refused(tecc.ExpressionError, "has 2 dimensions, but the function takes (i)"):
        ops.update(state, values, lambda i: (i, 0))
    with refused(tecc.ExpressionError, "the start is a tensor of shape (2,)"):
        ops.update(state, values, tecc.placeholder((2,), "int32"))
    with refused(tecc.ExpressionError, "reads the state that it writes"):
        ops.update(state, state, lambda i, j: (3 - i, j))
    with refused(tecc.BoundsError, "is outside the shape (4, 3)"):
        tecc.build(tecc.create_schedule(ops.update(state, values, 3)), [state, values])
    with refused(tecc.BuildError, "only tecc.build can do"):
        tecc.jit(lambda a, b: ops.update(a, b, 0))(numbers(4, 3), numbers(2, 3))
