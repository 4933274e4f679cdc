"""Buffers, and the tenant's methods that make them."""

cimport cython
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject, PyTypeObject, destructor
from libc.stdint cimport uint64_t

from ..host cimport core
from ..host.core cimport gi_block, gi_gate_is_shut, gi_load, unlikely
from ..host.interpreter cimport gi_forbid_new, gi_small_int, is_exact_tuple, tuple_items
from ..memory.room cimport allocate_slowly
from ..streams.stream_state cimport StreamState
from ..tenant.allocation cimport refuse_allocation, unregister_dropped
from ..tenant.state cimport may_be_capturing
from ..tenant.stream cimport state_of_stream
from ..tenant.submit cimport claimed
from . cimport exchange
from . cimport transfer
from .dlpack cimport DL_CUDA, item_code_for
from .exports cimport check_shareable, hold_for_share, written_so_far

import numpy as np

from gpuiso._base import arrays, elements, views
from gpuiso._base.dtypes import name_of
from gpuiso._base.sizes import format_size, parse_size
from gpuiso._native.buffers.uploads import host_array

cdef object RAW_ITEM = np.dtype(np.uint8)

# numpy's own numbers, under the names that empty() is commonly given, and what it needs of each.
cdef dict PLAIN_DTYPES = {
    key: facts
    for item in map(np.dtype, "?bBhHiIlLefdFD")
    for facts in [(item, item.itemsize, elements.cannot_be(item), item_code_for(item))]
    for key in (item, item.type, item.name, item.str[1:])
}
cdef tuple PLAIN_DTYPE_KEYS = (type, str, np.dtype)

cdef unsigned int WRITTEN = elements.WRITTEN
cdef dict ITEM_FACTS = {None: (0, 0)}  # by dtype, of those that have neither fields nor metadata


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
    cdef gi_block* block = NULL
    cdef core.gi_heap_result result
    # The gate is not held: a cached block needs only the books, which outlive the tenant.
    if unlikely(gi_gate_is_shut(&tenant.context.gate) or may_be_capturing(tenant)
                or gi_load(&tenant.context.driver.failure) != 0):
        tenant.context.check_open()
        tenant.captures.refuse("allocate")
    if nbytes:
        result = tenant.heap.charge(core.gi_charge_for(nbytes), &block)
        if unlikely(result != core.GI_OK):
            block = allocate_slowly(tenant.heap, nbytes, result)
        buffer.block, buffer.address, buffer.byte_count = block, block.address, nbytes
        buffer.reach = buffer.byte_count
    buffer.register(tenant, tenant.home)
    return buffer


cdef Buffer borrow(TenantState tenant, StreamState origin, size_t address, size_t nbytes, owner):
    """A buffer over memory that `owner` keeps. It is neither charged nor zeroed."""
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.address, buffer.byte_count, buffer.reach = address, nbytes, nbytes
    buffer.register(tenant, origin)
    tenant.borrowed[buffer.key] = owner
    return buffer


cdef tuple item_facts(dtype):
    """A buffer's `unfit` and `item_code`."""
    facts = ITEM_FACTS.get(dtype)
    if facts is None:
        facts = elements.cannot_be(dtype), item_code_for(dtype)
        if dtype.kind in "biufc" or (dtype.isbuiltin and dtype.type is not np.void):
            ITEM_FACTS[dtype] = facts
    return facts


cdef Buffer shaped(Buffer buffer, tuple shape, dtype, Buffer like=None):
    if like is not None and like.item_type is dtype:
        buffer.unfit, buffer.item_code = like.unfit & ~WRITTEN, like.item_code
    else:
        buffer.unfit, buffer.item_code = item_facts(dtype)
    if buffer.read_only:
        buffer.unfit |= WRITTEN
    buffer.dimensions = None if len(shape) == 1 else shape
    buffer.item_type = dtype
    return buffer


cdef Buffer scratch(TenantState tenant, nbytes):
    """For a launch's own use, so it is allocated inside a capture too."""
    with tenant.captures.suspended():
        return allocate(tenant, parse_size(nbytes, "the kernel's scratch memory"))


cdef Buffer variable(TenantState tenant, size_t address, size_t nbytes, module, cpp_type):
    """A buffer over a module's variable; raw bytes unless its type is one that numpy has."""
    cdef Buffer buffer = borrow(tenant, tenant.home, address, nbytes, module)
    layout = elements.variable_layout(cpp_type, nbytes)
    return buffer if layout is None else shaped(buffer, layout[0], layout[1])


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
        if nbytes and exchange.check_adoptable(tenant, address, nbytes):
            read_only = True
        if producer_stream is not None:
            exchange.follow_producer(state, producer_stream)
        buffer = borrow(tenant, state, address, nbytes, producer)
    buffer.read_only = read_only
    return shaped(buffer, shape, dtype)


