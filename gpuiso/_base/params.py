"""Kernel parameter lists, and the `signature=` argument that spells one out."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

MAX_PARAM_BYTES = 32764  # No device takes more.


class Param(NamedTuple):
    """One parameter of a kernel: its `size` and its `offset` in the list are in bytes.

    `kind` says what an argument may be:

    - "float": any real number.
    - "int": an integer that fits.
    - "pointer": a Buffer or None.
    - "int_or_pointer": 64 bits that could be either, so an integer, a Buffer or None.
    - "bytes": a Struct, or a numpy scalar, ctypes value or bytes of exactly that size.
    - "untyped": the image does not say, so a Buffer or a numpy scalar of that size.
    """

    name: str
    kind: str
    size: int
    offset: int


class Entry(NamedTuple):
    """What an image says of one kernel. `params` is None where it gives no types."""

    params: tuple[Param, ...] | None = None
    required_block: tuple[int, int, int] | None = None
    max_threads: int | None = None


class ParamType(NamedTuple):
    """A parameter that has yet to be given its place."""

    kind: str
    size: int
    alignment: int


_POINTER = ParamType("pointer", 8, 8)
_QUALIFIERS = r"\b(?:const|volatile|(?:__)?restrict(?:__)?|__grid_constant__)\b|\b(?:cuda::)?std::"
# "float* x", "float x[]", or Triton's "*fp32".
_POINTER_DECLARATION = r"[\w\s:]+\*[\s*]*(?P<name>\w*)|[\w\s:]+\s(?P<array>\w+)\[\w*\]|\*\w+"
_C_TYPE_WORDS = {"signed", "unsigned", "bool", "char", "short", "int", "long", "float", "double"}
_COMPONENT_SIZES = {
    "char": 1,
    "short": 2,
    "int": 4,
    "long": 8,
    "longlong": 8,
    "float": 4,
    "double": 8,
}
_NAMED_TYPES = {
    name: (kind, size)
    for kind, size, names in [
        ("float", 4, "float float32"),
        ("float", 8, "double float64"),
        ("int", 1, "bool int8 uint8 int8_t uint8_t"),
        ("int", 2, "int16 uint16 int16_t uint16_t"),
        ("int", 4, "int32 uint32 int32_t uint32_t uint"),
        ("int", 8, "int64 uint64 int64_t uint64_t size_t ssize_t ptrdiff_t intptr_t uintptr_t"),
        ("pointer", 8, "pointer Buffer CUdeviceptr"),
        ("bytes", 2, "half __half float16 nv_bfloat16 __nv_bfloat16 bfloat16"),
        ("bytes", 4, "half2 __half2 nv_bfloat162 __nv_bfloat162"),
        ("bytes", 8, "complex64 cuComplex cuFloatComplex"),
        ("bytes", 16, "complex128 cuDoubleComplex"),
    ]
    for name in names.split()
}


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


def parse_signature(signature: object, buffer_type: type = ctypes.c_void_p) -> tuple[Param, ...]:
    """Read `signature=`: C declarations in one string, or a sequence with an item a parameter.

    An item is a C declaration, a numpy dtype or scalar type, a ctypes type, a Param, or
    `buffer_type` for a pointer.
    """
    if isinstance(signature, str):
        items: Sequence[object] = _split_declarations(signature)
    elif isinstance(signature, Sequence) and not isinstance(signature, (bytes, bytearray)):
        items = signature
    else:
        raise TypeError(
            "signature must be a string such as 'const float*, int' or a sequence of types, "
            f"not {type(signature).__name__}"
        )
    items = ["pointer" if item is buffer_type else item for item in items]
    params = lay_out(_declare(item, index) for index, item in enumerate(items))
    if param_bytes(params) > MAX_PARAM_BYTES:
        raise ValueError(
            f"signature describes {param_bytes(params)} bytes of parameters; "
            f"the limit is {MAX_PARAM_BYTES}"
        )
    return params


def check_signature(declared: Sequence[Param], found: Sequence[Param], entry: str) -> None:
    """Raise ValueError unless a signature fits what the PTX or the driver says of `entry`."""
    if len(declared) != len(found):
        sizes = ", ".join(str(param.size) for param in found)
        raise ValueError(
            f"signature lists {len(declared)} parameter(s), but kernel {entry!r} has {len(found)}"
            + (f", of {sizes} bytes" if found else "")
        )
    for index, (ours, theirs) in enumerate(zip(declared, found, strict=True)):
        kinds = {ours.kind, theirs.kind}
        mixes_up_floats = "float" in kinds and kinds & {"int", "pointer", "int_or_pointer"}
        if ours.size != theirs.size or mixes_up_floats:
            raise ValueError(
                f"signature gives parameter {index} of kernel {entry!r} as {ours.kind} of "
                f"{ours.size} bytes, but the kernel has {theirs.kind} of {theirs.size} bytes"
            )


def _split_declarations(text: str) -> list[str]:
    text = text.strip()
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1].strip()
    if text in ("", "void"):
        return []
    declarations = []
    start = depth = 0
    for mark in re.finditer(r"[<>,]", text):  # A template's commas separate nothing.
        depth += (mark[0] == "<") - (mark[0] == ">")
        if mark[0] == "," and depth == 0:
            declarations.append(text[start : mark.start()])
            start = mark.end()
    if depth:
        raise ValueError("signature has unbalanced angle brackets")
    return [*declarations, text[start:]]


def _declare(item: object, index: int) -> tuple[str, ParamType]:
    subject = f"parameter {index} of signature"
    if isinstance(item, str):
        name, param_type = _parse_declaration(item, subject)
    elif isinstance(item, Param):
        name, param_type = item.name, _copy_type(item, subject)
    else:
        name, param_type = "", _python_type(item, subject)
    return name or f"param_{index}", param_type


def _copy_type(param: Param, subject: str) -> ParamType:
    sizes = {"float": (4, 8), "int": (1, 2, 4, 8), "pointer": (8,), "int_or_pointer": (8,)}
    any_size = range(1, MAX_PARAM_BYTES + 1) if param.kind in ("bytes", "untyped") else ()
    if param.size not in sizes.get(param.kind, any_size):
        raise ValueError(f"{subject} has no valid kind and size: {param!r}")
    bits = param.size | param.offset | 16
    return ParamType(param.kind, param.size, bits & -bits)


def _parse_declaration(text: str, subject: str) -> tuple[str, ParamType]:
    """Read a C declaration, whose name is optional."""
    bare = re.sub(_QUALIFIERS, " ", text).strip()
    outside_template = "T " + bare.rpartition(">")[2] if ">" in bare else bare
    if pointer := re.fullmatch(_POINTER_DECLARATION, outside_template):
        name = pointer["name"] or pointer["array"] or ""
        if not name or _is_name(name):
            return name, _POINTER
    elif param_type := _c_type(words := bare.split()):
        return "", param_type
    elif (param_type := _c_type(words[:-1])) and _is_name(words[-1]):
        return words[-1], param_type
    raise ValueError(
        f"{subject}, {text.strip()!r}, is not a known type. Use a C type such as 'int', 'float' "
        "or 'float*'; for a struct, pass signature as a list that holds its numpy dtype"
    )


def _is_name(word: str) -> bool:
    """Tell "int n" from "int float", where a comma is missing, and from "long double"."""
    return word.isidentifier() and word not in _C_TYPE_WORDS


def _c_type(words: list[str]) -> ParamType | None:
    integer = " ".join(word for word in words if word not in ("signed", "unsigned"))
    if words and re.fullmatch(r"|char|int|(short|long|long long)( int)?", integer):
        size = _COMPONENT_SIZES[integer.partition(" ")[0] or "int"]
        return ParamType("int", size, size)
    name = " ".join(words)
    if name in _NAMED_TYPES:
        kind, size = _NAMED_TYPES[name]
        return ParamType(kind, size, size)
    vector = re.fullmatch(r"u?([a-z]+)([1-4])", "uint3" if name == "dim3" else name)
    if vector and vector[1] in _COMPONENT_SIZES:
        component, count = _COMPONENT_SIZES[vector[1]], int(vector[2])
        return ParamType(
            "bytes", component * count, component if count == 3 else min(component * count, 16)
        )
    return None


def _python_type(item: Any, subject: str) -> ParamType:
    if isinstance(item, np.dtype):
        return _numpy_type(item, subject)
    if isinstance(item, type):
        if issubclass(item, np.generic):
            return _numpy_type(np.dtype(item), subject)
        if issubclass(item, (ctypes.c_void_p, ctypes.c_char_p, ctypes._Pointer)):
            return _POINTER
        if issubclass(item, (ctypes.Structure, ctypes.Union, ctypes.Array)) and ctypes.sizeof(item):
            return ParamType("bytes", ctypes.sizeof(item), ctypes.alignment(item))
        if issubclass(item, ctypes._SimpleCData):
            return _numpy_type(np.dtype(ctypes.c_int8 if item is ctypes.c_char else item), subject)
    if item is int or item is float:
        raise TypeError(
            f"{subject} is Python's {item.__name__}, which has no fixed size; "
            f"use np.{item.__name__}32 or np.{item.__name__}64"
        )
    raise TypeError(
        f"{subject} must be a C declaration, a numpy dtype, a ctypes type or Buffer, not {item!r}"
    )


def _numpy_type(dtype: np.dtype[Any], subject: str) -> ParamType:
    size = dtype.itemsize
    if dtype.hasobject or size == 0:
        raise TypeError(f"{subject} has dtype {dtype}, which a kernel cannot take")
    if dtype.kind in "iub":
        return ParamType("int", size, size)
    if dtype.kind == "f" and size in (4, 8):
        return ParamType("float", size, size)
    alignment = size if dtype.kind == "c" else _alignment(dtype)
    return ParamType("bytes", size, 1 if size % alignment else alignment)


def _alignment(dtype: np.dtype[Any]) -> int:
    """Give C's alignment, which numpy reports only for records made with align=True."""
    fields = dtype.base.fields
    return max(_alignment(field[0]) for field in fields.values()) if fields else dtype.alignment
