"""A digest of a graph of tensors, the same in every process that declares that graph."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Sequence
from enum import Enum
from functools import cached_property
from typing import Any, Final

from tecc.errors import InternalError, Origin
from tecc.ir.dtypes import DType
from tecc.ir.expr import Buffer, Expr, Message, Var
from tecc.ir.stmt import Assert, Stmt
from tecc.lang.constants import ConstantOp
from tecc.lang.expression import Expression
from tecc.lang.tensor import Operation, Tensor
from tecc.lang.threads import ThreadAxis

_NOT_IN_THE_CODE: Final = frozenset({"name", "tag", "attrs", "pullback", "flat_in"})


def fingerprint(things: Sequence[Any], *, follows_tensors: bool = True) -> str:
    """Digest tensors, operations and variables, in their order, with all that they depend on.

    Names, source lines and the wording of messages are left out. To tell the orders of a function's
    arguments apart, list the arguments. Without `follows_tensors`, what fills a buffer is left out.
    """
    skipped = _NOT_IN_THE_CODE if follows_tensors else _NOT_IN_THE_CODE | {"tensor"}
    digest = hashlib.sha256()
    found: list[Any] = []
    numbers: dict[int, int] = {}

    def describe(value: Any) -> str:
        """Nodes are numbered as they are met, so that a deep graph needs no deep recursion."""
        if isinstance(value, Expr | Stmt | Buffer | Tensor | Operation | Expression):
            if id(value) not in numbers:
                numbers[id(value)] = len(found)
                found.append(value)
            return f"#{numbers[id(value)]}"
        if isinstance(value, Origin | Message):
            return ""
        if isinstance(value, tuple | list):
            return f"({','.join(map(describe, value))})"
        if isinstance(value, float):
            return struct.pack("<d", value).hex()
        if value is None or isinstance(value, int | str | Enum | DType):
            return repr(str(value))
        raise InternalError(f"a graph holds a {type(value).__name__}, which has no fingerprint")

    digest.update(describe(things).encode())
    for node in found:  # It grows as it is read.
        digest.update(f"\n{type(node).__name__}{describe(_parts(node, skipped))}".encode())
    return digest.hexdigest()


def _parts(node: Any, skipped: frozenset[str]) -> list[Any]:
    match node:
        case Var():
            return [node.dtype, ThreadAxis.kind_of(node)]
        case Expr():
            return [getattr(node, field) for field in node.__match_args__]
        case Tensor():
            return [node.op, node.buffer]
        case Assert():
            return [node.condition, node.is_read]
        case ConstantOp():
            return [node.outputs]  # Its values have no say in the code.
    # Every other attribute counts, so that one added later cannot be forgotten here.
    return [
        (name, value)
        for name, value in sorted(vars(node).items())
        if name not in skipped and not isinstance(getattr(type(node), name, None), cached_property)
    ]
