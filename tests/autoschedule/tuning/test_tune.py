"""`tecc.tune` with real workers. The contestants are far apart, so that noise cannot decide."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tecc
from tecc.autoschedule import records
from tecc.autoschedule.tuning import trials, tuner
from tecc.autoschedule.tuning.subjects import Template
from tests.support import ROOT, assert_same, bind, f32, numbers, refused, run

AMPLE = 200
"""Seconds. A search ends sooner, once it has tried every choice."""
LATE = trials.Outcome("late")


@pytest.fixture(autouse=True)
def own_machine_lock(tmp_path, monkeypatch):
    """Otherwise tests that run side by side would wait for each other's hangs."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)


def doubling(way):
    """Doubles a vector, in one of several good and bad ways."""
    if way == "raises":
        raise KeyError("no such way")
    if way == "exits":
        os._exit(3)
    A = tecc.placeholder((tecc.var("n"),), name="A")
    k = tecc.reduce_axis((0, 300 if way == "slow" else 1))

    def body(i):
        if way in ("aborts", "sleeps"):
            call = tecc.call_extern("int32", *(["abort"] if way == "aborts" else ["sleep", 1000]))
            return A[i] + call.astype("float32")
        return tecc.max(A[i] * 2 - k.astype("float32"), axis=k)

    B = tecc.compute(A.shape, body, name="B")
    s = tecc.create_schedule(B.op)
    if way == "skips":
        s[B].set_store_predicate(B.op.axis[0] < 1)
    if way == "illegal":
        s[B].parallel(k)
    return s, [A, B]


def tune_doubling(*ways, seconds=AMPLE, **options):
    options = {"workers": 1, "inputs": {"n": 2000}, "progress": False} | options
    return tecc.tune(doubling, "llvm", seconds, choices={"way": ways}, **options)


def verdicts(schedule):
    return {trial.choices["way"]: trial.verdict for trial in schedule.tuning.trials}


def test_a_faster_choice_wins_and_is_recalled(tuning_file, capsys):
    ways = "slow", "quick", "illegal", "raises"
    s = tune_doubling(*ways, progress=True)
    assert s.tuning.choices == {"way": "quick"} and s.tuning.speedup > 1
    assert verdicts(s) == dict(zip(ways, ["timed", "faster", "refused", "refused"], strict=True))
    assert "KeyError: 'no such way'" in [trial.reason for trial in s.tuning.trials]
    A, B = s.tuning.args
    assert_same(run(s, {A: f32([1, 2])}, B), f32([2, 4]))
    out, err = capsys.readouterr()
    assert out == "" and "times as fast, with way = 'quick'\n" in err and "2 refused)" in err
    assert json.loads(tuning_file.read_text())["choices"] == {"way": 1}
    assert tune_doubling(*ways, seconds=0).tuning.choices == {"way": "quick"}
    assert tune_doubling(*ways, "more", seconds=0).tuning.choices == {"way": "slow"}
    assert not trials._crews


def test_bad_candidates_are_survived_and_never_win(tuning_file):
    s = tune_doubling("quick", "twin", "slow", "skips", "aborts", "exits", "sleeps")
    assert s.tuning.choices == {"way": "quick"} and s.tuning.speedup == 1
    assert verdicts(s) == {
        **{"quick": "timed", "twin": "same", "slow": "timed", "skips": "wrong"},
        **{"aborts": "crashed", "exits": "crashed", "sleeps": "hung"},
    }
    assert tuning_file.read_text() == ""


def test_a_first_choice_that_skips_its_work_is_not_the_reference():
    with refused(tecc.CheckError, "the first schedule cannot be timed", "1999 of 2000 elements"):
        tune_doubling("skips", "quick")


def test_a_first_choice_that_crashes():
    with refused(tecc.BuildError, "the first schedule crashed in its worker: Abort"):
        tune_doubling("aborts", "quick")


def test_a_stored_choice_that_no_longer_works_is_dropped(tuning_file):
    ways = "quick", "aborts"
    subject = Template(doubling, {"way": list(ways)}, "llvm")
    made, machine = subject.make({"way": 1}), records.machine_name(tecc.target_info("llvm"))
    graph = subject.fingerprint(subject.make({}))
    records.append(records.Record(graph, machine, {"way": 1}, records.outline(made.schedule), 0))
    assert tune_doubling(*ways, seconds=0).tuning.choices == {"way": "aborts"}
    assert tune_doubling(*ways).tuning.choices == {"way": "quick"}
    assert tune_doubling(*ways, seconds=0).tuning.choices == {"way": "quick"}


def test_the_deadline_ends_a_hang():
    """Without the deadline this would take half an hour."""
    s = tune_doubling("sleeps", "quick", seconds=1)
    assert s.tuning.choices == {"way": "sleeps"} and s.tuning.seconds is None
    assert not trials._crews


