"""The knobs of a template, and one choice for each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from tecc.errors import ArgumentError, ScheduleError
from tecc.lang.axis import Axis
from tecc.lang.threads import thread_axis


class InstantiationError(ScheduleError, ValueError):
    """A template has declared its configuration invalid."""

    def __init__(self, problem: str, remedy: str = "choose another", origin: Any = None) -> None:
        super().__init__(problem, remedy, origin)


class _Entity:
    """One value of a knob."""

    def __repr__(self) -> str:
        return repr(*vars(self).values())


@dataclass(repr=False)
class OtherOptionEntity(_Entity):
    val: Any


@dataclass(repr=False)
class SplitEntity(_Entity):
    size: list[int]
    """The extents, outermost first. The first may be -1, for the rest."""

    def apply(self, sch: Any, op: Any, axis: Axis) -> list[Axis]:
        axes = [axis]
        for position in range(1, len(self.size)):
            axes[-1:] = sch[op].split(axes[-1], math.prod(self.size[position:]))
        return axes


@dataclass(repr=False)
class ReorderEntity(_Entity):
    perm: list[int]

    def apply(self, sch: Any, op: Any, axes: Sequence[Axis]) -> list[Axis]:
        order = [axes[position] for position in self.perm if position < len(axes)]
        sch[op].reorder(*order)
        return order


@dataclass(repr=False)
class AnnotateEntity(_Entity):
    anns: list[str]

    def apply(
        self,
        sch: Any,
        op: Any,
        axes: Sequence[Axis],
        axis_lens: Any = None,
        max_unroll: Any = None,
        vec_size: Any = None,
        cfg: Any = None,
    ) -> list[Axis]:
        lengths = axis_lens or [None] * len(axes)
        for mark, axis, length in zip(self.anns, axes, lengths, strict=False):
            if mark == "unroll" and length and max_unroll and length > max_unroll:
                raise InstantiationError(f"a loop of {length} is too long to unroll")
            if mark == "vec" and length and vec_size and length not in vec_size:
                raise InstantiationError(f"a loop of {length} has the wrong length for a vector")
            if mark in ("unroll", "vec"):
                (sch[op].unroll if mark == "unroll" else sch[op].vectorize)(axis)
            elif mark != "none":
                sch[op].bind(axis, thread_axis(mark))
        return list(axes)


ENTITIES: Final[dict[str, Any]] = {
    "ot": OtherOptionEntity,
    "sp": SplitEntity,
    "re": ReorderEntity,
    "an": AnnotateEntity,
}
"""By the codes that they have in a log."""


class VirtualAxis:
    """Stands for a loop while the knobs are being defined."""

    def __init__(self, var: Any = -1, name: str | None = None) -> None:
        extent = var.dom.extent if isinstance(var, Axis) and var.dom else var
        self.length = getattr(extent, "length", getattr(extent, "value", extent))


class ConfigSpace:
    """Collects the knobs of a template. Until one is set, it has its first candidate."""

    is_fallback = False
    axis = reduce_axis = VirtualAxis

    def __init__(self) -> None:
        self.space_map: dict[str, list[Any]] = {}
        self._chosen: dict[str, Any] = {}
        self.flop: float = 0

    def __getitem__(self, name: str) -> Any:
        if name not in self._chosen:
            raise ArgumentError(f"there is no knob {name!r}", "define it before it is read")
        return self._chosen[name]

    def __setitem__(self, name: str, entity: Any) -> None:
        self._chosen[name] = entity

    def __contains__(self, name: str) -> bool:
        return name in self._chosen

    def __len__(self) -> int:
        return math.prod(map(len, self.space_map.values()))

    range_length = property(__len__)

    def __repr__(self) -> str:
        rows = [f"  {name}: {len(options)} candidates" for name, options in self.space_map.items()]
        return "\n".join([f"ConfigSpace (len={len(self)})", *rows])

    def _define(self, name: str, candidates: Callable[[], list[Any]]) -> None:
        self.space_map[name] = candidates()
        if not self.space_map[name]:
            raise ArgumentError(f"the knob {name!r} has no candidate", "loosen its conditions")
        self._chosen.setdefault(name, self.space_map[name][0])

    def define_knob(self, name: str, candidate: Sequence[Any]) -> None:
        self._define(name, lambda: [OtherOptionEntity(value) for value in candidate])

    def define_split(
        self, name: str, axis: Any, policy: str = "factors", num_outputs: int = 2, **rules: Any
    ) -> list[VirtualAxis]:
        for rule in rules.keys() - {"candidate", "filter", "max_factor", "no_tail"}:
            raise ArgumentError(f"define_split has no option {rule!r}", "leave it out")

        def candidates() -> list[SplitEntity]:
            sizes = rules["candidate"] if policy == "candidate" else None
            sizes = sizes or _splits(VirtualAxis(axis).length, policy, num_outputs, rules)
            return list(filter(rules.get("filter"), (SplitEntity(list(size)) for size in sizes)))

        self._define(name, candidates)
        return [VirtualAxis() for _ in range(num_outputs)]

    def define_reorder(self, name: str, axes: Sequence[Any], policy: str, **rules: Any) -> Any:
        places = {id(axis): position for position, axis in enumerate(axes)}
        orders: dict[str, Callable[[], Any]] = {
            "identity": lambda: [range(len(axes))],
            "all": lambda: itertools.permutations(range(len(axes))),
            "candidate": lambda: [[places[id(x)] for x in order] for order in rules["candidate"]],
        }
        self._define(name, lambda: [ReorderEntity(list(x)) for x in _policy(orders, policy)()])
        return list(axes)

    def define_annotate(self, name: str, axes: Sequence[Any], policy: str) -> Any:
        kinds = {
            "try_unroll": ("none", "unroll"),
            "try_vec": ("none", "vec"),
            "try_unroll_vec": ("none", "unroll", "vec"),
        }
        marks = itertools.product(_policy(kinds, policy), repeat=len(axes))
        self._define(name, lambda: [AnnotateEntity(list(x)) for x in marks if x.count("vec") < 2])
        return list(axes)

    def add_flop(self, flop: Any) -> None:
        self.flop += float(flop)

    def raise_error(self, msg: str) -> None:
        """It counts only for a configuration that was chosen, so that all knobs get defined."""

    def valid(self) -> bool:
        return True

    def positions(self, index: int) -> dict[str, int]:
        """The first knob varies fastest."""
        if not 0 <= index < len(self):
            raise IndexError(f"there are {len(self)} configurations, so none has the index {index}")
        positions = {}
        for name, options in self.space_map.items():
            index, positions[name] = divmod(index, len(options))
        return positions

    def index_of(self, positions: Mapping[str, int]) -> int:
        index = 0
        for name, options in reversed(self.space_map.items()):
            index = index * len(options) + positions.get(name, 0)
        return index

    def get(self, index: int) -> ConfigEntity:
        chosen = {name: self.space_map[name][at] for name, at in self.positions(index).items()}
        return ConfigEntity(index, None, chosen)


class FallbackConfigEntity(ConfigSpace):
    is_fallback = True


class ConfigEntity(ConfigSpace):
    """One point of a space."""

    def __init__(
        self, index: int, code_hash: Any, entity_map: Mapping[str, Any], constraints: Any = None
    ) -> None:
        super().__init__()
        self.index, self._chosen = index, dict(entity_map)

    def _define(self, name: str, candidates: Callable[[], list[Any]]) -> None:
        if name not in self._chosen:
            super()._define(name, candidates)

    def __repr__(self) -> str:
        return f"{list(self._chosen.items())},None,{self.index}"

    def raise_error(self, msg: str) -> None:
        raise InstantiationError(msg)

    def to_json_dict(self) -> dict[str, Any]:
        codes = {type_: code for code, type_ in ENTITIES.items()}
        rows = [[name, codes[type(x)], *vars(x).values()] for name, x in self._chosen.items()]
        return {"index": self.index, "code_hash": None, "entity": rows}

    @staticmethod
    def from_json_dict(json_dict: Mapping[str, Any]) -> ConfigEntity:
        chosen = {name: ENTITIES[code](value) for name, code, value in json_dict["entity"]}
        return ConfigEntity(json_dict["index"], None, chosen)


def _policy(known: Mapping[str, Any], policy: str) -> Any:
    if policy not in known:
        raise ArgumentError(f"there is no policy {policy!r} here", f"use one of {list(known)}")
    return known[policy]


def _splits(length: Any, policy: str, parts: int, rules: Mapping[str, Any]) -> Iterator[list[int]]:
    if not (isinstance(length, int) and length > 0):
        raise ArgumentError("define_split needs an axis of a fixed length", "pass that number")
    small = [n for n in range(1, math.isqrt(length) + 1) if length % n == 0]
    divisors = {*small, *(length // n for n in small)}
    powers = {1 << n for n in range(length.bit_length())}
    known = {"factors": divisors, "all": divisors, "power2": powers, "verbose": divisors | powers}
    factors = sorted(n for n in _policy(known, policy) if n <= rules.get("max_factor", length))
    is_exact = rules.get("no_tail", policy in ("factors", "all"))

    def extend(inner: list[int]) -> Iterator[list[int]]:
        product = math.prod(inner)
        if product > length or (is_exact and length % product):
            return
        if len(inner) == parts - 1:
            yield [-1, *inner]
            return
        for factor in factors:
            yield from extend([factor, *inner])

    return extend([])
