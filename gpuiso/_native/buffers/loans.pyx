"""Loans: Buffers over other libraries' arrays, which only launches and graphs hold.

A loan has no origin. Each time that it is submitted, the submit path asks its Lender which stream
the library works on, and orders the two in both directions.
"""

cimport cython
from cpython.mem cimport PyMem_RawMalloc
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from cpython.ref cimport Py_INCREF

from ..host.core cimport gi_mix, gi_store
from ..host.interpreter cimport gi_forbid_new
from ..tenant.allocation cimport Allocation
from ..tenant.stream cimport state_of_stream
from ..tenant.submit cimport claimed
from .buffer cimport borrow, shaped, view_of
from .dlpack cimport Versioned, is_host, item_code_of, layout_of, take_over
from .exchange cimport check_adoptable, check_owner

import math

from gpuiso._base.arrays import layout
from gpuiso._native.buffers import protocols
from gpuiso._native.buffers.exchange import refuse_if_isolated
from gpuiso.errors import InvalidHandleError, UnsupportedError

cdef object DeviceArray = protocols.DeviceArray
cdef dict producers = {}  # type -> the address of its Producer


cdef ExchangeTable* table_of(array_type) except? NULL:
    cdef Producer* producer = <Producer*><uintptr_t>producers.get(array_type, 0)
    cdef ExchangeTable* table
    if producer == NULL:
        capsule = getattr(array_type, "__dlpack_c_exchange_api__", None)
        if not PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
            return NULL
        table = <ExchangeTable*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
        while table != NULL and table.major != 1:
            table = table.older
        if table == NULL:
            return NULL
        producer = <Producer*>PyMem_RawMalloc(sizeof(Producer))
        if producer == NULL:
            raise MemoryError
        producer[0] = Producer(<PyTypeObject*>array_type, table)
        producers[array_type] = <uintptr_t>producer
    cdef gi_word* places = places_of(producer.array_type)
    if gi_load(places) != <uintptr_t>producer:
        gi_store(places + 1, gi_load(places))
        gi_store(places, <uintptr_t>producer)
    return producer.table


cdef bint is_device_array(candidate) except -1:
    cdef ExchangeTable* table = table_of(type(candidate))
    cdef Glance glance
    if table == NULL:
        return protocols.is_device_array(candidate)
    if glance_at(table, <PyObject*>candidate, &glance):
        return not is_host(glance.tensor.device_type)
    return not is_host(export(table, candidate).device[0])


cdef bint glance_by_export(ExchangeTable* table, PyObject* array, Glance* glance) except -1:
    """False if it is read-only, or a copy that would not outlast this."""
    cdef Versioned* managed = NULL
    cdef Tensor* tensor = &glance.tensor
    table.export_tensor(array, &managed)
    cdef bint plain = (
        managed.major == 1 and managed.flags == 0 and managed.tensor.ndim <= MOST_COPIED_AXES)
    if plain:
        tensor[0] = managed.tensor
        tensor.shape = &glance.copied[0]
        tensor.strides = NULL if tensor.strides == NULL else &glance.copied[MOST_COPIED_AXES]
        for axis in range(tensor.ndim):
            tensor.shape[axis] = managed.tensor.shape[axis]
            if tensor.strides != NULL:
                tensor.strides[axis] = managed.tensor.strides[axis]
    if managed.deleter != NULL:
        managed.deleter(managed)
    return plain


cdef object export(ExchangeTable* table, array):
    cdef Versioned* managed = NULL
    table.export_tensor(<PyObject*>array, &managed)
    return take_over(managed)


