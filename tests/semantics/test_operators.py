"""Every operator, cast and reinterpretation, on every type, at the edges of its range."""

import itertools
import math
import operator
from collections import defaultdict

import ml_dtypes
import numpy as np
import pytest

import tecc
from tests.support import CPUS, DTYPES, FLOATS, differs, like, run, vectorize

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2.5, 3, info.max, math.inf]
        return np.array([*map(float, sizes), *(-float(x) for x in sizes), math.nan]).astype(dtype)
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, info.bits - 1, info.bits]
    values += [info.max // 2 + 1, info.max - 1, info.max]
    return np.array([x for x in dict.fromkeys(values) if x >= info.min], dtype)


def cast_edges(dtype):
    """Add the values around each other type's limits, and those that round to a tie."""
    powers = [7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64]
    whole = [sign * (2**p + step) for p in powers for step in (-1, 0, 1, 3) for sign in (1, -1)]
    whole += [65519, 65520, 2**60 + 2**36 + 1, 2**63 + 2**39 + 1]
    if dtype in FLOATS:
        near_ties = [1 + 2**-11 + 2**-30, 2**-25, 2**-25 + 2**-60, 3 * 2**-25, 127.5, -128.5, -0.9]
        more = np.array([*map(float, whole), *near_ties]).astype(dtype)
    else:
        low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        more = np.array([x for x in whole if low <= x <= high], dtype)
    return np.concatenate([edges(dtype), more])


def on_integers(function):
    """Compute with Python's unbounded integers, then wrap."""

    def apply(*arrays):
        exact = map(function, *(array.tolist() for array in arrays))
        return np.array([x % 2**64 for x in exact], np.uint64).astype(arrays[0].dtype)

    return apply


def truncdiv(a, b):
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def bit_counter(count):
    def apply(a, b):
        bits = a.itemsize * 8
        return on_integers(lambda x: count(f"{x % 2**bits:0{bits}b}"))(a)

    return apply


def extreme(function):
    """NumPy leaves the choice between two zeros to the CPU; tecc takes the first."""
    return lambda a, b: np.where(a == b, a, function(a, b))


def operators(*names):
    return {name: (getattr(operator, name),) * 2 for name in names}


def unary(ours, reference):
    return lambda a, b: ours(a), lambda a, b: reference(a)


# Each is (tecc's spelling, NumPy's).
ON_ALL = {
    **operators("lt", "le", "gt", "ge", "eq", "ne"),
    "min": (tecc.min, extreme(np.minimum)),
    "max": (tecc.max, extreme(np.maximum)),
    "select": (lambda a, b: tecc.if_then_else(a < b, b, a), lambda a, b: np.where(a < b, b, a)),
}
ON_BITS = {**operators("and_", "or_", "xor"), "invert": unary(operator.invert, np.invert)}
ON_NUMBERS = {
    **operators("add", "sub", "mul"),
    "neg": unary(operator.neg, np.negative),
    "abs": unary(tecc.abs, np.abs),
}
ON_INTEGERS = {
    **operators("floordiv", "mod", "lshift", "rshift"),
    "truncdiv": (tecc.truncdiv, on_integers(truncdiv)),
    "truncmod": (tecc.truncmod, on_integers(lambda a, b: b and a - truncdiv(a, b) * b)),
    "popcount": (lambda a, b: tecc.popcount(a), bit_counter(lambda digits: digits.count("1"))),
    "clz": (lambda a, b: tecc.clz(a), bit_counter(lambda digits: f"{digits}1".index("1"))),
}
ON_FLOATS = {
    **operators("truediv"),
    **{
        name: unary(getattr(tecc, name), getattr(np, name))
        for name in ("floor", "ceil", "trunc", "sqrt", "isnan", "isinf", "isfinite")
    },
    "round": unary(tecc.round, np.rint),
    "copysign": (tecc.copysign, np.copysign),
    "fmod": (tecc.fmod, np.fmod),
}
ON_BOOLS = {
    "all": (tecc.all, np.logical_and),
    "any": (tecc.any, np.logical_or),
    "add": (operator.add, lambda a, b: a.astype(np.int32) + b),
}


def operations(dtype):
    if dtype == "bool":
        return ON_ALL | ON_BITS | ON_BOOLS
    if dtype in FLOATS:
        wide = {"nextafter": (tecc.nextafter, np.nextafter)} if "16" not in dtype else {}
        return ON_ALL | ON_NUMBERS | ON_FLOATS | wide
    return ON_ALL | ON_NUMBERS | ON_BITS | ON_INTEGERS


def numpy_cast(a, dtype):
    if str(a.dtype) in ("float16", "bfloat16"):
        a = a.astype(np.float32)
    if a.dtype.kind != "f" or "int" not in dtype:
        return a.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([0 if x != x else int(min(max(x, low), high)) for x in a.tolist()], dtype)


def conversions(dtype):
    casts = {
        f"astype {to}": unary(lambda a, to=to: a.astype(to), lambda a, to=to: numpy_cast(a, to))
        for to in DTYPES
    }
    width = np.dtype(dtype).itemsize
    return casts | {
        f"reinterpret {to}": unary(
            lambda a, to=to: tecc.reinterpret(to, a), lambda a, to=to: a.view(to)
        )
        for to in DTYPES
        if np.dtype(to).itemsize == width and "bool" not in (to, dtype)
    }


def operands(dtype):
    """All pairs of edge values, and then more values that matter to casts."""
    values, more = edges(dtype), cast_edges(dtype)
    a = np.concatenate([np.repeat(values, len(values)), more])
    return a, np.concatenate([np.tile(values, len(values)), more[::-1]])


def mistakes(table, results, a, b):
    found = []
    for (name, (_, reference)), got in zip(table.items(), results, strict=True):
        expected = reference(a, b)
        assert got.dtype == expected.dtype, name
        for i in np.flatnonzero(differs(got, expected))[:3]:
            found.append(f"{name}({a[i]}, {b[i]}) gave {got[i]}, not {expected[i]}")
    return found


class Program:
    """Applies a table of operations in one kernel, with one output for each type of result.

    An output for each operation would cost more to check for overlap than to compute.
    """

    def __init__(self, table, a, b):
        self.table, A, B = table, like(a), like(b, "B")
        self.inputs = {A: a, B: b}
        self.groups = defaultdict(list)
        for name, (ours, _) in table.items():
            self.groups[ours(A[0], B[0]).dtype].append(name)

        def pick(names, row, i):
            value = table[names[-1]][0](A[i], B[i])
            for number, name in enumerate(names[:-1]):
                value = tecc.if_then_else(row == number, table[name][0](A[i], B[i]), value)
            return value

        self.outputs = tecc.compute(
            (max(map(len, self.groups.values())), len(a)),
            lambda row, i: [pick(names, row, i) for names in self.groups.values()],
        )

    def mistakes(self, arrays):
        groups = zip(self.groups.values(), arrays, strict=True)
        rows = {name: array[row] for names, array in groups for row, name in enumerate(names)}
        return mistakes(self.table, [rows[name] for name in self.table], *self.inputs.values())

    def run(self, width, target):
        s = tecc.create_schedule(self.outputs[0].op)
        vectorize(s[self.outputs[0]], width)
        return run(s, self.inputs, self.outputs, target)


def everything(dtype):
    return Program(operations(dtype) | conversions(dtype), *operands(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_evaluated(dtype):
    program = everything(dtype)
    assert not program.mistakes(tecc.evaluate(program.outputs, program.inputs))


@pytest.mark.parametrize("dtype", DTYPES)
def test_folded(dtype):
    a, b = (array[::3] for array in operands(dtype))
    table = operations(dtype) | conversions(dtype)
    # A constant keeps no payload of a NaN, so that reinterpretation is left to run time.
    table = {name: pair for name, pair in table.items() if not name.startswith("reinterpret")}
    pairs = [[tecc.const(x.item(), dtype) for x in pair] for pair in zip(a, b, strict=True)]
    folded = [list(itertools.starmap(ours, pairs)) for ours, _ in table.values()]
    results = [np.array([x.node.value for x in row], row[0].dtype) for row in folded]
    # The constant of a min or max goes second, which picks the other zero.
    keep = ~((a == 0) & (b == 0)) if dtype in FLOATS else np.full(len(a), True)
    assert not mistakes(table, [result[keep] for result in results], a[keep], b[keep])


@pytest.mark.parametrize("target", [*CPUS, "opencl"])
@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("dtype", DTYPES)
def test_compiled(dtype, width, target):
    program = everything(dtype)
    assert not program.mistakes(program.run(width, target))


def by_constant(name, x, dtype):
    ours, reference = ON_INTEGERS[name]
    return unary(
        lambda a: ours(a, tecc.const(x, dtype)), lambda a: reference(a, np.full_like(a, x))
    )


@pytest.mark.parametrize("target", ["llvm", "opencl"])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
def test_a_constant_divisor_or_shift(dtype, target):
    info = np.iinfo(dtype)
    table = {
        f"{name} by {x}": by_constant(name, x, dtype)
        for name in ("floordiv", "mod", "truncdiv", "truncmod", "lshift", "rshift")
        for x in (info.min, -4, -1, 0, 1, 4, 7, info.bits, info.max)
        if x >= info.min
    }
    program = Program(table, edges(dtype), edges(dtype))
    assert not program.mistakes(program.run(1, target))


@pytest.mark.parametrize("target", ["llvm", "opencl"])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
def test_compiled_with_wide_vectors(dtype, target):
    program = everything(dtype)
    assert not program.mistakes(program.run(16, target))
