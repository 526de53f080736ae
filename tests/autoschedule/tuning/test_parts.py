"""The parts of the tuner that need no worker: the race, the search, and the shipping of graphs."""

import itertools
import math
import random

import tecc
from tecc.autoschedule.tuning.race import race
from tecc.autoschedule.tuning.search import Search
from tecc.autoschedule.tuning.shipping import pack, unpack
from tecc.lang.fingerprint import fingerprint
from tecc.lang.threads import ThreadAxis
from tests.lang.test_fingerprint import graphs
from tests.support import assert_same, numbers, run


def wins(*speeds, noise):
    """Count the wins in 1000 races on a machine that also gets steadily faster."""
    rng, count = random.Random(0), 0
    for _ in range(1000):
        drift = (0.995**step for step in itertools.count())
        timers = [lambda x=x, d=drift: x * next(d) * rng.lognormvariate(0, noise) for x in speeds]
        count += race(timers, math.inf)[2]
    return count


def test_noise_does_not_win_a_race():
    assert wins(1, 1, noise=0.2) <= 5
    assert wins(1.1, 1, noise=0.1) == 0


def test_a_real_gain_wins_despite_noise():
    assert wins(0.95, 1, noise=0.01) >= 990
    assert wins(0.7, 1, 1.1, noise=0.1) >= 990


def test_a_winner_must_beat_the_start_too():
    assert wins(1, 2, 0.9, noise=0.02) == 0


def test_a_race_that_runs_out_of_time_is_not_won():
    assert race([lambda: 1.0, lambda: 2.0], 0) == (1.0, (0.5,), False)


def explore(asked, cost):
    search = Search({}, asked)
    while (picks := search.propose()) is not None:
        yield picks
        search.learn(picks, asked, cost(picks))


def test_the_search_tries_everything_once_and_ends():
    tried = [(x.get("a", 0), x.get("b", 0)) for x in explore({"a": 3, "b": 4}, lambda _: 4.0)]
    assert sorted(tried) == list(itertools.product(range(3), range(4)))[1:]


def test_the_search_combines_gains():
    """There are 6**5 candidates, and 25 single changes."""
    best = {"a": 5, "b": 1, "c": 3, "e": 2}
    asked = dict.fromkeys("abcde", 6)

    def cost(picks):
        return math.prod(0.8 if best.get(name) == x else 1.1 for name, x in picks.items())

    assert best in itertools.islice(explore(asked, cost), 40)


def test_each_kind_of_graph_arrives_the_same():
    for graph in graphs("x"):
        assert fingerprint(unpack(pack(graph))) == fingerprint(graph)


def test_a_deep_graph_arrives_and_runs():
    def long_sum(i):
        total = A[i]
        for _ in range(1500):
            total = total + A[i]
        return total

    A = tecc.placeholder((3,))
    B = x = tecc.compute((3,), long_sum)
    for _ in range(400):
        x = tecc.compute((3,), lambda i, x=x: x[i])
    a, b, last, thread = unpack(pack([A, B, x, tecc.thread_axis("threadIdx.y")]))
    assert fingerprint([a, last]) == fingerprint([A, x])
    assert ThreadAxis.kind_of(thread.symbol) == "threadIdx.y"
    assert_same(run(b, {a: numbers(3)}, b), numbers(3) * 1501)
