"""The arguments that candidates are checked and timed on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from tecc.autoschedule.tuning.subjects import is_output
from tecc.errors import ArgumentError
from tecc.ir.dtypes import DType
from tecc.ir.operators import Array
from tecc.lang.evaluate import Evaluator
from tecc.lang.functions import Variable
from tecc.lang.tensor import Tensor

# The ranges of floats and the highest integer. Later ones suit logarithms, and indices from data.
_RANGES: Final = (((-1, 1), 99), ((0.5, 1.5), 99), ((-1, 1), 1), ((0.5, 1.5), 1), ((0, 0.1), 0))


class Unknown(NamedTuple):
    """An array that the user did not give."""

    shape: tuple[int, ...]
    dtype: DType
    is_output: bool


def describe_arguments(args: Sequence[Any], inputs: Mapping[Any, Any]) -> list[Any]:
    """Return for each argument the user's array or number, or else an `Unknown`."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    sizes = [size for tensor in tensors for size in tensor.shape if isinstance(size, Variable)]
    known = [x for x in (*args, *sizes) if isinstance(x, Tensor | Variable) and not is_output(x)]
    given = {x: value for key, value in inputs.items() for x in _meant_by(key, known)}
    for key, value in given.items():
        _check_scalar(key, value)
    evaluator = Evaluator(given)
    needed = [var for tensor in tensors for size in tensor.buffer.shape for var in size.vars]
    for var in [*needed, *(arg.symbol for arg in args if isinstance(arg, Variable))]:
        if var not in evaluator.scalars:
            remedy = f"pass a typical one, as in inputs={{{var.name}: 1000}}"
            raise ArgumentError(f"timing needs a value for '{var.name}'", remedy)

    def describe(arg: Any) -> Any:
        if isinstance(arg, Variable):
            return evaluator.scalars[arg.symbol].item()
        unknown = Unknown(evaluator.shape_of(arg.buffer), arg.buffer.dtype, is_output(arg))
        return evaluator.arrays.get(arg.buffer, unknown)

    return list(map(describe, args))


def _meant_by(key: Any, known: Sequence[Tensor | Variable]) -> list[Tensor | Variable]:
    """A function declares its tensors anew in each call, so they can be given by name too."""
    found = [x for x in known if x is key or (isinstance(key, str) and x.name == key)]
    if not found:
        names = ", ".join(dict.fromkeys(repr(x.name) for x in known))
        raise ArgumentError(f"{key!r} is not an input or a size", f"use {names or 'no inputs'}")
    return found


def _check_scalar(key: Tensor | Variable, value: Any) -> None:
    if isinstance(key, Variable):
        dtype = key.symbol.dtype
        low, high = dtype.limits
        is_whole = isinstance(value, int | np.integer | np.bool_) and low <= value <= high
        if not (is_whole or (dtype.is_float and isinstance(value, int | float | np.floating))):
            problem = f"{value!r} is not a value of '{key.name}'"
            raise ArgumentError(problem, f"pass a number that fits {key.dtype}")


def samples(arguments: Sequence[Any]) -> Iterator[list[Any]]:
    """Give ways to fill in the unknown arrays, the most telling first. Outputs are poisoned."""
    rng = np.random.default_rng(0)
    for floats, highest in _RANGES:
        yield [_fill(x, rng, floats, highest) if isinstance(x, Unknown) else x for x in arguments]


def _fill(
    array: Unknown, rng: np.random.Generator, floats: tuple[float, float], highest: int
) -> Array:
    shape, dtype = array.shape, array.dtype
    if array.is_output:
        return np.full(shape, np.nan if dtype.is_float else 85).astype(dtype.numpy)
    if dtype.is_float:
        return np.asarray(rng.uniform(*floats, shape)).astype(dtype.numpy)
    return np.asarray(rng.integers(0, min(highest, dtype.limits[1]) + 1, shape)).astype(dtype.numpy)
