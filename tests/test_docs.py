"""The README and the manual stay true: their examples run, and their links and lists are whole."""

import re
from pathlib import Path

import pytest

import tecc
from tecc.lowering.pipeline import LOWERING

ROOT = Path(__file__).resolve().parents[1]
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.M | re.S)
FENCED = re.compile(r"^```.*?^```$", re.M | re.S)


def name_with_target(page):
    """The race check picks its tests by the word "opencl" in their ids."""
    uses_opencl = any("opencl" in code for code, _ in EXAMPLE.findall(PAGES[page]))
    return f"{page.stem}-{'opencl' if uses_opencl else 'llvm'}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", PAGES[page]), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page, text in PAGES.items() if "```python" in text], ids=name_with_target
)
def test_examples_run_and_print_what_the_page_shows(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = PAGES[page], {}
    examples = list(EXAMPLE.finditer(text))
    assert len(examples) == text.count("```python")
    for example in examples:
        code, shown = example.groups(default="")
        # The blank lines make a traceback point at the line in the page.
        line = text.count("\n", 0, example.start(1))
        exec(compile("\n" * line + code, str(page), "exec"), namespace)
        assert capsys.readouterr().out == shown, f"{page.name}:{line}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCED.sub("", PAGES[page])):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_manual_mentions_every_public_name():
    quoted = " ".join(re.findall(r"`([^`\n]+)`", "\n".join(PAGES.values())))
    assert set(tecc.__all__) - set(re.findall(r"\w+", quoted)) == set()


def test_the_table_of_passes_is_the_pipeline():
    section = PAGES[ROOT / "docs" / "internals.md"].split("\n## Passes\n")[1].split("\n## ")[0]
    assert re.findall(r"^\| `(\w+)`", section, re.M) == [step.run.__name__ for step in LOWERING]
