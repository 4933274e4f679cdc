"""Splits PTX into functions and statements, in linear time, and refuses nothing.

Each part knows its place in the text, so a pass edits the original and loses none of it. A body is
split only when a pass asks. Patterns are strings, which `re` compiles on first use.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

NAME = r"[A-Za-z_$%][\w$]*"

_COMMENT_OR_STRING = r'//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|"[^"\n]*"?'
_HEADER = rf"""(?x) \s* (?: \( (?P<results>[^()]*) \) \s* )? (?P<name>{NAME}) \s*
    (?: \( (?P<params>[^()]*) \) )? (?P<directives> (?: \.pragma\s*; | [^;{{] )* ) (?P<body>\{{)?"""
_STATEMENT = r"""(?x)
      (?P<boundary> [{}] | [\w$%]+ (?= \s* : (?!:) ) ) (?: (?<![{}]) \s* : )?
    | (?P<unended> \.(?:loc|file|version|address_size|target|section) ) \b
      (?P<fields> (?: (?<=get) \s* \w+ (?: \s* , \s* \w+ )* | (?<=tion) \s* \.\w+ \s* \{ [^}]* \}
        | [\s\d]* (?: (?<=\d) \.\d+ )? (?: , [^\n]* )? ) )
    | (?: @ (?P<guard> [\s!]* [\w$%]+ ) \s+ )?
      (?P<opcode> [\w$%.:]+ (?: [ \t]+ \.[\w.:]+ )* | [^\s;] ) \s*
      (?P<target> \{ [^;}]* | \( [^;)]* | [\w$%|\s]* ) (?P<sources> [^;]* ) ;?"""


class Statement(NamedTuple):
    """An instruction, a directive, a label or a brace."""

    opcode: str  # With its qualifiers. ":" for a label, which is then the target.
    guard: str | None
    target: str  # The first operand, unless that is an address, and without a closing bracket.
    sources: str  # All that follows the target.
    start: int
    end: int


class Function:
    """A kernel or a device function, defined or only declared."""

    def __init__(self, code: str, is_kernel: bool, start: int, header: re.Match[str]) -> None:
        self._code, self.header, self.is_kernel, self.start = code, header, is_kernel, start
        self.name: str = header["name"]
        self.is_defined = header["body"] is not None

    @cached_property
    def end(self) -> int:
        """Where its closing brace or its semicolon stands; failing that, the next function."""
        depth = int(self.is_defined)
        braces = re.compile(r"[{}]").finditer(self._code, self.header.end(), self.header.endpos)
        for brace in braces if depth else ():
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                return brace.start()
        return self.header.endpos if depth else self.header.end()

    @property
    def body(self) -> str:
        """The code between its braces."""
        return self._code[self.header.end() : self.end]

    def statements(self) -> list[Statement]:
        """Splits its body."""
        return list(_statements(self._code, self.header.end(), self.end))


class Module:
    """ASCII PTX. `code` is `text` with blanks for its comments and strings."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.code = code = re.sub(_COMMENT_OR_STRING, _blanked, text)
        self.functions: list[Function] = []
        read_header = re.compile(_HEADER).match
        # Functions do not nest, so none runs past the next: no need to trust the braces.
        for found, following in pairwise(chain(re.finditer(r"\.(entry|func)\b", code), [None])):
            end = following.start() if following else len(code)
            if found and (header := read_header(code, found.end(), end)):
                self.functions.append(Function(code, found[1] == "entry", found.start(), header))

    @property
    def version(self) -> tuple[int, int] | None:
        """What the directive that all PTX starts with says, or None if there is none."""
        found = re.search(r"\.version(?<!\w\.version)\s+(\d{1,9})\.?(\d{0,9})", self.code)
        return (int(found[1]), int(found[2] or 0)) if found else None

    def statements(self) -> Iterator[Statement]:
        """Splits what lies outside the functions. A function's linkage is a statement here."""
        start = 0
        for function in self.functions:
            yield from _statements(self.code, start, function.start)
            start = function.end + self.code.startswith(("}", ";"), function.end)
        yield from _statements(self.code, start, len(self.code))

    def line_at(self, position: int) -> int:
        """Counts from 1."""
        return bisect_left(self._line_ends, position) + 1

    @cached_property
    def _line_ends(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self.text)]


class Edits:
    """Changes to a text. Insertions at one place keep their order, before any replacement there."""

    def __init__(self) -> None:
        self._edits: list[tuple[int, int, str]] = []

    def insert(self, position: int, text: str) -> None:
        """Puts `text` before the character at `position`."""
        self._edits.append((position, position, text))

    def replace(self, start: int, end: int, text: str) -> None:
        """Ranges must not overlap."""
        self._edits.append((start, end, text))

    def extend(self, other: Edits) -> None:
        """Takes on another's changes."""
        self._edits += other._edits

    def apply(self, text: str) -> str:
        """Gives the changed text."""
        parts: list[str] = []
        done = 0
        for start, end, new in sorted(self._edits, key=lambda edit: edit[:2]):
            assert start >= done, "edits overlap"
            parts += text[done:start], new
            done = end
        return "".join([*parts, text[done:]])


def _blanked(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _statements(code: str, start: int, end: int) -> Iterator[Statement]:
    for found in re.compile(_STATEMENT).finditer(code, start, end):
        boundary, unended, fields, guard, opcode, target, sources = found.groups()
        if boundary in ("{", "}"):
            opcode, target, sources = boundary, "", ""
        elif boundary:
            opcode, target, sources = ":", boundary, ""
        elif unended:
            opcode, target, sources = unended, "", fields
        yield Statement(opcode, guard, target, sources, found.start(), found.end())


def read_integer(text: str) -> int:
    """Give the value of an integer as PTX writes it, or raise ValueError."""
    digits = text.removesuffix("U")
    return int(digits, 8 if digits.isdigit() and digits.startswith("0") else 0)
