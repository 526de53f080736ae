"""Computes tensors with NumPy alone: the reference that compiled code is compared with.

It reads the expressions as the user wrote them, and shares nothing with the compiler but the
meaning of each operator.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Final, NamedTuple

import numpy as np

from tecc.errors import ArgumentError, BoundsError, Origin
from tecc.ir.build import apply_node, as_array
from tecc.ir.dtypes import BOOL
from tecc.ir.expr import Address, Buffer, Const, Expr, ExternCall, Load, Select, Var
from tecc.ir.operators import Array
from tecc.ir.printer import show, show_shape
from tecc.ir.stmt import Assert
from tecc.ir.walk import postorder
from tecc.lang.constants import ConstantOp
from tecc.lang.extern import ExternOp
from tecc.lang.functions import Variable
from tecc.lang.interpret import Interpreter, call_c, indexable
from tecc.lang.laziness import conditions_of_reads, with_lazy_calls
from tecc.lang.reducers import Reduction
from tecc.lang.scan import ScanOp
from tecc.lang.tensor import ComputeOp, Operation, Tensor, operations_of, producers_first

_ELEMENTS_AT_ONCE: Final = 1 << 21


def evaluate(outputs: Any, inputs: Mapping[Any, Any]) -> Any:
    """Return the array of a tensor, or a list of arrays for a list of tensors.

    `inputs` maps placeholders to arrays, and scalar variables to numbers.
    """
    tensors = outputs if isinstance(outputs, tuple | list) else [outputs]
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise ArgumentError("evaluate needs tensors", "pass C, or a list such as [C, D]")
    evaluator = Evaluator(inputs)
    ops = producers_first(operations_of(tensors, "evaluate"), evaluator.missing_inputs)
    for requirement in (requirement for op in ops for requirement in op.requirements):
        evaluator.require(requirement)
    for op in ops:
        evaluator.run(op)
    arrays = [evaluator.arrays[tensor.buffer] for tensor in tensors]
    return arrays if isinstance(outputs, tuple | list) else arrays[0]


class _Result(NamedTuple):
    value: Array
    stray: Array
    """For each element, 0 or the number of a read out of bounds that it depends on."""


class Evaluator:
    """Holds the arrays and the scalars that are known so far."""

    def __init__(self, inputs: Mapping[Any, Any]) -> None:
        self.arrays: dict[Buffer, Array] = {}
        self.scalars: dict[Expr, Array] = {}
        self.stray_loads: list[Load] = []
        for key, value in inputs.items():
            self.take(key, value)
        for buffer, array in self.arrays.items():
            if array.shape != self.shape_of(buffer):
                expected = f"{show_shape(buffer.shape)} = {self.shape_of(buffer)}"
                problem = f"'{buffer.name}' should have shape {expected}, but has {array.shape}"
                raise ArgumentError(problem, "pass an array of that shape")

    def take(self, key: Any, value: Any) -> None:
        if isinstance(key, Variable):
            self.scalars[key.symbol] = np.asarray(value, key.symbol.dtype.numpy)
            return
        if not isinstance(key, Tensor):
            raise ArgumentError(f"{key!r} is not an input", "use tensors and tecc.var as keys")
        array = self.arrays[key.buffer] = np.asarray(value, order="C")
        if array.dtype != key.buffer.dtype.numpy or array.ndim != key.ndim:
            raise ArgumentError(
                f"'{key.name}' should be {key.dtype} with shape {show_shape(key.buffer.shape)}, "
                f"but is {array.dtype} with shape {array.shape}",
                "convert the array with .astype or .reshape",
            )
        for size, length in zip(key.buffer.shape, array.shape, strict=True):
            if isinstance(size, Var):
                self.scalars.setdefault(size, np.asarray(length, np.int64))

    def missing_inputs(self, op: Operation) -> list[Tensor]:
        inputs = op.input_tensors
        if isinstance(op, ScanOp):
            read = [*op.init, *(tensor for member in op.step for tensor in member.input_tensors)]
            inputs = [x for x in read if x.op not in op.step and x not in set(op.state_placeholder)]
        return [tensor for tensor in inputs if tensor.buffer not in self.arrays]

    def shape_of(self, buffer: Buffer) -> tuple[int, ...]:
        shape = tuple(int(size.value) for size in self.results(buffer.shape, {}))
        if min(shape, default=0) < 0:
            raise ArgumentError(f"'{buffer.name}' would have shape {shape}", "pass larger sizes")
        return shape

    def require(self, requirement: Assert) -> None:
        def value(part: str | Expr) -> Any:
            return part if isinstance(part, str) else self.results([part], {})[0].value

        if not value(requirement.condition):
            problem = "".join(str(value(part)) for part in requirement.problem)
            raise ArgumentError(problem, requirement.remedy, requirement.origin)

    def run(self, op: Operation) -> None:
        if all(tensor.buffer in self.arrays for tensor in op.outputs):
            return
        if isinstance(op, ComputeOp):
            shape = self.shape_of(op.output(0).buffer)
            arrays = self.compute(op, [np.arange(size) for size in shape])
            for tensor, array in zip(op.outputs, arrays, strict=True):
                self.arrays.setdefault(tensor.buffer, array)
        elif isinstance(op, ConstantOp):
            self.arrays[op.output(0).buffer] = np.asarray(op.value, order="C")
        elif isinstance(op, ScanOp):
            self.scan(op)
        elif isinstance(op, ExternOp):
            self.clear(op.outputs)
            if op.is_update:
                self.arrays[op.output(0).buffer][...] = self.arrays[op.inputs[0].buffer]
            Interpreter(self.arrays, partial(self.values, origin=op.origin), op.origin).run(op.stmt)
        else:
            raise ArgumentError(f"there is no array for '{op.name}'", "add it to the inputs")

    def clear(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self.arrays[tensor.buffer] = np.zeros(self.shape_of(tensor.buffer), tensor.dtype)

    def scan(self, op: ScanOp) -> None:
        step = [tensor for member in op.step for tensor in member.outputs]
        self.clear([*op.outputs, *step])
        first, rows = (len(self.arrays[x.buffer]) for x in (op.init[0], op.output(0)))
        if first > rows:
            raise ArgumentError(f"'{op.name}' has fewer rows than its init", "pass larger sizes")
        for result, init, *aliases in zip(
            op.outputs, op.init, op.update, op.state_placeholder, strict=True
        ):
            self.arrays[result.buffer][:first] = self.arrays[init.buffer]
            self.arrays.update({alias.buffer: self.arrays[result.buffer] for alias in aliases})
        for row, member in itertools.product(range(first, rows), op.step):
            rest = map(np.arange, self.arrays[member.output(0).buffer].shape[1:])
            arrays = self.compute(member, [np.array([row]), *rest])
            for tensor, array in zip(member.outputs, arrays, strict=True):
                self.arrays[tensor.buffer][row] = array[0]

    def compute(self, op: ComputeOp, positions: Sequence[Array]) -> list[Array]:
        """Evaluate a compute at the given positions along each axis."""
        shape = tuple(map(len, positions))
        values, reduction = op.definition
        if 0 in shape:
            return [np.empty(shape, value.dtype.numpy) for value in values]
        # The extra last dimension runs over the items of a reduction.
        grids = np.ix_(*positions, [0])[:-1]
        axes: dict[Expr, Array] = {a.symbol: grid for a, grid in zip(op.axis, grids, strict=True)}
        if reduction is None:
            arrays = self.values(values, axes, op.origin)
        else:
            arrays = self.reduce(values, reduction, axes, shape, op.origin)
        return [np.broadcast_to(array, (*shape, 1)).reshape(shape).copy() for array in arrays]

    def reduce(
        self,
        values: Sequence[Expr],
        reduction: Reduction,
        axes: dict[Expr, Array],
        shape: tuple[int, ...],
        origin: Origin,
    ) -> list[Array]:
        combiner = reduction.combiner

        def merge(a: Sequence[Array], b: Sequence[Array]) -> list[Array]:
            point = dict(axes)
            point.update(zip(combiner.accumulators + combiner.items, (*a, *b), strict=True))
            return self.values(combiner.results, point, origin)

        totals = self.values(reduction.init, axes, origin)
        # A user's reducer gets its items one at a time, in order, as the plain loop gives them.
        batch = max(_ELEMENTS_AT_ONCE // math.prod(shape), 1) if combiner.op else 1
        for point, active in self.batches(reduction, 0, axes, np.True_, batch, origin):
            active = active & self.values([reduction.where], point, origin, active)[0]
            items = self.values(values, point, origin, active)
            if combiner.op:
                identity = self.values(combiner.identity, axes, origin)[0]
                item = np.atleast_1d(np.where(active, items[0], identity))
                while (half := item.shape[-1] // 2) > 0:
                    pairs = merge([item[..., :half]], [item[..., half : 2 * half]])[0]
                    item = np.concatenate([pairs, item[..., 2 * half :]], axis=-1)
                totals = merge(totals, [item])
            else:
                merged = zip(merge(totals, items), totals, strict=True)
                totals = [np.where(active, new, old) for new, old in merged]
        return totals

    def batches(
        self,
        reduction: Reduction,
        level: int,
        point: dict[Expr, Array],
        active: Array,
        batch: int,
        origin: Origin,
    ) -> Iterator[tuple[dict[Expr, Array], Array]]:
        """Yield values for the reduction axes, and the elements for which they are in range."""
        if level == len(reduction.axes):
            yield point, active
            return
        span = reduction.begins[level], reduction.extents[level]
        begin, extent = self.values(span, point, origin, active)
        longest = int(np.max(np.where(active, extent, 0)))
        step = batch if level == len(reduction.axes) - 1 else 1
        for first in range(0, longest, step):
            offsets = np.arange(first, min(first + step, longest))
            inner = {**point, reduction.axes[level].symbol: begin + offsets}
            in_range = active & (offsets < extent)
            yield from self.batches(reduction, level + 1, inner, in_range, batch, origin)

    def values(
        self,
        exprs: Sequence[Expr],
        point: Mapping[Expr, Array],
        origin: Origin,
        active: Array = True,
    ) -> list[Array]:
        if any(isinstance(node, ExternCall) for node in postorder(exprs)):
            wanted = Var("active", BOOL)
            lazy = with_lazy_calls(conditions_of_reads((wanted, expr) for expr in exprs))
            exprs, point = list(map(lazy, exprs)), {**point, wanted: np.asarray(active)}
        results = self.results(exprs, point)
        for result in results:
            if number := int(np.max(result.stray * active)):
                load = self.stray_loads[number - 1]
                problem = f"{show(load)} is outside the shape {self.arrays[load.buffer].shape}"
                raise BoundsError(problem, "guard the read with tecc.if_then_else", origin)
        return [result.value for result in results]

    def results(self, exprs: Sequence[Expr], point: Mapping[Expr, Array]) -> list[_Result]:
        nodes = postorder(exprs)
        uses = Counter([*exprs, *(operand for node in nodes for operand in node.operands)])
        done: dict[Expr, _Result] = {}
        for node in nodes:
            done[node] = self.node(node, [done[operand] for operand in node.operands], point)
            # Drop each array after its last use, or a long expression would fill the memory.
            uses.subtract(node.operands)
            for operand in node.operands:
                if not uses[operand]:
                    done.pop(operand, None)
        return [done[expr] for expr in exprs]

    def node(self, node: Expr, operands: list[_Result], point: Mapping[Expr, Array]) -> _Result:
        if isinstance(node, Const):
            return _Result(as_array(node), 0)
        if isinstance(node, Var):
            if node not in point and node not in self.scalars:
                raise ArgumentError(f"'{node.name}' has no value", "add it to the inputs")
            return _Result(point[node] if node in point else self.scalars[node], 0)
        values, strays = [x.value for x in operands], [x.stray for x in operands]
        if isinstance(node, Address):
            array = self.arrays[node.buffer]
            value = array.ctypes.data + values[0] * array.itemsize
        elif isinstance(node, ExternCall):
            value = call_c(node, values[:-1], values[-1])
        elif isinstance(node, Load):
            value, stray = self.load(node, values[:-1])
            strays.append(stray)
        else:
            value = apply_node(node, values)
        if isinstance(node, Select) and (np.any(strays[1]) or np.any(strays[2])):
            strays[1:] = [np.where(values[0], strays[1], strays[2])]
        worst: Array = 0
        for stray in strays:
            worst = np.maximum(worst, stray) if np.any(stray) else worst
        return _Result(value, worst)

    def load(self, node: Load, indices: list[Array]) -> _Result:
        array = indexable(self.arrays[node.buffer], len(indices))
        outside: Array = np.False_
        for index, size in zip(indices, array.shape, strict=True):
            if np.any(beyond := (index < 0) | (index >= size)):
                outside = outside | beyond
        if not np.any(outside):
            return _Result(array[tuple(indices)], 0)
        self.stray_loads.append(node)
        if array.size:
            value = array[tuple(np.where(outside, 0, index) for index in indices)]
        else:
            value = np.zeros((), array.dtype)
        return _Result(value, outside * len(self.stray_loads))
