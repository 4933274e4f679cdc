# Reads a Triton call's arguments once, for both their values and the key that picks a variant.
#
# A key tells apart at least what Triton's JIT does; Python maps keys that differ for no reason to
# one kernel. Any object that is not known here counts by its address. Only objects that the kernel
# keeps are in a stored key that way, so every other misses, and is made plain before a second try.

from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from ..buffers.dlpack cimport ExchangeTable, item_code_of, reach_of
from ..buffers.loans cimport Arrays, Glance, address_without_loan, recent_table
from ..host.core cimport gi_mix, unlikely
from ..host.interpreter cimport gi_small_int
from ..tenant.allocation cimport Allocation
from ..tenant.state cimport TenantState
from .arguments cimport float_value, is_exact_float
from .variant cimport MOST_WORDS, Leaves


cdef extern from "Python.h":
    PyObject* Py_None
    PyObject* Py_True
    PyObject* Py_False

# The low byte of a key's word. Above it is the item code of a pointer, or a tuple's length.
cdef enum:
    POINTER = 1
    INT32 = 2
    INT64 = 3
    UINT64 = 4
    ONE = 5
    BOOLEAN = 6
    REAL = 7
    NOTHING = 8
    TUPLE = 9
    OBJECT = 10
    MULTIPLE_OF_16 = 16

cdef struct Reading:
    Py_ssize_t length, buffer_count
    uint64_t digest
    PyTypeObject* buffer_type
    PyObject* tenant
    Arrays arrays
    Leaves leaves
    uint64_t key[MOST_WORDS + 2]
    PyObject* buffers[MOST_WORDS + 1]  # and one for scratch memory


cdef int read_unusual(Reading* reading, PyObject* arg, bint by_value) except -1
cdef int refuse_length() except -1


cdef inline void add_word(Reading* reading, uint64_t word) noexcept:
    reading.key[reading.length] = word
    reading.length += 1
    reading.digest = gi_mix(reading.digest, word)


cdef inline void add_leaf(Reading* reading, PyObject* arg, uint64_t word, uint64_t value) noexcept:
    reading.leaves.objects[reading.leaves.count] = arg
    reading.leaves.values[reading.leaves.count] = value
    reading.leaves.count += 1
    add_word(reading, word)


cdef inline uint64_t divisibility(uint64_t value) noexcept:
    return 0 if value & 15 else MULTIPLE_OF_16


cdef inline void add_pointer(
    Reading* reading, PyObject* arg, uint64_t item_code, uint64_t address
) noexcept:
    add_leaf(reading, arg, POINTER | divisibility(address) | item_code << 8, address)


cdef inline int read_argument(Reading* reading, PyObject* arg, bint by_value) except -1:
    cdef long long integer
    cdef double real
    cdef float narrow
    cdef uint64_t bits = 0
    cdef ExchangeTable* table
    cdef Glance glance
    if unlikely(reading.length >= MOST_WORDS):
        return refuse_length()
    if arg.ob_type == reading.buffer_type:
        reading.buffers[reading.buffer_count] = arg
        reading.buffer_count += 1
        add_pointer(reading, arg, (<Allocation>arg).item_code, (<Allocation>arg).address)
    elif gi_small_int(arg, &integer):
        add_leaf(reading, arg, ONE if integer == 1 else INT32 | divisibility(integer), integer)
        if by_value:
            add_word(reading, integer)
    elif is_exact_float(arg):
        real = float_value(arg)
        narrow = <float>real
        memcpy(&bits, &narrow, 4)
        add_leaf(reading, arg, REAL, bits)
        if by_value:
            memcpy(&bits, &real, 8)
            add_word(reading, bits)
    elif arg == Py_True or arg == Py_False:
        add_leaf(reading, arg, BOOLEAN | (by_value and arg == Py_True) << 8, arg == Py_True)
    elif arg == Py_None:
        add_leaf(reading, arg, NOTHING, 0)
    else:
        table = recent_table(arg)
        if table != NULL:
            bits = address_without_loan(
                <TenantState>reading.tenant, &reading.arrays, table, arg, &glance, False)
        if bits != 0 and (<TenantState>reading.tenant).fence is not None:
            integer = reach_of(&glance.tensor)
            reading.leaves.reaches[reading.leaves.count] = integer
            bits *= integer >= 0
        if bits == 0:
            return read_unusual(reading, arg, by_value)
        reading.arrays.table = table
        if glance.stream_loan != NULL:
            reading.buffers[reading.buffer_count] = glance.stream_loan
            reading.buffer_count += 1
        add_pointer(reading, arg, item_code_of(&glance.tensor), bits)
    return 0
