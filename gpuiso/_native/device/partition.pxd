cimport cython

from .cuda cimport CUdevResource, CUgreenCtx
from .driver cimport Device


@cython.final
cdef class SmPool:
    cdef Device device
    cdef CUdevResource* groups
    cdef unsigned int group_count
    cdef list vacant

    cdef int split(self, const CUdevResource* whole) except -1
    cdef list take(self, sm_count, str who)
    cdef void give_back(self, list groups) noexcept
    cdef int sm_count(self, list groups) noexcept
    cdef CUgreenCtx create_context(self, list groups, str who) except NULL


cdef SmPool sm_pool_of(Device device)
