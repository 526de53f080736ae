"""Random programs: a graph, a schedule and a target."""

from tests.properties.graphs import Graph
from tests.properties.schedules import Scheduler
from tests.properties.script import Script


def random_program(rng, targets):
    script = Script(rng)
    target = script.pick(targets)
    try:
        graph = Graph(script, is_gpu=target == "opencl")
        Scheduler(script, graph).write()
    except Exception:
        if not script.has_failed:
            raise
        # The last line raises again when the program is run, and is judged then.
        return script
    script.lines.append(graph.comparison(target))
    return script
