"""Which dtypes can be what a kernel's pointer means, as bits that a launch tests in one step.

A parameter has the bit of its element, and a buffer the bits of all elements that it cannot be.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from gpuiso._base.dtypes import as_dtype, small_float_name

if TYPE_CHECKING:
    from gpuiso._base.dtypes import DType
    from gpuiso._base.params import CppType

WRITTEN = 1  # The parameter is not const; the buffer is read-only.

_FLOAT8 = ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu")
_SIGNED = ("int8", "int16", "int32", "int64")
_KINDS = (*_SIGNED, "bool", "float16", "bfloat16", "float32", "float64", *_FLOAT8)
ELEMENTS = {name: 2 << index for index, name in enumerate(_KINDS)}
ELEMENTS.update({f"u{name}": ELEMENTS[name] for name in _SIGNED})
_ANY = sum(set(ELEMENTS.values()))

# What else a dtype can be. numpy has no bfloat16 or float8, so integers often carry those.
_CAN_BE = {
    "bool": ("int8",),
    "int8": ("bool", *_FLOAT8),
    "int16": ("bfloat16",),
    "bfloat16": ("int16",),
    "complex64": ("float32",),
    "complex128": ("float64",),
}


def cannot_be(dtype: DType) -> int:
    """Give the bits of the elements that items of this dtype cannot be."""
    return _ANY & ~_can_be(dtype.base)


def _can_be(dtype: DType) -> int:
    if dtype.names:
        fields = [_can_be(dtype[name].base) for name in dtype.names]
        return sum(bit for bit in set(ELEMENTS.values()) if any(bit & each for each in fields))
    name = small_float_name(dtype)
    if name is None and dtype.kind in "VSU":
        return _ANY
    if name is None:
        name = f"int{8 * dtype.itemsize}" if dtype.kind in "iumM" else dtype.name
    others = ("int8",) if name.startswith("float8") else _CAN_BE.get(name, ())
    return sum(ELEMENTS.get(each, 0) for each in (name, *others))


def variable_layout(cpp_type: CppType | None, nbytes: int) -> tuple[tuple[int, ...], DType] | None:
    """Give the shape and dtype of a variable. A vector's elements are its last axis."""
    if cpp_type is None or not (cpp_type.pointer or cpp_type.element):
        return None
    shape, element = cpp_type.shape, cpp_type.element
    if cpp_type.pointer:
        element = "uint64"
    elif "complex<" in cpp_type.text:
        element = "complex64" if element == "float32" else "complex128"
    elif cpp_type.lanes:
        shape += (cpp_type.lanes,)
    dtype = as_dtype("int8" if element == "char" else str(element))
    return (shape, dtype) if math.prod(shape) * dtype.itemsize == nbytes else None
