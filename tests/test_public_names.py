"""What is public stays, so adding a name is a decision: list it in `public_names.txt`."""

from importlib import import_module
from pathlib import Path

import pytest

LISTED = Path(__file__).with_name("public_names.txt").read_text(encoding="utf-8")
NAMES = {module: names for module, *names in map(str.split, LISTED.split("\n\n"))}


@pytest.mark.parametrize("module", NAMES)
def test_a_module_has_exactly_its_public_names(module):
    assert sorted(import_module(module).__all__) == NAMES[module]
    namespace = {}
    exec(f"from {module} import *", namespace)
    assert namespace.keys() >= set(NAMES[module])