def test_an_interrupt_keeps_the_winner_and_ends_the_workers(monkeypatch):
    crown, workers = tuner.Tuner._crown, []

    def interrupted(self, *args):
        crown(self, *args)
        workers.extend(trials._crews[self.job.name].idle)
        raise KeyboardInterrupt

    monkeypatch.setattr(tuner.Tuner, "_crown", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tune_doubling("slow", "quick")
    assert [worker._process.returncode for worker in workers] == [-signal.SIGKILL]
    assert tune_doubling("slow", "quick", seconds=0).tuning.choices == {"way": "quick"}


def test_a_graph_with_symbolic_sizes_scalars_and_indices(monkeypatch):
    """The race is fixed, so that the first candidate wins whatever the machine."""
    n, scale = tecc.var("n"), tecc.var("scale", "float32")
    A, Where = tecc.placeholder((2, n)), tecc.placeholder((24,), "int32")
    B = tecc.compute((24, n), lambda i, j: tecc.log(A[Where[i], j]) * scale)
    automatic, outcomes = tecc.auto_schedule(B).as_python(), []

    def fixed(job, request):
        outcome = trials.run_trial(job, request) if "faster" not in outcomes else LATE
        if request.rivals and outcome.shares:
            outcome = outcome._replace(verdict="faster")
        outcomes.append(outcome.verdict)
        return outcome

    monkeypatch.setattr(tuner, "run_trial", fixed)
    s = tecc.tune(B, "llvm", AMPLE, inputs={n: 100, scale: 2.0}, workers=1, progress=False)
    assert {trial.verdict for trial in s.tuning.trials} <= {"timed", "same", "faster"}
    assert tecc.auto_schedule(B).as_python() == s.as_python() != automatic
    inputs = {A: np.exp(numbers(2, 7)), Where: np.arange(24, dtype="i4") % 2, scale: 3.0}
    np.testing.assert_allclose(run(s, inputs, B), tecc.evaluate(B, inputs), atol=1e-5)


def test_opencl():
    A = tecc.placeholder((1 << 13,))
    B = tecc.compute(A.shape, lambda i: A[i] + 1)

    def grouped(threads):
        s = tecc.create_schedule(B.op)
        outer, inner = s[B].split(B.op.axis[0], threads)
        bind(s[B], outer, "blockIdx.x")
        s[B].bind(inner, thread)
        return s, [A, B]

    thread, given = tecc.thread_axis("threadIdx.x"), {A: numbers(1 << 13)}
    options = {"inputs": given, "workers": 1, "progress": False}
    s = tecc.tune(grouped, "opencl", AMPLE, choices={"threads": [64, 1 << 13]}, **options)
    first, second = s.tuning.trials
    assert first.seconds > 0 and "8192 threads in a work-group" in second.reason
    assert_same(run(s, given, B, "opencl"), given[A] + 1)


def test_on_a_dask_cluster():
    from dask.distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        with refused(tecc.ArgumentError, "a Client is not an executor", "get_executor()"):
            tune_doubling("slow", executor=client)
        before = client.run(os.getpid)
        s = tune_doubling("slow", "aborts", "quick", executor=client.get_executor(), workers=2)
        assert client.run(os.getpid) == before
    assert s.tuning.choices == {"way": "quick"} and verdicts(s)["aborts"] == "crashed"


def test_a_worker_on_another_kind_of_machine(monkeypatch):
    monkeypatch.setattr(records, "machine_name", lambda target: "a laptop")
    with refused(tecc.DeviceError, "the results would be for 'a laptop'"):
        tune_doubling("quick")


def test_an_executor_that_was_shut_down():
    with ThreadPoolExecutor(1) as executor:
        pass
    with refused(tecc.BuildError, "takes no more work"):
        tune_doubling("quick", executor=executor)


UNGUARDED = """
    import tecc
    print("top")
    A = tecc.placeholder((8,))
    B = tecc.compute((8,), lambda i: A[i] + 1)

    def plain(unused):
        return tecc.create_schedule(B.op), [A, B]

    s = tecc.tune(plain, seconds=200, choices={"unused": [0, 1]}, workers=1)
    print([trial.verdict for trial in s.tuning.trials])
"""


@pytest.mark.parametrize("how", [["script.py"], ["-c", "import script"]], ids=["run", "imported"])
def test_a_script_with_no_main_guard(tmp_path, how):
    (tmp_path / "script.py").write_text(textwrap.dedent(UNGUARDED))
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, *how], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout == "top\n['timed', 'same']\n", done.stderr


N = tecc.var("n")
A = tecc.placeholder((N,), name="A")
B = tecc.compute((N,), lambda i: A[i] + 1, name="B")
LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("outputs", "options", "phrase"),
    [
        (B, {}, "timing needs a value for 'n'"),
        (B, {"inputs": {N: 2.5}}, "2.5 is not a value of 'n'"),
        (B, {"inputs": {N: -1}}, "would have shape (-1,)"),
        (B, {"inputs": {"m": 3}}, "'m' is not an input or a size"),
        (B, {"inputs": {B: f32([1])}}, "is not an input"),
        (B, {"inputs": {A: np.zeros(3)}}, "should be float32"),
        (B, {"inputs": [3]}, "not a dictionary"),
        (B, {"seconds": -1}, "not a length of time"),
        (B, {"seconds": float("nan")}, "not a length of time"),
        (B, {"seconds": 1e9}, "not a length of time"),
        (B, {"workers": 0}, "not a count"),
        (B, {"choices": {"x": [1]}}, "needs a schedule function"),
        (doubling, {}, "needs choices="),
        (doubling, {"choices": {"way": "slow"}}, "has no list of options"),
        (doubling, {"choices": {"way": []}}, "has no list of options"),
        (doubling, {"choices": {"other": [1]}}, "does not take those choices"),
        (lambda x: B, {"choices": {"x": [1]}}, "should return a schedule"),
        (doubling, {"choices": {"way": ["slow", LOCK]}, "inputs": {"n": 1}}, "cannot be sent"),
    ],
)
def test_refusals(outputs, options, phrase):
    with refused(tecc.ArgumentError, phrase):
        tecc.tune(outputs, **options)


def test_a_file_that_cannot_be_written_is_found_before_the_search(tmp_path, monkeypatch):
    monkeypatch.setenv("TECC_TUNING_FILE", str(tmp_path))
    with refused(tecc.FileError, "cannot keep tuning results", "TECC_TUNING_FILE"):
        tune_doubling("quick")
