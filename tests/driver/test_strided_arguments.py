import numpy as np
import pytest

import tecc


@pytest.fixture(scope="module")
def add_one():
    A = tecc.placeholder((tecc.var("m"), tecc.var("n")), name="A")
    B = tecc.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    s = tecc.create_schedule(B.op)
    s[B].vectorize(B.op.axis[1])
    binds = {T: tecc.decl_buffer(T.shape, strides=[tecc.var(), tecc.var()]) for T in (A, B)}
    return tecc.build(s, [A, B], binds=binds)


VIEWS = {
    "plain": lambda x: x,
    "transposed": lambda x: x.T,
    "sliced": lambda x: x[1::2, 2::3],
    "reversed": lambda x: x[::-1, ::-1],
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_need_no_copy(add_one, view):
    a, whole = np.arange(21 * 19, dtype="float32").reshape(21, 19), np.zeros((21, 19), "float32")
    expected = whole.copy()
    VIEWS[view](expected)[...] = VIEWS[view](a) + 1
    add_one(VIEWS[view](a), VIEWS[view](whole))
    np.testing.assert_array_equal(whole, expected)


def test_a_broadcast_input_has_a_stride_of_zero(add_one):
    b = np.zeros((2, 3), "float32")
    add_one(np.broadcast_to(np.arange(3, dtype="float32"), (2, 3)), b)
    assert b.tolist() == [[1, 2, 3], [1, 2, 3]]


@pytest.mark.parametrize("strides", [(0, 4), (4, 4), (8, 4)])
def test_an_output_cannot_overlap_itself(add_one, strides):
    room = np.zeros(16, "float32")
    with pytest.raises(tecc.ArgumentError, match="elements should not overlap each other"):
        add_one(np.ones((3, 3), "float32"), np.lib.stride_tricks.as_strided(room, (3, 3), strides))
    assert not room.any()


@pytest.mark.parametrize("view", ["transposed", "reversed"])
def test_an_output_cannot_be_a_view_of_its_input(add_one, view):
    a = np.zeros((3, 3), "float32")
    with pytest.raises(tecc.ArgumentError, match="should not overlap argument 1"):
        add_one(a, VIEWS[view](a))


def test_a_fixed_stride_is_checked():
    A = tecc.placeholder((2, 3), name="A")
    B = tecc.compute(A.shape, lambda i, j: A[i, j], name="B")
    binds = {A: tecc.decl_buffer(A.shape, strides=[tecc.var("row"), 1])}
    f = tecc.build(tecc.create_schedule(B.op), [A, B], binds=binds)
    a, b = np.arange(12, dtype="float32").reshape(2, 6), np.zeros((2, 3), "float32")
    f(a[:, 2:5], b)
    assert b.tolist() == [[2, 3, 4], [8, 9, 10]]
    with pytest.raises(tecc.ArgumentError, match=r"should have strides \(row, 1\)"):
        f(a[:, ::2], b)


def test_a_buffer_must_fit_its_tensor():
    A = tecc.placeholder((2, 3), name="A")
    B = tecc.compute(A.shape, lambda i, j: A[i, j], name="B")
    with pytest.raises(tecc.ExpressionError, match="does not fit"):
        tecc.build(tecc.create_schedule(B.op), [A, B], binds={A: tecc.decl_buffer((3, 2))})
