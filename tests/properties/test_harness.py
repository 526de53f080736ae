"""The random tests notice each kind of failure, and shrink it."""

import signal

import pytest

from tests.properties.shrink import shrink
from tests.properties.worker import Worker

PROGRAM = """import tecc
from tests.properties.compare import compare
A = tecc.placeholder((7,), "int32", "A")
B = tecc.placeholder((7,), "int32", "B")
C = tecc.compute((7,), lambda i: tecc.max(A[i] * 3, B[i]), "C")
s = tecc.create_schedule([C])
a1, = s[C].leaf_iter_vars
a2, a3 = s[C].split(a1, factor=2)
s[C].vectorize(a3)
s[C].set_store_predicate(a1 < {stored})
compare(s, [A, B], [C])
"""
STRAY_READ = """import ctypes, numpy
from tests.guard_pages import guarded
array = guarded(numpy.zeros(5, "int32"), "{side}")
ctypes.string_at(array.ctypes.data + {offset}, 1)
"""


@pytest.fixture(scope="module")
def worker():
    with Worker() as worker:
        yield worker


def test_an_element_that_is_not_stored_is_a_wrong_answer(worker):
    assert worker.run(PROGRAM.format(stored=7)).verdict == "accepted"
    assert "wrong answer" in worker.run(PROGRAM.format(stored=6)).kind


@pytest.mark.parametrize(("side", "inside", "outside"), [("start", 0, -1), ("end", 19, 20)])
def test_one_byte_beyond_an_array_is_a_crash(worker, side, inside, outside):
    assert worker.run(STRAY_READ.format(side=side, offset=inside)).verdict == "accepted"
    outcome = worker.run(STRAY_READ.format(side=side, offset=outside))
    assert outcome.kind.endswith((f"-{signal.SIGSEGV:d}", f"-{signal.SIGBUS:d}"))


def test_shrinking_keeps_only_what_the_failure_needs(worker):
    small = shrink(PROGRAM.format(stored=6), lambda text: "wrong answer" in worker.run(text).kind)
    assert "set_store_predicate" in small
    assert "split" not in small
    assert small.count("placeholder") == 1
