"""`pack`, and `as_python`."""

import numpy as np
import pytest

import tecc
from tests.properties.automatic import replayed
from tests.support import assert_same, i32, like, numbers, refused, run


def correlation(x, w):
    X, W, r = like(x, "X"), like(w, "W"), tecc.reduce_axis((0, w.shape[1]), name="r")
    wide = tecc.compute((len(x) + 2,), lambda i: tecc.if_then_else(i < len(x), X[i], 0), "wide")
    y = tecc.compute((len(w), len(x)), lambda o, i: tecc.sum(wide[i + r] * W[o, r], axis=r), "y")
    return X, W, wide, y


def test_pack_takes_along_what_is_inlined(target):
    x, w = numbers(21), numbers(4, 3)
    X, W, wide, y = correlation(x, w)
    s = tecc.create_schedule(y)
    s[wide].compute_inline()
    patches = s.pack(y, [y.op.reduce_axis[0], y.op.axis[1]])
    assert tuple(patches.shape) == (3, 21)
    expected = np.stack([np.correlate(np.pad(x, (0, 2)), row) for row in w])
    assert_same(run(replayed(s), {X: x, W: w}, y, target), expected)


def test_pack_reads_nothing_that_the_body_would_not():
    x, w = numbers(5), numbers(3)
    X, W = like(x, "X"), like(w, "W")
    y = tecc.compute((3, 5000), lambda o, i: tecc.if_then_else(i + o < 5, X[i] * W[o], 0), "y")
    s = tecc.create_schedule(y)
    s.pack(y, [y.op.axis[1]])
    assert_same(run(s, {X: x, W: w}, y), tecc.evaluate(y, {X: x, W: w}))


def test_pack_leaves_a_checked_read_where_it_is():
    X, at = like(numbers(5), "X"), like(i32([0, 9]), "at")
    y = tecc.compute((2, 2), lambda o, i: tecc.if_then_else(i + o < 1, X[at[i]], 0), "y")
    s = tecc.create_schedule(y)
    assert "float32" not in [part.dtype for part in s.pack(y, [y.op.axis[1]])]
    assert run(s, {X: numbers(5), at: i32([0, 9])}, y)[0, 0] == numbers(5)[0]


@pytest.mark.parametrize(
    ("axes", "phrase"),
    [
        (lambda op: [op.axis[0]], "no part of the body"),
        (lambda op: [op.axis[1], op.axis[1]], "twice"),
        (lambda op: [tecc.reduce_axis((0, 3))], "cannot pack along"),
    ],
)
def test_pack_refuses(axes, phrase):
    y = correlation(numbers(21), numbers(4, 3))[-1]
    with refused(tecc.ScheduleError, phrase):
        tecc.create_schedule(y).pack(y, axes(y.op))


def test_source_keeps_odd_names_as_names_and_symbols_as_parameters():
    n, part = tecc.var("n"), tecc.var("part")
    A = tecc.placeholder((n,), name="A")
    T = tecc.compute((n,), lambda s: A[s] + 1, name="'); raise SystemExit #\n")
    B = tecc.compute((n,), lambda tecc: T[tecc] * 2, name="class")
    s = tecc.create_schedule(B)
    s[T].compute_at(s[B], s[B].split(B.op.axis[0], factor=part)[0])
    assert s.as_python().startswith("def schedule(class_, part):")
    x = numbers(10)
    assert_same(run(replayed(s, part=part), {A: x, part: 3}, B), (x + 1) * 2)


def test_a_packed_range_may_be_negative_when_there_are_no_results():
    n = tecc.var("n")
    A, k = tecc.placeholder((n,)), tecc.reduce_axis((1, n))
    B = tecc.compute((n,), lambda i: tecc.sum(A[k] * A[i], k))
    s = tecc.create_schedule(B)
    s.pack(B, [k])
    assert tecc.check(s, [A, B]) == tecc.check(tecc.create_schedule(B), [A, B])
