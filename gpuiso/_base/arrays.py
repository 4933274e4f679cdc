"""Brings shapes, dtypes and host arrays into the plain form that the driver copies."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuiso._base.dtypes import as_dtype, device_dtype, name_of, same_items
from gpuiso._base.sizes import MAX_SIZE

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from gpuiso._base.dtypes import DType

    Array = NDArray[Any]

_MAX_DIMENSIONS = 32  # The least that any supported numpy allows.


def layout(shape: Any, dtype: DTypeLike) -> tuple[tuple[int, ...], DType, int]:
    """Returns the shape as a tuple, the dtype as the device needs it, and the size in bytes."""
    try:
        extents = tuple(map(operator.index, shape if hasattr(shape, "__len__") else (shape,)))
    except TypeError:
        raise TypeError(f"shape must be an integer or a tuple of integers, not {shape!r}") from None
    if min(extents, default=0) < 0:
        raise ValueError(f"shape cannot have a negative dimension, but is {shape!r}")
    if len(extents) > _MAX_DIMENSIONS:
        raise ValueError(f"shape has {len(extents)} dimensions; the limit is {_MAX_DIMENSIONS}")
    item = device_dtype(as_dtype(dtype))
    if math.prod(filter(None, extents)) * item.itemsize > MAX_SIZE:
        raise OverflowError(f"shape {shape!r} of {item} is too large: a size must fit in 63 bits")
    return extents, item, math.prod(extents) * item.itemsize


def check_fit(dtype: DType | None, nbytes: int, src_dtype: DType | None, src_nbytes: int) -> None:
    """Raises unless the source fits the destination. A dtype of None means raw bytes."""
    if dtype is not None and src_dtype is not None and not same_items(dtype, src_dtype):
        raise TypeError(
            f"cannot copy {name_of(src_dtype)} into {name_of(dtype)}: a copy never converts"
        )
    if nbytes != src_nbytes:
        raise ValueError(f"cannot copy {src_nbytes} bytes into {nbytes}: the sizes must be equal")


def for_upload(host: Any) -> tuple[Array, DType | None]:
    """Returns an array or bytes as a plain array, and the dtype that its buffer should have."""
    array, dtype = _view(host)
    return _plain(array), dtype


def source(host: object, dtype: DType | None, nbytes: int, blocking: bool) -> Array:
    """Returns the bytes to copy into a buffer of this dtype and size."""
    array, host_dtype = _view(host)
    check_fit(dtype, nbytes, host_dtype, array.nbytes)
    _check_direct(array, blocking)
    return _plain(array)


def destination(
    host: object, dtype: DType | None, nbytes: int, blocking: bool
) -> tuple[Array, Array]:
    """Returns `host` as an array, and where the driver should write: there, or a go-between."""
    array, host_dtype = _view(host)
    check_fit(host_dtype, array.nbytes, dtype, nbytes)
    if not array.flags.writeable or isinstance(host, np.generic):
        raise ValueError("the destination is read-only")
    _check_direct(array, blocking)
    return array, array if _is_plain(array) else np.empty(array.shape, device_dtype(array.dtype))


def _view(host: Any) -> tuple[Array, DType | None]:
    if isinstance(host, (np.ndarray, np.generic)):
        array = np.asarray(host)
        return array, device_dtype(array.dtype)
    try:
        view = memoryview(host)
    except TypeError:
        raise TypeError(
            f"expected a Buffer, a numpy array or a bytes-like object, not {type(host).__name__}"
        ) from None
    array = np.asarray(view)
    return array, None if view.format == "B" else device_dtype(array.dtype)


def _is_plain(array: Array) -> bool:
    return array.flags.c_contiguous and array.dtype == device_dtype(array.dtype)


def _plain(array: Array) -> Array:
    return array if _is_plain(array) else array.astype(device_dtype(array.dtype), order="C")


def _check_direct(array: Array, blocking: bool) -> None:
    if not blocking and not _is_plain(array):
        raise ValueError(
            "a non-blocking copy needs a contiguous array from tenant.pinned(), in the host's "
            "byte order"
        )
