"""Kernel parameter lists, and what else an image says of a kernel."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

MAX_PARAM_BYTES = 32764  # No device takes more.


class Param(NamedTuple):
    """One parameter of a kernel: its `size` and its `offset` in the list are in bytes.

    `kind` says what an argument may be:

    - "float": any real number.
    - "int": an integer that fits.
    - "pointer": a Buffer, a device array or None.
    - "int_or_pointer": 64 bits that could be either, so an integer or what a pointer takes.
    - "bytes": a Struct, or a numpy scalar, ctypes value or bytes of exactly that size.
    - "untyped": the image does not say, so a Buffer or a numpy scalar of that size.
    """

    name: str
    kind: str
    size: int
    offset: int


class CppType(NamedTuple):
    """A parameter's or a variable's type. Of a pointer, it describes what that points to."""

    text: str
    element: str | None = None  # A dtype's name, or "char"; None for void and for structs.
    lanes: int = 0  # How many elements a vector has.
    pointer: bool = False
    const: bool = False
    shape: tuple[int, ...] = ()  # Of an array.


class Entry(NamedTuple):
    """What an image says of one kernel. Without its PTX, `params` is None."""

    params: tuple[Param, ...] | None = None
    required_block: tuple[int, int, int] | None = None
    max_threads: int | None = None
    syncs_grid: bool = False
    awaits_previous_grid: bool = False
    cpp_name: str | None = None
    cpp_types: tuple[CppType, ...] | None = None


class ParamType(NamedTuple):
    """A parameter that has yet to be given its place."""

    kind: str
    size: int
    alignment: int


def lay_out(declarations: Iterable[tuple[str, ParamType]]) -> tuple[Param, ...]:
    """Place named parameters one after another, each at its alignment."""
    params = []
    end = 0
    for name, (kind, size, alignment) in declarations:
        offset = end + -end % alignment
        params.append(Param(name, kind, size, offset))
        end = offset + size
    return tuple(params)


def param_bytes(params: Sequence[Param]) -> int:
    """Give the size of a whole parameter list."""
    return params[-1].offset + params[-1].size if params else 0
