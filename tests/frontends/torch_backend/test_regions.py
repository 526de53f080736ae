"""Random graphs of supported operators, views and operators that are left."""

import random

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from tecc.frontends.torch.backend import compile as back_end
from tecc.frontends.torch.backend import regions
from tests.frontends.torch_backend.harness import floats

STEPS = (
    *(torch.add, torch.maximum, lambda a, b: a.sin()),
    lambda a, b: torch.max(a, 0, keepdim=True).values + b,
    *(lambda a, b: a.permute(1, 0), lambda a, b: a[:1].expand(3, 3)),
    lambda a, b: a.split_with_sizes([1, 2])[0].expand(3, 3),
    *(lambda a, b: a.sort().values, torch.fmax, lambda a, b: torch.rand(3, 3)),
)


def random_function(seed):
    def function(*values):
        rng, values = random.Random(seed), list(values)
        for _ in range(25):
            values.append(rng.choice(STEPS)(*rng.choices(values[-6:], k=2)))
        return rng.choices(values, k=6)

    return function


@pytest.mark.parametrize("most_cuts", [0, 1000])
def test_cutting_changes_no_value_alias_or_random_number(without_compiling, monkeypatch, most_cuts):
    monkeypatch.setattr(regions, "_MOST_CUTS", most_cuts)
    inputs, reports = [floats(3, 3), floats(3, 3)], []

    def outcome(run, *args):
        torch.manual_seed(0)
        results = run(*args)
        homes = [x.untyped_storage().data_ptr() for x in (*inputs, *results)]
        return results, [homes.index(home) for home in homes]

    for seed in range(12):
        function = random_function(seed + most_cuts)
        module = make_fx(function, tracing_mode="fake")(*inputs)
        compiled = back_end._compile("inference", reports.append, module, inputs)
        torch.testing.assert_close(outcome(compiled, list(inputs)), outcome(function, *inputs))
    assert any("region 3" in report for report in reports)
