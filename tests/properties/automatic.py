"""Automatic schedules for random programs, which are too small to need much on a real machine."""

import random
from unittest import mock

import tecc
from tecc.autoschedule.auto import schedule_for
from tecc.autoschedule.choices import Choices
from tecc.lang.constants import ConstantOp
from tecc.model.compiler import compile_tensors, simplified
from tecc.model.rewrites import channels


class _RandomChoices(Choices):
    def __init__(self, rng):
        super().__init__()
        self.rng = rng

    def pick(self, name, options):
        return options[0] if self.rng.random() < 0.4 else self.rng.choice(options)


def for_a_tiny_machine(outputs, target, seed):
    """With small caches and cheap threads, even a tiny graph is blocked, packed and shared out."""
    rng = random.Random(seed)
    machine = tecc.target_info(target)._replace(
        cores=rng.choice([1, 2, 3, 8]),
        l1_bytes=rng.choice([16, 128]),
        l2_bytes=rng.choice([256, 1024, 8192]),
        handoff_cycles=rng.choice([1, 30]),
        group_threads=rng.choice([1, 4, 8, 64]),
        shared_bytes=rng.choice([128, 1024, 16384]),
    )
    return schedule_for(outputs, machine, _RandomChoices(rng))


def replayed(schedule, **values):
    """Make a schedule again from its own source. `values` has those of its further parameters."""
    names = {"tecc": tecc}
    exec(schedule.as_python(), names)
    again = names["schedule"](*(op.output(0) for op in schedule.outputs), **values)
    assert again.as_python() == schedule.as_python()
    return again


def make_constant(placeholder, value):
    placeholder.op.__class__, placeholder.op.value = ConstantOp, value


def as_model(inputs, outputs, scalars, target, binds):
    """Even an axis of two elements may be moved last."""
    with mock.patch.object(channels, "_LEAST_SIZE", 2):
        results = simplified(list(outputs), target, exact=True)
    moved = dict(zip(outputs, results, strict=True))
    binds = {moved.get(x, x): view for x, view in binds.items()}
    return tecc.Module(compile_tensors([*inputs, *results, *scalars], results, target, "f", binds))
