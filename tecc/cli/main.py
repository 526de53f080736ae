"""The command's options, and its exit codes."""

from __future__ import annotations

import argparse
import io
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Final

from tecc import __version__
from tecc.cli import commands
from tecc.cli.sources import Source
from tecc.errors import Origin, TeccError, here

FAILED, BUG, INTERRUPTED, PIPE_CLOSED = 1, 70, 130, 141

_OVERVIEW: Final = """\
examples:
  tecc show kernels.py:twice --emit asm
  tecc compile kernels.py:twice -o libtwice.so
  tecc inspect libtwice.so

exit codes:
  0 success, 1 an error in the input, 2 a wrong command line, 70 a bug in tecc
"""
_SOURCES: Final = """\
NAME is a function in FILE.py that returns a schedule and its arguments:

  def twice():
      A = tecc.placeholder((tecc.var("n"),), name="A")
      B = tecc.compute(A.shape, lambda i: A[i] * 2, name="B")
      return tecc.create_schedule(B.op), [A, B]

If it has a parameter called target, that gets the target string.
The file is run, so use only one that you trust.
"""
_TARGET: Final = (
    '"llvm" for this CPU, "opencl", or one such as "llvm -mcpu=x86-64-v3" or '
    '"llvm -mtriple=aarch64-linux-gnu" (default: opencl if a loop is bound, else llvm)'
)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may be in any script.
    launcher = here()
    try:
        print(options.run(options).rstrip("\n"), flush=True)
    except TeccError as error:
        if error.origin.about("") == launcher:  # The user did not write that line.
            error.origin = Origin(error.origin.subject)
        if options.traceback:
            traceback.print_exc()
        print(f"tecc: error: {error}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more at exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except Exception:
        traceback.print_exc()
        print("tecc: this is a bug in tecc; please report it", file=sys.stderr)
        return BUG
    return 0


def _parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "tecc",
        description="Compile tensor expressions for CPUs and OpenCL devices.",
        epilog=_OVERVIEW,
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"tecc {__version__}")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        name: str, run: Callable[[argparse.Namespace], str], epilog: str | None = None
    ) -> argparse.ArgumentParser:
        sub = choices.add_parser(
            name, help=run.__doc__, description=run.__doc__, epilog=epilog, formatter_class=layout
        )
        sub.set_defaults(run=run, traceback=False)
        return sub

    show = command("show", commands.show, _SOURCES)
    show.add_argument(
        "--emit",
        choices=commands.FORMS,
        default="ir",
        help="loop IR (the default), LLVM IR, assembly, OpenCL C, or the host's bytecode",
    )
    compile_ = command("compile", commands.compile_, _SOURCES)
    compile_.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        required=True,
        help="a .so, .a or .o, which gets a C header beside it, or a .tecc for tecc.load_module",
    )
    compile_.add_argument("--cc", help="the C compiler, for a .so or for OpenCL (default: cc)")
    for sub in (show, compile_):
        sub.add_argument(
            "sources", metavar="FILE.py:NAME", nargs="+", type=_source, help="one or more functions"
        )
        sub.add_argument("--target", help=_TARGET)
        sub.add_argument("--name", help="what to call the compiled function (default: NAME)")
        sub.add_argument("--traceback", action="store_true", help="show where an error came from")
    command("inspect", commands.inspect).add_argument("file", metavar="OUT", help="a .tecc or .so")
    command("devices", commands.devices)
    return parser


def _source(text: str) -> Source:
    path, _, name = text.rpartition(":")
    if not (path and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"{text!r} should name a function, as in kernels.py:twice")
    return Source(path, name)
