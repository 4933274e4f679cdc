"""Takes in images and source code as people hold and save them."""

from __future__ import annotations

import os
from typing import TypeAlias

from gpuiso._base.sizes import format_size
from gpuiso.errors import CompileError

Source: TypeAlias = "str | bytes | bytearray | memoryview | os.PathLike[str] | os.PathLike[bytes]"

MAX_IMAGE_BYTES = 256 << 20

_CHUNK_BYTES = 1 << 20
_LONGEST_PATH = 4096
_SUFFIXES = (".ptx", ".cubin", ".fatbin", ".cu", ".cuh", ".cpp", ".txt", ".bin")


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
    looks_like_one = name.lower().endswith(_SUFFIXES) and not set(name) & set(";{}")
    if "\n" not in name and (looks_like_one or os.path.isfile(name)):
        raise ValueError(
            f"{what} is the file name {name!r}, but a string is taken as the code itself; "
            f"pass pathlib.Path({name!r}) to read the file"
        )