@cython.final
cdef class Lender:
    """The library's side of a loan."""

    cdef TenantState tenant
    cdef object array  # None where only the stream is lent
    cdef ExchangeTable* table
    cdef object found  # a DeviceArray
    cdef uint64_t fingerprint  # of the same, where the table describes it
    cdef uintptr_t start  # of its bytes; 0 if it has none
    cdef Py_ssize_t span  # from there to their end
    cdef uint64_t owner  # of that address, or 0
    cdef list exported  # the tenant's buffer that it lies in, or its shares
    cdef object read_for  # the stream that DLPack has just ordered, until a launch has used that

    cdef object read(self, uintptr_t stream):
        cdef Glance glance
        cdef Tensor* tensor = &glance.tensor
        context = self.tenant.context
        if self.table == NULL:
            return protocols.read_for_launch(context, self.array, stream)
        if not glance_at(self.table, <PyObject*>self.array, &glance):
            taken = export(self.table, self.array)
            protocols.check_device(context, self.array, *taken.device)
            return DeviceArray(
                taken.address, taken.shape, taken.strides, taken.dtype, taken.read_only, taken,
                None)
        if tensor.device_type != DL_CUDA or tensor.device_id != context.device.ordinal:
            protocols.check_device(context, self.array, tensor.device_type, tensor.device_id)
        if self.found is None:
            self.fingerprint = fingerprint_of(tensor)
        address = 0 if tensor.data == NULL else <uintptr_t>tensor.data + tensor.byte_offset
        return DeviceArray(address, *layout_of(tensor), False, None, None)

    cdef bint looks_unchanged(self) except -1:
        """A quick test, which only a table allows."""
        cdef Glance glance
        return (
            self.table != NULL and glance_at(self.table, <PyObject*>self.array, &glance)
            and fingerprint_of(&glance.tensor) == self.fingerprint)

    cdef uintptr_t stream(self) except? 1:
        return stream_of(self.table, self.tenant.context.device.ordinal)

    cdef bint is_still_there(self) except -1:
        """An array interface keeps none of gpuiso's memory from being freed."""
        if owner_at(self.tenant, self.start) != self.owner:
            return False
        for buffer in self.exported:
            if (<Allocation>buffer).indexed:
                return True
        return not self.exported

    cdef bint knows(self, StreamState stream) except -1:
        """Whether the buffer that it lies in, if any, is known to count `stream` as a user."""
        return not self.exported or user_at(self.tenant, self.start) == stream.id

    def hand_over(self, StreamState stream not None):
        """Returns the library's stream, whether `stream` has been made to wait for the array's
        work, and whether the array must be kept until the work on `stream` is done."""
        cdef uintptr_t ours = <uintptr_t>stream.handle
        cdef Allocation buffer
        if self.array is None:
            return self.stream(), False, False
        found, read_for, self.read_for = self.found, self.read_for, None
        if read_for != ours and not self.looks_unchanged():
            found = self.read(ours)
        if (found is not self.found and found[:4] != self.found[:4]) or not self.is_still_there():
            raise self.tenant.context.rejected(InvalidHandleError(
                f"{self.tenant.context.who} used a {type(self.array).__name__} that has been "
                "freed, resized or given other memory since it was bound or captured"))
        if not self.knows(stream):
            for buffer in self.exported:
                if stream not in buffer.users():
                    stream.follow(buffer.origin)
                    buffer.note_user(stream)
                self.tenant.exported.note(buffer.key, stream.id)
        if self.table != NULL:
            return self.stream(), False, False
        if (theirs := found.unordered_stream) is None:
            # Most libraries that do not tell work on the default stream.
            return 0, found.keeper is not self.array, True
        theirs = 0 if theirs == LEGACY_STREAM else theirs
        return theirs, False, theirs != ours


cdef Buffer lend(TenantState tenant, StreamState stream, array, bint contiguous):
    """Checks a device array. The loan has the array's shape even if that has strides."""
    cdef Lender lender = Lender.__new__(Lender)
    cdef Buffer loan
    cdef bint shared = False
    refuse_if_isolated(tenant.context, "launch on another library's array")
    lender.tenant, lender.array, lender.table = tenant, array, table_of(type(array))
    lender.read_for = <uintptr_t>stream.handle
    if lender.table != NULL:
        found = lender.read(0)
    else:  # The producer gets the stream's handle, and may be gpuiso itself.
        with claimed(tenant, stream, NULL, 0), tenant.captures.suspended():
            found = lender.read(<uintptr_t>stream.handle)
    lender.found = found
    address, shape, strides, dtype, read_only = found[:5]
    if found.keeper is array:  # An array interface may say anything.
        shape, dtype, nbytes = layout(shape, dtype)
    else:
        nbytes = math.prod(shape) * dtype.itemsize
    if dtype.kind == "c" and getattr(array, "is_conj", bool)():
        raise ValueError("cannot use a tensor that is conjugated lazily; call its resolve_conj()")
    if nbytes and not address:
        raise ValueError(f"cannot use this {type(array).__name__}: it has no memory of its own")
    lowest, lender.span = 0, nbytes
    if nbytes and strides is not None:
        if contiguous:
            protocols.check_contiguous(found)
        reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides)]
        lowest = sum([reach for reach in reaches if reach < 0])
        lender.span = sum(reaches) - 2 * lowest + dtype.itemsize
    if lowest and tenant.fence is not None:
        raise UnsupportedError(
            f"{tenant.context.who} is fenced, and cannot bound an array with negative strides; "
            "pass a copy")
    if nbytes:
        lender.start = address + lowest
        lender.owner = owner_at(tenant, lender.start)
    lender.exported = tenant.exported.find(lender.start) if lender.owner else []
    if nbytes and lender.table != NULL:
        shared = check_owner(tenant, lender.start, lender.span)
    elif nbytes:
        with tenant.context.guard():
            tenant.resources.sweep()
            shared = check_adoptable(tenant, lender.start, lender.span)
    loan = borrow(tenant, None, address, nbytes, lender)
    loan.read_only, loan.reach = read_only or shared, lender.span
    if is_capturing(tenant):
        lender.read_for = None
    return shaped(loan, shape, dtype)


