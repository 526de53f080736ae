"""`torch.compile(model, backend="tecc")`.

PyTorch traces the forward and backward graphs, decomposes their operators and decides what to save
between them. Each graph is then cut into regions that tecc compiles, and PyTorch runs the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Final
from weakref import WeakValueDictionary

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from tecc.errors import ArgumentError, BuildError
from tecc.frontends.torch.backend.declining import REFUSALS
from tecc.frontends.torch.backend.decompositions import decompositions
from tecc.frontends.torch.backend.kernel import Kernel
from tecc.frontends.torch.backend.regions import Call, Region, regions_of, with_calls
from tecc.frontends.torch.backend.report import describe
from tecc.frontends.torch.backend.sizes import formula_of
from tecc.frontends.torch.backend.subgraph import Step, inputs_of, is_size, subgraph_of
from tecc.frontends.torch.backend.support import reasons_to_leave

Report = Callable[[str], object]

_kernels: Final[WeakValueDictionary[str, Kernel]] = WeakValueDictionary()
"""The layers of a model often give equal regions."""


def backend(
    module: Any, inputs: Sequence[Any], mode: str | None = None, options: Any = None
) -> Any:
    """The entry point that PyTorch finds under the name "tecc"."""
    report = _report_in(options or {}, mode)
    return aot_autograd(
        inference_compiler=partial(_compile, "inference", report),
        fw_compiler=partial(_compile, "forward", report),
        bw_compiler=partial(_compile, "backward", report),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )(module, inputs)


def _report_in(options: Mapping[str, Any], mode: str | None) -> Report:
    remedy = 'leave it out; the only option is options={"report": print}'
    if mode is not None:
        raise BuildError(f"the back end 'tecc' has no mode {mode!r}", remedy)
    for name in options.keys() - {"report"}:
        raise BuildError(f"the back end 'tecc' has no option {name!r}", remedy)
    report: Report = options.get("report", lambda text: None)
    if not callable(report):
        problem = f"the option 'report' is {report!r}"
        raise BuildError(problem, "pass a function that takes a string, such as print")
    return report


def _compile(title: str, report: Report, module: Any, inputs: Sequence[Any]) -> Any:
    given = [node for node in module.graph.find_nodes(op="placeholder") if is_size(node)]
    symbols = {formula_of(node.meta["val"]): node for node in given}
    reasons = reasons_to_leave(module.graph, symbols)
    calls: dict[Region, Call] = {}
    refused: dict[Any, str] = {}
    for region in regions_of(module, reasons):
        try:
            calls[region] = _call_of(region, symbols, report)
        except REFUSALS as error:
            refused |= dict.fromkeys(region.nodes, f"its region did not compile: {error.problem}")
    report(describe(title, calls, reasons | refused))
    function = partial(with_calls(module, reasons, calls).forward)
    function._boxed_call = True  # type: ignore[attr-defined]
    return function


def _call_of(region: Region, symbols: Mapping[Any, Any], report: Report) -> Call:
    subgraph = subgraph_of(*region)
    key, count = repr(subgraph), len(subgraph.symbols)
    kernel = _kernels[key] = _kernels.get(key) or Kernel(subgraph)

    def tecc_region(*args: Any) -> list[Any]:
        sizes, tensors = args[:count], args[count:]
        try:
            return kernel(sizes, tensors)
        except (ArgumentError, *REFUSALS) as error:
            report(f"PyTorch takes over one call of a region: {error.problem}")
        # If the fault is the caller's, such as a wrong index, PyTorch raises its own error.
        return subgraph.run(dict(zip(subgraph.symbols, sizes, strict=True)), tensors, _in_pytorch)

    return Call(tecc_region, (*map(symbols.get, subgraph.symbols), *inputs_of(region.nodes)))


def _in_pytorch(step: Step) -> Any:
    return step.operator(*step.args, **step.kwargs)
