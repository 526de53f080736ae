"""`prefetch`, `storage_align`, `double_buffer` and the pragmas never change the result."""

import pytest

import tecc


def staged_product(target, m=13, n=10, depth=21):
    A, B = tecc.placeholder((m, depth), name="A"), tecc.placeholder((depth, n), name="B")
    k = tecc.reduce_axis((0, depth), "k")
    C = tecc.compute((m, n), lambda i, j: tecc.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = tecc.create_schedule(C.op)
    tile = s.cache_read(A, "shared", [C])
    io, jo, ii, ji = s[C].tile(*C.op.axis, 4, 4)
    ko, _ = s[C].split(k, factor=4)
    s[tile].compute_at(s[C], ko)
    if target == "opencl":
        for stage, axis, tag in [
            *((C, io, "blockIdx.y"), (C, jo, "blockIdx.x")),
            *((C, ii, "threadIdx.y"), (C, ji, "threadIdx.x")),
            *((tile, tile.op.axis[0], "threadIdx.y"), (tile, tile.op.axis[1], "threadIdx.x")),
        ]:
            s[stage].bind(axis, tecc.thread_axis(tag))
    else:
        s[C].reorder(ko, ii, ji)
    return s, [A, B, C], tile, ko


@pytest.mark.parametrize("target", ["llvm", "opencl"])
def test_storage_align_pads_a_stride(target):
    s, args, tile, _ = staged_product(target)
    s[tile].storage_align(tile.op.axis[0], 8, 1)
    assert "A_shared = empty(36, float32" in str(tecc.lower(s, args))
    assert tecc.check(s, args, target) == 1


@pytest.mark.parametrize("target", ["llvm", "opencl"])
@pytest.mark.parametrize("depth", [0, 3, 21, "symbolic"])
def test_double_buffer_keeps_the_result(target, depth):
    s, args, tile, _ = staged_product(target, depth=tecc.var("d") if depth == "symbolic" else depth)
    s[tile].double_buffer()
    assert tecc.check(s, args, target) > 0


def test_double_buffer_needs_one_barrier_a_turn_and_not_two():
    s, args, tile, _ = staged_product("opencl")
    assert str(tecc.lower(s, args)).count("barrier()") == 2
    s[tile].double_buffer()
    text = str(tecc.lower(s, args))
    assert text.count("barrier()") == 1
    assert "A_shared = empty(32, float32, 'shared')" in text


def test_double_buffer_needs_a_serial_loop():
    s, args, tile, _ = staged_product("llvm")
    s[tile].double_buffer()
    s[tile].compute_root()
    with pytest.raises(tecc.ScheduleError, match="filled only once"):
        tecc.lower(s, args)
    outermost = s[args[2]].leaf_iter_vars[0]
    s[args[2]].parallel(outermost)
    s[tile].compute_at(s[args[2]], outermost)
    with pytest.raises(tecc.ScheduleError, match="needs a loop that runs in order"):
        tecc.lower(s, args)


@pytest.mark.parametrize("target", ["llvm", "opencl"])
def test_prefetch_reaches_the_generated_code(target):
    s, args, _, ko = staged_product(target)
    s[args[2]].prefetch(args[1], ko, 2)
    f = tecc.build(s, args, target)
    assert "prefetch" in (f.imported_modules[0] if f.imported_modules else f).get_source()
    assert tecc.check(s, args, target) == 1


def test_prefetch_looks_ahead_by_cache_lines():
    A = tecc.placeholder((8, 128), name="A")
    B = tecc.compute((8, 128), lambda i, j: A[i, j] + 1, name="B")
    s = tecc.create_schedule(B.op)
    s[B].prefetch(A, B.op.axis[0], 1)
    text = str(tecc.lower(s, [A, B]))
    assert text.count("prefetch(") == 8
    assert all(f"prefetch(address(A[i * 128 + {128 + 16 * n}]))" in text for n in range(8))
    s[B].prefetch(B, B.op.axis[0], 1)
    with pytest.raises(tecc.ScheduleError, match="does not read 'B'"):
        tecc.lower(s, [A, B])


@pytest.mark.parametrize(("limit", "loops"), [(0, 3), (3, 3), (4, 2), (23, 1), (24, 0)])
def test_auto_unroll_works_outward_up_to_its_limit(limit, loops):
    B = tecc.compute((2, 3, 4), lambda i, j, k: i + j * k, name="B")
    s = tecc.create_schedule(B.op)
    s[B].pragma(B.op.axis[0], "auto_unroll_max_step", limit)
    s[B].pragma(B.op.axis[0], "unroll_explicit", 1)
    assert str(tecc.lower(s, [B])).count("for ") == loops
    assert tecc.check(s, [B]) == 1


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize(("limit", "loops"), [(31, 2), (32, 1)])
def test_auto_unroll_counts_the_copies_of_virtual_threads(place, limit, loops):
    B = tecc.compute((50, 8, 4), lambda i, j, k: i + j * k, name="B")
    s = tecc.create_schedule(B.op)
    s[B].bind(B.op.axis[1], tecc.thread_axis("vthread"))
    s[B].pragma(B.op.axis[place], "auto_unroll_max_step", limit)
    assert str(tecc.lower(s, [B])).count("for ") == loops


def test_auto_unroll_stops_short_of_a_size_that_would_be_refused():
    B = tecc.compute((9000, 2), lambda i, j: i + j, name="B")
    s = tecc.create_schedule(B.op)
    s[B].pragma(B.op.axis[0], "auto_unroll_max_step", 1 << 20)
    assert str(tecc.lower(s, [B])).count("for ") == 1


def test_an_unknown_pragma_is_refused_and_a_known_one_is_never_dropped():
    B = tecc.compute((8,), lambda i: i, name="B")
    stage, (i,) = tecc.create_schedule(B.op)[B], B.op.axis
    with pytest.raises(tecc.ScheduleError, match="no pragma 'fast'"):
        stage.pragma(i, "fast")
    stage.pragma(i, "auto_unroll_max_step", 8)
    outer, _ = stage.split(i, factor=2)
    assert stage.unroll_limits == {outer: 8}


def test_a_long_prefetch_is_spread_over_the_steps_of_a_reduction():
    A, k = tecc.placeholder((5, 600), name="A"), tecc.reduce_axis((0, 600), "k")
    B = tecc.compute((5, 7), lambda i, j: tecc.sum(A[i, k] * j, axis=k), name="B")
    s = tecc.create_schedule(B.op)
    s[B].prefetch(A, B.op.axis[0], 1)
    assert "prefetch(address(A[i * 600 + " in str(tecc.lower(s, [A, B])).split("for k in")[1]
    assert tecc.check(s, [A, B]) == 1


def test_prefetch_takes_short_rows_together():
    A = tecc.placeholder((8, 16, 4), name="A")
    B = tecc.compute(A.shape, lambda i, j, k: A[i, j, k] + 1, name="B")
    s = tecc.create_schedule(B.op)
    s[B].prefetch(A, B.op.axis[0], 1)
    lines = [line.strip() for line in str(tecc.lower(s, [A, B])).splitlines() if "prefetch" in line]
    assert lines == [f"prefetch(address(A[i * 64 + {n}]))" for n in range(64, 128, 16)]
