"""Compiles a whole graph to one function, with its constants."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

from tecc.autoschedule.auto import auto_schedule
from tecc.driver.build import image_of, joined
from tecc.driver.lower import first_nest
from tecc.driver.recipe import Design
from tecc.driver.targets import single_targets, target_info
from tecc.errors import BuildError
from tecc.lang.declare import compute
from tecc.lang.state import states_of
from tecc.lang.tensor import PlaceholderOp, Tensor, producers_first
from tecc.model.graph import Graph
from tecc.model.rewrites.channels import Layouts
from tecc.model.rewrites.folding import fold_constants, fold_scales
from tecc.model.rewrites.rewriting import Rule, plain_subscripts, rewritten
from tecc.model.rewrites.winograd import winograd
from tecc.model.weights import with_constants
from tecc.runtime.image import Image

Progress = Callable[[str, float], None]
"""Takes the step that is starting, and the share of the work that is done."""


def quiet(step: str, share: float) -> None:
    pass


def compile_graph(
    graph: Graph,
    target: str = "llvm",
    name: str = "model",
    *,
    exact: bool = False,
    progress: Progress = quiet,
) -> Image:
    """With `exact`, leave out the rewrites that change rounding."""
    progress("Simplifying", 0)
    outputs = simplified(list(graph.outputs.values()), target, exact)
    return compile_tensors([*graph.inputs.values(), *outputs], outputs, target, name, {}, progress)


def design_of_graph(graph: Graph, target: str, name: str, exact: bool) -> Design:
    """What `compile_graph` does, for a report to follow."""
    args = [*graph.inputs.values(), *as_results(graph.outputs.values())]
    rewrite = partial(simplified, target=target, exact=exact)
    return Design(name, args, rewrite=rewrite, values=graph.values)


def simplified(outputs: list[Tensor], target: str, exact: bool) -> list[Tensor]:
    """A GPU keeps the layouts and the direct sums that its schedules are made for."""
    rules: list[Rule] = [plain_subscripts, fold_constants]
    rules += [] if exact else [fold_scales]
    if not target_info(target).is_gpu:
        rules += [Layouts()] if exact else [winograd, Layouts()]
    return as_results(reduce(rewritten, rules, outputs))


def as_results(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Copy inputs and repeats, since each result is an array of its own."""
    results: dict[Tensor, None] = {}
    for tensor in tensors:
        if isinstance(tensor.op, PlaceholderOp) or tensor in results:
            tensor = compute(tensor.shape, tensor.__call__, f"{tensor.name}.copy")
        results[tensor] = None
    return list(results)


def compile_tensors(
    params: Sequence[Any],
    outputs: Sequence[Tensor],
    target: str,
    name: str,
    binds: Any,
    progress: Progress = quiet,
) -> Image:
    """Each variant gets a schedule of its own."""
    for update, state in states_of(producers_first(x.op for x in outputs)).items():
        # An argument may be copied on its way in, and the change would then be lost.
        problem = f"'{state.name}' would be updated in place, which only tecc.build can do"
        raise BuildError(
            problem, "build it with tecc.auto_schedule, and pass arrays", update.op.origin
        )
    singles, images = single_targets(target), list[Image]()

    def start(step: str, share: float) -> None:
        progress(step, (len(images) + share) / len(singles))

    for single in singles:
        machine = target_info(single)
        start("Scheduling", 0.1)
        schedule = auto_schedule(list(outputs), single)
        start("Lowering", 0.3)
        nest = first_nest(schedule, params, name, binds, True)
        start("Packing weights", 0.45)
        nest, constants = with_constants(nest, not machine.is_gpu)
        start("Compiling", 0.55)
        images.append(image_of(nest, machine, constants))
    return joined(images)
