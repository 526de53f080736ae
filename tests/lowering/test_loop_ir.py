"""What the loop IR looks like: tails, temporaries and barriers."""

import pytest

import tecc
from tecc.ir.expr import TRUE
from tecc.ir.stmt import Allocate, Barrier, If, Store
from tecc.ir.walk import walk
from tests.support import bind, lowered, vectorize

THREE_VECTORS_AND_A_TAIL = """\
def f(B: float32[29]):
    # B
    for i_outer in range(3):
        B[lanes(i_outer * 8, 8)] = 1.0
    B[lanes(24, 8)].where(lanes(0, 8) < 5)[:] = 1.0"""


def filled(size):
    B = tecc.compute((size,), lambda i: 1.0, name="B")
    s = tecc.create_schedule(B.op)
    vectorize(s[B], 8)
    return s, [B]


def test_the_printed_form():
    assert str(tecc.lower(*filled(29), "f")) == THREE_VECTORS_AND_A_TAIL


@pytest.mark.parametrize(("size", "masks"), [(32, [False]), (tecc.var("n"), [False, True])])
def test_only_the_tail_has_a_mask(size, masks):
    assert [store.mask is not TRUE for store in lowered(*filled(size), Store)] == masks
    assert not lowered(*filled(size), If)


@pytest.mark.parametrize(("size", "on_heap"), [(64, False), (1 << 20, True), (tecc.var(), True)])
def test_a_temporary_is_placed_by_its_size(size, on_heap):
    T = tecc.compute((size,), lambda i: i)
    B = tecc.compute((size,), lambda i: T[i])
    assert [x.on_heap for x in lowered(tecc.create_schedule(B.op), [B], Allocate)] == [on_heap]


def test_shared_memory_is_fenced_on_both_sides_and_outside_guards():
    A = tecc.placeholder((3, 6), name="A")
    B = tecc.compute(A.shape, lambda i, j: A[i, 5 - j], name="B")
    s = tecc.create_schedule(B.op)
    shared = s.cache_read(A, "shared", [B])
    bind(s[B], s[B].split(B.op.axis[1], 8)[1], "threadIdx.x")
    s[shared].compute_at(s[B], B.op.axis[0])
    bind(s[shared], shared.op.axis[1], "threadIdx.x")
    stmts = lowered(s, [A, B], Barrier | Store)
    order = [x.buffer.name if isinstance(x, Store) else "barrier" for x in stmts]
    assert order == ["barrier", "A.shared", "barrier", "B"]
    guarded = [inner for guard in lowered(s, [A, B], If) for inner in walk(guard)]
    assert guarded and not any(isinstance(x, Barrier) for x in guarded)
