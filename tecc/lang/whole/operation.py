"""What all whole-tensor operations share: their errors, and their conditions on symbolic sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from tecc.errors import ExpressionError, here
from tecc.ir.expr import FALSE, TRUE, Expr
from tecc.ir.stmt import Assert
from tecc.lang.declare import compute
from tecc.lang.expression import Value, as_condition
from tecc.lang.tensor import Tensor
from tecc.lang.whole.sizes import assuming_natural

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_requirements: ContextVar[list[Assert]] = ContextVar("requirements")


def operation(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Name the function in its errors, and make its results carry what it `require`s."""
    return named(function.__name__, function)


def named(name: str, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        try:
            with gathering_requirements() as requirements:
                result: Any = function(*args, **kwargs)
        except ExpressionError as error:
            error.origin = error.origin.about(name)
            raise
        given = _tensors_in([*args, *kwargs.values()])

        def finish(tensor: Tensor) -> Tensor:
            # An argument may be part of other graphs, and a placeholder cannot be an output.
            if tensor in given:
                tensor = stage(tensor.shape, tensor.__call__, name)
            tensor.op.requirements += tuple(
                Assert(x.condition, x.problem, x.remedy, x.origin.about(name)) for x in requirements
            )
            return tensor

        return finish(result) if isinstance(result, Tensor) else type(result)(map(finish, result))

    run.__name__ = run.__qualname__ = name
    return run


@contextmanager
def gathering_requirements() -> Iterator[list[Assert]]:
    """Yield the list that `require` adds its open conditions to."""
    requirements: list[Assert] = []
    token = _requirements.set(requirements)
    try:
        yield requirements
    finally:
        _requirements.reset(token)


def _tensors_in(args: list[Any]) -> set[Tensor]:
    items = (item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg]))
    return {item for item in items if isinstance(item, Tensor)}


def require(condition: Value, problem: str, remedy: str) -> None:
    """Raise now if a condition on sizes is false. If it is open, each call will check it."""
    holds = assuming_natural(as_condition(condition))
    if holds is FALSE:
        raise ExpressionError(problem, remedy)
    if holds is not TRUE:
        text: list[str | Expr] = [problem]
        for var in sorted(holds.vars, key=lambda var: var.serial):
            text += f", {var.name} = ", var
        _requirements.get().append(Assert(holds, tuple(text), remedy, here()))


def stage(shape: Any, element: Callable[..., Any], name: str) -> Tensor:
    """`compute`, for one value."""
    result: Tensor = compute(tuple(shape), element, name)
    return result


def in_bounds(tensor: Tensor) -> Tensor:
    """Vouch for the reads of a stage that multiplies or divides by symbolic sizes.

    No prover settles those, so each read would otherwise be checked where it runs.
    """
    tensor.op.reads_in_bounds = True
    return tensor
