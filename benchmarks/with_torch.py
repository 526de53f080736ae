"""PyTorch on a `Problem`: eagerly, and through `torch.compile`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.contest import Data, Problem
from benchmarks.measure import Contestant
from tecc.runtime.pool import thread_count

torch.set_num_threads(thread_count())
torch.set_grad_enabled(False)


def contestants(problem: Problem, data: Data) -> dict[str, Contestant]:
    inputs, output = [torch.from_numpy(x) for x in data.inputs], torch.from_numpy(data.output)

    def returning(function: Callable[..., Any]) -> Contestant:
        run = partial(function, torch, *inputs)
        return Contestant(run, lambda: data.check(run().numpy()))

    eager = returning(problem.torch)
    if problem.torch_out:
        eager = data.writer(partial(problem.torch_out, torch, *inputs, out=output))
    # After a few shapes for one function, it would silently stop compiling.
    torch.compiler.reset()
    compiled = torch.compile(problem.torch, dynamic=False, fullgraph=True)
    return {"PyTorch": eager, "torch.compile": returning(compiled)}
