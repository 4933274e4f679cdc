"""CUDA source and the headers that it includes, in the form that a compiler can read."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from gpuiso._base.files import refusal
from gpuiso._images.binaries import ELF_MAGIC, FATBIN_MAGIC
from gpuiso._images.cache import Inputs
from gpuiso._images.text import decode, refuse_nul

_COMMENT = r"//(?:\\\n|[^\n])*|/\*(?s:.*?)(?:\*/|\Z)"
# A number comes first, since its digits may be set apart by apostrophes.
_LITERAL = (
    r"""(?<!\w)\d[\w.']*|R"(?P<delimiter>[^\s()\\]{0,16})\((?s:.*?)(?:\)(?P=delimiter)"|\Z)"""
)
_LITERAL += r"""|"(?:\\(?s:.)|[^"\\\n])*"?|'(?:\\.|[^'\\\n]){1,10}'"""
_GAP = r"(?:[ \t]|\\\n|/\*(?:[^*\n]|\*(?!/))*\*/)*"
_INCLUDE = (
    rf"(?:\#{_GAP}include(?P<next>_next)?\b|__has_include{_GAP}\(){_GAP}"
    r"""(?P<header>"[^"\n]*"|<[^>\n]*>|\w+)"""
)
_END_OF_FILE = "\udcff"  # What NVRTC takes the byte 0xFF for.


def read_code(data: bytes) -> str:
    """Give the text of the source that a user passed, or say why it is none."""
    code = _clean(data)
    bare = re.sub(_COMMENT, " ", code).lstrip()
    if data.startswith((ELF_MAGIC, FATBIN_MAGIC)) or bare.startswith(".version"):
        raise ValueError(
            "the source is already compiled (PTX, a cubin or a fatbin), not CUDA C++; "
            "pass it to tenant.load_kernel(image, entry)"
        )
    if not bare:
        raise refusal("the source is empty")
    refuse_nul(code, "the source")
    return code


def encode(code: str) -> bytes:
    """Give back the bytes of text, whichever encoding its literals were in."""
    return code.encode(errors="surrogateescape")


def _clean(data: bytes) -> str:
    """Take out what editors and web pages leave between tokens. Literals keep their value."""

    def replace(token: re.Match[str]) -> str:
        if token["stray"]:
            return " "
        if (delimiter := token["delimiter"]) is None:
            return token[0].replace(_END_OF_FILE, r"\377")
        return token[0].replace(_END_OF_FILE, rf'){delimiter}" "\377" R"{delimiter}(')

    code = decode(data)
    if code.isascii():
        return code
    code = re.sub(rf"{_COMMENT}|{_LITERAL}|(?P<stray>[\xa0\ufeff])", replace, code)
    return code.replace(_END_OF_FILE, "?")  # Which the compiler refuses, and does not stop at.


def namespaces(code: str) -> list[str]:
    """List the namespaces that code opens, each by its whole name."""
    scopes: list[str | None] = []
    found: dict[str, None] = {}
    tokens = rf"{_COMMENT}|{_LITERAL}|\bnamespace\s+(?P<name>[\w:]+)\s*\{{|[{{}}]"
    for token in re.finditer(tokens, code):
        if token["name"] or token[0] == "{":
            scopes.append(token["name"])
            if token["name"]:
                found["::".join(filter(None, scopes))] = None
        elif token[0] == "}":
            del scopes[-1:]
    return list(found)


class Program:
    """A source, and every header that it could include, whichever way its conditions go.

    NVRTC does not say which files it read, and cannot read all that nvcc can.
    """

    def __init__(
        self, path: str, code: str, folders: Sequence[str], installed: Sequence[str], inputs: Inputs
    ) -> None:
        self.path = path
        self.computed_includes = False  # Whether a macro names a header, which is then unknown.
        self._folders, self._inputs = [*folders, *installed], inputs
        self._installed = {os.path.realpath(folder) for folder in installed}
        self._by_identity: dict[str, str] = {}
        self._unread: list[tuple[str, bytes]] = []
        self._headers: dict[str, str] = {}
        self._any_cleaned = False
        self.as_written = code
        self.resolved = self._resolve(code, path)

    def pre_include(self, name: str) -> str:
        """Add a header that an option names, and give its path if it was found."""
        return self._find(name, "") or name

    def read_headers(self) -> dict[str, str]:
        """Give the text of every header by its path; or none, if all can be read as they are."""
        while self._unread:
            path, data = self._unread.pop()
            code = _clean(data)
            as_it_is = encode(code).strip() == data.replace(b"\r\n", b"\n").strip()
            self._any_cleaned |= not as_it_is
            self._headers[path] = self._resolve(code, path).replace("\0", " ")
        return self._headers if self._any_cleaned else {}

    def _resolve(self, code: str, path: str) -> str:
        """Give the code with each header of the user's named by its path."""

        def replace(token: re.Match[str]) -> str:
            if not (header := token["header"]):
                return token[0]
            if token["next"] or header[0] not in '"<':
                self.computed_includes = True
                return token[0]
            found = self._find(header[1:-1], os.path.dirname(path) if header[0] == '"' else None)
            if not found or set(found) & set('"\\\n'):
                return token[0]
            return f'{token[0].removesuffix(header)}"{found}"'

        if "__TIME" in code or "__DATE__" in code:
            self._inputs.all_known = False
        return re.sub(f"{_COMMENT}|{_LITERAL}|{_INCLUDE}", replace, code)

    def _find(self, name: str, beside: str | None) -> str | None:
        for folder in self._folders if beside is None else [beside, *self._folders]:
            path = os.path.join(folder, name)
            if folder != beside and os.path.realpath(folder) in self._installed:
                if self._inputs.note(path):
                    return None
            elif (data := self._inputs.read(path)) is not None:
                identity = os.path.realpath(path)  # One name for a file, for `#pragma once`.
                if identity not in self._by_identity:
                    self._by_identity[identity] = os.path.join(os.getcwd(), path)
                    self._unread.append((self._by_identity[identity], data))
                    self._inputs.relative |= not os.path.isabs(path)
                return self._by_identity[identity]
        return None
