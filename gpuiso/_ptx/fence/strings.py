"""Reads the strings that kernels give to printf and assert."""

from __future__ import annotations

import re
from functools import lru_cache

from gpuiso._ptx.declarations import Declared
from gpuiso._ptx.fence.values import Value
from gpuiso._ptx.scopes import Symbol

_CONVERSION = re.compile(
    r"%(?:%|[-+ #0]*(\*?)\d*(?:\.(\*?)\d*)?(?:h{1,2}|(l{1,2}|[jzt]))?(?:[diouxXc]|([aAeEfFgGp])))?"
)


def text_at(value: Value) -> str | None:
    """The text that a module's variable starts with, if this is its address."""
    variable = value.root
    declared = variable.declared if isinstance(variable, Symbol) else None
    if declared is None or declared.bits != 8 or value.range[:2] != (0, 0):
        return None
    return _text_of(declared)


@lru_cache(maxsize=64)
def _text_of(declared: Declared) -> str | None:
    if not re.fullmatch(r"\s*\{[\d\s,]*\}\s*", declared.initializer):
        return None
    items = re.findall(r"\d+", declared.initializer)
    if not all(re.fullmatch(r"0|[1-9]\d?|1\d\d|2[0-4]\d|25[0-5]", each) for each in items):
        return None
    text, end, _ = (bytes(map(int, items)) + b"\0")[: declared.size].partition(b"\0")
    return text.decode(errors="replace") if end else None


def bytes_printed(format_text: str) -> int | None:
    """How much of its values printf reads. None if it follows a pointer, or that is not clear."""
    size = 0
    for conversion in _CONVERSION.finditer(format_text):
        if conversion[0] == "%":
            return None
        if conversion[0] != "%%":
            size += 4 * (bool(conversion[1]) + bool(conversion[2]))
            size = size + -size % 8 + 8 if conversion[3] or conversion[4] else size + 4
    return size
