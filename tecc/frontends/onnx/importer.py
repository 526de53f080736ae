"""Walks the nodes of a graph, and gives each value its tensor."""

from __future__ import annotations

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Final, NamedTuple

import onnx

from tecc.errors import BoundsError, ExpressionError, Origin
from tecc.frontends.onnx import known
from tecc.frontends.onnx.converters import CONVERTERS, NEWEST_OPSET, OLDEST_OPSET
from tecc.frontends.onnx.files import Source
from tecc.frontends.onnx.functions import (
    callee,
    has_body,
    local_functions,
    nodes_within,
    standard_body,
)
from tecc.frontends.onnx.inputs import Inputs
from tecc.frontends.onnx.refusals import Refusals, Unsupported, supported
from tecc.ir.stmt import Assert
from tecc.lang.constants import ConstantOp, constant
from tecc.lang.tensor import ComputeOp, Operation, Tensor, producers_first
from tecc.lang.whole.operation import gathering_requirements, stage
from tecc.model.graph import Graph

_ABSENT: Final[Any] = object()
"""The value of an optional input that the caller of a function left out."""


class Scope(NamedTuple):
    """What the names in a list of nodes mean."""

    values: ChainMap[str, Tensor | None]
    """None stands for a value that something unsupported kept from being built."""
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any] = {}
    """Those of the call, if this is the body of a function."""
    caller: str = ""
    """The node to name in messages, if the model's author did not write these ones."""


def import_graph(source: Source, shapes: Mapping[str, Any], values: Mapping[str, Any]) -> Graph:
    graph, importer = source.proto.graph, _Importer(source)
    scope = Scope(ChainMap(), _opsets(source.proto))
    importer.load_weights(graph, scope)
    # An input that has an initializer is a weight, unless the user gives it another value.
    infos = [x for x in graph.input if x.name not in scope.values or x.name in values]
    declared, inputs = Inputs(infos, shapes, values), {}
    for name in declared.infos:
        if name in declared.values:
            scope.values[name] = constant(declared.values[name], name)
        else:
            tensor = importer.attempt(f"input '{name}'", declared.declare, name)
            scope.values[name] = inputs[name] = tensor
    names = [output.name for output in graph.output]
    outputs = dict(zip(names, importer.run(graph.node, names, scope), strict=True))
    if any(x is None for x in (*inputs.values(), *outputs.values())):
        raise importer.refusals.error()
    named = {name: x for name, x in scope.values.items() if x is not None}
    return Graph(inputs, _with_requirements(outputs, importer.requirements), named)


def _with_requirements(outputs: dict[str, Any], requirements: list[Assert]) -> dict[str, Tensor]:
    """Keep the checks of tensors that no output reads: their shapes may have been used."""
    ops = producers_first(x.op for x in outputs.values())
    kept = {check.condition for op in ops for check in op.requirements}
    if lost := {check.condition: check for check in requirements if check.condition not in kept}:
        name, x = next(iter(outputs.items()))
        if not isinstance(x.op, ComputeOp):
            x = outputs[name] = stage(x.shape, x.__call__, "copy")
        x.op.requirements += tuple(lost.values())
    return outputs


