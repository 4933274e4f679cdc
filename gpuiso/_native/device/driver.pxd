cimport cython

from ..host.core cimport gi_word
from .cuda cimport CUcontext, CUdevice, CUresult, gi_api


@cython.final
cdef class Driver:
    cdef gi_api api
    # Zero while usable. Then the first sticky error's code, or FORKED; it never clears.
    cdef gi_word failure
    cdef dict devices
    cdef readonly str path
    cdef readonly int version
    cdef readonly bint emulated

    cdef int bind(self, void* library) except -1
    cdef str name_of(self, CUresult status)
    cpdef str describe(self, CUresult status)
    cdef bint faulted(self) noexcept
    cdef object error(self, CUresult status, str what)
    cdef int check(self, CUresult status, str what) except -1
    cdef bint latch(self, CUresult status) noexcept
    cpdef int check_usable(self) except -1


@cython.final
cdef class Device:
    cdef CUdevice handle
    cdef CUcontext primary
    cdef unsigned int max_grid[3]
    cdef unsigned int max_block[3]
    cdef readonly Driver driver
    cdef readonly str name
    cdef readonly int ordinal, sm_count, l2_cache_bytes
    cdef readonly int max_threads, max_shared_bytes, max_param_bytes
    cdef readonly size_t total_memory
    cdef readonly tuple compute_capability
    cdef bint cooperative_launch, cluster_launch
    cdef readonly bint mps

    cdef int attribute(self, int attribute) except? -1
    cdef CUcontext primary_context(self) except NULL
