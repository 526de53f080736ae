"""Compiles each kind of step of a plan. The code depends on no weight, only on their types."""

from __future__ import annotations

from typing import Any, Final

from tecc.autoschedule.auto import schedule_for
from tecc.autoschedule.choices import Choices
from tecc.driver.build import image_of_all, joined
from tecc.driver.lower import first_nest
from tecc.driver.module import Module
from tecc.driver.recipe import Design, Recipe
from tecc.driver.targets import single_targets, target_info
from tecc.frontends.gguf import llama
from tecc.frontends.gguf.checkpoint import Checkpoint
from tecc.frontends.gguf.plan import BLOCKS, COUNT, POSITION, RATES, Plan, Step
from tecc.frontends.gguf.weights import field_types
from tecc.ir.stmt import Assert
from tecc.lang.declare import placeholder
from tecc.lang.functions import var
from tecc.lang.whole.operation import gathering_requirements, require
from tecc.model.making import remembered_image
from tecc.ops.quantized.formats import KINDS
from tecc.ops.quantized.panels import Panels
from tecc.runtime.image import Image

_TYPICAL: Final = {COUNT: 64, POSITION: 448, BLOCKS: 32}
"""The sizes that schedules are chosen for. The code is right for any."""


def compile_plan(checkpoint: Checkpoint, plan: Plan, target: str) -> Module:
    tensors = checkpoint.tensors
    functions = {x.function_for(one): (x, one) for x in plan.steps for one in (True, False)}
    kinds = {
        name: [tensors[x].kind for x in step.inputs if x in tensors]
        for name, (step, _) in functions.items()
    }

    def designs(single: str) -> list[Design]:
        # With the same variables, layers that differ in one matrix share their other kernels.
        sizes = {name: var(name) for name in _TYPICAL}
        return [_design(checkpoint, plan, *each, sizes, single) for each in functions.values()]

    def image_for(single: str) -> Image:
        nests = [first_nest(x.schedule, x.args, x.name, {}, True) for x in designs(single)]
        return image_of_all(nests, target_info(single))

    identity = repr(("llama", checkpoint.config, checkpoint.rope_size, kinds))
    image = remembered_image(
        identity, lambda: joined(list(map(image_for, single_targets(target)))), target
    )
    return Module(image, Recipe(target, designs))


def _design(
    checkpoint: Checkpoint,
    plan: Plan,
    step: Step,
    is_one: bool,
    variables: dict[str, Any],
    target: str,
) -> Design:
    typical = {variables[name].symbol: size for name, size in _TYPICAL.items()}
    sizes = variables | ({COUNT: 1} if is_one else {})

    def declared(name: str) -> Any:
        if name == POSITION:
            return sizes[POSITION]
        if name == RATES:
            return placeholder((checkpoint.rope_size // 2,), name=RATES)
        if variable := plan.variables.get(name):
            sized = [size if isinstance(size, int) else sizes[size] for size in variable.shape]
            return placeholder(sized, variable.dtype, name.rstrip("0123456789"))
        (kind, shape, _), name = checkpoint.tensors[name], name.split(".")[-2]
        if len(shape) == 1:
            return placeholder(shape, name=name)
        fields = tuple(placeholder(*type_, name) for type_ in field_types(kind, shape))
        return Panels(KINDS[kind], shape[0], shape[1], fields)

    inputs = list(map(declared, step.inputs))
    results = step.definition(checkpoint.config, *inputs)
    outputs = [results[name] for name in step.outputs]
    if step.definition is llama.attend:
        outputs[0].op.requirements += _fitting(sizes)
    params = [param for x in inputs for param in (x.fields if isinstance(x, Panels) else [x])]
    schedule = schedule_for(outputs, target_info(target), Choices(), typical)
    return Design(step.function_for(is_one), [*params, *outputs], schedule)


def _fitting(sizes: dict[str, Any]) -> tuple[Assert, ...]:
    """Checked at entry, these spare each access to the state a check of its own."""
    with gathering_requirements() as found:
        for holds in (
            sizes[POSITION] >= 0,
            sizes[POSITION] + sizes[COUNT] <= sizes[BLOCKS] * llama.BLOCK,
        ):
            require(holds, "the tokens do not fit in the context", "pass a larger state")
    return tuple(found)
