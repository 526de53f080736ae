"""Sums of narrow products get dot instructions, and stay exact at the ends of their ranges."""

import re

import numpy as np
import pytest

import tecc
from tecc.runtime.features import lacking
from tests.export.programs import ARM, ARM_CC, call_all, needs
from tests.support import IS_X86, assert_same, call, junk, like

LEVELS = ["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "cascadelake"]
X86 = [f"llvm -mcpu={level}" for level in LEVELS]
HERE = [x for x in X86 if not lacking(tecc.target_info(x))] if IS_X86 else ["llvm"]
SIGNS = [("uint8", "int8"), ("int8", "uint8"), ("int8", "int8"), ("uint8", "uint8")]


def extremes(dtype, *shape):
    """Random numbers, but for two rows that hold just the lowest and the highest."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.random.default_rng(sum(shape)).integers(low, high + 1, shape)
    values[0], values[-1] = low, high
    return values.astype(dtype)


def wide(x):
    return x.astype("int32")


def product(A, B, item=lambda a, b: wide(a) * wide(b)):
    k = tecc.reduce_axis((0, A.shape[1]))
    shape = A.shape[0], B.shape[0]
    return tecc.compute(shape, lambda i, j: tecc.sum(item(A[i, k], B[j, k]), k))


def along_the_sum(C):
    s = tecc.create_schedule(C)
    s[C].vectorize(s[C].split(C.op.reduce_axis[0], 64)[1])
    return s


def along_the_results(C):
    s = tecc.create_schedule(C)
    columns, lanes = s[C].split(C.op.axis[1], 16)
    steps, run = s[C].split(C.op.reduce_axis[0], 8)
    s[C].reorder(columns, steps, run, lanes)
    s[C].unroll(run)
    s[C].vectorize(lanes)
    return s


def instructions(module):
    return set(
        re.findall(r"\b(?:vpdpbusd|v?pmaddubsw|v?pmaddwd|[su]dot)\b", module.get_source("asm"))
    )


def both_ways(a, b, target, item=lambda a, b: wide(a) * wide(b)):
    A, B = like(a), like(b)
    C = product(A, B, item)
    schedules = {"sum": along_the_sum(C), "results": along_the_results(C)}
    functions = [tecc.lower(s, [A, B, C], f"by_{x}", target=target) for x, s in schedules.items()]
    return tecc.build(functions, target=target), {A: a, B: b}, C


def assert_exact(module, inputs, C):
    for name in ("by_sum", "by_results"):
        result = junk(tuple(x.value for x in C.shape), "int32")
        module[name](*inputs.values(), result)
        assert_same(result, tecc.evaluate(C, inputs), name)


@pytest.mark.parametrize("target", HERE)
@pytest.mark.parametrize("dtypes", [*SIGNS, ("int16", "int16"), ("uint16", "int8")], ids="-".join)
def test_exact_for_all_values(dtypes, target):
    assert_exact(*both_ways(extremes(dtypes[0], 3, 139), extremes(dtypes[1], 16, 139), target))


ITEMS = {
    "nibbles": lambda a, b: (wide(a) & 15) * wide(b),
    "seven bits": lambda a, b: (wide(a) >> 1) * wide(b),
    "zero points": lambda a, b: (wide(a) - 128) * (wide(b) + 300),
    "through int16": lambda a, b: wide(a.astype("int16") * b.astype("int16")),
    "wrapping in int16": lambda a, b: wide(
        (a.astype("int16") * 4).astype("int16") * b.astype("int16")
    ),
    "wrapping in bytes": lambda a, b: wide(a.astype("int8") * b),
    "unsigned sum": lambda a, b: wide(a.astype("uint32") * b.astype("uint32")),
    "with another term": lambda a, b: wide(a) * wide(b) + wide(a),
}


@pytest.mark.parametrize("target", HERE[-3:][::2])
@pytest.mark.parametrize("item", ITEMS)
def test_factors_that_are_expressions(item, target):
    assert_exact(
        *both_ways(extremes("uint8", 2, 128), extremes("int8", 16, 128), target, ITEMS[item])
    )


@pytest.mark.parametrize("schedule", [along_the_sum, along_the_results, tecc.auto_schedule])
@pytest.mark.parametrize(
    ("target", "item", "expected"),
    [
        (f"{ARM} -mcpu=cortex-a76", "whole", {"sdot"}),
        (f"{ARM} -mcpu=generic", "whole", set()),
        *[
            ("llvm -mcpu=cascadelake", "whole", {"vpdpbusd"}),
            ("llvm -mcpu=x86-64-v3", "whole", {"vpmaddwd"}),
            ("llvm -mcpu=x86-64-v3", "seven bits", {"vpmaddubsw", "vpmaddwd"}),
        ]
        * IS_X86,
    ],
)
def test_the_instruction_follows_the_cpu_and_the_range(schedule, target, item, expected):
    A = tecc.placeholder((32, 128), "uint8" if item in ITEMS else "int8")
    B = tecc.placeholder((32, 128), "int8")
    C = product(A, B, *([ITEMS[item]] if item in ITEMS else []))
    s = schedule(C, target) if schedule is tecc.auto_schedule else schedule(C)
    assert instructions(tecc.build(s, [A, B, C], target)) == expected


@pytest.mark.parametrize("depth", [3, 67, 256, "symbolic"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_automatic_schedules_pack_runs_of_steps(dtype, depth):
    size = tecc.var("depth") if depth == "symbolic" else depth
    A, B = tecc.placeholder((37, size), dtype), tecc.placeholder((size, 70), dtype)
    C = product(A, B.T)
    f = tecc.build(tecc.auto_schedule(C), [A, B, C])
    for k in (1, 6, 1101) if depth == "symbolic" else (depth,):
        a, b = extremes(dtype, 37, k), extremes(dtype, 70, k).T.copy()
        assert_same(call(f, {A: a, B: b}, [C])[0], wide(a) @ wide(b))


@needs(ARM_CC, "qemu-aarch64")
@pytest.mark.parametrize("dtypes", SIGNS, ids="-".join)
def test_on_aarch64(tmp_path, dtypes):
    a, b = extremes(dtypes[0], 3, 139), extremes(dtypes[1], 16, 139)
    module, _, _ = both_ways(a, b, f"{ARM} -mcpu=cortex-a76")
    assert instructions(module) & {"sdot", "udot"}
    module.export_library(tmp_path / "dots.a")
    calls = [(name, a, b, junk((3, 16), "int32")) for name in ("by_sum", "by_results")]
    for *_, result in call_all(tmp_path / "dots.a", calls, ARM_CC, ["qemu-aarch64"]):
        assert_same(result, wide(a) @ wide(b).T)
