"""Buffers, and the tenant's methods that make them."""

cimport cython
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject, PyTypeObject, destructor
from libc.stdint cimport uint64_t

from ..host cimport core
from ..host.core cimport gi_block, gi_gate_is_shut, gi_load, unlikely
from ..host.interpreter cimport gi_forbid_new, gi_small_int, is_exact_tuple, tuple_items
from ..tenant.allocation cimport refuse_allocation, unregister_dropped
from ..tenant.stream cimport state_of_stream
from ..tenant.submit cimport claimed
from . cimport exchange
from . cimport transfer
from .dlpack cimport DL_CUDA

import numpy as np

from gpuiso._base import arrays
from gpuiso._base.sizes import format_size, parse_size

cdef object RAW_ITEM = np.dtype(np.uint8)

# numpy's own numbers, under the names that empty() is commonly given.
cdef dict PLAIN_DTYPES = {
    key: item
    for item in map(np.dtype, "?bBhHiIlLefdFD")
    for key in (item, item.type, item.name, item.str[1:])
}
cdef tuple PLAIN_DTYPE_KEYS = (type, str, np.dtype)


cdef long long plain_size(PyObject* shape, long long size) noexcept:
    """`size` times a small int, or a short tuple of them; -1 for any other shape."""
    cdef PyObject** extents = &shape
    cdef Py_ssize_t count = 1, axis
    cdef long long extent
    if is_exact_tuple(shape):
        extents, count = tuple_items(<object>shape), len(<tuple>shape)
    for axis in range(count):
        # Small ints have at most 30 bits, so no product overflows.
        if axis == 8 or size >> 32 or not gi_small_int(extents[axis], &extent) or extent < 1:
            return -1
        size *= extent
    return size


cdef inline Buffer allocate(TenantState tenant, uint64_t nbytes):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    cdef gi_block* block
    # The gate is not held: a cached block needs only the books, which outlive the tenant.
    if unlikely(gi_gate_is_shut(&tenant.context.gate) or gi_load(&tenant.hook_count) != 0
                or gi_load(&tenant.context.driver.failure) != 0):
        tenant.context.check_open()
        tenant.captures.refuse("allocate")
    if nbytes:
        block = tenant.heap.allocate(nbytes)
        buffer.block, buffer.address, buffer.size = block, block.address, nbytes
    buffer.register(tenant, tenant.home)
    return buffer


cdef Buffer borrow(TenantState tenant, StreamState origin, size_t address, size_t nbytes, owner):
    """A buffer over memory that `owner` keeps. It is neither charged nor zeroed."""
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.address, buffer.size = address, nbytes
    buffer.register(tenant, origin)
    tenant.borrowed[buffer.key] = owner
    return buffer


cdef Buffer shaped(Buffer buffer, tuple shape, dtype):
    buffer.dimensions = None if len(shape) == 1 else shape
    buffer.item_type = dtype
    return buffer


def adopt_memory(
    TenantState tenant not None, size_t address, shape, dtype, bint read_only, producer, stream,
    producer_stream,
):
    """Borrows another library's contiguous array. `producer_stream` is a handle, or None."""
    cdef StreamState state = state_of_stream(tenant, stream)
    cdef Buffer buffer
    shape, dtype, nbytes = arrays.layout(shape, dtype)
    tenant.captures.refuse("adopt an array")
    with claimed(tenant, state, NULL, 0):
        tenant.resources.sweep()
        if nbytes:
            exchange.check_adoptable(tenant, address)
        if producer_stream is not None:
            exchange.follow_producer(state, producer_stream)
        buffer = borrow(tenant, state, address, nbytes, producer)
    buffer.read_only = read_only
    return shaped(buffer, shape, dtype)


