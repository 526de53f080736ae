import contextlib

import numpy as np
import pytest

import tecc

TARGETS = ["llvm", "opencl"]


def run(outputs, inputs, target="llvm", **options):
    """Build an extern stage, call it, and return its outputs."""
    dev = tecc.device(target)
    s = tecc.create_schedule(outputs)
    f = tecc.build(s, [*inputs, *outputs], target, **options)
    shapes = [x.shape for x in tecc.evaluate(outputs, inputs)] if not options else [None]
    results = [
        tecc.nd.empty(shape or out.shape, out.dtype, dev)
        for out, shape in zip(outputs, shapes, strict=True)
    ]
    f(*(tecc.nd.array(x, dev) for x in inputs.values()), *results)
    return [result.numpy() for result in results]


@contextlib.contextmanager
def each_row(ib, rows, target):
    if target == "llvm":
        with ib.for_range(0, rows, "row", kind="parallel") as row:
            yield row
    else:
        bx, tx = tecc.thread_axis("blockIdx.x"), tecc.thread_axis("threadIdx.x")
        ib.scope_attr(bx, "thread_extent", (rows + 3) // 4)
        ib.scope_attr(tx, "thread_extent", 4)
        with ib.if_scope(bx * 4 + tx < rows):
            yield bx * 4 + tx


@pytest.mark.parametrize("target", TARGETS)
def test_insertion_sort_of_each_row(target):
    m, n = tecc.var("m"), tecc.var("n")
    X = tecc.placeholder((m, n), name="X")

    def sort(ins, outs):
        ib = tecc.ir_builder.create()
        x, y = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        with each_row(ib, m, target) as row, ib.for_range(0, n) as i:
            at = ib.allocate("int32", (1,), "at")
            at[0] = i
            with ib.while_loop(tecc.all(at[0] > 0, y[row, at[0] - 1] > x[row, i])):
                y[row, at[0]] = y[row, at[0] - 1]
                at[0] -= 1
            y[row, at[0]] = x[row, i]
        return ib.get()

    Y = tecc.extern(X.shape, [X], sort, name="Y")
    x = np.random.default_rng(0).standard_normal((7, 11), dtype="float32")
    np.testing.assert_array_equal(run([Y], {X: x}, target)[0], np.sort(x))
    np.testing.assert_array_equal(tecc.evaluate(Y, {X: x}), np.sort(x))


@pytest.mark.parametrize("target", TARGETS)
def test_top_k_with_flat_indices_and_two_outputs(target):
    m, n = tecc.var("m"), 9
    X = tecc.placeholder((m, n), name="X")

    def top_k(ins, outs):
        ib = tecc.ir_builder.create()
        x, values, places = map(ib.buffer_ptr, (*ins, *outs))
        with each_row(ib, m, target) as row:
            left = ib.allocate("float32", (n,), "left")
            with ib.for_range(0, n, kind="vectorize") as j:
                left[j] = x[row * n + j]
            with ib.for_range(0, 3, "rank") as rank:
                best = ib.allocate("int32", (), "best")
                best[()] = 0
                with ib.for_range(1, n) as j, ib.if_scope(left[j] > left[best[()]]):
                    best[()] = j
                values[row * 3 + rank], places[row * 3 + rank] = left[best[()]], best[()]
                left[best[()]] = -np.inf
        return ib.get()

    outputs = tecc.extern([(m, 3), (m, 3)], [X], top_k, dtype=["float32", "int32"])
    x = np.random.default_rng(1).standard_normal((5, n), dtype="float32")
    values, places = run(outputs, {X: x}, target)
    np.testing.assert_array_equal(places, np.argsort(-x)[:, :3])
    np.testing.assert_array_equal(values, -np.sort(-x)[:, :3])


def scatter_add(kind="serial"):
    P, V = tecc.placeholder((5,), "int32", "P"), tecc.placeholder((5,), name="V")

    def body(ins, outs):
        ib = tecc.ir_builder.create()
        places, values, out = map(ib.buffer_ptr, (*ins, *outs))
        with ib.for_range(0, 4) as i:
            out[i] = 0
        with ib.for_range(0, 5, kind=kind) as i:
            out[places[i]] += values[i]
        return ib.get()

    return P, V, tecc.extern((4,), [P, V], body, name="S", dtype="float32")


def test_scatter_checks_its_stores():
    P, V, S = scatter_add()
    f = tecc.build(tecc.create_schedule(S.op), [P, V, S])
    values, room = np.arange(1, 6, dtype="float32"), np.full(12, -1, "float32")
    f(np.array([3, 0, 3, 1, 0], "int32"), values, room[:4])
    assert room[:4].tolist() == [7, 4, 0, 4]
    with pytest.raises(tecc.BoundsError, match=r"stage 'S': S\[.*\] is outside the shape \(4,\)"):
        f(np.array([3, 0, 9, 1, 0], "int32"), values, room[:4])
    assert np.all(room[4:] == -1)


def test_a_parallel_scatter_is_refused():
    P, V, S = scatter_add("parallel")
    with pytest.raises(tecc.ScheduleError, match=r"test_extern.py:\d+: .* one may write S"):
        tecc.build(tecc.create_schedule(S.op), [P, V, S])


def loop_stage(kind, statement, size=8):
    def body(ins, outs):
        ib = tecc.ir_builder.create()
        out = ib.buffer_ptr(outs[0])
        with ib.for_range(0, size, kind=kind) as i:
            statement(ib, out, i)
        return ib.get()

    return tecc.extern((8,), [], body, name="Y", dtype="int32")


@pytest.mark.parametrize("kind", ["parallel", "vectorize"])
def test_a_race_is_refused_with_an_example(kind):
    Y = loop_stage(kind, lambda ib, out, i: out.__setitem__(i // 2, i))
    with pytest.raises(tecc.ScheduleError, match=r"iteration 0 writes Y\[0\], and iteration 1"):
        run([Y], {}, checks=True)
    Y = loop_stage(kind, lambda ib, out, i: out.__setitem__(i, out[(i + 1) % 8]))
    with pytest.raises(tecc.ScheduleError, match="iteration 7 reads it"):
        run([Y], {}, checks=True)


@pytest.mark.parametrize("kind", ["parallel", "vectorize", "unroll"])
def test_a_permutation_is_no_race(kind):
    def statement(ib, out, i):
        with ib.if_scope(i % 2 == 0):
            out[i * 3 % 8] = i
        with ib.else_scope():
            out[i * 3 % 8] = -i

    assert run([loop_stage(kind, statement)], {})[0].tolist() == [0, -3, 6, -1, 4, -7, 2, -5]


def test_a_store_past_the_end_is_a_build_error():
    Y = loop_stage("serial", lambda ib, out, i: out.__setitem__(i, i), size=9)
    with pytest.raises(tecc.BoundsError, match=r"at i = 8 .* Y\[8\]"):
        tecc.build(tecc.create_schedule(Y.op), [Y])


def test_let_reads_at_once():
    def body(ins, outs):
        ib = tecc.ir_builder.create()
        out = ib.buffer_ptr(outs[0])
        out[0], out[1] = 1, 2
        first = ib.let("first", out[0])
        out[0] = out[1]
        out[1] = first
        return ib.get()

    assert run([tecc.extern((2,), [], body, dtype="int32")], {})[0].tolist() == [2, 1]


def test_an_inlined_input_is_stored_for_the_extern_stage():
    A = tecc.placeholder((6,), name="A")
    B = tecc.compute((6,), lambda i: A[i] * 2, name="B")
    size = tecc.const(24, "int64")
    C = tecc.extern(
        (6,),
        [B],
        lambda ins, outs: tecc.call_extern("void", "memcpy", outs[0].data, ins[0].data, size),
    )
    D = tecc.compute((6,), lambda i: B[i] + C[5 - i], name="D")
    s = tecc.create_schedule(D.op)
    s[B].compute_inline()
    assert tecc.check(s, [A, D]) == 1


def test_an_input_cannot_be_written_or_left_unlisted():
    A, B = tecc.placeholder((2,), name="A"), tecc.placeholder((2,), name="B")
    with pytest.raises(tecc.ExpressionError, match="writes its input 'A'"):
        tecc.extern((2,), [A], lambda ins, outs: ins[0].vstore(0, 1))
    with pytest.raises(tecc.ExpressionError, match="'B' is used outside its scope"):
        tecc.extern((2,), [A], lambda ins, outs: outs[0].vstore(0, B[0]))


@pytest.mark.parametrize("target", TARGETS)
def test_a_c_function_in_a_vectorized_compute(target):
    A = tecc.placeholder((11,), name="A")
    name = "cbrtf" if target == "llvm" else "cbrt"
    B = tecc.compute(
        (11,), lambda i: tecc.if_then_else(A[i] > 0, tecc.call_extern("float32", name, A[i]), -1.0)
    )
    s = tecc.create_schedule(B.op)
    outer, inner = s[B].split(B.op.axis[0], factor=4)
    s[B].vectorize(inner)
    if target == "opencl":
        s[B].bind(outer, tecc.thread_axis("blockIdx.x"))
    dev, a = tecc.device(target), np.arange(-2, 9, dtype="float32") ** 3
    b = tecc.nd.empty((11,), "float32", dev)
    tecc.build(s, [A, B], target)(tecc.nd.array(a, dev), b)
    np.testing.assert_allclose(b.numpy(), [-1, -1, -1, *range(1, 9)], rtol=1e-6)


def test_a_call_in_the_branch_not_taken_is_not_made():
    A = tecc.placeholder((9,), "int32", "A")
    B = tecc.compute((9,), lambda i: tecc.if_then_else(A[i] < 0, tecc.call_extern("", "abort"), 7))
    s = tecc.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    a, b = np.zeros(9, "int32"), np.zeros(9, "int32")
    tecc.build(s, [A, B])(a, b)
    assert b.tolist() == tecc.evaluate(B, {A: a}).tolist() == [7] * 9


def test_an_unknown_c_function_is_named():
    B = tecc.compute((1,), lambda i: tecc.call_extern("int32", "no_such_function", i))
    with pytest.raises(tecc.BuildError, match="no C function 'no_such_function'"):
        tecc.build(tecc.create_schedule(B.op), [B])
    with pytest.raises(tecc.ExpressionError, match="not a C identifier"):
        tecc.call_extern("int32", "f(); g")


def test_parallel_loops_become_opencl_kernels():
    m, n = tecc.var("m"), tecc.var("n")
    X = tecc.placeholder((m, n), "int32", "X")

    def body(ins, outs):
        ib = tecc.ir_builder.create()
        x, y = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])

        @contextlib.contextmanager
        def nest(rows, columns):
            with (
                ib.for_range(0, rows, kind="parallel") as i,
                ib.for_range(0, columns(i), kind="parallel") as j,
            ):
                yield i, j

        with nest(m, lambda i: n) as at:
            y[at] = x[at]
        with nest(m - 3, lambda i: n - 3) as at:  # Both may be negative.
            y[at] += 100
        with ib.for_range(0, 2) as turn, nest(m, lambda i: tecc.min(i + turn, n)) as at:
            y[at] *= 2
        with ib.if_scope(x[0, 0] > 0), nest(1, lambda i: n) as at:
            y[at] = -y[at]
        with nest(tecc.min(x[0, 0], m), lambda i: 1) as at:
            y[at] += 7
        return ib.get()

    Y = tecc.extern(X.shape, [X], body, name="Y")
    s, dev = tecc.create_schedule(Y), tecc.opencl(0)
    assert str(tecc.lower(s, [X, Y], target="opencl")).count("threadIdx.x(64)") == 3
    f = tecc.build(s, [X, Y], "opencl")
    for shape, first in [((9, 11), 4), ((1, 2), 0)]:
        x = np.arange(first, first + np.prod(shape), dtype="int32").reshape(shape)
        f(tecc.nd.array(x, dev), y := tecc.nd.empty(shape, "int32", dev))
        np.testing.assert_array_equal(y.numpy(), tecc.evaluate(Y, {X: x}))


def test_several_opencl_kernels_in_a_host_loop_share_a_temporary():
    X = tecc.placeholder((8,), name="X")

    def body(ins, outs):
        ib = tecc.ir_builder.create()
        x, y = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        shifted = ib.allocate("float32", (8,), "shifted", scope="global")

        @contextlib.contextmanager
        def kernel():
            with ib.new_scope():
                thread = tecc.thread_axis("threadIdx.x")
                ib.scope_attr(thread, "thread_extent", 8)
                yield thread

        with kernel() as i:
            y[i] = x[i]
        with ib.for_range(0, 3):
            with kernel() as i:
                shifted[i] = y[(i + 1) % 8]
            with kernel() as i:
                y[i] = shifted[i]
        return ib.get()

    Y = tecc.extern((8,), [X], body, name="Y")
    x = np.arange(8, dtype="float32")
    np.testing.assert_array_equal(run([Y], {X: x}, "opencl")[0], np.roll(x, -3))
