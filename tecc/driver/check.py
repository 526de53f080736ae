"""`tecc.check`: tests a schedule against `tecc.evaluate` in one call."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Final

import numpy as np

from tecc.driver.build import build
from tecc.driver.module import Module
from tecc.errors import ArgumentError, BoundsError, CheckError
from tecc.ir.dtypes import DType
from tecc.ir.operators import Array
from tecc.lang.evaluate import Evaluator, evaluate
from tecc.lang.functions import Variable
from tecc.lang.state import states_of
from tecc.lang.tensor import PlaceholderOp, Tensor
from tecc.runtime import ndarray
from tecc.runtime.device import Device, cpu, device
from tecc.schedule.schedule import Schedule

_SIZES: Final = (1, 2, 3, 0, 7, 17, 37, 67, 131, 8, 64)
_MOST_ELEMENTS: Final = 1 << 18
_POISON, _MARGIN = 0xA5, 256


def check(sch: Schedule, args: Sequence[Any], target: str = "llvm", *, seed: int = 0) -> int:
    """Build a schedule, and compare it with `evaluate` on tiny, odd and unaligned random inputs.

    Raises `CheckError` at the first difference. Returns the number of cases that were compared.
    """
    function, where = build(sch, args, target, name="checked"), device(target)
    rng = np.random.default_rng(seed)
    compared, refusal = 0, None
    lasts = {state: x for x, state in states_of(stage.op for stage in sch.stages).items()}
    for sizes in _size_choices(args):
        # If integers are used as indices, only small ones may be in range.
        for spread in (100, 1, 0):
            try:
                case = _Case(args, lasts, sizes, rng, spread)
            except (ArgumentError, BoundsError) as error:
                refusal = error
                continue
            case.run(function, where)
            compared += 1
            break
    if not compared:
        reason = f": {refusal.problem}" if refusal else ""
        problem = f"none of the inputs that were tried is valid{reason}"
        raise CheckError(problem, "check it with fixed sizes, or call tecc.evaluate yourself")
    return compared


def _size_choices(args: Sequence[Any]) -> Iterator[dict[Variable, int]]:
    """Give all sizes one value, as some programs need, and then different ones."""
    shapes = [size for arg in args if isinstance(arg, Tensor) for size in arg.shape]
    found = [x for x in (*shapes, *args) if isinstance(x, Variable) and x.is_pure]
    sizes = list({x.symbol: x for x in found}.values())
    if not sizes:
        yield {}
        return
    for stride, first in itertools.product((0, 1, -1)[: 2 * len(sizes) - 1], range(len(_SIZES))):
        yield {x: _SIZES[(first + stride * i) % len(_SIZES)] for i, x in enumerate(sizes)}


class _Case:
    """Random inputs of some sizes, and the outputs that they should give."""

    def __init__(
        self,
        args: Sequence[Any],
        lasts: dict[Tensor, Tensor],
        sizes: dict[Variable, int],
        rng: np.random.Generator,
        spread: int,
    ) -> None:
        """`lasts` gives the last update of each state."""
        self.args, self.sizes = args, sizes
        shape_of = Evaluator(sizes).shape_of
        shapes = {arg: shape_of(arg.buffer) for arg in args if isinstance(arg, Tensor)}
        self.inputs: dict[Any, Any] = dict(sizes)
        if sizes and any(np.prod(shape) > _MOST_ELEMENTS for shape in shapes.values()):
            raise ArgumentError(f"the sizes {sizes} are too large to try", "use fixed sizes")
        for arg in args:
            if isinstance(arg, Variable):
                self.inputs.setdefault(arg, _random(rng, arg.node.dtype, (), spread).item())
            elif isinstance(arg.op, PlaceholderOp):
                self.inputs[arg] = _random(rng, arg.buffer.dtype, shapes[arg], spread)
        outputs = {x: x for x in shapes if x not in self.inputs} | lasts
        arrays = evaluate(list(outputs.values()), self.inputs)
        self.expected = dict(zip(outputs, arrays, strict=True))

    def run(self, function: Module, where: Device) -> None:
        values = {**self.inputs, **self.expected}
        padded = {
            x: _Padded(self.inputs.get(x, values[x]), x in self.inputs)
            for x in self.args
            if isinstance(x, Tensor)
        }
        arrays = {
            x: p.array if where == cpu() else ndarray.array(p.array, where)
            for x, p in padded.items()
        }
        try:
            function(*(arrays.get(arg, values[arg]) for arg in self.args))
        except (ArgumentError, BoundsError) as error:
            raise self.failure(f"the call failed, but evaluate did not: {error.problem}") from error
        for tensor, array in arrays.items():
            if not padded[tensor].is_intact():
                raise self.failure(f"memory beside '{tensor.name}' was overwritten")
            dtype = tensor.buffer.dtype
            if problem := difference(tensor.name, dtype, np.asarray(array), values[tensor]):
                raise self.failure(problem)

    def failure(self, problem: str) -> CheckError:
        sizes = ", ".join(f"{var.name} = {size}" for var, size in self.sizes.items())
        return CheckError(
            f"with {sizes}: {problem}" if sizes else problem,
            "look at what is taken on trust: reducers, intrinsics, store predicates and C calls",
        )


def difference(name: str, dtype: DType, actual: Array, expected: Array) -> str:
    """Describe the first element that differs by more than rounding, if there is one."""
    differs = actual != expected
    if dtype.is_float and np.any(differs):
        a, b = actual.astype(np.float64), expected.astype(np.float64)
        # A sum may be reordered, so its error follows the largest result and not its own size.
        scale = np.max(np.abs(b), initial=0, where=np.isfinite(b))
        tolerance = 2.0 ** (-0.6 * dtype.precision)
        differs = ~np.isclose(a, b, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
    if not np.any(differs):
        return ""
    at = tuple(map(int, np.argwhere(differs)[0]))
    count = f"{np.count_nonzero(differs)} of {actual.size} elements differ"
    element = f"{name}[{', '.join(map(str, at))}]"
    return f"{element} is {actual[at]}, but should be {expected[at]} ({count})"


class _Padded:
    """An array that is aligned to its element and no further, between two poisoned margins."""

    def __init__(self, model: Array, copies: bool) -> None:
        self.raw = np.full(model.nbytes + 3 * _MARGIN, _POISON, np.uint8)
        start = _MARGIN - self.raw.ctypes.data % 64 + model.itemsize
        self.inside = slice(start, start + model.nbytes)
        self.array = self.raw[self.inside].view(model.dtype).reshape(model.shape)
        if copies:
            self.array[...] = model
        elif model.dtype.kind in "fV":
            self.array[...] = np.nan

    def is_intact(self) -> bool:
        return bool(np.all(np.delete(self.raw, self.inside) == _POISON))


def _random(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], spread: int) -> Array:
    if dtype.is_float:
        return np.asarray(rng.uniform(-1, 2, shape)).astype(dtype.numpy)
    low, high = dtype.limits
    values = rng.integers(max(low, -spread * (spread > 1)), min(high, spread) + 1, shape)
    return np.asarray(values).astype(dtype.numpy)
