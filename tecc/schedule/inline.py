"""Puts the expression of each inlined stage, and each layout's index map, where it is read."""

from __future__ import annotations

from collections.abc import Iterable

from tecc.arith.facts import Facts
from tecc.arith.simplify import simplify
from tecc.errors import Origin, ScheduleError
from tecc.ir.expr import Buffer, Expr, Load
from tecc.ir.walk import substituter
from tecc.lang.limits import MAX_NODES, exceeded_limit
from tecc.lang.tensor import Body
from tecc.schedule.layout import View
from tecc.schedule.stage import Stage

_STORE_SOME = "store some of its parts as stages"


class Inliner:
    """Expands from the consumer down, so that a chain of n stages costs n steps and not n * n."""

    def __init__(self, stages: Iterable[Stage]) -> None:
        self.views: dict[Buffer, View] = {}
        for stage in stages:
            views = list(stage.views)
            if stage.is_inlined:
                axes = tuple(axis.symbol for axis in stage.op.axis)
                pairs = zip(stage.op.outputs, stage.body().values, strict=True)
                views += [View(tensor, axes, value) for tensor, value in pairs]
            self.views.update({view.tensor.buffer: view for view in views})

    def inline(self, body: Body, origin: Origin) -> Body:
        done: dict[Expr, Expr] = {}
        body = body.map(lambda expr: self._expand(expr, done, origin))
        if self.views and (problem := exceeded_limit(body.exprs())):
            raise ScheduleError(f"once it is inlined, {problem}", _STORE_SOME, origin)
        return body

    def _expand(self, root: Expr, done: dict[Expr, Expr], origin: Origin) -> Expr:
        facts = Facts()
        meanings: dict[Expr, Expr] = {}
        pending = [root]
        while pending:
            node = pending[-1]
            if isinstance(node, Load) and node.buffer in self.views and node not in meanings:
                view = self.views[node.buffer]
                # Simplified, so that `i + 1 - 1` and `i` share their expansion.
                indices = [simplify(index, facts) for index in node.indices]
                meanings[node] = substituter(dict(zip(view.axes, indices, strict=True)))(view.value)
            parts = (meanings[node],) if node in meanings else node.operands
            if missing := [part for part in parts if part.reads and part not in done]:
                pending += missing
                continue
            new = [done.get(part, part) for part in parts]
            done[pending.pop()] = new[0] if node in meanings else node.with_operands(new)
            if len(done) > MAX_NODES:
                problem = f"the expression has more than {MAX_NODES} nodes once it is inlined"
                raise ScheduleError(problem, _STORE_SOME, origin)
        return done[root]
