"""The simplifier: algebra on scalar indices, logic on conditions, and only folding on data."""

from __future__ import annotations

from tecc.arith.division import divide, recombine
from tecc.arith.facts import Facts
from tecc.arith.poly import Poly, combine, is_ring_operation
from tecc.ir.build import all_of, conjuncts, either, fold, negate
from tecc.ir.dtypes import BOOL, INDEX, INT64
from tecc.ir.expr import (
    FALSE,
    TRUE,
    Binary,
    Call,
    Cast,
    Const,
    Expr,
    Load,
    Select,
    Var,
    const,
)
from tecc.ir.operators import COMPARISONS, Op
from tecc.ir.walk import postorder

_MAX_CONJUNCTS = 32


def simplify(expr: Expr, facts: Facts | None = None) -> Expr:
    """Return an expression with the same value wherever `facts` hold."""
    facts = facts or Facts()
    return _as_expr(_run(expr, facts), facts)


def simplified_poly(index: Expr, facts: Facts) -> Poly:
    return recombine(_as_poly(_run(index, facts)), facts)


def at_least_zero(poly: Poly, facts: Facts) -> Expr:
    """Return the simplest condition for `poly >= 0`."""
    if facts.proves(poly):
        return TRUE
    if facts.proves(-poly - 1):
        return FALSE
    poly = poly.tightened()
    atom = facts.innermost(poly.atoms)
    if undivided := _without_quotient(poly, atom, facts):
        return at_least_zero(undivided, facts)
    rising = any(c > 0 for m, c in poly.terms.items() if atom in m)
    # The side with the innermost atom has no constant: `i < n - 1`, and `1 <= i`.
    moving = Poly({m: c for m, c in poly.terms.items() if m and (c > 0) == rising})
    if rising:
        return Binary(Op.LE, (moving - poly).expr(), moving.expr())
    return Binary(Op.LT, (-moving).expr(), (poly - moving + 1).expr())


def _without_quotient(poly: Poly, atom: Expr, facts: Facts) -> Poly | None:
    """Turn `x // d < n` into `x < n * d`, so that a guard on a fused loop is a plain range."""
    if not (isinstance(atom, Binary) and atom.op is Op.FLOORDIV and isinstance(atom.b, Const)):
        return None
    (slope, rest), x, divisor = poly.split(atom), Poly.of(atom.a), atom.b.value
    if divisor <= 0 or slope.constant not in (1, -1) or rest.uses(atom.vars):
        return None
    result = rest * divisor + (x if slope.constant == 1 else -x + divisor - 1)
    return result if facts.is_exact(x) and facts.is_exact(result) else None


def extreme(op: Op, a: Poly, b: Poly, facts: Facts) -> Poly:
    """Return the minimum or the maximum of two indices."""
    if facts.proves(b - a):
        return a if op is Op.MIN else b
    if facts.proves(a - b):
        return b if op is Op.MIN else a
    first, second = (b, a) if a.constant is not None else (a, b)
    return Poly.of(Binary(op, first.expr(), second.expr()))


def _run(expr: Expr, facts: Facts) -> Expr | Poly:
    # Indices stay polynomials until something other than a sum or a product needs them.
    done = facts.simplified
    if expr in done:
        return done[expr]
    # The copies of an unrolled loop share all that does not depend on its variable.
    outer, var = facts.widened or (None, None)
    enter = (lambda node: var in node.vars) if outer else None
    for node in postorder((expr,), done, enter):
        if outer and var not in node.vars:
            done[node] = _run(node, outer)
            continue
        operands = [done[operand] for operand in node.operands]
        if node.dtype is INDEX:
            done[node] = _index(node, operands, facts)
        elif isinstance(node, Binary) and node.op in COMPARISONS and node.a.dtype is INDEX:
            done[node] = _compare(node.op, _as_poly(operands[0]), _as_poly(operands[1]), facts)
        else:
            done[node] = _other(node, operands, facts)
    return done[expr]


def _as_poly(value: Expr | Poly) -> Poly:
    return value if isinstance(value, Poly) else Poly.of(value)


def _as_expr(value: Expr | Poly, facts: Facts) -> Expr:
    return recombine(value, facts).expr() if isinstance(value, Poly) else value


