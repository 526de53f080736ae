"""The command's options, and its exit codes."""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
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
  tecc compile model.onnx --shape image=1x3x224x224 -o model.so
  tecc inspect libtwice.so
  tecc explain model.onnx --time -o model.html

exit codes:
  0 success, 1 an error in the input, 2 a wrong command line, 70 a bug in tecc
"""
_SOURCES: Final = """\
A SOURCE is MODEL.onnx, MODEL.gguf, or FILE.py:NAME. NAME is a function in FILE.py that
returns a schedule and its arguments:

  def twice():
      A = tecc.placeholder((tecc.var("n"),), name="A")
      B = tecc.compute(A.shape, lambda i: A[i] * 2, name="B")
      return tecc.create_schedule(B.op), [A, B]

If it has a parameter called target, that gets the target string.
The file is run, so use only one that you trust.
"""
_EXPLAINED: Final = """\
It prints a table of the kernels. A .tecc or .so file may be given too,
which has only its signatures and its code to show.

"""
_TARGET: Final = (
    '"llvm" for this CPU, "opencl", or one such as "llvm -mcpu=x86-64-v3" or '
    '"llvm -mtriple=aarch64-linux-gnu" (default: opencl if a loop is bound, else llvm)'
)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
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


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """`model` is the path of a model's file, if that is the source."""
    options = _parser().parse_args(argv)
    if "sources" not in options:
        return options
    options.model = next((x for x in options.sources if isinstance(x, str)), None)
    if options.model and len(options.sources) > 1:
        options.refuse("a model must be the only source")
    if len(options.sources) > 1 and any(isinstance(x, Path) for x in options.sources):
        options.refuse("a compiled file must be the only source")
    if "size" in options and options.size and not options.time:
        options.refuse("--size is for --time")
    options.is_gguf = str(options.model).lower().endswith(".gguf")
    if options.is_gguf and (
        getattr(options, "time", False) or getattr(options, "emit", "") == "ir"
    ):
        options.refuse("for a GGUF model, use explain without --time, or show with --emit asm")
    if (options.is_gguf or not options.model) and (options.shape or options.exact):
        options.refuse("--shape and --exact are for an ONNX model")
    shapes = dict(options.shape)
    if len(shapes) < len(options.shape):
        options.refuse("--shape names an input twice")
    options.shape = shapes
    return options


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
        sub.set_defaults(run=run, traceback=False, refuse=sub.error)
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
    explain = command("explain", commands.explain, _EXPLAINED + _SOURCES)
    explain.add_argument("-o", "--output", metavar="PAGE.html", help="write the whole report")
    explain.add_argument("--time", action="store_true", help="time each kernel, on random inputs")
    explain.add_argument(
        "--size",
        metavar="NAME=N",
        action="append",
        default=[],
        type=_size,
        help="for --time: the value of a symbolic size or a scalar",
    )
    for sub in (show, compile_, explain):
        sub.add_argument(
            "sources",
            metavar="SOURCE",
            nargs="+",
            type=_explained if sub is explain else _source,
            help="functions, or one model",
        )
        sub.add_argument(
            "--shape",
            metavar="INPUT=1x3x224x224",
            action="append",
            default=[],
            type=_shape,
            help="fix the sizes of a model's input; ? leaves one open",
        )
        sub.add_argument(
            "--exact", action="store_true", help="keep a model's rounding: no folding or Winograd"
        )
        sub.add_argument("--target", help=_TARGET)
        sub.add_argument(
            "--name", help="what to call the compiled function (default: NAME or MODEL)"
        )
        sub.add_argument("--traceback", action="store_true", help="show where an error came from")
    command("inspect", commands.inspect).add_argument("file", metavar="OUT", help="a .tecc or .so")
    command("devices", commands.devices)
    return parser


def _source(text: str) -> Source | str:
    if text.lower().endswith((".onnx", ".gguf")):
        return text
    path, _, name = text.rpartition(":")
    if not (path and name.isidentifier()):
        problem = f"{text!r} should name a function, as in kernels.py:twice, or a .onnx"
        raise argparse.ArgumentTypeError(f"{problem} or .gguf file")
    return Source(path, name)


def _explained(text: str) -> Source | str | Path:
    return Path(text) if text.endswith((".tecc", ".so")) else _source(text)


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not (name and re.fullmatch(r"[0-9]{1,18}", value)):
        raise argparse.ArgumentTypeError(f"{text!r} should be a name and a number, as in n=1024")
    return name, int(value)


def _shape(text: str) -> tuple[str, list[int | None]]:
    name, _, shape = text.rpartition("=")
    shape = shape.strip("()[], ")
    sizes = re.split(r" *[xX,\N{MULTIPLICATION SIGN}] *", shape) if shape else []
    if not (name and all(re.fullmatch(r"[0-9]{1,18}|\?", size) for size in sizes)):
        problem = f"{text!r} should be an input and its sizes, as in image=1x3x224x224"
        raise argparse.ArgumentTypeError(problem)
    return name, [None if size == "?" else int(size) for size in sizes]
