cimport cython
from libc.stdint cimport uint64_t

cdef struct Range:
    uint64_t start, end
    uint64_t owner
    void* holder  # whatever will remove it


@cython.final
cdef class AddressMap:
    cdef Range* ranges  # in order, and never overlapping
    cdef Py_ssize_t count, capacity

    cdef Py_ssize_t first_ending_after(self, uint64_t address) noexcept
    cdef int add(self, uint64_t start, uint64_t size, uint64_t owner, holder) except -1
    cdef void remove(self, uint64_t start, void* holder) noexcept
    cdef uint64_t owner_of(self, uint64_t address, uint64_t otherwise) noexcept


@cython.final
cdef class VariableRanges:
    cdef AddressMap addresses
    cdef set starts

    cdef int add(self, uint64_t start, uint64_t size, uint64_t owner) except -1
