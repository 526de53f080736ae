"""Two graphs have one fingerprint just if they differ in nothing but names."""

import inspect

import tecc
from tecc.lang.fingerprint import fingerprint
from tests.support import python


def graphs(name):
    """Each differs from some other one in one small way."""
    n, m = tecc.var(name), tecc.var(name)
    A, B = tecc.placeholder((n,), name=name), tecc.placeholder((n,), name=name)
    k, state = tecc.reduce_axis((0, n), name), tecc.placeholder((n,), name=name)
    product = tecc.comm_reducer(lambda a, b: a * b, lambda t: tecc.const(0, t), name)

    def of(body):
        return tecc.compute((n,), body, name, tag=name)

    def scan(back):
        first = tecc.compute((2,), lambda i: 1.0)
        return tecc.scan(first, of(lambda t: state[t - back] + A[t]), state, name=name)

    def extern(kind, stop):
        def write(ins, outs):
            builder = tecc.ir_builder.create()
            with builder.for_range(0, stop, name, kind=kind) as i:
                builder.emit(outs[0].vstore(i, ins[0][i]))
            return builder.get()

        return tecc.extern((n,), [A], write, name)

    bodies = [
        *(lambda i, x=x: A[i] * x for x in (0.0, -0.0, 2.0, float("nan"))),
        lambda i: A[i] - A[i],
        lambda i: A[i] - B[i],
        lambda i: A[i] + B[i],
        lambda i: tecc.exp(A[i]),
        lambda i: tecc.call_extern("float32", "expf", A[i]),
        lambda i: tecc.call_extern("float32", "logf", A[i]),
        lambda i: A[i].astype("float64"),
        lambda i: A[i] + n,
        lambda i: A[i] + m,
        lambda i: tecc.sum(A[k], k),
        lambda i: tecc.sum(A[i], k),
        lambda i: tecc.max(A[k], k),
        lambda i: product(A[k], k),
        lambda i: tecc.sum(A[k], k, where=k < i),
        lambda i: tecc.sum(A[k], k, init=1.0),
        lambda i: tecc.sum(A[0], tecc.reduce_axis((0, 2))),
        lambda i: tecc.sum(A[0], tecc.reduce_axis((1, 3))),
    ]
    pair, difference = of(lambda i: (A[i], B[i])), of(lambda i: A[i] - B[i])
    shapes = (3,), (4,), (3, 1), (n, n), (n, m)
    return [
        *([of(body)] for body in bodies),
        *([tecc.placeholder(shape, dtype)] for shape in shapes for dtype in ("int8", "uint8")),
        *([of(lambda i, x=x: x[i])] for x in pair),
        *([x] for x in (scan(1), scan(2), extern("serial", n), extern("serial", 1))),
        [extern("parallel", n)],
        [A, B, difference],
        [B, A, difference],
        [tecc.var(name, "int32")],
        [tecc.var(name, "int64")],
    ]


def test_each_difference_counts():
    prints = list(map(fingerprint, graphs("x")))
    assert len(set(prints)) == len(prints)


def test_names_and_processes_do_not_count():
    script = "print(*map(fingerprint, graphs('other')))"
    imports = "import tecc\nfrom tecc.lang.fingerprint import fingerprint"
    there = python(imports, inspect.getsource(graphs), script, PYTHONHASHSEED="5")
    assert there.split() == list(map(fingerprint, graphs("x")))


def test_building_does_not_change_it():
    A = tecc.placeholder((4, 4))
    B = tecc.ops.softmax(A @ A)
    before = fingerprint([A, B])
    s = tecc.create_schedule(B.op)
    s.cache_write(B, "local")
    tecc.build(s, [A, B])
    assert fingerprint([A, B]) == before


def test_long_chains_and_shared_expressions():
    def chain(length, doublings):
        def body(i):
            value = x[i]
            for _ in range(doublings):
                value = value * value
            return value

        x = tecc.placeholder((4,))
        for _ in range(length):
            x = tecc.compute((4,), body)
        return fingerprint([x])

    assert len({chain(1200, 1), chain(1201, 1), chain(1, 2000), chain(1, 2001)}) == 4
