cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from ..host.core cimport gi_kind, gi_slot
from .context cimport TenantContext


cdef gi_slot* register(uint64_t owner, gi_kind kind, PyObject* entry, uint64_t* handle) except NULL
cdef void recycle(gi_slot* slot) noexcept


cdef class RegisteredKernel:
    cdef gi_slot* slot
    cdef uint64_t key


@cython.final
cdef class KernelTable:
    cdef TenantContext context
    cdef Py_ssize_t limit
    cdef dict kernels  # id -> RegisteredKernel

    cpdef int check_room(self) except -1
    cpdef int insert(self, RegisteredKernel kernel) except -1
    cpdef bint remove(self, RegisteredKernel kernel) except -1
    cdef int close(self) except -1
