"""Modules: their functions, their sources and `time_evaluator`."""

import pytest

import tecc
from tecc.driver import module as module_source
from tests.support import build, f32, python, refused


def counter(target):
    A = tecc.placeholder((1,))
    B = tecc.compute((1,), lambda i: A[i] + 1)
    return build(B, [A, B], target, name="count"), tecc.nd.array(f32([0]), tecc.device(target))


def test_functions_are_found_by_name(target):
    module, a = counter(target)
    for function in module, module["count"], module.get_function(module.entry_name):
        function(a, a)
    assert a.numpy() == 3
    with refused(tecc.ArgumentError, "there is no function 'other'", "['count']"):
        module["other"]


def test_an_unknown_form_of_source():
    with refused(tecc.ArgumentError, "no 'ptx' form", "'asm'"):
        counter("llvm")[0].get_source("ptx")
    with refused(tecc.ArgumentError, "no 'cl' form", "imported_modules[0].get_source()"):
        counter("opencl")[0].get_source("cl")


def test_the_module_of_kernels_cannot_be_called():
    with refused(tecc.ArgumentError, "holds only kernels"):
        counter("opencl")[0].imported_modules[0]()


def test_time_evaluator_warms_up_and_then_runs_each_batch(target):
    module, a = counter(target)
    timing = module.time_evaluator("count", a.device, number=4, repeat=3)(a, a)
    assert a.numpy() == 1 + 4 * 3
    assert len(timing.results) == 3
    assert 0 < timing.min <= timing.median <= timing.max == max(timing.results)
    assert timing.mean == pytest.approx(sum(timing.results) / 3)


def test_a_short_batch_is_lengthened_and_not_reported(monkeypatch):
    module, a = counter("llvm")
    # On this clock, each call takes a millisecond.
    monkeypatch.setattr(module_source.time, "perf_counter", lambda: float(a.numpy()[0]) / 1000)
    timing = module.time_evaluator("count", a.device, 1, 2, min_repeat_ms=50)(a, a)
    monkeypatch.undo()
    assert timing.results == pytest.approx([0.001] * 2)
    assert 2 * 50 <= a.numpy() < 4 * 50


def test_there_must_be_something_to_time():
    with refused(tecc.ArgumentError, "nothing to time"):
        counter("llvm")[0].time_evaluator("count", tecc.cpu(0), number=0)


def test_code_loads_among_arrays_of_gigabytes():
    """Code reaches its own constants by 32-bit offsets. The mappings here take no memory."""
    script = """
        import mmap, numpy as np, tecc
        A = tecc.placeholder((4,))
        B = tecc.compute((4,), lambda i: A[i] * 2.5)
        image, kept, total = tecc.build(tecc.create_schedule(B.op), [A, B])._image, [], 0
        for _ in range(600):
            with mmap.mmap(-1, 4096, prot=0):  # Leaves room for one section, and not for two.
                kept.append(mmap.mmap(-1, 3 << 30, prot=0))
            kept.append(tecc.Module(image))
            kept[-1](x := np.ones(4, "float32"), x)
            total += x.sum()
        print(total)
    """
    assert python(script) == "6000.0"
