"""ONNX's backend interface: `prepare(model).run(inputs)`. This module can stand for a `Backend`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Final

import numpy as np

from tecc.errors import ArgumentError
from tecc.frontends.onnx import import_model, require_onnx
from tecc.frontends.onnx.refusals import NeedsValuesError
from tecc.model.graph import Graph
from tecc.model.making import Options, compiled

require_onnx()

import onnx  # noqa: E402
from onnx.backend.base import Backend, BackendRep, namedtupledict  # noqa: E402

from tecc.frontends.onnx.converters import NEWEST_OPSET  # noqa: E402

_TARGETS: Final = {"CPU": "llvm", "OPENCL": "opencl"}
_MOST_VERSIONS: Final = 32

Runner = Callable[[dict[str, Any]], Mapping[str, Any]]


class Prepared(BackendRep):  # type: ignore[misc]
    """A model that is compiled anew for each value of the inputs that decide a shape."""

    def __init__(self, model: Any, target: str) -> None:
        self.model, self.target = model, target
        weights = {weight.name for weight in model.graph.initializer}
        self.inputs = [x.name for x in model.graph.input if x.name not in weights]
        self.outputs = [x.name for x in model.graph.output]
        self._fixed: tuple[str, ...] = ()
        self._unranked = [
            x.name
            for x in model.graph.input
            if x.type.HasField("tensor_type") and not x.type.tensor_type.HasField("shape")
            if x.name not in weights
        ]
        self._version = lru_cache(_MOST_VERSIONS)(self._specialised)
        try:
            if not self._unranked:
                self._version((), ())
        except NeedsValuesError as error:
            self._fixed = error.inputs

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """Take a dict, or a list in the model's order. The outputs go by position or by name."""
        feed = {name: np.asarray(x) for name, x in self._by_name(inputs).items()}
        shapes = tuple((name, feed[name].shape) for name in self._unranked)
        while True:
            fixed = [(name, feed[name]) for name in self._fixed]
            values = tuple((name, x.dtype, x.shape, x.tobytes()) for name, x in fixed)
            try:
                run = self._version(shapes, values)
                break
            except NeedsValuesError as error:
                self._fixed += error.inputs
        results = run({name: x for name, x in feed.items() if name not in dict(fixed)})
        return namedtupledict("Outputs", self.outputs)(*(results[name] for name in self.outputs))

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        remedy = f"pass the inputs {self.inputs}"
        if isinstance(inputs, Mapping):
            if set(inputs) != set(self.inputs):
                raise ArgumentError(f"the model got the inputs {list(inputs)}", remedy)
            return inputs
        arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(arrays) != len(self.inputs):
            raise ArgumentError(f"the model got {len(arrays)} inputs", remedy)
        return dict(zip(self.inputs, arrays, strict=True))

    def _specialised(self, shapes: Any, fixed: Any) -> Runner:
        values = {k: np.frombuffer(data, dtype).reshape(shape) for k, dtype, shape, data in fixed}
        return self.compile(import_model(self.model, dict(shapes), values))

    def compile(self, graph: Graph) -> Runner:
        return compiled(graph, Options(self.target)).load().run


class TeccBackend(Backend):  # type: ignore[misc]
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device in _TARGETS

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> Prepared:
        """`target=` overrides the device's."""
        if not cls.supports_device(device):
            raise ArgumentError(f"there is no device {device!r}", f"use one of {list(_TARGETS)}")
        return Prepared(model, kwargs.get("target", _TARGETS[device]))

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> Any:
        """Run one node, at `opset_version=` or else at the newest opset."""
        helper = onnx.helper
        feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        infos = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", NEWEST_OPSET))
        graph = helper.make_graph([node], "node", infos, outputs)
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **kwargs).run(
            feed
        )


prepare, run_model, run_node = TeccBackend.prepare, TeccBackend.run_model, TeccBackend.run_node
supports_device, is_compatible = TeccBackend.supports_device, TeccBackend.is_compatible
