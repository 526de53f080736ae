"""State: an input that a program changes in place, a part at a time.

An update is still a tensor with a value of its own. It takes over the storage of the tensor that
it updates, which is sound if all reads of that one come first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tecc.lang.extern import ExternOp
from tecc.lang.tensor import Operation, Tensor, producers_first


def updated_by(op: Operation) -> Tensor | None:
    """Return the tensor whose storage an update takes over, or None for any other operation."""
    return op.inputs[0] if isinstance(op, ExternOp) and op.is_update else None


def states_of(ops: Iterable[Operation]) -> dict[Tensor, Tensor]:
    """Map each update among `ops`, which have producers first, to the input that holds it."""
    states: dict[Tensor, Tensor] = {}
    for op in ops:
        if (before := updated_by(op)) is not None:
            states[op.output(0)] = states.get(before, before)
    return states


def in_running_order(outputs: Iterable[Operation]) -> list[Operation]:
    """As `producers_first`, with each update after the readers of the values that it replaces."""
    outputs = list(outputs)
    ops = producers_first(outputs)
    readers: defaultdict[Tensor | None, list[Operation]] = defaultdict(list)
    for op in ops:
        for tensor in op.input_tensors:
            readers[tensor].append(op)
    earlier: dict[Operation, list[Tensor]] = {}

    def before(op: Operation) -> list[Tensor]:
        return [*op.input_tensors, *earlier.get(op, ())]

    for update in ops:
        # A reader that needs the update cannot go first. Lowering refuses it.
        others = readers[updated_by(update)]
        earlier[update] = [
            x.output(0) for x in others if update not in producers_first([x], before)
        ]
    return producers_first(outputs, before) if any(earlier.values()) else ops
