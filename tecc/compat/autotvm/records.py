"""Logs of trials, one line of JSON for each, in the format of TVM's later releases."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Sequence
from statistics import mean
from typing import Any, NamedTuple

from tecc.compat.autotvm.space import ConfigEntity
from tecc.compat.autotvm.tasks import ConfigSource, Task, plain
from tecc.compat.targets import Target
from tecc.errors import FileError, TeccError


class MeasureInput(NamedTuple):
    target: Target
    task: Task
    config: ConfigEntity


class MeasureResult(NamedTuple):
    costs: tuple[Any, ...]
    """Seconds per call, or what went wrong."""
    error_no: int
    all_cost: float
    timestamp: float


class MeasureErrorNo:
    NO_ERROR, INSTANTIATION_ERROR, COMPILE_HOST, COMPILE_DEVICE, RUNTIME_DEVICE = range(5)
    WRONG_ANSWER, BUILD_TIMEOUT, RUN_TIMEOUT, UNKNOWN_ERROR = range(5, 9)


Record = tuple[MeasureInput, MeasureResult]


def encode(inp: MeasureInput, result: MeasureResult) -> str:
    costs = [1e9] if result.error_no else result.costs
    return json.dumps(
        {
            "input": [str(inp.target), inp.task.name, plain(inp.task.args), {}],
            "config": plain(inp.config.to_json_dict()),
            "result": [costs, *result[1:]],
            "version": 0.2,
        }
    )


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def decode(row: str) -> Record:
    fields = json.loads(row)
    target, name, args = fields["input"][:3]
    task, config = Task(name, _tuples(args), target), ConfigEntity.from_json_dict(fields["config"])
    return MeasureInput(task.target, task, config), MeasureResult(*_tuples(fields["result"]))


def load_from_file(filename: Any) -> Iterator[Record]:
    name, number = os.fspath(filename), 0
    try:
        with open(name, encoding="utf-8") as file:
            for number, row in enumerate(file, 1):  # noqa: B007
                if row.strip() and not row.startswith("#"):
                    yield decode(row)
    except OSError as error:
        raise FileError(f"cannot read {name!r}: {error.strerror}", "check the path") from None
    except (ValueError, LookupError, TypeError, TeccError):
        raise FileError(f"line {number} of {name!r} is not a record", "delete it") from None


def log_to_file(file_out: Any) -> Callable[..., None]:
    def append(tuner: Any, inputs: Sequence[MeasureInput], results: Sequence[Any]) -> None:
        text = "".join(encode(*record) + "\n" for record in zip(inputs, results, strict=True))
        if hasattr(file_out, "write"):
            file_out.write(text)
            return
        with open(file_out, "a", encoding="utf-8") as file:
            file.write(text)

    return append


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> Callable[..., None]:
    def show(tuner: Any, inputs: Any, results: Any) -> None:
        print(f"{prefix} {len(tuner.visited)}/{total}, best {tuner.best_flops / 1e9:.2f} GFLOPS")

    return show


class apply_history_best(ConfigSource):
    """Gives each template the fastest configuration of a log, of several, or of some records."""

    def __init__(self, records: Any) -> None:
        self.best: dict[str, Record] = {}
        self.load(records)

    def load(self, records: Any) -> None:
        for item in [records] if isinstance(records, str | os.PathLike) else records or ():
            for inp, result in (
                load_from_file(item) if isinstance(item, str | os.PathLike) else [item]
            ):
                key = _key(inp.target, inp.task.workload)
                if not result.error_no and (
                    key not in self.best or mean(result.costs) < mean(self.best[key][1].costs)
                ):
                    self.best[key] = inp, result

    def find(self, target: Target, workload: Sequence[Any]) -> ConfigEntity | None:
        record = self.best.get(_key(target, workload))
        return record[0].config if record else None


def _key(target: Target, workload: Sequence[Any]) -> str:
    return repr((target.keys[0], plain(workload)))


def pick_best(in_file: Any, out_file: Any) -> None:
    """Write the fastest record of each task. Those that the output has already take part."""
    known = [in_file, *[out_file] * os.path.isfile(out_file)]
    rows = [encode(*record) + "\n" for record in apply_history_best(known).best.values()]
    with open(out_file, "w", encoding="utf-8") as file:
        file.writelines(rows)
