"""Lays out the bytes of a Struct argument."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpuiso._base.dtypes import device_dtype

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from gpuiso._base.arrays import Array
    from gpuiso._base.dtypes import DType


def build_record(
    dtype: DTypeLike, fields: dict[str, object], buffer_type: type[Any]
) -> tuple[DType, bytes, tuple[Any, ...], tuple[int, ...]]:
    """Returns the dtype, the record's bytes, the buffers that those point to, and from where."""
    layout = device_dtype(np.dtype(dtype))
    if layout.names is None:
        raise TypeError(f"Struct needs a structured dtype, not {layout}")
    _refuse_overlap(layout)
    buffers: list[Any] = []
    offsets: list[int] = []

    def store(target: Array, value: Any, path: str) -> None:
        if target.dtype.names is not None and isinstance(value, dict):
            if set(value) != set(target.dtype.names):
                raise TypeError(f"{path} has the fields {target.dtype.names}, not {tuple(value)}")
            for name in target.dtype.names:
                store(target[name], value[name], f"{path}.{name}")
        elif target.ndim and isinstance(value, (list, tuple, np.ndarray)):
            if len(value) != len(target):
                raise ValueError(f"{path} has {len(target)} items, not {len(value)}")
            for index, item in enumerate(value):
                store(target[index, ...], item, f"{path}[{index}]")
        elif value is None or isinstance(value, buffer_type):
            if target.ndim or target.dtype.kind not in "iu" or target.itemsize != 8:
                raise TypeError(f"{path} is {target.dtype}; a pointer needs an 8-byte integer")
            if value is not None:
                target[...] = value.ptr
                buffers.append(value)
                offsets.append(_address(target) - _address(record))
        else:
            _store_plain(target, value, path)

    record = np.zeros((), layout)
    store(record, fields, "Struct")
    return layout, record.tobytes(), tuple(buffers), tuple(offsets)


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _store_plain(target: Array, value: Any, path: str) -> None:
    kind = target.dtype.kind
    if kind in "iu":
        if not isinstance(value, (int, np.integer, np.bool_)):
            raise TypeError(f"{path} takes an integer, not {type(value).__name__}")
        limits = np.iinfo(target.dtype)
        if not limits.min <= int(value) <= limits.max:
            raise OverflowError(f"{path}: {value} is beyond the range of {target.dtype}")
    elif kind in "fcb" and isinstance(value, (str, bytes)):
        raise TypeError(f"{path} takes a number, not {type(value).__name__}")
    try:
        with np.errstate(over="raise"):
            target[...] = value
    except FloatingPointError:
        raise OverflowError(f"{path}: {value} is beyond the range of {target.dtype}") from None


def _refuse_overlap(layout: DType) -> None:
    """A field that lay over a pointer could change it after the check."""
    fields: Any = layout.base.fields or {}
    end = 0
    for name in sorted(layout.base.names or (), key=lambda name: fields[name][1]):
        dtype, offset = fields[name][:2]
        if offset < end:
            raise TypeError(f"Struct cannot take a dtype in which field {name!r} overlaps another")
        _refuse_overlap(dtype)
        end = offset + dtype.itemsize
