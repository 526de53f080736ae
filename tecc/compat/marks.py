"""The decorators and fixtures of `tvm.testing`. They need pytest."""

from __future__ import annotations

import inspect
import itertools
import platform
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, Final

import pytest

from tecc.compat.runtime import llvm_version_major
from tecc.compat.targets import device, enabled
from tecc.compat.testing import enabled_targets

_numbers: Final = itertools.count()


class Requirement:
    """A decorator, with or without a call, that skips a test unless something is present."""

    def __init__(self, is_met: bool, what: str) -> None:
        self._mark = pytest.mark.skipif(not is_met, reason=f"needs {what}")

    def __call__(self, function: Any = None, **how: Any) -> Any:
        return self if function is None else self._mark(function)

    def marks(self, **how: Any) -> list[Any]:
        return [self._mark]


def requires(feature: str) -> Requirement:
    if feature == "x86":
        return Requirement(platform.machine() == "x86_64", feature)
    return Requirement(enabled("opencl" if feature == "gpu" else feature), feature)


uses_gpu = slow = Requirement(True, "nothing")


def skip_if_32bit(reason: str) -> Requirement:
    return Requirement(sys.maxsize > 1 << 32, "a 64-bit machine")


def requires_package(*packages: str) -> Requirement:
    return Requirement(all(find_spec(x.partition(".")[0]) for x in packages), ", ".join(packages))


def requires_llvm_minimum_version(major_version: int) -> Requirement:
    return Requirement(llvm_version_major() >= major_version, f"LLVM {major_version}")


def requires_cuda_compute_version(major_version: int, minor_version: int = 0) -> Requirement:
    return Requirement(False, "a CUDA device")


def _cases(function: Any, targets: Sequence[Any], with_device: bool) -> list[Any]:
    cases = []
    for target in targets:
        kind = str(target).split()[0]
        is_on = enabled(target) and kind not in getattr(function, "excluded_targets", ())
        marks = [pytest.mark.skipif(not is_on, reason=f"needs {kind}")]
        if kind in getattr(function, "failing_targets", ()):
            marks.append(pytest.mark.xfail(reason=f"known to fail on {kind}"))
        values = [target, device(target)] if with_device else [target]
        cases.append(pytest.param(*values, marks=marks, id=str(target)))
    return cases


def _usual_targets() -> list[str]:
    return [target for target, _ in enabled_targets()]


def parametrize_targets(*targets: Any) -> Any:
    """Run a test for each target, and give it `target` and, if it asks, `dev` or `ctx`."""

    def decorate(function: Any, chosen: Sequence[Any] = targets) -> Any:
        places = [x for x in inspect.signature(function).parameters if x in ("dev", "ctx")]
        cases = _cases(function, chosen or _usual_targets(), bool(places))
        return pytest.mark.parametrize(["target", *places], cases)(function)

    return decorate(targets[0], ()) if len(targets) == 1 and callable(targets[0]) else decorate


def _noting(attribute: str, targets: Sequence[str]) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        setattr(function, attribute, (*getattr(function, attribute, ()), *targets))
        return function

    return decorate


def exclude_targets(*targets: str) -> Callable[[Any], Any]:
    return _noting("excluded_targets", targets)


def known_failing_targets(*targets: str) -> Callable[[Any], Any]:
    return _noting("failing_targets", targets)


def parameter(*values: Any, ids: Any = None, by_dict: Any = None) -> Any:
    """Return a fixture that takes each value in turn."""
    if by_dict:
        ids, values = list(by_dict), tuple(by_dict.values())
    return pytest.fixture(lambda request: request.param, params=values, ids=ids, scope="session")


def parameters(*value_sets: Sequence[Any], ids: Any = None) -> list[Any]:
    """Return fixtures that go through the rows together. A hidden one picks the row."""
    row = f"tvm_parameters_{next(_numbers)}"
    caller = sys._getframe(1)
    caller.f_globals[row] = parameter(*value_sets, ids=ids)

    def column(position: int) -> Any:
        def value(*instance: Any, **fixtures: Any) -> Any:
            return fixtures[row][position]

        needs = [inspect.Parameter(row, inspect.Parameter.KEYWORD_ONLY)]
        vars(value)["__signature__"] = inspect.Signature(needs)
        return pytest.fixture(staticmethod(value), scope="session")

    return [column(position) for position in range(len(value_sets[0]))]


def fixture(func: Any = None, *, cache_return_value: bool = False) -> Any:
    return pytest.fixture if func is None else pytest.fixture(func)


@pytest.fixture
def dev(target: Any) -> Any:
    return device(target)


def pytest_generate_tests(metafunc: Any) -> None:
    """A test that asks for `target`, and does not say which, gets each."""
    named = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    given = [name for x in named for name in (x.split(",") if isinstance(x, str) else x)]
    is_open = "target" not in map(str.strip, given) and "target" not in metafunc._arg2fixturedefs
    if "target" in metafunc.fixturenames and is_open:
        metafunc.parametrize("target", _cases(metafunc.function, _usual_targets(), False))


def main() -> None:
    """Run the tests of the calling file."""
    file = sys._getframe(1).f_code.co_filename
    sys.exit(pytest.main([file, "-p", "tvm.testing.plugin", *sys.argv[1:]]))
