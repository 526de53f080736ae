"""What a model uses and tecc lacks. All of it is gathered, for one message."""

from __future__ import annotations

from collections.abc import Sequence

from tecc.errors import UnsupportedError


class Unsupported(Exception):
    """A converter cannot do something. `inputs` names those whose values would mend that."""

    def __init__(self, feature: str, inputs: Sequence[str] = ()) -> None:
        super().__init__(feature)
        self.feature, self.inputs = feature, inputs


class NeedsValuesError(UnsupportedError):
    """A shape or a branch depends on the values of `inputs`."""

    inputs: tuple[str, ...] = ()


class Refusals:
    def __init__(self) -> None:
        self.places: dict[str, list[str]] = {}
        self.inputs: dict[str, None] = {}

    def add(self, feature: str, place: str, inputs: Sequence[str] = ()) -> None:
        self.places.setdefault(feature, []).append(place)
        self.inputs.update(dict.fromkeys(inputs))

    def error(self) -> UnsupportedError:
        lines = [
            f"\n  {feature}: {first}" + (f" and {len(others)} more" if others else "")
            for feature, (first, *others) in self.places.items()
        ]
        problem = "the model uses what tecc does not support:" + "".join(lines)
        remedy = "export the model without these; docs/onnx.md lists what is supported"
        if any("open size" in feature for feature in self.places):
            remedy = f"fix the open sizes with shapes=, or {remedy}"
        if not self.inputs:
            return UnsupportedError(problem, remedy)
        names = ", ".join(map(repr, self.inputs))
        error = NeedsValuesError(problem, f"fix {names} with import_model's values=, or {remedy}")
        error.inputs = tuple(self.inputs)
        return error


def supported(condition: object, feature: str) -> None:
    if not condition:
        raise Unsupported(feature)
