"""Brings a module, a model and a jit function, each with its arguments, to one form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tecc.driver.module import Module, best_variant
from tecc.driver.recipe import Design, Recipe
from tecc.driver.targets import single_targets
from tecc.errors import ArgumentError, UnsupportedError
from tecc.ir.expr import Var
from tecc.lang.evaluate import Evaluator
from tecc.lang.tensor import Tensor
from tecc.model.arguments import plain_array
from tecc.model.jit import Jit
from tecc.model.model import Model
from tecc.runtime import ndarray
from tecc.runtime.device import Device, cpu, opencl
from tecc.runtime.dlpack import OPENCL
from tecc.runtime.image import CpuImage
from tecc.runtime.ndarray import NDArray


class Subject(NamedTuple):
    module: Module | None
    """A jit function has none, which saves compiling it twice."""
    recipe: Recipe | None
    values: list[Any] | None = None
    """The first arguments of a call. The rest are outputs, which `arguments` makes."""
    chosen: int = 0
    """The function that they are for."""

    def designs(self) -> tuple[str, Sequence[Design]]:
        """Return the target of the variant that runs here, and the functions."""
        if self.recipe is None:
            problem = "this module holds only code, as one from a file or a pickle does"
            raise UnsupportedError(problem, "pass what tecc.build or tecc.compile_model returned")
        image = self.module and self.module._image
        place = image.variants.index(best_variant(image)) if isinstance(image, CpuImage) else 0
        single = single_targets(self.recipe.target)[place]
        return single, self.recipe.designs(single)


def subject_of(thing: Any, args: Sequence[Any], kwargs: dict[str, Any], caller: str) -> Subject:
    if isinstance(thing, Jit):
        _, values, recipe = thing._prepared(args, kwargs, reads_views=True)
        return Subject(None, recipe, values)
    if isinstance(thing, Model):
        if kwargs or len(args) > 1:
            remedy = f"write tecc.{caller}(model, ...) with one dict of {list(thing.inputs)}"
            raise ArgumentError("a model takes its inputs as `run` does", remedy)
        inputs = thing._checked(args[0])[0] if args else None
        return Subject(thing.module, thing.module._recipe, inputs)
    if not isinstance(thing, Module):
        remedy = "pass a result of tecc.build or tecc.compile_model, or a tecc.jit function"
        if isinstance(getattr(thing, "module", None), Module):
            remedy = "pass its .module"
        raise ArgumentError(f"tecc.{caller} cannot look into a {type(thing).__name__}", remedy)
    return _of_module(thing, args, dict(kwargs))


def _of_module(module: Module, args: Sequence[Any], kwargs: dict[str, Any]) -> Subject:
    module._check_has_functions()
    signatures = module._image.signatures
    names = [signature.name for signature in signatures]
    name = kwargs.pop("function", names[0])
    if kwargs or name not in names:
        problem = f"there is no {'option' if kwargs else 'function'} {next(iter(kwargs), name)!r}"
        raise ArgumentError(problem, f"pass the arguments in order, and function= one of {names}")
    chosen = names.index(name)
    if not args:
        return Subject(module, module._recipe, None, chosen)
    signatures[chosen].cells(args, [])
    # A call writes its outputs and its state, and the caller's must stay as they are.
    values = [
        _own(param.name, arg, param.is_output) if param.is_array else arg
        for param, arg in zip(signatures[chosen].params, args, strict=True)
    ]
    return Subject(module, module._recipe, values, chosen)


def _own(name: str, value: Any, is_written: bool) -> Any:
    array, dtype = plain_array(name, value)
    if not is_written:
        return array
    if isinstance(array, NDArray):
        return array.copyto(array.device)
    copy = ndarray.aligned_array(array.shape, dtype)
    copy[...] = array
    return copy if array.flags.c_contiguous else array.copy("K")


def device_of(values: Sequence[Any], is_gpu: bool) -> Device:
    homes = [x.device for x in values if isinstance(x, NDArray) and x.device.device_type == OPENCL]
    return next(iter(homes), opencl(0)) if is_gpu else cpu()


def arguments(args: Sequence[Any], values: Sequence[Any], device: Device) -> list[Any]:
    """Put the values on the device, and add an array for each of `args` that has none."""
    evaluator = Evaluator({})
    for arg, value in zip(args, values, strict=False):
        if isinstance(arg, Tensor):
            lengths = zip(arg.buffer.shape, value.shape, strict=False)
            evaluator.scalars |= {x: np.asarray(n) for x, n in lengths if isinstance(x, Var)}
        else:
            evaluator.take(arg, value)
    is_moved = device.device_type == OPENCL
    given = [
        ndarray.array(x, device) if is_moved and isinstance(x, np.ndarray) else x for x in values
    ]
    rest = [x.buffer for x in args[len(values) :]]
    return given + [NDArray(evaluator.shape_of(x), x.dtype, device) for x in rest]
