# Other libraries' arrays as a launch's arguments. What is inline here serves the usual case: a
# type with an exchange table, in a launch that keeps nothing. Such an array needs no loan.

from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t, uint64_t, uintptr_t

from ..host.core cimport gi_load, gi_word
from ..memory.addresses cimport AddressMap, range_at
from ..streams.stream_state cimport StreamState
from ..tenant.state cimport TenantState, may_be_capturing
from .buffer cimport Buffer
from .dlpack cimport DL_COMPLEX, DL_CUDA, LEGACY_STREAM, ExchangeTable, Tensor, is_contiguous

cdef struct Producer:
    PyTypeObject* array_type
    ExchangeTable* table

cdef enum:
    RECENT_PRODUCERS = 64
    MOST_COPIED_AXES = 8

cdef struct Glance:
    Tensor tensor  # Its shape and strides last only until the producer is next called.
    int64_t copied[2 * MOST_COPIED_AXES]  # its shape and strides, if the table does not lend them
    int64_t count  # of its items, if it had to be contiguous
    PyObject* stream_loan  # NULL, or one that the launch must list among its buffers

# What one launch knows of the arrays among its arguments.
cdef struct Arrays:
    PyObject* stream  # the launch's StreamState
    ExchangeTable* table  # the last whose stream has been seen to
    PyObject* loans  # a list that the launch must release, or NULL
    bint kept  # whether the launch outlasts the call, so that each array needs a loan

# By the type's address. Each points to a Producer that never changes or goes.
cdef gi_word recent_producers[RECENT_PRODUCERS]

cdef bint glance_by_export(ExchangeTable* table, PyObject* array, Glance* glance) except -1
cdef bint is_device_array(candidate) except -1
cdef Buffer lend(TenantState tenant, StreamState stream, array, bint contiguous)
cdef PyObject* lend_stream(TenantState tenant, ExchangeTable* table, Arrays* arrays) except NULL
cdef int keep_loan(Arrays* arrays, Buffer loan) except -1
cdef list set_loans_apart(PyObject** buffers, Py_ssize_t count)
cdef bint need_no_loans(list lenders, StreamState stream) except -1


cdef inline gi_word* places_of(PyTypeObject* array_type) noexcept:
    """Two, so that a tensor and a subclass's do not push each other out."""
    return &recent_producers[<uintptr_t>array_type >> 4 & RECENT_PRODUCERS - 2]


cdef inline ExchangeTable* recent_table(PyObject* array) noexcept:
    """NULL unless its type has lately been found to have a table."""
    cdef Producer* producer
    cdef int way
    for way in range(2):
        producer = <Producer*><uintptr_t>gi_load(places_of(array.ob_type) + way)
        if producer != NULL and producer.array_type == array.ob_type:
            return producer.table
    return NULL


cdef inline bint glance_at(ExchangeTable* table, PyObject* array, Glance* glance) except -1:
    if table.describe == NULL:
        return glance_by_export(table, array, glance)
    table.describe(array, &glance.tensor)
    return True


cdef inline uintptr_t stream_of(ExchangeTable* table, int ordinal) except? 1:
    cdef void* stream = NULL
    table.current_stream(DL_CUDA, ordinal, &stream)
    return 0 if <uintptr_t>stream == LEGACY_STREAM else <uintptr_t>stream


cdef inline uint64_t owner_at(TenantState tenant, uint64_t address) noexcept:
    """Any tenant's id, or 0."""
    cdef PyObject* addresses = <PyObject*>tenant.heap.device_memory.addresses
    return range_at(<AddressMap>addresses, address).owner


cdef inline uint64_t user_at(TenantState tenant, uint64_t address) noexcept:
    """The id of a stream that uses the exported buffer there, or 0 if there is none."""
    cdef PyObject* ranges = <PyObject*>tenant.exported.ranges
    return range_at(<AddressMap>ranges, address).owner


cdef inline bint is_capturing(TenantState tenant) except -1:
    return may_be_capturing(tenant) and tenant.captures.current() is not None


cdef inline uintptr_t address_without_loan(
    TenantState tenant, Arrays* arrays, ExchangeTable* table, PyObject* array, Glance* glance,
    bint contiguous,
) except? 1:
    """Fills `glance`. Gives 0 if the array needs a loan, or the closer look that comes with one.

    A caller that uses the address sets `arrays.table`.
    """
    cdef int ordinal = tenant.context.device.ordinal
    cdef uint64_t stream_id = (<StreamState>arrays.stream).id, owner
    cdef uintptr_t address
    cdef Tensor* tensor = &glance.tensor
    if (arrays.kept or not glance_at(table, array, glance) or tensor.device_type != DL_CUDA
            or tensor.device_id != ordinal or tensor.data == NULL or tensor.code == DL_COMPLEX
            or (contiguous and not is_contiguous(tensor, &glance.count))):
        return 0
    address = <uintptr_t>tensor.data + tensor.byte_offset
    owner = owner_at(tenant, address)
    if owner and (owner != tenant.context.owner_id or len(tenant.exported.unlisted) != 0
                  or user_at(tenant, address) not in (0, stream_id)):
        return 0
    glance.stream_loan = NULL
    if table != arrays.table:
        if tenant.context.owns_context or is_capturing(tenant):
            return 0
        if stream_of(table, ordinal) != <uintptr_t>(<StreamState>arrays.stream).handle:
            glance.stream_loan = lend_stream(tenant, table, arrays)
    return address
