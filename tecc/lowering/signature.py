"""What a function needs of its arguments, and whether they supply all that it uses."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import Final

from tecc.arith.facts import Facts
from tecc.arith.poly import Poly
from tecc.arith.simplify import simplify
from tecc.errors import BuildError
from tecc.ir.build import all_of, at_least, at_most, maximum
from tecc.ir.dtypes import INT64
from tecc.ir.expr import ONE, TRUE, Buffer, Expr, Var, const
from tecc.ir.printer import show, show_shape
from tecc.ir.stmt import Assert, Function, Scalar
from tecc.ir.walk import free_buffers, free_vars, postorder
from tecc.lang.extern import ExternOp
from tecc.lang.scan import ScanOp
from tecc.lang.tensor import ComputeOp, Tensor
from tecc.schedule.schedule import Schedule

_MAX_ELEMENTS: Final = 1 << 58


def entry_facts(params: Sequence[Buffer | Scalar], requirements: Sequence[Assert]) -> Facts:
    sizes = dict.fromkeys(size for p in params if isinstance(p, Buffer) for size in p.shape)
    conditions = [at_least(size, 0) for size in sizes]
    conditions += [r.condition for r in requirements if not _is_size_limit(r.condition)]
    in_sizes = {var for condition in conditions for var in condition.vars}
    wide = [p.var for p in params if isinstance(p, Scalar) and p.dtype is INT64]
    return Facts().with_wide_scalars(set(wide) - in_sizes).assuming(all_of(conditions))


def _is_size_limit(condition: Expr) -> bool:
    """Such a limit is too large to help a proof."""
    return const(_MAX_ELEMENTS) in postorder((condition,))


def requirements_of(schedule: Schedule, params: Sequence[Buffer | Scalar]) -> tuple[Assert, ...]:
    """Return the checks on sizes that must pass before anything runs."""
    facts = entry_facts(params, ())
    given = {param.shape for param in params if isinstance(param, Buffer)}
    shapes: dict[Expr, Assert] = {}
    reads: dict[Expr, Assert] = {}
    for stage in schedule.stages:
        if isinstance(stage.op, ComputeOp):
            stage.body()
        elif isinstance(stage.op, ExternOp):
            stage.statement()
        elif isinstance(stage.op, ScanOp):
            fits = at_most(stage.op.first_row, stage.op.output(0).buffer.shape[0])
            problem = (
                "the scan would have fewer rows than its init, which has ",
                stage.op.first_row,
            )
            shapes.setdefault(fits, Assert(fits, problem, "pass larger sizes", stage.op.origin))
        for requirement in stage.requirements:
            reads.setdefault(requirement.condition, requirement)
        for tensor in stage.tensors():
            if tensor.buffer.shape not in given:
                given.add(tensor.buffer.shape)
                for requirement in _valid_shape(tensor):
                    if simplify(requirement.condition, facts) is not TRUE:
                        shapes.setdefault(requirement.condition, requirement)
    return (*shapes.values(), *reads.values())


def _valid_shape(tensor: Tensor) -> Iterator[Assert]:
    shape, origin = tensor.buffer.shape, tensor.op.origin
    for size in shape:
        problem = (f"the size {show(size)} would be ", size)
        yield Assert(at_least(size, 0), problem, "pass sizes that make it 0 or more", origin)
    if any(size.vars for size in shape):
        # By division, since the products themselves might overflow.
        limits = [_product_fits(shape)]
        limits += [
            _product_fits([const(abs(coefficient)), *(maximum(x, x * -1) for x in monomial)])
            for size in shape
            for monomial, coefficient in Poly.of(size).terms.items()
            if len(monomial) > 1 or (monomial and abs(coefficient) > 1)
        ]
        too_large = f"the shape {show_shape(shape)} would have too many elements"
        yield Assert(all_of(limits), (too_large,), "pass smaller sizes", origin)


def _product_fits(factors: Sequence[Expr]) -> Expr:
    room: Expr = const(_MAX_ELEMENTS)
    for factor in factors:
        room //= maximum(factor, ONE)
    return at_most(ONE, room)


def size_sources(params: Sequence[Buffer | Scalar]) -> set[Var]:
    """Return the variables that the arguments give a value to."""
    found = {param.var for param in params if isinstance(param, Scalar)}
    for param in params:
        if isinstance(param, Buffer):
            found.update(x for x in param.shape + (param.strides or ()) if isinstance(x, Var))
    return found


def check_signature(function: Function, schedule: Schedule, arguments: Container[Buffer]) -> None:
    params = function.params
    known = {tensor.buffer for stage in schedule.stages for tensor in stage.tensors()}
    for stage in schedule.stages:
        for tensor in (view.tensor for view in stage.views):
            if tensor.buffer in arguments:
                raise BuildError(
                    f"'{tensor.name}' is an argument, so transform_layout cannot change it",
                    "take it out of the arguments, or transform a cache of it",
                )
    known.difference_update(params, function.constants)
    for buffer in free_buffers(function.body):
        if buffer in known:
            problem = f"the input '{buffer.name}' is not among the arguments"
            raise BuildError(problem, "add it to the list of arguments")
    used = set(free_vars(function.body)).union(
        *(requirement.condition.vars for requirement in function.requirements),
        *(x.vars for p in params if isinstance(p, Buffer) for x in p.shape + (p.strides or ())),
    )
    for var in sorted(used - size_sources(params), key=lambda var: var.serial):
        raise BuildError(
            f"nothing gives '{var.name}' a value",
            "add it to the arguments, or use it alone as a dimension of one of them",
        )
