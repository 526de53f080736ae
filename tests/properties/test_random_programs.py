"""A schedule gives the answer of `tecc.evaluate`, or is refused. A legal one is never refused.

For a long run: TECC_CASES=20000 TECC_SEED=1 pytest tests/properties/test_random_programs.py -k cpu
"""

import random
from collections import Counter

import pytest
from hypothesis import Phase, given
from hypothesis import strategies as st

from tests.properties.programs import automatic_steps, model_steps, random_program, random_steps
from tests.properties.settings import seeded
from tests.properties.shrink import shrink
from tests.properties.worker import OVER_A_DEVICE_LIMIT, Worker

CPUS = {"llvm": 2, "llvm -mcpu=x86-64-v3": 1, "llvm -mcpu=x86-64": 1}


@pytest.mark.parametrize(
    ("targets", "steps", "cases"),
    [
        pytest.param(CPUS, random_steps, 150, id="by-hand-cpu"),
        pytest.param(["opencl"], random_steps, 40, id="by-hand-opencl"),
        pytest.param(CPUS, automatic_steps, 100, id="automatic-cpu"),
        pytest.param(["opencl"], automatic_steps, 30, id="automatic-opencl"),
        pytest.param({**CPUS, "opencl": 0.5}, model_steps, 50, id="model"),
    ],
)
def test_random_programs(targets, steps, cases, capsys):
    verdicts, failures = Counter(), {}

    @seeded(cases, phases=[Phase.generate])
    @given(st.binary(min_size=8, max_size=8))
    def run(seed):
        script = random_program(random.Random(seed), targets, steps)
        outcome = worker.run(script.text())
        verdicts[outcome.verdict] += 1
        # The generator cannot tell how large a region is, or whether its size is a constant.
        is_about_size = outcome.kind == OVER_A_DEVICE_LIMIT or "constant size" in outcome.kind
        is_excused = script.may_be_refused or (is_about_size and steps is random_steps)
        if outcome.verdict == "failed" or (outcome.verdict == "refused" and not is_excused):
            # A long run goes on, to report every kind of failure at once.
            failures.setdefault(outcome.kind, script.text())

    with Worker() as worker:
        run()
        reports = [_report(worker, kind, program) for kind, program in failures.items()]
    with capsys.disabled():
        counts = ", ".join(f"{verdicts[x]} {x}" for x in ("accepted", "refused", "failed"))
        print(f"\n{verdicts.total()} programs for {', '.join(targets)}: {counts}")
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)
    assert verdicts["accepted"] >= 0.7 * verdicts.total()


def _report(worker, kind, program):
    small = shrink(program, lambda text: worker.run(text).kind == kind)
    return f"# {kind}\n{small}\n{worker.run(small).details}"
