import pytest

from tecc.lowering import pipeline


@pytest.fixture(autouse=True, scope="session")
def verify_every_pass():
    pipeline.observers.append(pipeline.verify_after)
    yield
    pipeline.observers.remove(pipeline.verify_after)
