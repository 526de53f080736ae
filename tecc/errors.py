"""The exceptions that tecc raises, and the places in user code that they point to."""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple

_NOT_THE_USERS = os.path.dirname(__file__) + os.sep, contextlib.__file__


class Origin(NamedTuple):
    """A line of user code, and the thing that it declares or schedules."""

    subject: str = ""
    file: str = ""
    line: int = 0

    def about(self, subject: str) -> Origin:
        return self._replace(subject=subject)

    @property
    def place(self) -> str:
        line = f"{os.path.basename(self.file)}:{self.line}" if self.file else ""
        return ": ".join(filter(None, (line, self.subject)))

    def describe(self, problem: str) -> str:
        text = ": ".join(filter(None, (self.place, problem)))
        source = linecache.getline(self.file, self.line).strip()
        return f"{text}\n    {source}" if source else text


NOWHERE = Origin()


def here(subject: str = "") -> Origin:
    """Return the innermost line of user code on the call stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    if frame is None:
        return Origin(subject)
    return Origin(subject, frame.f_code.co_filename, frame.f_lineno)


class TeccError(RuntimeError):
    """A mistake that the user can mend: what is wrong, where, and the way out."""

    def __init__(self, problem: str, remedy: str, origin: Origin | None = None) -> None:
        self.problem = problem
        self.remedy = remedy
        self.origin = here() if origin is None else origin
        super().__init__(problem, remedy, self.origin)

    def __str__(self) -> str:
        return f"{self.origin.describe(self.problem)}\nhelp: {self.remedy}"


class ExpressionError(TeccError):
    """A declaration or an expression has no meaning."""


class ScheduleError(TeccError):
    """A schedule cannot be carried out, or could change the result."""


class BuildError(TeccError):
    """The arguments or the target of `lower` or `build` do not fit the schedule."""


class BoundsError(TeccError):
    """A tensor is read outside its shape."""


class ArgumentError(TeccError):
    """A function got arguments that it cannot take. Nothing was written."""


class DeviceError(TeccError):
    """A device is missing, is out of memory, or cannot run the program."""


class CheckError(TeccError):
    """`tecc.check` found a result that differs from the reference."""


class FileError(TeccError):
    """A file cannot be read or written, or does not hold what it should."""


class UnsupportedError(TeccError):
    """A model uses operators or types that tecc does not have."""


class InternalError(Exception):
    """A broken invariant: a bug in tecc, never in the user's program."""
