"""Turns the bytes of PTX or of source code into text."""

from __future__ import annotations

import json

from gpuiso._base.files import refusal


def decode(data: bytes) -> str:
    """Give the text with plain line ends and no padding. Bytes that are no UTF-8 stay escaped."""
    encoding = json.detect_encoding(data)  # Like JSON, code starts with a mark or with ASCII.
    text = data.decode(encoding, "surrogateescape" if "utf-8" in encoding else "replace")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.rstrip("\0\x1a\xa0\ufeff \t\n") + "\n"


def refuse_nul(text: str, what: str) -> None:
    """Raise if a compiler would take part of `text` for all of it."""
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise refusal(f"{what} has a NUL byte in line {line}, with more text after it")
