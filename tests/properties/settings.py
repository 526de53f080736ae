"""How many cases the property tests draw. By default they are few, and the same in every run.

TECC_CASES=20000 asks for that many from each test, and TECC_SEED=7 for another set of them.
"""

import os

import hypothesis


def seeded(cases, **options):
    """Decorate a hypothesis test that draws `cases` cases in the quick mode."""
    settings = hypothesis.settings(
        max_examples=int(os.environ.get("TECC_CASES", cases)),
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        **options,
    )
    return lambda test: hypothesis.seed(int(os.environ.get("TECC_SEED", 0)))(settings(test))
