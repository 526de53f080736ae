"""The instructions of both stack VMs, and the assembler that writes them."""

import ctypes
import functools
import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tecc
from tecc.codegen.stackvm.assembler import Assembler
from tecc.export.opencl import c_runtime
from tecc.ir import stmt as s
from tecc.ir.build import apply_node, less, negate
from tecc.ir.dtypes import BOOL, INDEX, parse_dtype
from tecc.ir.expr import ZERO, Binary, Cast, Field, Select, Var, const
from tecc.ir.operators import Op
from tecc.runtime.bytecode import FIELDS, Opcode
from tecc.runtime.dlpack import CPU, Descriptor, as_struct, type_code
from tecc.runtime.vm import Failed, Machine
from tests.support import INTEGERS, build, call, refused, tool

TYPES = [parse_dtype(name) for name in INTEGERS if name != "uint64"]
UNSET = 0x5A5A5A5A
OPERATORS = [op for op in Op if op not in (Op.DIV, Op.QUOT, Op.REM)]


def in_python(code, slots=0, cells=()):
    machine = Machine([*code, Opcode.RETURN], cells, 0, [], [0] * slots)
    machine.compute()
    return machine.stack


def in_c(library, code, slots=0, cells=()):
    def words(values):
        return (ctypes.c_int64 * len(values))(*values)

    structs = [x if isinstance(x, int) else as_struct(x) for x in cells]
    addresses = words([x if isinstance(x, int) else ctypes.addressof(x) for x in structs])
    code, stack, details = [*code, Opcode.RETURN], words([0] * len(code)), words([UNSET] * 32)
    if failure := library.compute_alone(words(code), addresses, stack, words([0] * slots), details):
        raise Failed(failure, [x for x in details if x != UNSET])
    return stack[: details[0]]


@pytest.fixture(scope="module", params=["python", "c"])
def stack_after(request, tmp_path_factory):
    """Each test that takes this runs the same programs through both VMs."""
    if request.param == "python":
        return in_python
    path = tmp_path_factory.mktemp("vm") / "vm.so"
    source = c_runtime() + Path(__file__).with_name("c_vm.c").read_text(encoding="utf-8")
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    # Signed overflow and oversized shifts would be undefined, and would trap here.
    checked = ["-O1", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
    command = [tool("cc"), *strict, *checked, "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return functools.partial(in_c, ctypes.CDLL(path))


@pytest.fixture
def value_of(stack_after):
    def run(expr, *stmts):
        assembler = Assembler({}, [])
        assembler.stmt(s.block(stmts))
        assembler.push(expr)
        [value] = stack_after(assembler.code, len(assembler.slot_names))
        return value

    return run


def edges(dtype):
    low, high = dtype.limits
    values = (low, low + 1, -7, -2, -1, 0, 1, 2, 7, dtype.bits - 1, dtype.bits, 64, high)
    return [const(x, dtype) for x in values if low <= x <= high]


def disagreements(value_of, nodes):
    def reference(node):
        return apply_node(node, [np.array(x.value, x.dtype.numpy) for x in node.operands]).item()

    return [[x.value for x in n.operands] for n in nodes if value_of(n) != reference(n)]


@pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.name)
def test_each_operator_has_its_one_meaning(op, value_of):
    for dtype in TYPES:
        pairs = itertools.product(edges(dtype), repeat=2)
        assert not disagreements(value_of, [Binary(op, a, b) for a, b in pairs]), dtype


def test_casts(value_of):
    for source, dtype in itertools.permutations([*TYPES, BOOL], 2):
        assert not disagreements(value_of, [Cast(x, dtype) for x in edges(source)]), (source, dtype)


@pytest.mark.parametrize(("value", "expected"), [(0, 20), (1, 10)])
def test_select_and_not(value, expected, value_of):
    x = Var("x", BOOL)
    assert (
        value_of(Select(negate(x), const(20), const(10)), s.Let(x, const(value, BOOL))) == expected
    )


def test_a_loop_with_a_branch(value_of):
    i, total = Var("i", INDEX), Var("total", INDEX)
    loop = s.For(i, const(2), const(9), s.when(less(i % 3, 2), s.Let(total, total + i)))
    assert value_of(total, s.Let(total, ZERO), loop) == 3 + 4 + 6 + 7


def test_a_shared_value_is_computed_once(value_of):
    x = value = Var("x", INDEX)
    for _ in range(60):
        value = value + value
    assert value_of(value, s.Let(x, const(3))) == 3 << 60


def test_fail_carries_its_code_and_details(stack_after):
    with pytest.raises(Failed) as caught:
        stack_after([Opcode.PUSH, 1, Opcode.PUSH, 2, Opcode.PUSH, 3, Opcode.FAIL, 7, 2])
    assert caught.value.args == (7, [2, 3])


def test_the_fields_of_arguments(stack_after):
    array = Descriptor(CPU, 0, type_code(parse_dtype("float16")), (2, 3), (-1, 2), 0, True)
    asked = [(0, Field.VALUE, 0), (1, Field.DEVICE, 0), (1, Field.DTYPE, 0), (1, Field.RANK, 0)]
    asked += [(1, field, i) for field in (Field.SHAPE, Field.STRIDE) for i in range(3)]
    code = [x for at, field, i in asked for x in (Opcode.ARG, at, FIELDS.index(field), i)]
    assert stack_after(code, cells=[-5, array]) == [-5, 1, 0x11002, 2, 2, 3, 0, -1, 2, 0]


def test_the_disassembly_shows_each_step_of_the_host_program():
    A = tecc.placeholder((tecc.var("n"),), name="A")
    T = tecc.compute(A.shape, lambda i: A[i] + 1, name="T")
    B = tecc.compute(A.shape, lambda i: T[i] * 2, name="B")
    module = build(B, [A, B], "opencl", name="f")
    title, *lines = module.get_source().splitlines()
    steps = [(line.split()[1], line.partition("; ")[2]) for line in lines]
    assert title == "program f(A, B):"
    assert ("ARG", "A.shape[0]") in steps
    assert [step for step in steps if Opcode[step[0]] >= Opcode.ALLOCATE] == [
        ("ALLOCATE", "T"),
        ("LAUNCH", "f_kernel0"),
        ("LAUNCH", "f_kernel1"),
        ("FREE", "T"),
    ]


def test_a_repeated_call_sees_new_scalars_and_new_contents():
    x, A = tecc.var("x", "float32"), tecc.placeholder((1,))
    B = tecc.compute((1,), lambda i: A[i] + x)
    function, a = build(B, [x, A, B], "opencl"), tecc.nd.array(np.zeros(1, "f4"), tecc.opencl(0))
    for step in 1.0, 1.0, 10.0, 1.0:
        function(step, a, a)
    assert a.numpy() == 13
    assert call(function, {x: 1.0, A: np.ones(1, "f4")}, [B]) == [2]


def test_a_size_that_needs_floats_is_refused():
    n = tecc.var("n")
    B = tecc.compute((tecc.sqrt(n.astype("float32")).astype("int32"),), lambda i: i)
    with refused(tecc.BuildError, "only integer operators", "pass it as a tecc.var"):
        build(B, [n, B], "opencl")
