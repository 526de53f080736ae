"""The file of tuning results: one line of JSON for each, and the last that fits counts.

Lines are only ever added, so no interrupt and no other process can lose one.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

import platformdirs

from tecc.errors import FileError
from tecc.lang.fingerprint import fingerprint
from tecc.lang.tensor import Operation
from tecc.runtime.device import opencl
from tecc.schedule.schedule import Schedule
from tecc.target import Target

VERSION: Final = 1
"""Of one line. Lines of other versions are kept, and passed over."""

listeners: Final[list[Callable[[], None]]] = []
"""Each is called after this process has added results."""


class Record(NamedTuple):
    graph: str
    """The fingerprint of what was tuned."""
    machine: str
    choices: dict[str, int]
    """The position of the option that won, wherever that is not the first."""
    outline: str
    """Of the schedule that those choices gave. If they now give another, the record is stale."""
    seconds: float


def path() -> Path:
    if chosen := os.environ.get("TECC_TUNING_FILE"):
        return Path(os.path.expanduser(chosen))
    return platformdirs.user_data_path("tecc") / "tuned.jsonl"


def machine_name(target: Target) -> str:
    """Machines with one name are taken to be equally fast."""
    if target.is_gpu:
        return f"opencl {opencl(0).device_name}" if opencl(0).exist else "opencl"
    return f"{target.triple} {target.cpu}, {target.vector_bits} bits, {target.cores} cores"


def outline(schedule: Schedule) -> str:
    """Digest the primitives and their numbers, but no names."""
    steps = [(x.primitive, _numbers([*x.args, *x.kwargs.values()])) for x in schedule.steps]
    return hashlib.sha256(repr(steps).encode()).hexdigest()[:16]


def _numbers(values: Sequence[Any]) -> list[int | None]:
    return [value if isinstance(value, int) else None for value in values]


def for_outputs(outputs: Sequence[Operation], target: Target) -> Record | None:
    return find(fingerprint(outputs), target) if os.path.exists(path()) else None


def find(graph: str, target: Target) -> Record | None:
    """A file that is missing, unreadable or damaged just has fewer results."""
    try:
        lines = path().read_bytes().splitlines()
    except OSError:
        return None
    key = graph.encode()
    for line in reversed(lines):
        record = _parse(line) if key in line else None
        # Naming an OpenCL device loads its driver, so that comes last.
        if record and record.graph == graph and _may_be_for(record, target):
            return record
    return None


def _may_be_for(record: Record, target: Target) -> bool:
    is_same_kind = record.machine.startswith("opencl") == target.is_gpu
    return is_same_kind and record.machine == machine_name(target)


def _parse(line: bytes) -> Record | None:
    try:
        fields = json.loads(line)
        record = Record(*(fields[name] for name in Record._fields))
        has_positions = all(type(position) is int for position in record.choices.values())
        is_sound = has_positions and isinstance(record.machine, str)
        return record if is_sound and fields["version"] == VERSION else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def append(*records: Record) -> None:
    """With no records, this just makes sure that some could be added."""
    lines = [json.dumps({"version": VERSION, **record._asdict()}) + "\n" for record in records]
    try:
        path().parent.mkdir(parents=True, exist_ok=True)
        with path().open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            # A full disk or an editor may have left the last line open.
            last = os.pread(file.fileno(), 1, max(os.fstat(file.fileno()).st_size - 1, 0))
            file.write(b"\n" * (last not in (b"", b"\n")) + "".join(lines).encode())
    except OSError as error:
        problem = f"cannot keep tuning results in {str(path())!r}: {error.strerror}"
        raise FileError(problem, "set TECC_TUNING_FILE to a file that you can write") from None
    for listener in listeners if records else ():
        listener()
