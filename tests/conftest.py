import pytest

from tecc.lowering import pipeline

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True, scope="session")
def verify_every_pass():
    pipeline.observers.append(pipeline.verify_after)
    yield
    pipeline.observers.remove(pipeline.verify_after)


@pytest.fixture(params=["llvm", "opencl"])
def target(request):
    return request.param
