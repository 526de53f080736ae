"""`python -m tecc.compat script.py`."""

from __future__ import annotations

import argparse
import importlib.util
import os
import runpy
import sys

from tecc.compat import install


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m tecc.compat", description="Run a program that was written for classic TVM."
    )
    parser.add_argument("--cuda", choices=["opencl"], help="run what asks for CUDA on OpenCL")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    parser.add_argument("program", help="the script that imports tvm")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to it")
    options = parser.parse_args()
    program = options.program
    install(options.cuda)
    paths = [os.path.join(os.path.dirname(__file__), "path"), os.environ.get("PYTHONPATH")]
    os.environ.update(PYTHONPATH=os.pathsep.join(filter(None, paths)), TECC_CUDA=options.cuda or "")
    os.environ.setdefault("PYTEST_PLUGINS", "tvm.testing.plugin")
    sys.argv = [program, *options.arguments]
    if options.is_module:
        if not importlib.util.find_spec(program.partition(".")[0]):
            parser.error(f"there is no module {program!r}")
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    elif os.path.isfile(program):
        sys.path.insert(0, os.path.dirname(os.path.realpath(program)))
        runpy.run_path(program, run_name="__main__")
    else:
        parser.error(f"there is no file {program!r}")


if __name__ == "__main__":
    main()
