import pytest

import tecc


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float64"])
def test_a_right_schedule_passes_at_many_sizes(dtype):
    m, n, low = tecc.var("m"), tecc.var("n"), tecc.var("low", dtype)
    A = tecc.placeholder((m, n), dtype, "A")
    B = tecc.compute((n, m), lambda i, j: tecc.max(A[j, i], low), name="B")
    s = tecc.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[1], factor=8)[1])
    assert tecc.check(s, [A, low, B]) == 33


def test_integers_are_made_small_enough_to_be_indices():
    T, P = tecc.placeholder((3,), name="T"), tecc.placeholder((50,), "int32", "P")
    G = tecc.compute((50,), lambda i: T[P[i]], name="G")
    assert tecc.check(tecc.create_schedule(G.op), [T, P, G]) == 1


def test_the_first_difference_is_reported_with_its_sizes():
    A = tecc.placeholder((tecc.var("n"),), name="A")
    B = tecc.compute(A.shape, lambda i: A[i] + 1, name="B")
    s = tecc.create_schedule(B.op)
    s[B].set_store_predicate(B.op.axis[0] < 5)
    with pytest.raises(tecc.CheckError, match=r"with n = 7: B\[5\] is nan, .*2 of 7 elements"):
        tecc.check(s, [A, B])


def test_a_reducer_that_depends_on_order_is_caught():
    last = tecc.comm_reducer(lambda total, item: item, lambda dtype: tecc.const(0, dtype))
    A, k = tecc.placeholder((10,), name="A"), tecc.reduce_axis((0, 10), "k")
    B = tecc.compute((), lambda: last(A[k], axis=k), name="B")
    s = tecc.create_schedule(B.op)
    s[B].reorder(*reversed(s[B].split(k, factor=4)))
    with pytest.raises(tecc.CheckError, match="reducers"):
        tecc.check(s, [A, B])


def test_checking_nothing_is_not_a_pass():
    A = tecc.placeholder((tecc.var("n"),), name="A")
    B = tecc.compute((1,), lambda i: A[i + 5000], name="B")
    with pytest.raises(tecc.CheckError, match="none of the inputs"):
        tecc.check(tecc.create_schedule(B.op), [A, B])
