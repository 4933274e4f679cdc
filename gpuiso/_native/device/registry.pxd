cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from ..host.core cimport gi_kind, gi_registry, gi_slot


@cython.final
cdef class Registry:
    cdef gi_registry* core

    cdef gi_slot* insert(
        self, uint64_t owner, gi_kind kind, PyObject* entry, uint64_t* handle) except NULL
    cdef void recycle(self, gi_slot* slot) noexcept
    cdef object find(self, handle, owner, gi_kind kind)
