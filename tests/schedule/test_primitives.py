"""The primitives that change loops and add stages."""

import copy
import pickle

import pytest

import tecc
from tecc.autoschedule.tuning.report import TunedSchedule
from tecc.ir.stmt import Allocate
from tests.support import check, like, lowered, numbers, refused

a = numbers(7, 11)
A, k = like(a), tecc.reduce_axis((0, 11), "k")
T = tecc.compute(a.shape, lambda i, j: A[i, j] + 1, name="T")
C = tecc.compute((7, 7), lambda i, j: tecc.sum(T[i, k] * A[j, k], k), name="C")
i, j = C.op.axis
PRODUCT = (a + 1) @ a.T


def test_transform_layout_blocks_and_pads(target):
    s = tecc.create_schedule(C.op)
    s[T].transform_layout(lambda i, j: [j // 4, i, j % 4])
    sizes = [x.size.value for x in lowered(s, [A, C], Allocate) if x.buffer.name == "T"]
    assert sizes == [3 * 7 * 4]
    check(s, {A: a}, C, PRODUCT, target)


def test_cache_write_after_uneven_splits(target):
    s = tecc.create_schedule(C.op)
    s[C].tile(i, j, 3, 4)
    s.cache_write(C, "global")
    check(s, {A: a}, C, PRODUCT, target)


@pytest.mark.parametrize(("position", "shape"), [(0, [4, 7, 7]), (-1, [7, 7, 4])])
def test_rfactor_puts_the_new_axis_where_asked(position, shape):
    s = tecc.create_schedule(C.op)
    partial = s.rfactor(C, s[C].split(k, 4)[1], position)
    assert list(map(int, partial.shape)) == shape
    check(s, {A: a}, C, PRODUCT)


def test_only_steps_that_succeed_are_recorded():
    s = tecc.create_schedule(C.op)
    outer, _ = s[C].split(i, 4)
    with refused(tecc.ScheduleError, "stage 'C'", "has been split", line="s[C].unroll(i)"):
        s[C].unroll(i)
    s[T].compute_at(s[C], outer)
    assert list(map(str, s.steps)) == [
        "s[C].split(i, 4) -> i.outer, i.inner",
        "s[T].compute_at(C, i.outer)",
    ]


MISTAKES = {
    "split": (lambda s: s[C].split(i, 0), "stage 'C', axis 'i'", "positive integer"),
    "fuse": (lambda s: s[C].fuse(i, k), "stage 'C'", "not adjacent", "reorder"),
    "reorder": (lambda s: s[C].reorder(i, i), "stage 'C'", "twice"),
    "compute_inline": (lambda s: s[C].compute_inline(), "stage 'C'", "cache_write"),
    "rfactor": (lambda s: s.rfactor(C, i), "stage 'C', axis 'i'", "reduce_axis"),
    "cache_read": (lambda s: s.cache_read(A, "texture", [C]), "'texture' is not a scope"),
    "transform_layout": (lambda s: s[T].transform_layout(lambda i, j: [i + j]), "stage 'T'"),
}


@pytest.mark.parametrize("primitive", MISTAKES)
def test_a_mistake_is_refused_at_its_line(primitive):
    mistake, *phrases = MISTAKES[primitive]
    with refused(tecc.ScheduleError, *phrases, line=f".{primitive}("):
        mistake(tecc.create_schedule(C.op))


def test_marks_pass_to_the_loops_that_replace_theirs():
    X = tecc.placeholder((5, 6, 7))
    Y = tecc.compute(X.shape, lambda i, j, k: X[i, j, k] + 1)
    s, (i, j, k) = tecc.create_schedule(Y), Y.op.axis
    stage = s[Y]
    stage.parallel(i), stage.unroll(j), stage.vectorize(k)
    io, ii = stage.split(i, 2)
    jo, ji = stage.split(j, 4)
    ko, ki = stage.split(k, 4)
    kinds = [(axis, str(mark.kind)) for axis, mark in stage.marks.items()]
    assert kinds == [(io, "parallel"), (jo, "unrolled"), (ji, "unrolled"), (ki, "vectorized")]
    for pair in ((ii, jo), (ji, ko)):
        with pytest.raises(tecc.ScheduleError, match="fuse would drop this loop"):
            stage.fuse(*pair)
    fused = [stage.fuse(*pair) for pair in ((io, ii), (jo, ji), (ko, ki))]
    assert [stage.marks[axis].kind for axis in fused] == ["parallel", "unrolled", "vectorized"]
    assert tecc.check(s, [X, Y]) == 1


def test_a_bound_loop_cannot_be_split():
    Y = tecc.compute((8,), lambda i: i)
    stage = tecc.create_schedule(Y)[Y]
    stage.bind(Y.op.axis[0], tecc.thread_axis("blockIdx.x"))
    with pytest.raises(tecc.ScheduleError, match="split would drop this loop"):
        stage.split(Y.op.axis[0], 2)


@pytest.mark.parametrize("order", ["ijk", "jik"])
@pytest.mark.parametrize("rows", [3, 20, tecc.var("rows")], ids=str)
def test_vectorized_loops_nest(order, rows):
    X, k = tecc.placeholder((rows, 5, 6), "int32"), tecc.reduce_axis((0, 6))
    Y = tecc.compute((rows, 5), lambda i, j: tecc.sum(X[i, j, k], k))
    s = tecc.create_schedule(Y)
    axes = dict(zip("ijk", s[Y].leaf_iter_vars, strict=True))
    s[Y].reorder(*(axes[name] for name in order))
    for name in order:
        s[Y].vectorize(axes[name])
    assert "lanes" in str(tecc.lower(s, [X, Y]))
    assert tecc.check(s, [X, Y])


@pytest.mark.parametrize("depth", [1, 16])
@pytest.mark.parametrize("order", ["ikl", "kli", "kil"])
def test_vectorized_reductions_nest(order, depth):
    X, Z = (tecc.placeholder((16, 4, depth), "int8") for _ in range(2))
    k, last = tecc.reduce_axis((0, 4)), tecc.reduce_axis((0, depth))
    Y = tecc.compute(
        (16,),
        lambda i: tecc.sum(
            X[i, k, last].astype("int32") * Z[i, k, last].astype("int32"), [k, last]
        ),
    )
    s = tecc.create_schedule(Y)
    axes = dict(zip("ikl", s[Y].leaf_iter_vars, strict=True))
    s[Y].reorder(*(axes[name] for name in order))
    for name in order:
        s[Y].vectorize(axes[name])
    assert tecc.check(s, [X, Z, Y])


def test_a_predicate_names_a_thread_that_an_attached_stage_binds_on_opencl():
    X, k = tecc.placeholder((5, 8), "int32"), tecc.reduce_axis((0, 8))
    Total = tecc.compute((5,), lambda i: tecc.sum(X[i, k], k))
    Y = tecc.compute((5,), lambda i: Total[i] + 1)
    s, thread = tecc.create_schedule(Y), tecc.thread_axis("threadIdx.x")
    s[Y].bind(Y.op.axis[0], tecc.thread_axis("threadIdx.y"))
    s[Total].compute_at(s[Y], Y.op.axis[0])
    s[Y].set_store_predicate(thread.var.equal(0))
    with refused(tecc.ScheduleError, "'threadIdx.x', which has no value"):
        tecc.lower(s, [X, Y])
    s[Total].bind(k, thread)
    assert tecc.check(s, [X, Y], "opencl")
    s[Total].set_store_predicate(thread.var.equal(0))
    assert tecc.check(s, [X, Y], "opencl")


def test_a_layout_may_name_its_last_indices_after_a_star():
    s = tecc.create_schedule(C.op)
    axes = s[T].transform_layout(lambda *outer, last: [last // 4, *outer, last % 4])
    assert [axis.dom.extent.value for axis in axes] == [3, 7, 4]
    assert "lambda i0, i1: [i1 // 4, i0, i1 % 4]" in s.as_python()


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_schedules_and_tensors_are_not_pickled(duplicate):
    for value in tecc.create_schedule(C.op), C, k + 1:
        with pytest.raises(tecc.ExpressionError, match=r"(?s)cannot be pickled.*as_python"):
            duplicate(value)


def test_a_schedule_shows_its_outputs():
    s = tecc.create_schedule(C.op)
    s[T].compute_inline()
    assert repr(s) == "Schedule(outputs=['C'], steps=1)"


def test_a_tuned_schedule_with_a_cache_is_built_and_explained():
    s = tecc.create_schedule(C.op)
    s.cache_write(C, "global")
    report = tecc.explain(tecc.build(TunedSchedule(s, None), [A, C]))
    assert [kernel.name for kernel in report.kernels] == ["T", "C.global", "C"]
