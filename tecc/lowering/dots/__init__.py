"""Gives sums of narrow integer products to the CPU's dot instructions.

Integer addition wraps, so its terms may be regrouped at will and the result stays exact.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import groupby

from tecc.arith.facts import Facts
from tecc.ir.build import reinterpret
from tecc.ir.dtypes import INT8, INT32, UINT8, UINT16, UINT32
from tecc.ir.expr import ONE, TRUE, Binary, Expr, Load, Ramp, const
from tecc.ir.operators import Op
from tecc.ir.stmt import Stmt, Store, block, statements
from tecc.ir.walk import exprs_in, loads_in, map_children, postorder
from tecc.lowering.context import Context
from tecc.lowering.dots.instructions import NARROWEST, add_dots, groups_of
from tecc.lowering.dots.interleave import as_words, low_bits
from tecc.lowering.dots.order import in_turns
from tecc.lowering.dots.products import Factor, Product, is_wide, narrow_product, terms_of
from tecc.target import Target

_PARTS = {4: UINT8, 2: UINT16}


def use_dot_products(body: Stmt, context: Context) -> Stmt:
    dots = _Dots(context.target)

    def visit(stmt: Stmt) -> Stmt:
        parts: list[Stmt] = []
        for _, group in groupby(statements(stmt), key=type):
            run = list(group)
            stores = [x for x in run if isinstance(x, Store)]
            if stores and dots.are_in(block(stores)):
                parts += in_turns(list(map(dots.store, _merged(stores))))
            else:
                parts += [map_children(inner, visit) for inner in run]
        return block(parts)

    return visit(body) if dots.groups else body


def _added(store: Store) -> Expr | None:
    """Return `x`, if the store is `total += x`."""
    match store.value:
        case Binary(Op.ADD, Load() as old, item) if is_wide(item.dtype) and store.mask is TRUE:
            return item if old is Load(store.buffer, store.indices, TRUE) else None
    return None


def _merged(stores: Sequence[Store]) -> Sequence[Store]:
    """Write the unrolled steps of a reduction as one sum for each accumulator."""
    items = list(filter(None, map(_added, stores)))
    read = {x.buffer for x in loads_in([*items, *(store.indices[0] for store in stores)])}
    if len(items) < len(stores) or any(store.buffer in read for store in stores):
        return stores
    sums: defaultdict[Load, list[Expr]] = defaultdict(list)
    for store, item in zip(stores, items, strict=True):
        sums[Load(store.buffer, store.indices, TRUE)].append(item)
    return [Store(x.buffer, x.indices, x + reduce(Expr.__add__, own)) for x, own in sums.items()]


class _Dots:
    def __init__(self, target: Target) -> None:
        self.target, self.groups, self.facts = target, groups_of(target), Facts()

    def product(self, node: Expr) -> Product | None:
        return narrow_product(node, self.facts) if node.dtype.lanes >= NARROWEST else None

    def are_in(self, stores: Stmt) -> bool:
        return any(map(self.product, postorder(exprs_in(stores), enter=_is_data)))

    def store(self, store: Store) -> Store:
        return self.across_lanes(store) or Store(
            store.buffer, store.indices, self.rewritten(store.value), store.mask
        )

    def across_lanes(self, store: Store) -> Store | None:
        """Where only the sum of all lanes counts, the first lanes can take in the others."""
        item, (index,) = _added(store), store.indices
        if not (item and store.buffer.summed_lanes and isinstance(index, Ramp)):
            return None
        products = [self.product(term) for term in terms_of(item)]
        most = min(product.group if product else 0 for product in products)
        group = next((n for n in self.groups if n <= min(most, index.lanes // NARROWEST)), None)
        if group is None or index.stride is not ONE:
            return None
        dots = [
            Product(*(x._replace(value=_as_runs(x.value, group)) for x in product))
            for product in filter(None, products)
        ]
        place = (Ramp(index.base, ONE, index.lanes // group),)
        total = add_dots(
            reinterpret(Load(store.buffer, place, TRUE), INT32), dots, group, self.target
        )
        return Store(store.buffer, place, reinterpret(total, store.buffer.dtype))

    def rewritten(self, value: Expr) -> Expr:
        """Look for sums from the top down, so that each is seen whole."""
        done: dict[Expr, Expr] = {}

        def is_plain(node: Expr) -> bool:
            if isinstance(node, Binary) and node.op is Op.ADD and (total := self.sum(node)):
                done[node] = total
            return node not in done and _is_data(node)

        for node in postorder((value,), enter=is_plain):
            done.setdefault(node, node.with_operands([done.get(x, x) for x in node.operands]))
        return done[value]

    def sum(self, node: Expr) -> Expr | None:
        if not is_wide(node.dtype):
            return None
        terms = list(terms_of(node))
        products = {place: x for place, x in enumerate(map(self.product, terms)) if x}
        dots: defaultdict[int, list[Product]] = defaultdict(list)
        taken: set[int] = set()
        for group in self.groups:
            alike: defaultdict[object, list[int]] = defaultdict(list)
            for place, product in products.items():
                if product.group >= group and place not in taken:
                    # Bytes of both signs would not fit one type.
                    own = alike[tuple(group == 4 and x.fits(INT8) for x in product)]
                    own.append(place)
                    if len(own) == group:
                        dots[group].append(_side_by_side([products[x] for x in own]))
                        taken.update(own)
                        own.clear()
        if not taken:
            return None
        rest = [term for place, term in enumerate(terms) if place not in taken]
        total = reinterpret(reduce(Expr.__add__, rest) if rest else const(0, node.dtype), INT32)
        for group, own_dots in dots.items():
            total = add_dots(total, own_dots, group, self.target)
        return reinterpret(total, node.dtype)


def _is_data(node: Expr) -> bool:
    return node.reads and node.dtype.lanes > 1 and not isinstance(node, Load)


def _as_runs(value: Expr, group: int) -> Expr:
    return reinterpret(low_bits(value, _PARTS[group]), UINT32)


def _side_by_side(products: Sequence[Product]) -> Product:
    def joined(factors: Sequence[Factor]) -> Factor:
        words = as_words([low_bits(x.value, _PARTS[len(factors)]) for x in factors])
        return Factor(words, (min(x.bounds[0] for x in factors), max(x.bounds[1] for x in factors)))

    return Product(*map(joined, zip(*products, strict=True)))
