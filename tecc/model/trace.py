"""Runs a function on tensors in place of its arrays, and keeps the graph that it declares."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Final

from tecc.errors import ExpressionError
from tecc.lang.buffers import BufferView
from tecc.lang.evaluate import Evaluator
from tecc.lang.expression import Symbolic
from tecc.lang.functions import Variable, var
from tecc.lang.tensor import Tensor
from tecc.lang.whole.broadcasting import as_tensor
from tecc.model.arguments import Arguments, ArrayForm, Form, ScalarForm, is_array
from tecc.model.compiler import as_results
from tecc.model.layouts import declare_input
from tecc.model.trees import flatten, unflatten

IS_TRACING: Final = ContextVar("is_tracing", default=False)


class Trace:
    """The compiled function takes `inputs`, then `loose_sizes`, then `outputs`."""

    def __init__(
        self,
        function: Callable[[dict[str, Any]], Any],
        arguments: Arguments,
        forms: Sequence[Form],
        symbols: Mapping[str, Variable],
    ) -> None:
        """`symbols` has the variables to use for some sizes and scalars, in place of new ones."""
        self._symbols = symbols
        self.sizes = {name: symbols.get(name, var(name)) for name in arguments.sizes}
        self.inputs: list[Tensor | Variable] = []
        self.binds: dict[Tensor, BufferView] = {}
        stand_ins = list(map(self._stand_in, arguments.leaves, forms))
        self.seen = [x for x in stand_ins if isinstance(x, Symbolic)]
        """What the function got for each array and scalar."""
        leaves = iter(stand_ins)
        token = IS_TRACING.set(True)
        try:
            result = function({key: unflatten(x, leaves) for key, x in arguments.trees.items()})
        finally:
            IS_TRACING.reset(token)

        stored = {size for x in self.inputs if isinstance(x, Tensor) for size in x.buffer.shape}
        self.loose_sizes = [name for name, size in self.sizes.items() if size.symbol not in stored]
        """The names of the sizes that only broadcast dimensions have."""
        self._results: list[Any] = []
        self.tree = flatten(result, self._results)
        if any(map(is_array, self._results)):
            problem = "the function returns an array that does not come from its arguments"
            raise ExpressionError(problem, "pass that array as an argument")
        self.outputs = as_results(as_tensor(x) for x in self._results if isinstance(x, Symbolic))
        if not self.outputs:
            problem = f"the function returns {result!r}, which holds no tensor"
            raise ExpressionError(problem, "return a tensor, or a tuple, list or dict of them")

    def _stand_in(self, leaf: Any, form: Form) -> Any:
        if isinstance(form, ScalarForm):
            self.inputs.append(self._symbols.get(form.name, var(form.name, form.dtype.numpy)))
            return self.inputs[-1]
        if not isinstance(form, ArrayForm):
            return leaf
        shape = [self.sizes[size] if isinstance(size, str) else size for size in form.shape]
        seen, stored, strided = declare_input(form.name, form.dtype, shape, form.layout)
        self.inputs.append(stored)
        if strided:
            self.binds[stored] = strided
        return seen

    @property
    def params(self) -> list[Tensor | Variable]:
        return [*self.inputs, *(self.sizes[name] for name in self.loose_sizes), *self.outputs]

    @property
    def returns_flat_tuple(self) -> bool:
        return self.tree == (tuple, (), (None,) * len(self.outputs))

    def output_shapes(self, sizes: Mapping[str, int]) -> list[tuple[int, ...]]:
        evaluator = Evaluator({self.sizes[name]: size for name, size in sizes.items()})
        return [evaluator.shape_of(output.buffer) for output in self.outputs]

    def result(self, arrays: Sequence[Any]) -> Any:
        """Put an array in the place of each tensor that the function returned."""
        rest = iter(arrays)
        leaves = (next(rest) if isinstance(leaf, Symbolic) else leaf for leaf in self._results)
        return unflatten(self.tree, leaves)
