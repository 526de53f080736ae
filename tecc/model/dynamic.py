"""`dynamic=`: which dimensions of a function's arguments stay symbolic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Final

from tecc.errors import ArgumentError, BuildError

_FORMS: Final = 'write dynamic={"x": 0}, {"x": [0, 1]}, {"x": {0: "n"}, "y": {0: "n"}} or True'


class Dynamic:
    def __init__(self, spec: Any, parameters: Sequence[str]) -> None:
        self.spec = spec
        self._wanted: dict[str, Mapping[int, str | None]] = {}
        if spec is None or isinstance(spec, bool):
            return
        if not isinstance(spec, Mapping):
            raise BuildError(f"dynamic={spec!r} does not say which argument it means", _FORMS)
        for key, dimensions in spec.items():
            name = parameters[key] if type(key) is int and 0 <= key < len(parameters) else key
            if name not in parameters:
                problem = f"dynamic= has {key!r}, which is not a parameter"
                raise BuildError(problem, f"use one of {', '.join(map(repr, parameters))}")
            self._wanted[name] = _named(dimensions)

    def shape(self, parameter: str, title: str, shape: Sequence[int]) -> tuple[int | str, ...]:
        """Put a name in place of each symbolic size of an array that is passed for a parameter."""
        result: list[int | str] = list(shape)
        rank = len(shape)
        wanted = (
            dict.fromkeys(range(rank)) if self.spec is True else self._wanted.get(parameter, {})
        )
        for dimension, name in wanted.items():
            if not -rank <= dimension < rank:
                problem = f"dynamic= has dimension {dimension} of '{title}', whose shape is {shape}"
                raise ArgumentError(problem, "pass an array with that dimension")
            result[dimension] = name or f"{title}.shape[{dimension % rank}]"
        return tuple(result)

    def check_constant(self, parameter: str, value: Any) -> None:
        if parameter in self._wanted and value is not None:
            problem = f"dynamic= has '{parameter}', but that holds {value!r} and not an array"
            raise ArgumentError(problem, "pass a float that varies as a NumPy float or a 0-d array")


def _named(dimensions: Any) -> Mapping[int, str | None]:
    is_several = isinstance(dimensions, Mapping | tuple | list | set | range)
    listed = list(dimensions) if is_several else [dimensions]
    names = list(dimensions.values()) if isinstance(dimensions, Mapping) else [None] * len(listed)
    if not all(type(x) is int for x in listed) or not all(isinstance(x, str | None) for x in names):
        raise BuildError(f"dynamic= has {dimensions!r}, which are not dimensions", _FORMS)
    return dict(zip(listed, names, strict=True))