def share(Buffer buffer not None, TenantState borrower not None):
    """Returns the borrower's read-only buffer over the same memory."""
    cdef Buffer shared
    check_shareable(buffer, borrower)
    with buffer.tenant.guard("share a buffer"), borrower.guard("be given a share"):
        export = hold_for_share(buffer, borrower)
        origin = written_so_far(buffer, borrower)
        shared = borrow(borrower, origin, buffer.address, buffer.byte_count, export)
        shared.read_only = True
    return shaped(shared, buffer.shape, buffer.item_type)


cdef Buffer view_of(Buffer buffer, size_t offset, size_t nbytes, tuple shape, dtype):
    cdef Buffer view = Buffer.__new__(Buffer)
    buffer.check_live()
    view.base = buffer.root()
    view.tenant, view.origin = buffer.tenant, buffer.origin
    view.slot, view.key = buffer.slot, buffer.key
    view.address, view.byte_count, view.reach = buffer.address + offset, nbytes, nbytes
    view.read_only = buffer.read_only
    return shaped(view, shape, dtype, buffer)


@cython.final
@cython.no_gc
cdef class Buffer(Allocation):
    """A tenant's device memory. Dropping the last reference frees it.

    `buffer[i]`, `buffer[a:b]`, reshape() and view() give views, which share its handle and fate.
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
        return self.byte_count

    @property
    def shape(self):
        """Its dimensions, in C order. Raw bytes have one."""
        return (self.size,) if self.dimensions is None else self.dimensions

    @property
    def ndim(self):
        """How many dimensions it has."""
        return 1 if self.dimensions is None else len(self.dimensions)

    @property
    def size(self):
        """How many items it has."""
        return self.byte_count // self.dtype.itemsize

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

    def __bool__(self):
        return True

    def __len__(self):
        if self.ndim == 0:
            raise TypeError("len() of a 0-dimensional buffer")
        return self.shape[0]

    def __iter__(self):
        if self.ndim == 0:
            raise TypeError("iteration over a 0-dimensional buffer")
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index):
        cdef tuple shape = self.shape
        cdef size_t row_bytes = self.byte_count // shape[0] if shape and shape[0] else 0
        if not (shape and isinstance(index, slice)):
            start = views.row(shape, index)
            return view_of(self, start * row_bytes, row_bytes, shape[1:], self.item_type)
        start, stop, step = index.indices(shape[0])
        if step != 1:
            raise ValueError(f"a view must be contiguous, so its step must be 1, not {step}")
        rows = max(stop - start, 0)
        return view_of(
            self, start * row_bytes, rows * row_bytes, (rows, *shape[1:]), self.item_type)

    def reshape(self, *shape):
        """Returns a view with the same items in another shape. One extent may be -1."""
        return view_of(self, 0, self.byte_count, views.reshape(self.shape, shape), self.item_type)

    def view(self, dtype):
        """Returns a view of the same bytes as another dtype. The last axis changes to fit."""
        shape, item = views.reinterpret(self.shape, self.dtype, dtype, self.address)
        return view_of(self, 0, self.byte_count, shape, item)

    def copy_from(self, src, bint blocking=True, *, stream=None):
        """Copies in whatever to_device() takes, if it has the same size and dtype.

        Raw bytes fit any dtype. With `blocking=False` a host array must be from tenant.pinned(),
        and the copy is ordered only by its stream.
        """
        if isinstance(src, Buffer):
            copy_between(self, src, self, stream, blocking)
            return
        array = arrays.source(host_array(src), self.item_type, self.byte_count, blocking)
        transfer.upload(self, state_of_stream(self.tenant, stream), array, blocking)

    def copy_to(self, dst, bint blocking=True, *, stream=None):
        """Copies out to a buffer, numpy array or bytearray of the same size and dtype.

        A copy to the host comes after the work of every stream that used this buffer. With
        `blocking=False` a host array must be from tenant.pinned().
        """
        if isinstance(dst, Buffer):
            copy_between(dst, self, self, stream, blocking)
            return
        array, landing = arrays.destination(dst, self.item_type, self.byte_count, blocking)
        transfer.download(self, state_of_stream(self.tenant, stream), landing, blocking)
        if landing is not array:
            array[...] = landing

    def to_numpy(self, *, stream=None):
        """Returns a copy on the host, after the work of every stream that used this buffer."""
        cdef StreamState state = state_of_stream(self.tenant, stream)
        array = np.empty(self.shape, self.dtype)
        transfer.download(self, state, array, True)
        return array

    def item(self, *, stream=None):
        """Reads back its only item, as to_numpy() would, and returns it as a Python value."""
        if self.size != 1:
            raise ValueError(f"item() needs a buffer of size 1, not {self.size}; use to_numpy()")
        return self.to_numpy(stream=stream).item()

    def fill(self, value, *, stream=None):
        """Queues setting every item, as fill_bytes() does. numpy converts the value."""
        item = views.item_bytes(value, self.dtype)
        transfer.fill(self, state_of_stream(self.tenant, stream), item)

    def fill_bytes(self, byte, *, stream=None):
        """Queues setting every byte, after the work of every stream that used this buffer."""
        byte = PyNumber_Index(byte)
        if not 0 <= byte <= 255:
            raise ValueError(f"byte must be from 0 to 255, not {byte}")
        transfer.fill(self, state_of_stream(self.tenant, stream), bytes([byte]))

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

    def __array__(self, dtype=None, copy=None):
        if dtype != object:
            raise views.not_on_the_host()
        return np.fromiter([self], object).reshape(())  # as in np.array([a, b], dtype=object)

    def __hash__(self):
        return <Py_hash_t>(<size_t><void*>self >> 4)

    def __eq__(self, other):
        # Identity, so that a list of arguments can be searched. But `b[0] == 0` means the item.
        if self.base is not None and self.ndim == 0 and views.is_number(other):
            raise views.not_on_the_host()
        return NotImplemented

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        others = [each for each in inputs if each is not self]
        if (ufunc in (np.equal, np.not_equal) and method == "__call__" and not options
                and len(others) == 1 and views.is_number(others[0])):
            self.__eq__(others[0])
            return ufunc is np.not_equal
        raise views.not_on_the_host()

    def __array_function__(self, function, types, args, options):
        # Some of numpy's functions, such as array_equal, would swallow the error from __array__.
        return views.describe(function, args, options, Buffer)

    def __contains__(self, value):
        raise views.not_on_the_host()

    def __repr__(self):
        kind = "Buffer" if self.base is None else "Buffer view"
        content = "" if self.item_type is None else f"{name_of(self.dtype)}{list(self.shape)}, "
        live = core.gi_slot_is_live(self.slot, self.key) and not self.tenant.context.closed
        return (
            f"<{kind} {self.key} of {self.tenant.context.who}: {content}"
            f"{format_size(self.byte_count)}{', read-only' if self.read_only else ''}"
            f"{'' if live else ', freed'}>")


cdef int copy_between(Buffer target, Buffer source, Buffer actor, stream, bint blocking) except -1:
    # Ownership first, so that the error says nothing of another tenant's buffer.
    if target.tenant is not source.tenant:
        refuse_allocation(actor.tenant, source if actor is target else target)
    arrays.check_fit(target.item_type, target.byte_count, source.item_type, source.byte_count)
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
        cdef tuple plain = PLAIN_DTYPES.get(dtype) if isinstance(dtype, PLAIN_DTYPE_KEYS) else None
        cdef long long nbytes = -1 if plain is None else plain_size(<PyObject*>shape, plain[1])
        if nbytes < 0:
            shape, item, nbytes = arrays.layout(shape, dtype)
            return shaped(allocate(self.tenant, nbytes), shape, item)
        buffer = allocate(self.tenant, nbytes)
        buffer.item_type, buffer.unfit, buffer.item_code = plain[0], plain[2], plain[3]
        if type(shape) is tuple and len(<tuple>shape) != 1:
            buffer.dimensions = shape
        return buffer

    def zeros(self, shape, dtype):
        """Returns a typed buffer, with its zeroing queued on the tenant's stream."""
        cdef Buffer buffer = self.empty(shape, dtype)
        transfer.fill(buffer, buffer.origin, b"\0")
        return buffer

    def to_device(self, array):
        """Returns a buffer with a copy of a numpy array, or of anything that converts to one, of a
        tensor on the CPU, or of one of the tenant's buffers."""
        cdef Buffer buffer, source
        if isinstance(array, Buffer):
            source = array
            if source.tenant is not self.tenant:
                refuse_allocation(self.tenant, source)
            source.check_live()
            buffer = allocate(self.tenant, source.byte_count)
            transfer.copy_on_device(buffer, source, buffer.origin, True)
            return shaped(buffer, source.shape, source.item_type)
        host, dtype = arrays.for_upload(host_array(array))
        buffer = shaped(allocate(self.tenant, host.nbytes), host.shape, dtype)
        transfer.upload(buffer, buffer.origin, host, True)
        return buffer


def owner_of(Buffer buffer not None):
    return buffer.tenant


def state_of(Allocator tenant not None):
    return tenant.tenant
