"""Runs a user's file, and gets a schedule from a function in it."""

from __future__ import annotations

import codecs
import contextlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from tecc.errors import NOWHERE, BuildError, FileError, InternalError, Origin, TeccError
from tecc.model.jit import Jit
from tecc.schedule.schedule import Schedule


class Source(NamedTuple):
    path: str
    name: str


def load_file(path: str) -> ModuleType:
    """Run it as an import would, so that code under `if __name__ == "__main__"` does not run."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        problem = f"cannot read {path!r}: {error.strerror}"
        raise FileError(problem, "check the path", NOWHERE) from None
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FileError(f"{path!r} is saved as UTF-16", "save it as UTF-8", NOWHERE)
    if b"\0" in content:
        raise FileError(f"{path!r} is not a text file", "pass a Python file", NOWHERE)
    module = ModuleType(f"tecc_input_{Path(path).stem}")
    module.__file__ = os.path.abspath(path)
    # As under `python FILE.py`, it finds the modules beside it, and none of our options.
    sys.modules[module.__name__], sys.argv = module, [path]
    sys.path.insert(0, os.path.dirname(module.__file__))
    with _users_code(module.__file__):
        exec(compile(content, module.__file__, "exec", dont_inherit=True), vars(module))
    return module


def schedule_from(module: ModuleType, source: Source, target: str) -> tuple[Schedule, Any]:
    function = getattr(module, source.name, None)
    if not callable(function):
        problem = f"{source.path!r} has no function {source.name!r}"
        raise BuildError(problem, _what_it_has(module), NOWHERE)
    if isinstance(function, Jit):
        problem = f"{source.name!r} is a jit function, which has no shapes until it gets arrays"
        remedy = f"export it from Python: {source.name}.module(*arrays).export_library(path)"
        raise BuildError(problem, remedy, NOWHERE)
    with _users_code(str(module.__file__)):
        signature = inspect.signature(function)
        options = {"target": target} if "target" in signature.parameters else {}
        try:
            signature.bind(**options)
        except TypeError as error:
            problem = f"{source.name!r} cannot be called: {error}"
            raise BuildError(problem, "give each of its parameters a default", NOWHERE) from None
        result = function(**options)
    match result:
        case (Schedule() as schedule, list() | tuple() as args):
            return schedule, args
    problem = f"{source.name!r} should return a schedule and its arguments, not {_kind(result)}"
    raise BuildError(problem, "end it with a line such as 'return s, [A, B]'", NOWHERE)


def _kind(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(type(item).__name__ for item in value)})"
    return "None" if value is None else f"a {type(value).__name__}"


def _what_it_has(module: ModuleType) -> str:
    functions = [name for name, value in vars(module).items() if inspect.isfunction(value)]
    own = [name for name in functions if getattr(module, name).__module__ == module.__name__]
    return f"use {', '.join(own)}" if own else "define one that returns a schedule and a list"


@contextlib.contextmanager
def _users_code(file: str) -> Iterator[None]:
    """Keep what it prints out of our output, and turn what it raises into a short message."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (TeccError, InternalError):
        raise
    except SyntaxError as error:
        origin = Origin("", error.filename or file, error.lineno or 0)
        remedy = "mend that line; the file should be Python, saved as UTF-8"
        raise BuildError(f"{type(error).__name__}: {error.msg}", remedy, origin) from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno or 0 for frame in frames if frame.filename == file]
        remedy = "mend that line, or add --traceback to see more"
        if isinstance(error, SystemExit):
            remedy = "put the file's own work under 'if __name__ == \"__main__\":'"
        origin = Origin("", file, lines[-1]) if lines else NOWHERE
        raise BuildError(f"{type(error).__name__}: {error}", remedy, origin) from error