cdef Lender lender_of(Buffer loan):
    lender = loan.tenant.borrowed.get(loan.key)
    loan.tenant.context.check_open()  # Only closing takes it away.
    return lender


cdef list set_loans_apart(PyObject** buffers, Py_ssize_t count):
    """For a bound launch: moves its loans to the end, and returns their lenders, or None."""
    cdef list lenders = []
    cdef Lender lender
    cdef Py_ssize_t i
    for i in reversed(range(count)):
        if (<Buffer>buffers[i]).origin is None:
            lender = lender_of(<Buffer>buffers[i])
            lender.read_for = None
            lenders.append(lender)
            buffers[i], buffers[count - len(lenders)] = buffers[count - len(lenders)], buffers[i]
    return lenders or None


cdef bint need_no_loans(list lenders, StreamState stream) except -1:
    """Whether their arrays are as they were, and their libraries work on `stream`."""
    cdef ExchangeTable* table = NULL
    cdef Lender lender
    for lender in lenders:
        if not (lender.looks_unchanged() and lender.is_still_there() and lender.knows(stream)):
            return False
        if lender.table != table:
            table = lender.table
            if is_capturing(lender.tenant) or lender.stream() != <uintptr_t>stream.handle:
                return False
    return True


cdef PyObject* lend_stream(TenantState tenant, ExchangeTable* table, Arrays* arrays) except NULL:
    """A loan of no memory, which orders one launch with a library for all its arrays."""
    cdef Lender lender = Lender.__new__(Lender)
    lender.tenant, lender.table = tenant, table
    loan = borrow(tenant, None, 0, 0, lender)
    keep_loan(arrays, loan)
    return <PyObject*>loan


cdef int keep_loan(Arrays* arrays, Buffer loan) except -1:
    if arrays.loans == NULL:
        loans = []
        Py_INCREF(loans)
        arrays.loans = <PyObject*>loans
    (<list>arrays.loans).append(loan)
    return 0


cdef uint64_t fingerprint_of(Tensor* tensor) noexcept:
    cdef uint64_t digest = gi_mix(<uintptr_t>tensor.data + tensor.byte_offset, item_code_of(tensor))
    cdef int axis
    for axis in range(tensor.ndim):
        digest = gi_mix(digest, tensor.shape[axis])
        digest = gi_mix(digest, 0 if tensor.strides == NULL else tensor.strides[axis])
    return digest


def is_array(candidate):
    """Whether it is device memory, ours or another library's."""
    if candidate is None or type(candidate) in (int, float, bool):
        return False
    return type(candidate) is Buffer or is_device_array(candidate)


def loan_for(TenantState tenant not None, stream, array):
    """Returns a loan of a device array with any strides, or a Buffer as it is."""
    if type(array) is Buffer:
        return array
    return lend(tenant, state_of_stream(tenant, stream), array, False)


def extent_of(Buffer buffer not None):
    """Returns raw bytes from its lowest item to its highest, and whether they have no gaps."""
    cdef Lender lender
    if buffer.origin is not None:
        return view_of(buffer, 0, buffer.byte_count, (buffer.byte_count,), None), True
    lender = lender_of(buffer)
    offset = lender.start - buffer.address if lender.span else 0
    whole = view_of(buffer, offset, lender.span, (lender.span,), None)
    return whole, lender.span == 0 or protocols.is_dense(lender.found)


gi_forbid_new(Lender, "lenders come from lend()")