def _index(node: Expr, operands: list[Expr | Poly], facts: Facts) -> Poly:
    if isinstance(node, Const):
        return Poly.of(node.value)
    if isinstance(node, Var):
        low, high = facts.interval_of(node)
        return Poly.of(low if low == high else node)
    if is_ring_operation(node):
        return combine(node.op, _as_poly(operands[0]), _as_poly(operands[1]))
    if isinstance(node, Binary):
        op, (a, b) = node.op, (recombine(_as_poly(operand), facts) for operand in operands)
        if op in (Op.MIN, Op.MAX):
            return extreme(op, a, b, facts)
        if division := _as_floor_division(op, a, b, facts):
            return divide(a, division[1], facts)[division[0] is Op.FLOORMOD]
        if op is Op.SHL and b.constant is not None and 0 <= b.constant < 62:
            return combine(Op.MUL, a, Poly.of(1 << b.constant))
    return Poly.of(_other(node, operands, facts))


def _as_floor_division(op: Op, a: Poly, b: Poly, facts: Facts) -> tuple[Op, Poly] | None:
    """Return `//` or `%`, and a divisor, that do the same as `op`."""
    count = b.constant
    match op:
        case Op.FLOORDIV | Op.FLOORMOD:
            return op, b
        case Op.TRUNCDIV | Op.TRUNCMOD if facts.proves(a) and facts.proves(b):
            return Op.FLOORDIV if op is Op.TRUNCDIV else Op.FLOORMOD, b
        case Op.SHR if count is not None and 0 <= count < 48:
            return Op.FLOORDIV, Poly.of(1 << count)
        case Op.AND if count is not None and 0 <= count < 1 << 48 and count & (count + 1) == 0:
            return Op.FLOORMOD, Poly.of(count + 1)
    return None


def _compare(op: Op, a: Poly, b: Poly, facts: Facts) -> Expr:
    gap = recombine(b - a, facts)
    if not (gap.is_tame and facts.is_exact(a) and facts.is_exact(b)):
        return fold(Binary(op, a.expr(), b.expr()))
    if op in (Op.LT, Op.LE):
        return at_least_zero(gap - int(op is Op.LT), facts)
    if gap.constant is not None:
        return const((gap.constant == 0) == (op is Op.EQ), BOOL)
    if facts.proves(gap - 1) or facts.proves(-gap - 1):
        return const(op is Op.NE, BOOL)
    return _recall(Binary(op, _as_expr(a, facts), _as_expr(b, facts)), facts)


def _recall(condition: Expr, facts: Facts) -> Expr:
    known = facts.truths.get(condition)
    return condition if known is None else const(known, BOOL)


def _other(node: Expr, operands: list[Expr | Poly], facts: Facts) -> Expr:
    if operands:
        node = fold(node.with_operands([_as_expr(operand, facts) for operand in operands]))
    if node.dtype is BOOL:
        node = _recall(_logic(node), facts)
    match node:
        case Load(mask=Const(False)):
            return const(0, node.dtype)
        case Select(_, then, otherwise) if then is otherwise:
            return then
        case Select(condition, Load() as load, otherwise) if otherwise is const(0, node.dtype):
            # A masked load already gives 0, so padding with zeros needs no select.
            if set(conjuncts(condition)) == set(conjuncts(load.mask)):
                return load
        case Cast(Cast(data, wide), dtype) if (wide, dtype) == (INT64, INDEX) and _is_small(data):
            return Cast(data, INDEX)
        case Cast(Cast(index) as narrowed) if index.dtype is INDEX and narrowed.dtype.is_integer:
            (low, high), (lowest, highest) = facts.interval_of(index), narrowed.dtype.limits
            if lowest <= low and high <= highest and node.dtype is INDEX:
                return index
    return node


def _is_small(data: Expr) -> bool:
    return data.dtype.is_integer and data.dtype.bits < 64


def _logic(node: Expr) -> Expr:
    match node:
        case Binary(Op.AND):
            parts = conjuncts(node) if _is_short(node) else node.operands
            return all_of(parts)
        case Binary(Op.OR, a, b):
            return either(a, b)
        case Call("not", (a,)):
            return negate(a)
    return node


def _is_short(conjunction: Expr) -> bool:
    """Looking for repeats in every prefix of a long chain would take quadratic time."""
    for _ in range(_MAX_CONJUNCTS):
        if not (isinstance(conjunction, Binary) and conjunction.op is Op.AND):
            return True
        conjunction = conjunction.a
    return False
