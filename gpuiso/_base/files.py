"""Takes in images and source code as people hold and save them."""

from __future__ import annotations

import codecs
import os
import re
from typing import TypeAlias

from gpuiso._base.sizes import format_size
from gpuiso.errors import CompileError

Source: TypeAlias = "str | bytes | bytearray | memoryview | os.PathLike[str] | os.PathLike[bytes]"

MAX_IMAGE_BYTES = 256 << 20

_CHUNK_BYTES = 1 << 20
_LONGEST_PATH = 4096
_FILE_NAME = r"(?i)[^\n;{}]*\.(?:ptx|cubin|fatbin|cu|cuh|cpp|txt|bin)"
# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")


def refusal(reason: str) -> CompileError:
    """Make the error for input that no compiler gets to see; the reason is its log too."""
    return CompileError(reason, log=reason)


def read_source(source: Source, what: str) -> bytes:
    """Give a private copy of the bytes in a string, a buffer or a file, within the size limit."""
    if isinstance(source, os.PathLike):
        return _read_file(source, what)
    if isinstance(source, str):
        _check_size(len(source), what)
        data = source.encode("utf-8", "replace")
        _check_size(len(data), what)
    else:
        try:
            view = memoryview(source)
        except TypeError:
            raise TypeError(
                f"{what} must be a str, bytes or a pathlib.Path, not {type(source).__name__}"
            ) from None
        with view:
            _check_size(view.nbytes, what)
            data = source if type(source) is bytes else view.tobytes()
    _refuse_file_name(data, what)
    return data


def to_utf8(data: bytes) -> bytes:
    """Undo what editors do to text: wide encodings, marks, line ends and trailing padding.

    Bytes in a legacy encoding pass through. They can only be in comments and strings.
    """
    for encoding in _WIDE_ENCODINGS:
        # Code starts with a byte-order mark or with ASCII, which shows the width as well.
        start = data[:8].decode(encoding, "replace")
        if re.match(r"\ufeff|[\t-\r -~]{2}", start):
            data = data.decode(encoding, "replace").encode()
            break
    data = data.replace(codecs.BOM_UTF8, b"").replace(b"\r\r\n", b"\n")
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = data.replace("\xa0".encode(), b" ")  # Text pasted from a web page.
    return data.rstrip(b"\0\x1a \t\n") + b"\n"


def refuse_nul(text: bytes, what: str) -> None:
    """Raise if a compiler would take part of `text` for all of it."""
    if (position := text.find(b"\0")) >= 0:
        line = text.count(b"\n", 0, position) + 1
        raise refusal(f"{what} has a NUL byte in line {line}, with more text after it")


def _read_file(path: os.PathLike[str] | os.PathLike[bytes], what: str) -> bytes:
    with open(path, "rb") as file:
        _check_size(os.fstat(file.fileno()).st_size, what)
        data = bytearray()
        while chunk := file.read(_CHUNK_BYTES):  # A pipe tells no size beforehand.
            data += chunk
            _check_size(len(data), what)
    return bytes(data)


def _check_size(size: int, what: str) -> None:
    if size > MAX_IMAGE_BYTES:
        raise refusal(
            f"{what} is too large: it has at least {format_size(size)}, "
            f"and the limit is {format_size(MAX_IMAGE_BYTES)}"
        )


def _refuse_file_name(data: bytes, what: str) -> None:
    if len(data) > _LONGEST_PATH or b"\0" in data:
        return
    name = os.fsdecode(data).strip()
    if re.fullmatch(_FILE_NAME, name) or ("\n" not in name and os.path.isfile(name)):
        raise ValueError(
            f"{what} is the file name {name!r}, but a string is taken as the code itself; "
            f"pass pathlib.Path({name!r}) to read the file"
        )
