"""Highlights code for the page. Each distinct line is highlighted and stored once."""

from __future__ import annotations

import base64
import difflib
import gzip
import json
from collections.abc import Callable
from typing import Final

from markupsafe import escape
from pygments.lexer import Lexer, RegexLexer
from pygments.lexers.asm import GasLexer, LlvmLexer
from pygments.lexers.c_cpp import CLexer
from pygments.lexers.python import PythonLexer
from pygments.token import STANDARD_TYPES, Comment, Keyword, Number, Text, _TokenType


class _BytecodeLexer(RegexLexer):
    tokens = {  # noqa: RUF012
        "root": [
            (";.*", Comment),
            (r"\b[A-Z_]+\b", Keyword),
            (r"-?\b\d+", Number),
            (r"\w+|.", Text),
        ]
    }


_LEXERS: Final[dict[str, Callable[..., Lexer]]] = {
    "python": PythonLexer,
    "llvm": LlvmLexer,
    "asm": GasLexer,
    "c": CLexer,
    "bytecode": _BytecodeLexer,
}
_MOST_HIGHLIGHTED: Final = 2000
"""The lines of one listing. The rest stay plain, which keeps a long host program quick."""
SAME, ADDED, REMOVED = 0, 1, 2


class Listings:
    """A listing has a number for each line: 3 times its place in `lines`, plus its mark."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.listings: list[list[int]] = []
        self._places: dict[tuple[str, str], int] = {}
        self._lexers = {name: make() for name, make in _LEXERS.items()}

    def add(self, text: str, language: str) -> int:
        return self._add([(SAME, line) for line in text.splitlines()], language)

    def add_changes(self, before: str, after: str, language: str) -> int:
        old, new = before.splitlines(), after.splitlines()
        marked: list[tuple[int, str]] = []
        for tag, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes():
            marked += [(REMOVED, line) for line in old[a:b] if tag != "equal"]
            marked += [(SAME if tag == "equal" else ADDED, line) for line in new[c:d]]
        return self._add(marked, language)

    def _add(self, marked: list[tuple[int, str]], language: str) -> int:
        numbers = [
            3 * self._place(line, language if position < _MOST_HIGHLIGHTED else "") + mark
            for position, (mark, line) in enumerate(marked)
        ]
        self.listings.append(numbers)
        return len(self.listings) - 1

    def _place(self, line: str, language: str) -> int:
        if (line, language) not in self._places:
            self._places[line, language] = len(self.lines)
            self.lines.append(self.highlighted(line, language))
        return self._places[line, language]

    def highlighted(self, line: str, language: str) -> str:
        if not language:
            return str(escape(line))
        tokens = self._lexers[language].get_tokens(line)
        return "".join(_span(kind, text) for kind, text in tokens).replace("\n", "")

    def packed(self) -> str:
        content = json.dumps([self.lines, self.listings], separators=(",", ":")).encode()
        return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()


def _span(kind: _TokenType, text: str) -> str:
    style = "" if text.isspace() else STANDARD_TYPES.get(kind, "")
    is_plain = style in ("", "n", "p", "err")
    return str(escape(text)) if is_plain else f'<span class="{style}">{escape(text)}</span>'
