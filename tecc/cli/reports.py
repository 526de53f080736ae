"""What `explain` does with a module."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import numpy as np

from tecc.driver.module import Module
from tecc.driver.recipe import Design
from tecc.errors import NOWHERE, ArgumentError
from tecc.ir.expr import Var
from tecc.lang.evaluate import Evaluator
from tecc.lang.functions import Variable
from tecc.lang.tensor import Tensor
from tecc.report.explain import report_on
from tecc.report.subjects import Subject
from tecc.runtime.ndarray import aligned_array


def report_on_module(module: Module, options: Namespace) -> str:
    subject = Subject(module, module._recipe)
    if options.time:
        subject = subject._replace(values=_made_up(subject.designs()[1][0], dict(options.size)))
    report = report_on(subject)
    if options.output is None:
        return repr(report)
    report.save(options.output)
    return f"{report}\n\nwrote {options.output}"


def _made_up(design: Design, sizes: Mapping[str, int]) -> list[Any]:
    """Floats are from 0 to 1. Integers are 0, since they may be indices."""
    shapes = [size for x in design.args if isinstance(x, Tensor) for size in x.buffer.shape]
    symbols: set[Var] = {x.symbol for x in design.args if isinstance(x, Variable)}
    symbols = symbols.union(*(size.vars for size in shapes))
    names = sorted({symbol.name for symbol in symbols})
    if sorted(sizes) != names:
        missing, unknown = sorted({*names} - {*sizes}), sorted({*sizes} - {*names})
        problem = f"{missing[0]!r} has no value" if missing else f"there is no size {unknown[0]!r}"
        wanted = " ".join(f"--size {name}=N" for name in names)
        raise ArgumentError(problem, f"use {wanted}" if names else "leave --size out", NOWHERE)
    evaluator, rng = Evaluator({}), np.random.default_rng(0)
    evaluator.scalars |= {x: np.asarray(sizes[x.name]) for x in symbols}

    def value(arg: Any) -> Any:
        if isinstance(arg, Variable):
            return sizes[arg.symbol.name]
        array = aligned_array(evaluator.shape_of(arg.buffer), arg.buffer.dtype)
        array[...] = rng.random(array.shape, np.float32) if arg.buffer.dtype.is_float else 0
        return array

    return list(map(value, design.args))
