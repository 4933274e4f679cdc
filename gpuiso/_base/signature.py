"""The `signature=` argument, which spells out a kernel's parameter list."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuiso._base.cpp_types import parse_type, split_list
from gpuiso._base.elements import ELEMENTS
from gpuiso._base.params import MAX_PARAM_BYTES, CppType, Param, ParamType, lay_out, param_bytes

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
_TRITON_ELEMENTS = {
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "fp64": "float64",
    "fp8e4nv": "float8_e4m3fn",
    "fp8e5": "float8_e5m2",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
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


class Declared(NamedTuple):
    """A signature's parameters, and the type of each as far as it gives one."""

    params: tuple[Param, ...]
    cpp_types: tuple[CppType | None, ...]

    def check(self, found: Sequence[Param], entry: str) -> None:
        """Raise ValueError unless it fits what the PTX or the driver says of `entry`."""
        if len(self.params) != len(found):
            sizes = ", ".join(str(param.size) for param in found)
            raise ValueError(
                f"signature lists {len(self.params)} parameter(s), but kernel {entry!r} has "
                f"{len(found)}" + (f", of {sizes} bytes" if found else "")
            )
        for index, (ours, theirs) in enumerate(zip(self.params, found, strict=True)):
            kinds = {ours.kind, theirs.kind}
            mixes_up_floats = "float" in kinds and kinds & {"int", "pointer", "int_or_pointer"}
            if ours.size != theirs.size or mixes_up_floats:
                raise ValueError(
                    f"signature gives parameter {index} of kernel {entry!r} as {ours.kind} of "
                    f"{ours.size} bytes, but the kernel has {theirs.kind} of {theirs.size} bytes"
                )


def parse_signature(signature: object, buffer_type: type = ctypes.c_void_p) -> Declared:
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
    return Declared(params, tuple(map(_cpp_type, items, params)))


def _split_declarations(text: str) -> list[str]:
    text = text.strip()
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1].strip()
    if text.count("<") != text.count(">"):
        raise ValueError("signature has unbalanced angle brackets")
    return split_list(text)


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


def _cpp_type(item: Any, param: Param) -> CppType | None:
    if isinstance(item, str):
        return _written_type(item, param)
    if isinstance(item, type) and issubclass(item, ctypes._Pointer):
        target = _numpy_items(item._type_)
        return target and target._replace(text=f"{target.text}*", pointer=True, const=True)
    return None if isinstance(item, Param) or param.kind == "pointer" else _numpy_items(item)


def _written_type(text: str, param: Param) -> CppType | None:
    text = re.sub(r"\[\w*\]\s*$", "*", re.sub(rf"\b{param.name}\s*(?=$|\[)", "", text)).strip()
    if text.startswith("*"):  # Triton's, which does not say what is const.
        target = _numpy_items(_TRITON_ELEMENTS.get(text[1:]))
        return target and target._replace(text=text, pointer=True, const=True)
    if (found := parse_type(text)).element or found.pointer:
        return found
    return _numpy_items(text) if param.kind != "pointer" else None


def _numpy_items(item: Any) -> CppType | None:
    if isinstance(item, type) and issubclass(item, ctypes._SimpleCData):
        item = np.dtype(item) if getattr(item, "_type_", "") in "?bBhHiIlLqQfd" else None
    elif isinstance(item, type) and issubclass(item, np.generic):
        item = np.dtype(item)
    name = item.name if isinstance(item, np.dtype) else item if isinstance(item, str) else ""
    if name in ("complex64", "complex128"):
        return CppType(name, "float32" if name == "complex64" else "float64", 2)
    return CppType(name, name) if name in ELEMENTS else None
