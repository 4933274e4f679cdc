"""Reads other libraries' arrays and streams through the protocols that they offer."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from gpuiso._base.dtypes import SMALL_FLOATS, small_float
from gpuiso._native.buffers.buffer import Buffer, adopt_memory
from gpuiso._native.buffers.dlpack import ForeignTensor, take_tensor
from gpuiso._native.buffers.exchange import refuse_if_isolated
from gpuiso._native.tenant.state import TenantState
from gpuiso._native.tenant.stream import Stream, borrow_stream, own_stream
from gpuiso.errors import UnsupportedError

_DLPACK_DEVICE_MEMORY = (2, 13)  # CUDA, and CUDA managed
_LEGACY_STREAM = 1
_PER_THREAD_STREAM = 2


def adopt_array(tenant: TenantState, array: Any, stream: Stream | None) -> Buffer:
    """Borrows a device array's memory, for use from `stream` on."""
    refuse_if_isolated(tenant.context, "adopt an array")
    handle = own_stream(tenant, stream)
    if isinstance(array, Buffer):
        if array.owner != tenant.context.owner:
            raise tenant.context.foreign(f"buffer {array.handle}", array.owner)
        return array[:] if array.shape else array
    if hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
        _check_device(tenant, array)
        try:
            tensor = take_tensor(array, stream=handle or _LEGACY_STREAM)
        except (BufferError, TypeError, ValueError, RuntimeError) as refusal:
            interface = getattr(array, "__cuda_array_interface__", None)
            if interface is None or not _may_be_about_the_dtype(refusal, interface):
                raise
            return _adopt_interface(tenant, array, stream, interface)
        return _adopt_tensor(tenant, array, stream, tensor)
    if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
        return _adopt_interface(tenant, array, stream, interface)
    raise TypeError(
        f"cannot adopt {type(array).__name__}: it offers neither DLPack nor "
        "__cuda_array_interface__. Use to_device() for data on the host."
    )


def _may_be_about_the_dtype(refusal: Exception, interface: dict[str, Any]) -> bool:
    """Whether the array interface may stand in. It must not get round a refusal of another kind."""
    kind = interface.get("typestr", "")[1:2]
    # PyTorch refuses a lazily conjugated tensor, whose interface gives the values unconjugated.
    return kind != "c" and (isinstance(refusal, BufferError) or kind not in "iufb")


def _check_device(tenant: TenantState, array: Any) -> None:
    kind, ordinal = array.__dlpack_device__()
    if kind not in _DLPACK_DEVICE_MEMORY:
        raise TypeError(
            f"cannot adopt this {type(array).__name__}: it is on the host, or on a device that "
            "is not CUDA's. Use to_device() to copy a host array."
        )
    if kind == _DLPACK_DEVICE_MEMORY[0] and ordinal != tenant.context.device.ordinal:
        raise ValueError(
            f"cannot adopt memory on device {ordinal}: {tenant.context.who} is on device "
            f"{tenant.context.device.ordinal}"
        )


def _adopt_tensor(
    tenant: TenantState, array: Any, stream: Stream | None, tensor: ForeignTensor
) -> Buffer:
    _check_contiguous(tensor.shape, tensor.strides, tensor.dtype.itemsize)
    return adopt_memory(
        tenant,
        tensor.address,
        tensor.shape,
        tensor.dtype,
        read_only=tensor.read_only,
        producer=(array, tensor),
        stream=stream,
        producer_stream=None,  # The producer has ordered the streams itself.
    )


def _adopt_interface(
    tenant: TenantState, array: Any, stream: Stream | None, interface: dict[str, Any]
) -> Buffer:
    try:
        shape, (address, read_only) = tuple(interface["shape"]), interface["data"]
        dtype = np.dtype(interface["typestr"])
    except KeyError as missing:
        raise ValueError(f"the array's __cuda_array_interface__ lacks {missing}") from None
    fields = interface.get("descr", ())
    name = str(getattr(array, "dtype", "")).rpartition(".")[2]  # as in torch.bfloat16
    if dtype.kind == "V" and fields and all(field[0] for field in fields):
        dtype = np.dtype(fields)
    elif dtype.kind == "V" and name in SMALL_FLOATS and SMALL_FLOATS[name][1] == dtype.itemsize:
        dtype = small_float(name)  # The interface itself has no word for it.
    if interface.get("mask") is not None or not dtype.isnative:
        raise ValueError("cannot adopt a masked or byte-swapped array")
    if interface.get("stream") == 0:
        raise ValueError("the array's __cuda_array_interface__ names stream 0, which it forbids")
    _check_contiguous(shape, interface.get("strides"), dtype.itemsize)
    return adopt_memory(
        tenant,
        address or 0,
        shape,
        dtype,
        read_only=read_only,
        producer=array,
        stream=stream,
        producer_stream=interface.get("stream"),
    )


def _check_contiguous(
    shape: tuple[int, ...], strides: tuple[int, ...] | None, itemsize: int
) -> None:
    if strides is None or 0 in shape:
        return
    expected = itemsize
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1 and stride != expected:
            raise ValueError(
                f"cannot adopt an array of shape {shape} with strides {tuple(strides)}: it is not "
                "C-contiguous. Make a contiguous copy first."
            )
        expected *= extent


def adopt_stream(tenant: TenantState, stream: Any) -> Stream:
    """Borrows a stream, given as an object or a handle."""
    context = tenant.context
    refuse_if_isolated(context, "adopt a stream")
    if isinstance(stream, Stream):
        own_stream(tenant, stream)
        return stream
    if context.source == "green":
        raise UnsupportedError(
            f"{context.who} cannot adopt a stream: work on it would not keep to the tenant's SMs"
        )
    handle = _stream_handle(stream)
    if handle == _PER_THREAD_STREAM:
        raise UnsupportedError(
            "cannot adopt the per-thread default stream: it is another stream in each thread"
        )
    return borrow_stream(tenant, 0 if handle == _LEGACY_STREAM else handle, stream)


def _stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        version, handle = stream.__cuda_stream__()
        if version != 0:
            raise ValueError(f"cannot read version {version} of the __cuda_stream__ protocol")
    else:
        # Releases of PyTorch and CuPy from before the protocol.
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool) or isinstance(stream, Buffer) or not hasattr(handle, "__index__"):
        raise TypeError(
            f"expected an object with __cuda_stream__, or an integer, not {type(stream).__name__}"
        )
    if not 0 <= operator.index(handle) < 2**64:
        raise ValueError(f"{handle} is not a stream's handle")
    return operator.index(handle)
