"""CUDA source and the headers that it includes, in the form that a compiler can read."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence

from gpuiso._base.files import refusal
from gpuiso._images.binaries import ELF_MAGIC, FATBIN_MAGIC
from gpuiso._images.cache import Inputs
from gpuiso._images.options import Option, values_of
from gpuiso._images.text import decode, refuse_nul

_COMMENT = r"//(?:\\\n|[^\n])*|/\*(?s:.*?)(?:\*/|\Z)"
# A number comes first, since its digits may be set apart by apostrophes.
_LITERAL = (
    r"(?<!\w)\d[\w.']*"
    r"""|\b(?:u8|[uUL])?R"(?P<delimiter>[^\s()\\]{0,16})\((?s:.*?)(?:\)(?P=delimiter)"|\Z)"""
    r"""|"(?:\\(?s:.)|[^"\\\n])*"?|'(?:\\.|[^'\\\n]){1,10}'"""
)
_GAP = r"(?:[ \t]|\\\n|/\*(?:[^*]|\*(?!/))*\*/)*"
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


def is_as_saved(code: str, data: bytes) -> bool:
    """Tell whether a compiler can have a file in place of its cleaned text."""
    return encode(code).strip() == data.replace(b"\r\n", b"\n").strip()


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


def qualified(wanted: Collection[str], code: str) -> dict[str, set[str]]:
    """Give each name with the namespaces in which code mentions it, outside any function."""
    scopes: list[str | None] = []  # None within a function or a class.
    found: dict[str, set[str]] = {name: set() for name in wanted}
    opening = r"""\bnamespace\s*(?P<name>[\w:]*)\s*\{|\bextern\s*"C"\s*\{"""
    for token in re.finditer(rf"{_COMMENT}|(?P<open>{opening})|{_LITERAL}|\w+|[{{}}]", code):
        if token["open"] or token[0] == "{":
            scopes.append(token["name"] or "" if token["open"] else None)
        elif token[0] == "}":
            del scopes[-1:]
        elif token[0] in found and None not in scopes:
            found[token[0]].add("::".join(filter(None, [*scopes, token[0]])))
    return {name: places or {name} for name, places in found.items()}


class Program:
    """A source, and every header that it could include, whichever way its conditions go.

    NVRTC does not say which files it read, and cannot read all that nvcc can.
    """

    def __init__(
        self,
        path: str,
        code: str,
        options: Sequence[Option],
        installed: Sequence[str],
        inputs: Inputs,
    ) -> None:
        self.path, self.code, self._inputs = path, code, inputs
        self.computed_includes = False  # Whether a macro names a header, which is then unknown.
        self._folders, self._installed = values_of(options, "include-path"), installed
        self._looks_beside = all(option.name != "no-source-include" for option in options)
        self._by_identity: dict[str, str] = {}
        self._unread: list[tuple[str, bytes]] = []
        self._needs_places = False  # Whether an #include_next depends on where its file was found.
        self._headers: dict[str, str] = {}
        self.pre_includes = [
            self._find(name, [""]) or name for name in values_of(options, "pre-include")
        ]
        self._resolved = self._resolve(code, path)
        self._any_cleaned = False
        while self._unread:
            header, data = self._unread.pop()
            text = _clean(data)
            self._any_cleaned |= not is_as_saved(text, data)
            self._headers[header] = self._resolve(text, header).replace("\0", " ")
        self.text = "\n".join([*self._headers.values(), code])
        stamped = re.search("__(?:DATE|TIME)", self.text + "".join(each.text for each in options))
        inputs.all_known &= not (stamped or self.computed_includes or self._needs_places)

    def in_memory(self) -> tuple[str, dict[str, str]]:
        """Give the source, and the headers by their paths unless all can be read as they are."""
        if self._any_cleaned and not self._needs_places:
            return self._resolved, self._headers
        return self.code, {}

    def elsewhere(self) -> str:
        """Give the source in a form that finds the headers beside it from another folder."""
        return self._resolve(self.code, self.path, only_beside=True)

    def _resolve(self, code: str, path: str, *, only_beside: bool = False) -> str:
        """Give the code with each header of the user's named by its path."""

        def replace(token: re.Match[str]) -> str:
            if not (header := token["header"]):
                return token[0]
            if header[0] not in '"<':
                self.computed_includes = True
                return token[0]
            self._needs_places |= bool(token["next"])
            beside = [os.path.dirname(path)] * (header[0] == '"' and self._looks_beside)
            found = self._find(header[1:-1], beside, only_beside)
            if not found or set(found) & set('"\\\n'):
                return token[0]
            return f'{token[0].removesuffix(header)}"{found}"'

        return re.sub(f"{_COMMENT}|{_LITERAL}|{_INCLUDE}", replace, code)

    def _find(self, name: str, beside: list[str], only_beside: bool = False) -> str | None:
        for folder in beside if only_beside else [*beside, *self._folders]:
            path = os.path.join(folder, name)
            if (data := self._inputs.read(path)) is not None:
                if not os.path.isabs(path):
                    path, self._inputs.relative = os.path.join(os.getcwd(), path), True
                # One name for a file, for `#pragma once`; but a link has neighbours of its own.
                parent, base = os.path.split(path)
                identity = os.path.join(os.path.realpath(parent), base)
                if identity not in self._by_identity:
                    self._by_identity[identity] = path
                    self._unread.append((path, data))
                return self._by_identity[identity]
        for folder in () if only_beside else self._installed:
            if self._inputs.note(os.path.join(folder, name)):
                break
        return None
