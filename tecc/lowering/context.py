"""What every pass may consult, and a walk that keeps the facts up to date."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tecc.arith.facts import Facts
from tecc.ir.build import negate
from tecc.ir.stmt import NOTHING, For, If, Stmt, when
from tecc.ir.walk import map_children
from tecc.target import Target


class Context(NamedTuple):
    target: Target
    facts: Facts
    """What holds of the sizes once the checks at entry have passed."""


def map_children_with_facts(
    stmt: Stmt, facts: Facts, change: Callable[[Stmt, Facts], Stmt]
) -> Stmt:
    """As `map_children`, giving each child the facts that hold where it runs."""
    match stmt:
        case For(var, start, stop, body):
            body = change(body, facts.in_loop(var, start, stop))
            return body if body is NOTHING else replace(stmt, body=body)
        case If(condition, then, otherwise):
            if otherwise is not NOTHING:
                otherwise = change(otherwise, facts.assuming(negate(condition)))
            return when(condition, change(then, facts.assuming(condition)), otherwise)
    return map_children(stmt, lambda child: change(child, facts))
