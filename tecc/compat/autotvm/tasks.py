"""Templates, and tasks: a template with its arguments and its target."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cached_property, partial, update_wrapper
from typing import Any, Final

from tecc.compat.autotvm.space import ConfigSpace, FallbackConfigEntity
from tecc.compat.base import Scoped
from tecc.compat.targets import Target, target_or_current
from tecc.errors import ArgumentError
from tecc.ir.expr import Binary, Call, Load
from tecc.ir.walk import postorder
from tecc.lang.tensor import ComputeOp

_templates: Final[dict[str, Template]] = {}
_config: Final[ContextVar[ConfigSpace | None]] = ContextVar("config", default=None)


class ConfigSource(Scoped):
    """Inside its `with`, templates ask it for their configuration."""

    def find(self, target: Target, workload: Sequence[Any]) -> ConfigSpace | None:
        raise NotImplementedError

    def query(self, target: Any, workload: Sequence[Any]) -> ConfigSpace:
        return _look_up(workload, target, self)


class ApplyConfig(ConfigSource):
    def __init__(self, config: ConfigSpace) -> None:
        self.config = config

    def find(self, target: Target, workload: Sequence[Any]) -> ConfigSpace:
        return self.config


def _look_up(workload: Any, target: Any = None, *first: ConfigSource) -> ConfigSpace:
    sources = *first, *ConfigSource.entered()
    found = (source.find(target_or_current(target), workload) for source in sources)
    return next((config for config in found if config is not None), FallbackConfigEntity())


def get_config() -> ConfigSpace:
    config = _config.get()
    return _look_up(()) if config is None else config


def plain(value: Any) -> Any:
    """Give the arguments of a template the form that they have in a log."""

    def described(thing: Any) -> Any:
        if hasattr(thing, "op"):
            return "TENSOR", thing.shape, thing.dtype
        return thing.item() if hasattr(thing, "item") else getattr(thing, "value", str(thing))

    return json.loads(json.dumps(value, default=described))


def run_template(function: Callable[..., Any], config: ConfigSpace, *args: Any, **more: Any) -> Any:
    outside = _config.set(config)
    try:
        return function(*args, **more)
    finally:
        _config.reset(outside)


class Template:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self.name, self.function = name, function
        _templates[name] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        config = _look_up((self.name, *args))
        return run_template(self.function, config, *args, **kwargs)


def template(task_name: Any, func: Any = None) -> Any:
    """A decorator, with a name or without."""
    if callable(task_name):
        return Template(task_name.__name__, task_name)
    return partial(Template, task_name) if func is None else Template(task_name, func)


class Task:
    def __init__(
        self, name: str, args: Sequence[Any], target: Any = None, host: Any = None
    ) -> None:
        self.name, self.args = name, tuple(args)
        self.workload = (name, *args)
        self.target = target_or_current(target, host)
        self.target_host = self.target.host

    def __repr__(self) -> str:
        return f"Task({self.name!r}, args={self.args})"

    @property
    def func(self) -> Template:
        if self.name not in _templates:
            raise ArgumentError(f"there is no template {self.name!r}", f"use {list(_templates)}")
        return _templates[self.name]

    def instantiate(self, config: ConfigSpace) -> Any:
        with self.target:
            return run_template(self.func.function, config, *self.args)

    @cached_property
    def _first_run(self) -> tuple[ConfigSpace, Any]:
        space = ConfigSpace()
        return space, self.instantiate(space)[0]

    @property
    def config_space(self) -> ConfigSpace:
        return self._first_run[0]

    @property
    def flop(self) -> float:
        space, schedule = self._first_run
        return space.flop or sum(_operations(stage.op) for stage in schedule.stages)


def _operations(op: Any) -> int:
    """Count a compute's arithmetic on data. A loop of a symbolic extent counts as one step."""
    if not isinstance(op, ComputeOp):
        return 0
    nodes = postorder(op.definition.values, enter=lambda node: not isinstance(node, Load))
    each = sum(isinstance(node, Binary | Call) and node.reads for node in nodes)
    extents = [getattr(axis.extent, "value", 1) for axis in (*op.axis, *op.reduce_axis)]
    return (each + bool(op.reduce_axis)) * math.prod(extents)


def create(task_name: Any, args: Sequence[Any], target: Any, target_host: Any = None) -> Task:
    if callable(task_name) and not isinstance(task_name, Template):
        task_name = template(task_name)
    task = Task(getattr(task_name, "name", task_name), args, target, target_host)
    task.config_space  # noqa: B018 (A template that cannot run fails here.)
    return task
