import numpy as np
import pytest

import tecc


def gemv_intrinsic(rows=4, depth=8, parts=("body", "reset", "update"), strided=True, scale=1):
    a, b = tecc.placeholder((depth,), name="a"), tecc.placeholder((rows, depth), name="b")
    k = tecc.reduce_axis((0, depth), "k")
    c = tecc.compute((rows,), lambda i: tecc.sum(a[k] * b[i, k], axis=k), name="c")

    def statement(ins, outs, part):
        ib = tecc.ir_builder.create()
        x, w, y = map(ib.buffer_ptr, (*ins, *outs))
        with ib.for_range(0, rows, "row") as i:
            if part != "update":
                y[i] = 0
            if part != "reset":
                with ib.for_range(0, depth, "hand_written") as j:
                    y[i] += x[j] * w[i * w.strides[0] + j if strided else (i, j)] * scale
        return ib.get()

    def fcompute(ins, outs):
        return [
            statement(ins, outs, x) if x in parts else None for x in ("body", "reset", "update")
        ]

    binds = {b: tecc.decl_buffer(b.shape, strides=[tecc.var("stride"), 1])} if strided else None
    return tecc.decl_tensor_intrin(c.op, fcompute, name="gemv", binds=binds)


def product(n=8, depth=24, term=lambda x, y: x * y, dtype="float32"):
    m, k = tecc.var("m"), tecc.reduce_axis((0, depth), "k")
    A, B = tecc.placeholder((m, depth), dtype, "A"), tecc.placeholder((n, depth), dtype, "B")
    C = tecc.compute((m, n), lambda i, j: tecc.sum(term(A[i, k], B[j, k]), axis=k), name="C")
    s = tecc.create_schedule(C.op)
    _, _, ji, _ = s[C].tile(C.op.axis[1], k, 4, 8)
    return s, [A, B, C], ji


@pytest.mark.parametrize("target", ["llvm", "opencl"])
@pytest.mark.parametrize(
    ("depth", "parts"), [(8, ["body"]), (24, ["reset", "update"]), (24, ["update"])]
)
def test_a_product_by_tiles(target, depth, parts):
    s, args, ji = product(depth=depth)
    s[args[2]].tensorize(ji, gemv_intrinsic(parts=parts))
    if target == "opencl":
        s[args[2]].bind(args[2].op.axis[0], tecc.thread_axis("blockIdx.x"))
    assert "hand_written" in str(tecc.lower(s, args))
    assert tecc.check(s, args, target) > 1


def test_an_intrinsic_becomes_a_parameter_of_the_schedules_source():
    s, args, ji = product()
    s[args[2]].tensorize(ji, intrinsic := gemv_intrinsic())
    names = {"tecc": tecc}
    exec(s.as_python(), names)
    assert "hand_written" in str(tecc.lower(names["schedule"](args[2], gemv=intrinsic), args))


def test_check_finds_an_intrinsic_that_lies():
    s, args, ji = product()
    s[args[2]].tensorize(ji, gemv_intrinsic(scale=2))
    with pytest.raises(tecc.CheckError, match=r"with m = 1: C\[0, 0\] is .* but should be"):
        tecc.check(s, args)


@pytest.mark.parametrize(
    ("stage", "intrinsic", "message"),
    [
        ({"n": 10}, {}, "last tile is partial"),
        ({"depth": 20}, {}, "last tile is partial"),
        ({}, {"rows": 2}, r"data loops have extents \(2\), and these have \(4\)"),
        ({"term": lambda x, y: x + y}, {}, r"it has a\[k\] \* b\[i, k\]"),
        ({"dtype": "float64"}, {}, "different reducers or dtypes"),
        ({}, {"strided": False}, "stride of 8, but this tile of 'B' has 24"),
        ({}, {"parts": ["body"]}, "needs its 'update' statement"),
    ],
)
def test_a_mismatch_is_refused(stage, intrinsic, message):
    s, args, ji = product(**stage)
    s[args[2]].tensorize(ji, gemv_intrinsic(**intrinsic))
    with pytest.raises(tecc.ScheduleError, match=message):
        tecc.lower(s, args)


def test_an_intrinsic_that_calls_c_on_pointers():
    size = tecc.var("size")
    x = tecc.placeholder((size,), "int16", "x")
    y = tecc.compute((size,), lambda i: x[i], name="y")

    def copy(ins, outs):
        pointers = outs[0].access_ptr("w"), ins[0].access_ptr("r")
        return tecc.call_extern("void", "memcpy", *pointers, size.astype("int64") * 2)

    A = tecc.placeholder((5, 30), "int16", "A")
    B = tecc.compute((4, 24), lambda i, j: A[i + 1, j + 3], name="B")
    s = tecc.create_schedule(B.op)
    s[B].tensorize(s[B].split(B.op.axis[1], factor=12)[1], tecc.decl_tensor_intrin(y.op, copy))
    assert "memcpy(address(B[" in str(tecc.lower(s, [A, B]))
    a, b = np.arange(150, dtype="int16").reshape(5, 30), np.zeros((4, 24), "int16")
    tecc.build(s, [A, B])(a, b)
    np.testing.assert_array_equal(b, a[1:, 3:27])
