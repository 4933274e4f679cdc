"""A Buffer's views and values, by numpy's rules."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuiso._base.arrays import layout
from gpuiso._base.dtypes import as_dtype, device_dtype, name_of, stands_for

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from gpuiso._base.dtypes import DType

Shape = tuple[int, ...]

_WIDEST_ACCESS = 16
# These ask only for a shape or a dtype.
_DESCRIBING = (
    np.shape,
    np.ndim,
    np.size,
    np.result_type,
    np.can_cast,
    np.iscomplexobj,
    np.isrealobj,
)


class _UnusableIndexError(IndexError, TypeError):
    """numpy raises the first for it, and Python's sequences the second."""


def row(shape: Shape, index: Any) -> int:
    """Returns the row that `buffer[index]` names, and raises for any index but an integer."""
    if not shape:
        raise _UnusableIndexError("too many indices: the buffer is 0-dimensional")
    if isinstance(index, (bool, np.bool_)) or not hasattr(index, "__index__") or np.ndim(index):
        raise _UnusableIndexError(
            "a buffer takes only an integer or a slice of its first axis, such as buffer[i][a:b], "
            f"not {type(index).__name__}"
        )
    number = operator.index(index)
    if not -shape[0] <= number < shape[0]:
        raise IndexError(f"index {number} is out of bounds for axis 0 with size {shape[0]}")
    return number % shape[0]


def reshape(shape: Shape, arguments: tuple[Any, ...]) -> Shape:
    """Returns the shape that `array.reshape(*arguments)` would have."""
    return layout(_hollow(shape, np.dtype("u1")).reshape(*arguments).shape, "u1")[0]


def reinterpret(shape: Shape, old: DType, dtype: DTypeLike, address: int) -> tuple[Shape, DType]:
    """Returns the shape and the dtype of `buffer.view(dtype)`."""
    new = as_dtype(dtype)
    if device_dtype(new) != new:
        raise ValueError(f"cannot view a buffer as {new}: the device has the host's byte order")
    if new.itemsize != old.itemsize:
        if not shape:
            raise ValueError("a 0-dimensional buffer can be viewed only as items of the same size")
        span = shape[-1] * old.itemsize if new.itemsize > old.itemsize else old.itemsize
        if span % new.itemsize:
            whose = "the last axis" if new.itemsize > old.itemsize else "an item"
            raise ValueError(
                f"cannot view {name_of(old)} as {name_of(new)}: its size, {new.itemsize}, must be "
                f"a divisor of the {span} bytes of {whose}"
            )
        shape = (*shape[:-1], shape[-1] * old.itemsize // new.itemsize)
    # numpy reads misaligned items; a kernel faults, which ends CUDA for the process.
    whole = new.kind == "c" or stands_for(new)
    alignment = min(new.itemsize, _WIDEST_ACCESS) if whole else new.alignment
    if address % alignment and math.prod(shape):
        raise ValueError(
            f"cannot view this as {name_of(new)}: its address is not a multiple of {alignment}, "
            "which the device needs"
        )
    return shape, new


def item_bytes(value: Any, dtype: DType) -> bytes:
    """Returns one item, as `ndarray.fill(value)` would set it."""
    if name := stands_for(dtype):
        raise TypeError(f"converting a value to {name} needs ml_dtypes; install gpuiso[ml-dtypes]")
    item = np.zeros(1, dtype)
    item.fill(value)
    return item.tobytes()


def is_number(value: object) -> bool:
    """Whether it is one of Python's or numpy's scalars, which numpy may have made a 0-d array."""
    if isinstance(value, (np.ndarray, np.generic)):
        return value.ndim == 0
    return isinstance(value, (int, float, complex))


def not_on_the_host() -> TypeError:
    """The error for whatever would need a buffer's items."""
    return TypeError(
        "a Buffer's items are on the device; copy them to the host with to_numpy() or item()"
    )


def describe(
    function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any], kind: type[Any]
) -> Any:
    """Calls one of numpy's functions, if it needs no items of the buffers, which are of `kind`."""

    def stand_in(value: Any) -> Any:
        return _hollow(value.shape, value.dtype) if isinstance(value, kind) else value

    if function not in _DESCRIBING:
        raise not_on_the_host()
    return function(*map(stand_in, args), **{name: stand_in(options[name]) for name in options})


def _hollow(shape: Shape, dtype: DType) -> Any:
    """An array for numpy to judge, which takes no memory."""
    return np.broadcast_to(np.empty((), dtype), shape)