class _Importer:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.functions = local_functions(source)
        self.refusals = Refusals()
        self.requirements: list[Assert] = []
        self._labelled: set[Operation] = set()
        self._surveyed: set[tuple[str, str, str]] = set()

    def attempt(self, place: str, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except Unsupported as refusal:
            return self.refusals.add(refusal.feature, place)

    def load_weights(self, graph: Any, scope: Scope) -> None:
        dense = [(x.name, self.source.array, x) for x in graph.initializer]
        sparse = [(x.values.name, self.source.dense, x) for x in graph.sparse_initializer]
        for name, read, proto in dense + sparse:
            array = self.attempt(f"weight '{name}'", read, proto)
            scope.values[name] = None if array is None else constant(array, name)

    def run(self, nodes: Iterable[Any], outputs: Sequence[str], scope: Scope) -> list[Any]:
        for node in nodes:
            results = [*self._results(node, scope), *[None] * len(node.output)]
            scope.values.update((k, x) for k, x in zip(node.output, results, strict=False) if k)
        return [self._look_up(name, scope, "output") for name in outputs]

    def _look_up(self, name: str, scope: Scope, place: str) -> Tensor | None:
        if scope.values.get(name, _ABSENT) is _ABSENT:
            raise self.source.damaged(f"nothing before this point gives '{name}'", place)
        return scope.values[name]

    def _results(self, node: Any, scope: Scope) -> Sequence[Any]:
        place = scope.caller or _place(node)
        names = [name if scope.values.get(name) is not _ABSENT else "" for name in node.input]
        inputs = [self._look_up(name, scope, place) if name else None for name in names]
        if any(name and x is None for name, x in zip(names, inputs, strict=True)):
            self._survey([node], scope)
            return []
        try:
            with self._blaming(place, node.op_type):
                results = self._convert(_resolved(node, names, scope), inputs, scope, place)
                if any(node.output[len(results) :]):
                    raise ValueError(f"it names more than the {len(results)} outputs that it has")
                return results
        except Unsupported as refusal:
            feature = " with ".join(filter(None, (_operator(node), refusal.feature)))
            self.refusals.add(feature, place, refusal.inputs)
            self._survey(nodes_within(node), scope)
            return []

    @contextmanager
    def _blaming(self, place: str, operator: str) -> Iterator[None]:
        try:
            yield
        except (ExpressionError, BoundsError) as error:
            if not error.origin.subject.startswith("node '"):
                error.origin = Origin(f"{place} ({operator})")
                error.remedy = "check the shapes that the model's inputs were given"
            raise
        except (onnx.checker.ValidationError, ValueError, LookupError, ZeroDivisionError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise self.source.damaged(reason, f"{place} ({operator})") from error

    def _convert(self, node: Any, inputs: list[Any], scope: Scope, place: str) -> Sequence[Any]:
        attributes = {x.name: x for x in node.attribute}
        if body := self.functions.get(callee(node)):
            defaults = {x.name: x for x in body.attribute_proto}
            return self._call(
                body, inputs, node.output, scope._replace(attributes=defaults | attributes)
            )
        schema, opset = _schema_of(node, scope)
        attributes = _defaults(schema) | attributes
        if _operator(node) == "If":
            return self._branch(inputs[0], attributes, scope)
        if converter := CONVERTERS.get(_operator(node)):
            # The checker would look for a constant's external file in the working directory.
            if node.op_type != "Constant":
                onnx.checker.check_node(node, _checker_context(opset))
            given = {name: self._value(attribute) for name, attribute in attributes.items()}
            wanted = max((i + 1 for i, name in enumerate(node.output) if name), default=0)
            with gathering_requirements() as requirements:
                results = converter(inputs, given, opset=opset, outputs=wanted)
                if results is not NotImplemented:
                    origin = Origin(f"{place} ({node.op_type})")
                    return self._finished(results[:wanted], inputs, requirements, origin)
        body = has_body(schema) and standard_body(schema, opset, node, inputs)
        supported(body, "these attributes" if converter or has_body(schema) else "")
        return self._call(
            body, inputs, node.output, scope._replace(attributes=attributes, caller=place)
        )

    def _finished(
        self, results: Sequence[Tensor], inputs: list[Any], checks: list[Assert], origin: Origin
    ) -> list[Tensor]:
        """Fold what is known, and make the messages of what is left name the node."""
        given = [x for x in inputs if x is not None]
        self._labelled.update(x.op for x in given)
        fresh = producers_first(
            (x.op for x in results if x.op not in self._labelled),
            lambda op: (x for x in op.input_tensors if x.op not in self._labelled),
        )
        finished = [known.folded(x, given) for x in results]
        own = [dataclasses.replace(check, origin=origin) for check in checks]
        for op in fresh:
            if not isinstance(op, ConstantOp):
                op.origin = origin
                op.requirements = (
                    *(dataclasses.replace(check, origin=origin) for check in op.requirements),
                    *(own if any(op is x.op for x in results) else ()),
                )
                self.requirements += op.requirements
        self.requirements += own
        self._labelled.update(fresh)
        return finished

    def _call(
        self, body: Any, inputs: list[Any], outputs: Sequence[str], scope: Scope
    ) -> list[Any]:
        values = dict.fromkeys(body.input, _ABSENT)
        values.update((k, x) for k, x in zip(body.input, inputs, strict=False) if x is not None)
        opsets = {**scope.opsets, **_opsets(body)}
        inner = scope._replace(values=ChainMap(values), opsets=opsets)
        self.run(body.node, [], inner)
        # A body may leave out the nodes of an output that its caller does not want.
        pairs = zip(outputs, body.output, strict=False)
        return [self._look_up(own, inner, "output") if name else None for name, own in pairs]

    def _branch(self, condition: Tensor, attributes: Mapping[str, Any], scope: Scope) -> list[Any]:
        with gathering_requirements() as requirements:
            taken = "then_branch" if known.number(condition, "a condition") else "else_branch"
        self.requirements += requirements
        graph = attributes[taken].g
        inner = scope._replace(values=scope.values.new_child())
        self.load_weights(graph, inner)
        return self.run(graph.node, [output.name for output in graph.output], inner)

    def _value(self, attribute: Any) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        match attribute.type:
            case attribute.TENSOR:
                return self.source.array(value)
            case attribute.SPARSE_TENSOR:
                return self.source.dense(value)
            case attribute.STRING:
                return value.decode()
            case attribute.STRINGS:
                return [text.decode() for text in value]
        return value

    def _survey(self, nodes: Iterable[Any], scope: Scope) -> None:
        """Note the missing operators among nodes that cannot be built, to list them all at once."""
        pending = list(nodes)[::-1]
        while pending:
            node = pending.pop()
            pending += nodes_within(node)[::-1]
            if body := self.functions.get(callee(node)):
                pending += [] if callee(node) in self._surveyed else body.node[::-1]
                self._surveyed.add(callee(node))
            elif (name := _operator(node)) not in CONVERTERS and name != "If":
                domain = _domain(node.domain)
                schema = _schema(node.op_type, scope.opsets.get(domain, 1), domain)
                if not (schema and has_body(schema)):
                    self.refusals.add(name, scope.caller or _place(node))


def _place(node: Any) -> str:
    return f"node '{node.name or next(iter(node.output), '')}'"


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _operator(node: Any) -> str:
    return ".".join(filter(None, (_domain(node.domain), node.op_type)))


def _opsets(proto: Any) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in proto.opset_import}


def _resolved(node: Any, inputs: Sequence[str], scope: Scope) -> Any:
    """Return a node with the attributes that it takes from the call of its function."""
    is_plain = list(node.input) == inputs and not any(x.ref_attr_name for x in node.attribute)
    if is_plain and node.domain != "ai.onnx":
        return node
    copy = onnx.helper.make_node(
        node.op_type, inputs, node.output, domain=_domain(node.domain), overload=node.overload
    )
    for own in node.attribute:
        if attribute := scope.attributes.get(own.ref_attr_name) if own.ref_attr_name else own:
            copy.attribute.append(attribute)
            copy.attribute[-1].name = own.name
    return copy


def _schema_of(node: Any, scope: Scope) -> tuple[Any, int]:
    opset = scope.opsets.get(node.domain, 1)
    schema = _schema(node.op_type, opset, node.domain)
    supported(schema, "")
    supported(not schema.deprecated, f"the form of opset {opset}, which ONNX has withdrawn")
    if not node.domain:
        supported(opset <= min(NEWEST_OPSET, onnx.defs.onnx_opset_version()), f"opset {opset}")
        oldest = _schema(node.op_type, max(opset, OLDEST_OPSET), "")
        supported(oldest.since_version == schema.since_version, f"opset {opset}")
    return schema, opset


@cache
def _schema(operator: str, opset: int, domain: str) -> Any:
    try:
        return onnx.defs.get_schema(operator, max(min(opset, 1 << 30), 0), domain)
    except onnx.defs.SchemaError:
        return None


@cache
def _defaults(schema: Any) -> dict[str, Any]:
    defaults = {name: x.default_value for name, x in schema.attributes.items()}
    return {name: value for name, value in defaults.items() if value.name}


@cache
def _checker_context(opset: int) -> Any:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    return context
