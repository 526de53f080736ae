"""Exact answers about integer conditions, from isl, for what the cheap prover cannot settle."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Final, NamedTuple

from tecc.arith.facts import Facts
from tecc.arith.poly import Monomial, Poly, is_ring_operation
from tecc.ir import build as b
from tecc.ir.dtypes import BOOL, INDEX
from tecc.ir.expr import FALSE, Binary, Call, Const, Expr, Select, Var, const
from tecc.ir.operators import COMPARISONS, Op
from tecc.ir.walk import postorder

_MAX_OPERATIONS, _MAX_TEXT, _MAX_CHOICES = 200_000, 20_000, 10
_RELATIONS: Final = {Op.LT: "<", Op.LE: "<=", Op.EQ: "=", Op.NE: "!="}


class Solutions(NamedTuple):
    """What is known of the points that satisfy a condition."""

    exist_when: Expr | None
    """Exactly when there is one, in terms of the other variables. None if that is undecided."""
    example: dict[Var, int]
    """The first of them, for some values of the other variables."""


_UNDECIDED: Final = Solutions(None, {})


def _limited_set(islpy: Any, text: str) -> Any:
    """Parse a set in a context of its own, where too many operations raise `islpy.Error`."""
    context = islpy.Context()
    context.set_max_operations(_MAX_OPERATIONS)
    return islpy.Set.read_from_str(context, text)


def solve(condition: Expr, unknowns: Sequence[Var]) -> Solutions:
    """Look for values of `unknowns` that make `condition` true."""
    problem = _Problem(unknowns)
    text = problem.text(condition)
    if text is None:
        return _UNDECIDED
    import islpy

    try:
        points = _limited_set(islpy, text)
        if points.is_empty():
            return Solutions(FALSE, {})
        if not problem.is_exact:
            return _UNDECIDED
        sizes = points.params().coalesce()
        formula = islpy.AstBuild.from_context(islpy.Set.universe(sizes.get_space()))
        exist_when = problem.condition_from(formula.expr_from_set(sizes))
        first = points.lexmin().sample_point()
        values = [first.get_coordinate_val(islpy.dim_type.set, i) for i in range(len(unknowns))]
    except islpy.Error:
        return _UNDECIDED
    return Solutions(exist_when, {v: x.to_python() for v, x in zip(unknowns, values, strict=True)})


def spans(condition: Expr, unknowns: Sequence[Var]) -> list[tuple[Expr, Expr]] | None:
    """Return the least and the greatest value of each unknown, in terms of the other variables.

    Where no values make `condition` true, the ends mean nothing. The result is None if there may
    be values between the ends that do not, since a loop over them could be mostly waste.
    """
    problem = _Problem(unknowns)
    text = problem.text(condition)
    if text is None or not problem.is_exact:
        return None
    import islpy

    try:
        points = _limited_set(islpy, text)
        if points.is_empty():
            return [(const(0), const(-1))] * len(unknowns)
        count, kind = len(unknowns), islpy.dim_type.set
        points = points.project_out(kind, count, points.dim(kind) - count)
        ends = [(points.dim_min(i), points.dim_max(i)) for i in range(count)]
        box = islpy.Set.universe(space := points.get_space())
        for i, (low, high) in enumerate(ends):
            own = islpy.PwAff.var_on_domain(space, kind, i)
            box &= own.ge_set(low.insert_domain(space)) & own.le_set(high.insert_domain(space))
        if not box.is_subset(points):
            return None
        formula = islpy.AstBuild.from_context(points.params().coalesce())

        def written(end: Any) -> Expr:
            return problem.expr_from(formula.expr_from_pw_aff(end.coalesce()))

        return [(written(low), written(high)) for low, high in ends]
    except islpy.Error:
        return None


class _Problem:
    """Translates to and from isl. What is not affine becomes a free dimension."""

    def __init__(self, unknowns: Sequence[Var]) -> None:
        self.unknowns = frozenset(unknowns)
        self.names: dict[Monomial, str] = {(var,): f"x{i}" for i, var in enumerate(unknowns)}
        self.params: dict[str, Expr] = {}
        self.definitions: list[str] = []
        self.conditions: dict[Expr, str] = {}
        self.is_exact = True

    def text(self, condition: Expr) -> str | None:
        choices = 0
        for node in postorder((condition,), enter=_is_understood):
            if node.dtype is BOOL:
                self.conditions[node] = self.condition(node)
                if len(self.conditions[node]) > _MAX_TEXT:
                    return None
            elif node.dtype is INDEX and _is_understood(node) and not is_ring_operation(node):
                choices += self.define(node)
        # Each choice doubles the number of cases, and the parser is not under the operation limit.
        if choices > _MAX_CHOICES:
            return None
        dimensions = ", ".join(name for name in self.names.values() if name not in self.params)
        constraints = " and ".join([self.conditions[condition], *self.definitions])
        return f"[{', '.join(self.params)}] -> {{ [{dimensions}] : {constraints} }}"

    def name(self, monomial: Monomial, *, defined: bool = False) -> str:
        if monomial not in self.names:
            name = self.names[monomial] = f"x{len(self.names)}"
            value = b.product(monomial)
            if defined:
                return name
            if value.reads or not self.unknowns.isdisjoint(value.vars):
                self.is_exact = False
            else:
                self.params[name] = value
            low, high = Facts().interval_of(value)
            self.definitions += [f"{name} >= {low}"] if math.isfinite(low) else []
            self.definitions += [f"{name} <= {high}"] if math.isfinite(high) else []
        return self.names[monomial]

    def affine(self, index: Expr) -> str:
        poly = Poly.of(index)
        if not poly.is_tame:
            return self.name((index,))
        terms = [f"{c}*{self.name(m)}" for m, c in poly.terms.items() if m]
        return f"({' + '.join([*terms, str(poly.offset)])})"

    def condition(self, node: Expr) -> str:
        known = self.conditions
        match node:
            case Const(value):
                return "(0 = 0)" if value else "(0 = 1)"
            case _ if not _is_understood(node):
                return f"({self.name((b.cast(node, INDEX),))} = 1)"
            case Binary(Op.AND | Op.OR as op, x, y):
                return f"({known[x]} {'and' if op is Op.AND else 'or'} {known[y]})"
            case Binary(op, x, y):
                return f"({self.affine(x)} {_RELATIONS[op]} {self.affine(y)})"
            case Select(c, x, y):
                return f"(({known[c]} and {known[x]}) or ((not {known[c]}) and {known[y]}))"
        return f"(not {known[node.operands[0]]})"

    def define(self, node: Expr) -> bool:
        """Give an atom a dimension, fixed by a constraint. Return whether that is a choice."""
        x, y = (self.affine(operand) for operand in node.operands[-2:])
        name = self.name((node,), defined=True)
        if isinstance(node, Select):
            first = self.conditions[node.condition]
        elif isinstance(node, Binary) and isinstance(node.b, Const) and node.op in _DIVISIONS:
            self.definitions.append(f"{name} = {_DIVISIONS[node.op].format(x, node.b.value)}")
            return False
        else:
            first = f"({x} {'<=' if isinstance(node, Binary) and node.op is Op.MIN else '>='} {y})"
        self.definitions.append(f"(({first} and {name} = {x}) or ((not {first}) and {name} = {y}))")
        return True

    def condition_from(self, ast: Any) -> Expr:
        value = self.expr_from(ast)
        return b.cast(value, BOOL)

    def expr_from(self, ast: Any) -> Expr:
        kind = ast.get_type().name
        if kind == "int":
            return const(ast.get_val().to_python())
        if kind == "id":
            return self.params[ast.get_id().get_name()]
        op = ast.get_op_type().name.rstrip("_")
        convert = self.condition_from if op.startswith(("and", "or")) else self.expr_from
        args = [convert(ast.get_op_arg(i)) for i in range(ast.get_op_n_arg())]
        if op in ("cond", "select"):
            return b.select(b.cast(args[0], BOOL), args[1], args[2])
        return args[0] * -1 if op == "minus" else reduce(_AST_OPERATORS[op], args)


_DIVISIONS: Final = {Op.FLOORDIV: "floor({}/{})", Op.FLOORMOD: "({} mod {})"}
_AST_OPERATORS: Final[dict[str, Callable[[Expr, Expr], Expr]]] = {
    **dict.fromkeys(("and", "and_then"), b.both),
    **dict.fromkeys(("or", "or_else"), b.either),
    **dict.fromkeys(("div", "fdiv_q", "pdiv_q"), Expr.__floordiv__),
    **dict.fromkeys(("pdiv_r", "zdiv_r"), Expr.__mod__),
    **{"add": Expr.__add__, "sub": Expr.__sub__, "mul": Expr.__mul__},
    **{"min": b.minimum, "max": b.maximum, "eq": b.equal},
    **{"le": b.at_most, "lt": b.less, "ge": b.at_least, "gt": b.greater},
}


def _is_understood(node: Expr) -> bool:
    if node.dtype not in (BOOL, INDEX):
        return False
    match node:
        case Select() | Call("not") if node.dtype is BOOL:
            return True
        case Binary(op, x) if op in COMPARISONS:
            return x.dtype is INDEX
        case Binary(Op.AND | Op.OR):
            return node.dtype is BOOL
        case Binary(Op.FLOORDIV | Op.FLOORMOD, _, Const(divisor)):
            return bool(divisor > 0)
        case Select() | Binary(Op.ADD | Op.SUB | Op.MUL | Op.MIN | Op.MAX):
            return node.dtype is INDEX
    return False
