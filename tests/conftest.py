import pytest

from tecc.lowering import pipeline

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True, scope="session")
def verify_every_pass():
    pipeline.observers.append(pipeline.verify_after)
    yield
    pipeline.observers.remove(pipeline.verify_after)


@pytest.fixture(autouse=True)
def tuning_file(tmp_path_factory, monkeypatch):
    """No test sees the user's tuning results, or those of another test."""
    path = tmp_path_factory.getbasetemp() / "tuned.jsonl"
    monkeypatch.setenv("TECC_TUNING_FILE", str(path))
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """No test sees the user's disk cache, or that of another test."""
    folder = tmp_path.with_name(f"{tmp_path.name}-cache")
    monkeypatch.setenv("TECC_CACHE_DIR", str(folder))
    monkeypatch.delenv("TECC_CACHE_MB", raising=False)
    return folder


@pytest.fixture(params=["llvm", "opencl"])
def target(request):
    return request.param