@cython.final
@cython.no_gc
cdef class Buffer(Allocation):
    """A tenant's device memory. Dropping the last reference frees it.

    `buffer[a:b]` is a view on the first axis, which shares the buffer's handle and its fate.
    """

    @property
    def handle(self):
        """The integer that names it in runtime.memory. It is below 2**53."""
        return self.key

    @property
    def owner(self):
        """The id of the tenant that it belongs to."""
        return self.tenant.context.owner

    @property
    def nbytes(self):
        """Its size as requested."""
        return self.size

    @property
    def shape(self):
        """Its dimensions, in C order. Raw bytes have one."""
        return (self.size // self.dtype.itemsize,) if self.dimensions is None else self.dimensions

    @property
    def dtype(self):
        """Its items' numpy dtype; uint8 for raw bytes."""
        return RAW_ITEM if self.item_type is None else self.item_type

    @property
    def ptr(self):
        """Its device address, which means nothing once it is freed."""
        return self.address

    def free(self):
        """Frees it, and all its views, without waiting. Work already queued is not disturbed."""
        if unlikely(gi_gate_is_shut(&self.tenant.context.gate)):
            self.tenant.context.check_open()
        if self.base is None:
            self.kill()
        else:
            self.base.kill()

    def to_handle(self):
        """Returns the handle, and keeps the memory until it is freed or its tenant closes."""
        self.tenant.kept[self.key] = self.root()
        try:
            self.check_live()  # afterwards, so that a racing free cannot leave the entry behind
        except BaseException:
            self.tenant.kept.pop(self.key, None)
            raise
        return self.key

    def __getitem__(self, index):
        cdef Buffer view
        shape = self.shape
        if not isinstance(index, slice) or not shape:
            raise TypeError("a buffer takes only a slice of its first axis, such as buffer[a:b]")
        start, stop, step = index.indices(shape[0])
        if step != 1:
            raise ValueError(f"a view must be contiguous, so its step must be 1, not {step}")
        self.check_live()
        rows = max(stop - start, 0)
        row_bytes = self.size // shape[0] if shape[0] else 0
        view = Buffer.__new__(Buffer)
        view.base = self.root()
        view.tenant, view.origin = self.tenant, self.origin
        view.slot, view.key = self.slot, self.key
        view.address, view.size = self.address + start * row_bytes, rows * row_bytes
        view.read_only = self.read_only
        return shaped(view, (rows, *shape[1:]), self.item_type)

    def copy_from(self, src, bint blocking=True, *, stream=None):
        """Copies in a buffer, numpy array or bytes of the same size and dtype.

        Raw bytes fit any dtype. With `blocking=False` a host array must be from tenant.pinned(),
        and the copy is ordered only by its stream.
        """
        if isinstance(src, Buffer):
            copy_between(self, src, self, stream, blocking)
            return
        array = arrays.source(src, self.item_type, self.size, blocking)
        transfer.upload(self, state_of_stream(self.tenant, stream), array, blocking)

    def copy_to(self, dst, bint blocking=True, *, stream=None):
        """Copies out to a buffer, numpy array or bytearray of the same size and dtype.

        A copy to the host comes after the work of every stream that used this buffer. With
        `blocking=False` a host array must be from tenant.pinned().
        """
        if isinstance(dst, Buffer):
            copy_between(dst, self, self, stream, blocking)
            return
        array, landing = arrays.destination(dst, self.item_type, self.size, blocking)
        transfer.download(self, state_of_stream(self.tenant, stream), landing, blocking)
        if landing is not array:
            array[...] = landing

    def to_numpy(self, *, stream=None):
        """Returns a copy on the host, after the work of every stream that used this buffer."""
        cdef StreamState state = state_of_stream(self.tenant, stream)
        array = np.empty(self.shape, self.dtype)
        transfer.download(self, state, array, True)
        return array

    def fill_bytes(self, byte, *, stream=None):
        """Queues setting every byte, after the work of every stream that used this buffer."""
        byte = PyNumber_Index(byte)
        if not 0 <= byte <= 255:
            raise ValueError(f"byte must be from 0 to 255, not {byte}")
        transfer.fill(self, state_of_stream(self.tenant, stream), byte)

    def __dlpack_device__(self):
        """The DLPack device: (2, ordinal), where 2 is CUDA."""
        return DL_CUDA, self.tenant.context.device.ordinal

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """Exports it without a copy, and orders the consumer's `stream` after its work."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a buffer is exported only in place; use copy_to() or to_numpy()")
        versioned = max_version is not None and max_version[0] >= 1
        return exchange.export_dlpack(self, self.shape, self.dtype, stream, versioned)

    @property
    def __cuda_array_interface__(self):
        """Version 3 of the interface. Unlike DLPack, it does not keep the memory past free()."""
        return exchange.export_array_interface(self, self.shape, self.dtype)

    def __repr__(self):
        kind = "Buffer" if self.base is None else "Buffer view"
        content = "" if self.item_type is None else f"{self.dtype}{list(self.shape)}, "
        live = core.gi_slot_is_live(self.slot, self.key) and not self.tenant.context.closed
        return (
            f"<{kind} {self.key} of {self.tenant.context.who}: {content}{format_size(self.size)}"
            f"{'' if live else ', freed'}>")


cdef int copy_between(Buffer target, Buffer source, Buffer actor, stream, bint blocking) except -1:
    # Ownership first, so that the error says nothing of another tenant's buffer.
    if target.tenant is not source.tenant:
        refuse_allocation(actor.tenant, source if actor is target else target)
    arrays.check_fit(target.item_type, target.size, source.item_type, source.size)
    return transfer.copy_on_device(target, source, state_of_stream(actor.tenant, stream), blocking)


# Cython revives an object for the length of its __dealloc__, and a lookup on another thread could
# then take it for a live one. So a buffer leaves the registry before Cython's code runs.
cdef destructor deallocate_as_cython_does = (<PyTypeObject*>Buffer).tp_dealloc


cdef void deallocate_buffer(PyObject* buffer) noexcept:
    unregister_dropped(buffer)
    deallocate_as_cython_does(buffer)


(<PyTypeObject*>Buffer).tp_dealloc = <destructor>deallocate_buffer
gi_forbid_new(Buffer, "buffers come from a tenant's alloc, empty, zeros, to_device and adopt")


@cython.no_gc_clear
cdef class Allocator:
    """The base of Tenant, which puts no Python frame before these methods."""

    def __cinit__(self, TenantState tenant not None):
        self.tenant = tenant

    def alloc(self, nbytes):
        """Returns a buffer of raw bytes. It holds zeros, or what this tenant left there."""
        cdef long long size
        if not gi_small_int(<PyObject*>nbytes, &size) or size < 0:
            size = parse_size(nbytes, "nbytes")
        return allocate(self.tenant, size)

    def empty(self, shape, dtype):
        """Returns a typed buffer. It holds zeros, or what this tenant left there."""
        cdef Buffer buffer
        item = PLAIN_DTYPES.get(dtype) if isinstance(dtype, PLAIN_DTYPE_KEYS) else None
        cdef long long nbytes = -1 if item is None else plain_size(<PyObject*>shape, item.itemsize)
        if nbytes < 0:
            shape, item, nbytes = arrays.layout(shape, dtype)
        buffer = allocate(self.tenant, nbytes)
        return shaped(buffer, shape if type(shape) is tuple else (shape,), item)

    def zeros(self, shape, dtype):
        """Returns a typed buffer, with its zeroing queued on the tenant's stream."""
        cdef Buffer buffer = self.empty(shape, dtype)
        transfer.fill(buffer, buffer.origin, 0)
        return buffer

    def to_device(self, array):
        """Returns a buffer with a copy of a numpy array, or of anything that converts to one."""
        host, dtype = arrays.for_upload(array)
        cdef Buffer buffer = shaped(allocate(self.tenant, host.nbytes), host.shape, dtype)
        transfer.upload(buffer, buffer.origin, host, True)
        return buffer


def state_of(Allocator tenant not None):
    return tenant.tenant
