"""The checks of `tvm.testing`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tecc.compat.nodes import Analyzer
from tecc.compat.targets import device, enabled

device_enabled = enabled


def enabled_targets() -> list[tuple[str, Any]]:
    return [(target, device(target)) for target in ("llvm", "cuda", "opencl") if enabled(target)]


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    got, wanted = np.asanyarray(actual), np.asanyarray(desired)
    np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol, verbose=verbose)


def assert_prim_expr_equal(lhs: Any, rhs: Any) -> None:
    if not Analyzer().can_prove_equal(lhs, rhs):
        raise ValueError(f"{lhs} and {rhs} are not provably equal")


def check_numerical_grads(
    function: Callable[..., Any],
    input_values: Any,
    grad_values: Any,
    function_value: Any = None,
    delta: float = 1e-3,
    atol: float = 1e-2,
    rtol: float = 0.1,
) -> None:
    """Compare gradients with central differences. The inputs are a list, or named."""
    is_named = isinstance(input_values, Mapping)
    inputs: dict[Any, Any] = dict(input_values if is_named else enumerate(input_values))

    def moved(name: Any, place: tuple[int, ...], step: float) -> float:
        changed = inputs | {name: np.array(inputs[name])}
        changed[name][place] += step
        return float(function(**changed) if is_named else function(*changed.values()))

    for name, given in grad_values.items() if is_named else enumerate(grad_values):
        if given.shape != inputs[name].shape:
            raise AssertionError(f"the gradient of {name!r} has the shape {given.shape}")
        slopes = np.zeros(given.shape)
        for place in np.ndindex(given.shape):
            slopes[place] = (moved(name, place, delta) - moved(name, place, -delta)) / (2 * delta)
        distance = np.linalg.norm(slopes - given)
        if not distance <= atol * np.sqrt(given.size) + rtol * np.linalg.norm(slopes):
            raise AssertionError(f"the gradient of {name!r} is {given}, but should be {slopes}")
