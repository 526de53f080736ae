"""Cuts a traced graph and its gradient into a forward and a backward program."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from tecc.ir.expr import Expr, Var
from tecc.ir.names import Names
from tecc.lang.declare import placeholder
from tecc.lang.functions import Variable
from tecc.lang.gradient.reverse import pulled_back
from tecc.lang.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, producers_first
from tecc.model.jit import Jit
from tecc.model.rewrites.rewriting import substituted
from tecc.runtime import llvm


class Split(NamedTuple):
    wanted: tuple[bool, ...]
    """Which arguments get a gradient."""
    forward: Jit
    """Returns so many outputs, and then more results for the backward program."""
    outputs: int
    kept: list[int]
    """The places of what must be kept, among the arguments followed by the results."""
    floats: list[int]
    """The places of the outputs that have a head."""
    backward: Part
    """From what was kept and the heads, to the gradients."""


class Part:
    """Some tensors of a graph, as a function of others and of scalars.

    The arguments in `saved` only spare work. They follow from the others, so a gradient passes
    through them, and they get none of their own.
    """

    def __init__(
        self,
        args: Sequence[Any],
        outputs: Sequence[Tensor],
        target: str,
        saved: Collection[Tensor] = (),
    ) -> None:
        self.args, self.outputs, self.target, self.saved = args, outputs, target, set(saved)
        self._splits: dict[tuple[bool, ...], Split] = {}

    @cached_property
    def run(self) -> Jit:
        return _function_of(self.args, self.outputs, self.target)

    def split(self, wanted: tuple[bool, ...]) -> Split:
        with llvm.lock:
            if wanted not in self._splits:
                pairs = zip(self.args, wanted, strict=True)
                self._splits[wanted] = self._split(
                    tuple(w and x not in self.saved for x, w in pairs)
                )
            return self._splits[wanted]

    def _split(self, wanted: tuple[bool, ...]) -> Split:
        floats = [number for number, x in enumerate(self.outputs) if x.buffer.dtype.is_float]
        heads = {
            x: placeholder(x.shape, x.dtype, "head") for x in (self.outputs[n] for n in floats)
        }
        inputs = [x for x, is_wanted in zip(self.args, wanted, strict=True) if is_wanted]
        gradients = pulled_back(list(heads.items()), inputs) if heads else []

        # What took a loop to make is saved. The rest is cheaper to compute again.
        given = {x for x in (*self.args, *self.outputs) if isinstance(x, Tensor)}
        earlier = producers_first(x.op for x in self.outputs)
        stops = given | {x for op in earlier if _has_loops(op) for x in op.outputs}
        read = [x for x in _read_by(gradients, stops) if x in stops]
        more = [x for x in read if x not in given]
        # A second gradient needs the arguments behind what is saved, and sizes need their arrays.
        needed = {*read, *(x for x in _read_by(gradients, ()) if x not in self.saved)}
        kept = [n for n, x in enumerate(self.args) if x in needed or not _is_fixed(x)]
        every, saved = [*self.args, *self.outputs, *more], set(read)
        kept += [n for n in range(len(self.args), len(every)) if every[n] in saved]

        results = every[len(self.args) :]
        args = [*(every[n] for n in kept), *heads.values()]
        backward = Part(args, gradients, self.target, self.saved.union(results))
        forward = _function_of(self.args, results, self.target)
        return Split(wanted, forward, len(self.outputs), kept, floats, backward)


def _has_loops(op: Operation) -> bool:
    return bool(op.reduce_axis) if isinstance(op, ComputeOp) else not isinstance(op, PlaceholderOp)


def _is_fixed(arg: Any) -> bool:
    return isinstance(arg, Tensor) and not any(size.vars for size in arg.buffer.shape)


def _read_by(outputs: Sequence[Tensor], stops: Collection[Tensor]) -> list[Tensor]:
    ops = producers_first(
        (x.op for x in outputs), lambda op: [x for x in op.input_tensors if x not in stops]
    )
    return list(dict.fromkeys(x for op in ops for x in op.input_tensors))


def _function_of(args: Sequence[Any], outputs: Sequence[Tensor], target: str) -> Jit:
    """As a `jit` function, it is compiled for the layouts of the arrays that it really gets."""
    names, sizes = Names(), dict[Expr, str]()
    parameters = [names.fresh(f"{x.name}_{number}") for number, x in enumerate(args)]
    symbols = {name: x for name, x in zip(parameters, args, strict=True) if isinstance(x, Variable)}
    dynamic: dict[str, dict[int, str]] = {}
    for name, x in zip(parameters, args, strict=True):
        for d, size in enumerate(x.buffer.shape if isinstance(x, Tensor) else ()):
            if size.vars:
                dynamic.setdefault(name, {})[d] = sizes.setdefault(size, f"size {len(sizes)}")
            if isinstance(size, Var) and isinstance(x.shape[d], Variable):
                symbols[sizes[size]] = x.shape[d]

    def function(*values: Any) -> tuple[Tensor, ...]:
        pairs = zip(args, values, strict=True)
        return tuple(substituted(outputs, {x: new for x, new in pairs if isinstance(x, Tensor)}))

    signature = Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in parameters])
    function.__dict__["__signature__"] = signature
    return Jit(function, target, dynamic, symbols)
