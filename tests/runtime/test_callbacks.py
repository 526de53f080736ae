import pickle

import numpy as np
import pytest

import tecc
from tecc.lang.calls import call_python
from tecc.runtime.callbacks import registry
from tests.support import build, check, like, numbers, refused


def test_pool_threads_call_python_and_its_exception_reaches_the_caller(monkeypatch):
    B = tecc.compute((64,), lambda i: call_python("float32", "inverse", i - 100, 1 << 40))
    s = tecc.create_schedule(B)
    s[B].parallel(B.op.axis[0])
    monkeypatch.setitem(registry, "inverse", lambda x, top: top / x)
    check(s, {}, B, (1 << 40) / (np.arange(64) - 100))
    f, out = pickle.loads(pickle.dumps(build(s, [B]))), np.empty(64, "float32")
    registry["inverse"] = lambda x, top: top / (x + 50)
    with pytest.raises(ZeroDivisionError):
        f(out)
    registry["inverse"] = lambda x, top: 2
    f(out)
    assert (out == 2).all()


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "int64"])
@pytest.mark.parametrize("rows", [0, 3])
def test_buffers_arrive_as_arrays(monkeypatch, dtype, rows):
    A = tecc.placeholder((tecc.var(), 2), dtype)
    B = tecc.extern(A.shape, [A], lambda ins, outs: call_python("int32", "flip", *ins, *outs))
    monkeypatch.setitem(registry, "flip", lambda x, y: y.copyfrom(x.numpy()[::-1]))
    a = numbers(rows, 2, dtype=dtype)
    check(B, {A: a}, B, a[::-1])


def test_what_cannot_be_called_is_refused(monkeypatch):
    a = numbers(2)
    A = like(a)
    B = tecc.extern((2,), [A], lambda ins, outs: call_python("int32", "spoil", *ins))
    f = build(B, [A, B])
    with refused(tecc.ArgumentError, "no function is registered as 'spoil'"):
        f(a, a.copy())
    monkeypatch.setitem(registry, "spoil", lambda x: x.copyfrom(a * 0))
    with pytest.raises(ValueError, match="read-only"):
        f(a, a.copy())
    with refused(tecc.BuildError, "calls Python, which an OpenCL kernel cannot do"):
        build(B, [A, B], "opencl")
