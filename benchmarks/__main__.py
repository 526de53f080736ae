"""Runs the benchmarks and prints one table."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Final

from rich.console import Console
from threadpoolctl import threadpool_limits

from benchmarks import (
    automatic,
    build,
    call,
    export,
    functions,
    gemm,
    jit,
    lowering,
    opencl,
    parallel,
    proofs,
    startup,
)
from benchmarks.measure import Effort, Pending, Workload, measure
from benchmarks.table import table
from tecc.runtime.pool import thread_count


def _models() -> Iterator[Workload | Pending]:
    """The other suites run without the packages that this one needs."""
    from benchmarks import models

    return models.workloads()


def _in_pytorch(suite: str) -> Iterator[Workload | Pending]:
    from benchmarks import backend

    return backend.SUITES[suite]()


def _llama(suite: str) -> Iterator[Workload | Pending]:
    from benchmarks import llama

    return llama.SUITES[suite]()


def _training() -> Iterator[Workload | Pending]:
    from benchmarks import training

    return training.workloads()


SUITES: Final[dict[str, Callable[[], Iterator[Workload | Pending]]]] = {
    **automatic.SUITES,
    "gemm": gemm.workloads,
    "math": functions.workloads,
    "call": call.workloads,
    "export": export.workloads,
    "jit": jit.workloads,
    "models": _models,
    **{name: partial(_in_pytorch, name) for name in ("backend", "backend-compile", "alternate")},
    **{name: partial(_llama, name) for name in ("llama", "llama-start", "perplexity")},
    "training": _training,
    "parallel": parallel.workloads,
    "build": build.workloads,
    "import": startup.workloads,
    "lowering": lowering.workloads,
    "proofs": proofs.workloads,
    "opencl": opencl.workloads,
    "launch": opencl.launches,
}


def _prepared(workload: Workload | Pending) -> Workload:
    return workload.prepare() if isinstance(workload, Pending) else workload


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--only", default="", metavar="TEXT", help="only rows that hold this text")
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="PEER",
        help="leave out a peer, such as torch.compile",
    )
    parser.add_argument("--rounds", type=int, default=7, help="timings of each contestant (7)")
    parser.add_argument("--ms", type=float, default=100, help="the length of one timing (100)")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in SUITES]:
        parser.error(f"there is no benchmark {unknown[0]!r}; use {', '.join(SUITES)}")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")

    effort = Effort(options.rounds, options.ms / 1000)
    with threadpool_limits(thread_count(), "blas"):
        results = [
            measure(_prepared(workload).without(options.without), effort)
            for name in options.names or SUITES
            for workload in SUITES[name]()
            if options.only in workload.name
        ]
    if not results:
        parser.error(f"no row holds {options.only!r}")
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table(results, effort))


if __name__ == "__main__":
    main()
