"""Declared buffers: as views, in extern stages and intrinsics, and as arguments that broadcast."""

import numpy as np
import pytest

import tecc
from tests.support import check, like, numbers, refused, run


def test_a_buffer_views_part_of_another(target):
    def corner(ins, outs):
        window = tecc.decl_buffer((2, 2), data=ins[0].data, strides=[4, 1], elem_offset=6)
        ib = tecc.ir_builder.create()
        with ib.for_range(0, 2) as i, ib.for_range(0, 2) as j:
            ib.buffer_ptr(outs[0])[i, j] = window[i, j]
        return ib.get()

    a = numbers(3, 4)
    A = like(a)
    B = tecc.extern((2, 2), [A], corner)
    check(B, {A: a}, B, a[1:, 2:], target)


def test_offsets_and_data_that_mean_nothing_are_refused():
    with refused(tecc.ExpressionError, "cannot have the offset 3"):
        tecc.decl_buffer((4,), elem_offset=3)
    with refused(tecc.ExpressionError, "does not point at elements of this type"):
        tecc.decl_buffer((4,), "int32", data=tecc.decl_buffer((4,)).data)


def test_an_extern_stage_works_on_declared_buffers():
    a, stride = numbers(3, 4), tecc.var("stride")
    A = like(a)
    source, result = tecc.decl_buffer((3, 4), strides=[stride, 1]), tecc.decl_buffer((3,), "int32")
    ib = tecc.ir_builder.create()
    with ib.for_range(0, 3) as i:
        ib.emit(result.vstore(i, source[i * stride + 1]))
    B = tecc.extern((3,), [A], lambda *_: ib.get(), in_buffers=[source], out_buffers=result)
    check(B, {A: a}, B, a[:, 1])
    padded = tecc.decl_buffer((3, 4), strides=[5, 1])
    with refused(tecc.ExpressionError, "does not fit", "no gaps"):
        tecc.extern((3,), [A], lambda *_: ib.get(), in_buffers=[padded])


def test_an_intrinsic_gets_its_scalars():
    x, factor = tecc.placeholder((4,)), tecc.var("factor", "float32")
    y = tecc.compute((4,), lambda i: x[i] * factor)

    def scale(ins, outs, scalars):
        ib = tecc.ir_builder.create()
        with ib.for_range(0, 4) as i:
            ib.emit(outs[0].vstore(i, ins[0][i] * scalars[0]))
        return ib.get()

    a = numbers(8)
    A = like(a)
    B = tecc.compute((8,), lambda i: A[i] * 3)
    s = tecc.create_schedule(B)
    intrinsic = tecc.decl_tensor_intrin(y.op, scale, scalar_params=[factor])
    s[B].tensorize(s[B].split(B.op.axis[0], 4)[1], intrinsic)
    check(s, {A: a}, B, a * 3)


def test_dimensions_of_size_one_broadcast_only_where_declared():
    A, B = (tecc.placeholder((tecc.var(), tecc.var())) for _ in range(2))
    T = tecc.compute(B.shape, lambda i, j: A[i, j] * 2)
    C = tecc.compute(B.shape, lambda i, j: T[i, j] + B[i, j])
    s = tecc.create_schedule(C)
    s[T].compute_at(s[C], C.op.axis[0])
    binds = {A: tecc.decl_buffer(A.shape, buffer_type="auto_broadcast")}
    f, b, c = tecc.build(s, [A, B, C], binds=binds), numbers(3, 4), np.empty((3, 4), "float32")
    for a in (numbers(3, 1), numbers(1, 4), numbers(1, 1), numbers(3, 4)):
        f(a, b, c)
        np.testing.assert_array_equal(c, a * 2 + b)
    with pytest.raises(tecc.BoundsError):
        f(numbers(2, 4), b, c)
    with pytest.raises(tecc.BoundsError):
        run(s, {A: numbers(1, 4), B: b}, C)
