"""Interning, printing and verifying."""

from dataclasses import replace

import pytest

import tecc
from tecc.errors import InternalError
from tecc.ir.dtypes import FLOAT32, INDEX
from tecc.ir.expr import ONE, ZERO, Var, const
from tecc.ir.stmt import Allocate, Store
from tecc.ir.verify import verify


def test_nodes_are_equal_by_structure_and_constants_by_bits():
    x = Var("x", INDEX)
    assert x + 1 is x + 1
    assert x + 1 is not Var("x", INDEX) + 1
    assert const(0.0, FLOAT32) is not const(-0.0, FLOAT32)
    assert const(float("nan"), FLOAT32) is const(float("nan"), FLOAT32)


@pytest.mark.parametrize("text", ["a - (b - c)", "(a + b) * c", "a * (b // c)", "(a << 1) + b"])
def test_an_expression_prints_as_it_was_written(text):
    assert str(eval(text, {name: tecc.var(name) for name in "abc"})) == text


def test_the_verifier_finds_broken_programs():
    B = tecc.compute((1,), lambda i: 1.0)
    function = tecc.lower(tecc.create_schedule(B.op), [B])._function
    for body, problem in [
        (Store(B.buffer, (Var("j", INDEX),), const(1, FLOAT32)), "'j' is not defined"),
        (Store(B.buffer, (ZERO,), ONE), "wrong type"),
        (Allocate(tecc.placeholder((1,)).buffer, ONE), "never freed"),
    ]:
        with pytest.raises(InternalError, match=problem):
            verify(replace(function, body=body))
