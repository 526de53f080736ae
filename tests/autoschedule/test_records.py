"""The file of tuning results, and what `auto_schedule` makes of it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tecc
from tecc.autoschedule import records
from tecc.autoschedule.auto import schedule_with
from tecc.autoschedule.choices import Choices
from tecc.lang.fingerprint import fingerprint
from tests.support import ROOT

HERE = tecc.target_info("llvm")


def product(name="A", size=64):
    A = tecc.placeholder((size, size), name=name)
    return A @ A


@pytest.fixture
def tuned():
    """A line that overrules one choice for `product()`, and the schedule that it gives."""
    C, first = product(), Choices()
    automatic = records.outline(schedule_with(C, "llvm", first))
    for name, count in first.asked.items():
        schedule = schedule_with(C, "llvm", Choices({name: count - 1}))
        if (outline := records.outline(schedule)) != automatic:
            fields = fingerprint([C.op]), records.machine_name(HERE), {name: count - 1}, outline, 1
            return {"version": 1, **records.Record(*fields)._asdict()}
    raise AssertionError("no choice changes the schedule")


def is_used(line, graph=None):
    schedule = tecc.auto_schedule(product("other") if graph is None else graph)
    return records.outline(schedule) == line["outline"]


def test_a_result_serves_the_same_graph_under_other_names(tuned, tuning_file):
    assert not is_used(tuned)
    tuning_file.write_text(json.dumps(tuned))
    assert is_used(tuned)
    assert records.for_outputs([product(size=65).op], HERE) is None


def test_the_last_line_that_fits_counts(tuned, tuning_file):
    lines = [tuned | {"choices": {}}, tuned, tuned | {"machine": "another", "choices": {}}]
    tuning_file.write_text("\n".join(map(json.dumps, lines)))
    assert is_used(tuned)


@pytest.mark.parametrize(
    "change",
    [
        {"version": 2},
        {"machine": "another"},
        {"machine": None},
        {"outline": "from an older scheduler"},
        {"choices": {"tile 0": 10**30, "gone": 1}},
        {"choices": {"tile 0": "1"}},
        {"choices": [1]},
    ],
    ids=str,
)
def test_a_stale_or_unfit_line_is_passed_over(tuned, tuning_file, change):
    automatic = tecc.auto_schedule(product()).as_python()
    tuning_file.write_text(json.dumps(tuned | change))
    assert tecc.auto_schedule(product()).as_python() == automatic


def test_damage_costs_only_the_damaged_lines(tuned, tuning_file):
    line = json.dumps(tuned).encode()
    junk = [line[:120], b"\xff\0" + line, b"[" * 100_000 + line, b"", line[:-1]]
    tuning_file.write_bytes(b"\r\n".join([b"\xef\xbb\xbf" + line, *junk]))
    assert is_used(tuned)
    after = records.Record(tuned["graph"], tuned["machine"], {}, "", 2.0)
    records.append(after)
    assert records.find(tuned["graph"], HERE) == after


def test_a_file_of_version_1_is_still_read(tuning_file):
    shutil.copy(Path(__file__).with_name("tuned_v1.jsonl"), tuning_file)
    target = tecc.target_info("llvm -mtriple=aarch64-linux-gnu")._replace(cores=4)
    record = records.find("5e" * 32, target)
    assert (record.choices, record.seconds) == ({"tile 0": 3, "fuse 1": 1}, 0.00112)


def test_processes_that_write_at_once_lose_nothing(tuning_file):
    script = """if True:
        import sys
        from tecc.autoschedule.records import Record, append
        print(flush=True), input()
        for number in range(300):
            append(Record(f"{sys.argv[1]}{number}", "m" * 9000, {}, "", 0))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    writers = [subprocess.Popen([sys.executable, "-c", script, x], **pipes) for x in "ab"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    assert len({json.loads(line)["graph"] for line in tuning_file.read_text().splitlines()}) == 600
